"""Reads and writes the textual form of LLVM IR."""
