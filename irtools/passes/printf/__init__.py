"""Lowers printf calls from any source language to the target's printf ABI."""
