"""External tools: LLVM and clang. No module here refers to a back end."""
