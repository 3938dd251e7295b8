"""Analyses that several passes share. They do not modify the module."""
