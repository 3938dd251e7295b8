"""Runs functions outside the build process, where a crash in LLVM cannot end the build."""
