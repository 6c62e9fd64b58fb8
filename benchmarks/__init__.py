"""The project's speed and memory targets. `python -m benchmarks --help` says how to run them."""
