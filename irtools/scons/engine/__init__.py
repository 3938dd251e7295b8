"""Runs steps as SCons actions: nodes, signatures, the cache and header dependencies."""
