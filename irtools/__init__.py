"""Builds GPU shader libraries from LLVM IR, one fragment at a time."""

# Lazy, because worker processes import this package too, and do not need SCons.
lazy from irtools.scons.workspace.workspace import Workspace

__version__ = "0.1.0"
__all__ = ["Workspace"]
