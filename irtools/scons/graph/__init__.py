"""Builds the graph of steps for a library."""
