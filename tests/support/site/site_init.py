"""Gives a test's SConstruct the checkout's tool, whether or not irtools is installed."""

import os

import SCons.Tool

import irtools

SCons.Tool.__path__.insert(
    0, os.path.join(os.path.dirname(irtools.__file__), "..", "site_scons", "tools")
)
