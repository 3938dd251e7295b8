"""Resolve `tools=["irtools"]` to this checkout instead of an installed package."""

import sys

import SCons.Script
import SCons.Tool

_root_directory = SCons.Script.Dir("#")
sys.path.insert(0, _root_directory.abspath)
# Do not use `toolpath`: SCons would import tools/irtools.py as `irtools`, shadowing the package.
SCons.Tool.__path__.insert(0, _root_directory.Dir("site_scons/tools").abspath)
