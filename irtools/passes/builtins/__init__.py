"""Expansion of C, LLVM, OpenCL and CUDA builtins to core instructions and primitives."""
