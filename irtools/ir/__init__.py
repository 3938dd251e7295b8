"""A mutable model of LLVM IR, with its parser and printer."""
