"""Tracks the headers of sources, and compiles the sources."""
