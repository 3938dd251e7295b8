"""Lowers a module to the scalar operations that every back end supports."""
