"""Fused GPU kernels, which keep each tile in registers."""
