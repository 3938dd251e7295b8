"""The resident build: SCons's graph stays in memory, and a save revisits only its dependents."""
