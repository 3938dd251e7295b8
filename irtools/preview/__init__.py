"""Draws each fragment on the CPU."""
