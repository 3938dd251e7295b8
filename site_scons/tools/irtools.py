"""The module that SCons loads for the tool name. The wheel installs it as SCons/Tool/irtools.py."""

from irtools.scons import exists, generate

__all__ = ["exists", "generate"]
