"""The jobs people compute kernels for, written on kernels and `KernelMatrix` alone."""
