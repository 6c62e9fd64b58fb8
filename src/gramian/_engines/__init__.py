"""Engines walk tiles of a kernel matrix. Each has `plan(job)` and `run(job)`."""
