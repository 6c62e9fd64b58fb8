"""Elementary functions on vectors, from arithmetic alone: LLVM's own would call a C library."""
