"""Library files and target files."""
