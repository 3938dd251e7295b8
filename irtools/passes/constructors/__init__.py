"""Evaluates dynamic initialisation at build time, since a device runs no start-up code."""
