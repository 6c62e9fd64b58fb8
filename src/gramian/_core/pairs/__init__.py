"""Formulas of two points, as expression graphs whose inputs are the points' columns.

`symbolic` and `tracing` turn a function into a `program`, `rewrites` derives others from that one,
and `gradients` differentiates it. `evaluation` runs one on any library's arrays.
"""
