"""The build steps: pure functions from named inputs to bytes.

The build process imports these modules to describe its graph, so their imports of the compiler
are lazy.
"""
