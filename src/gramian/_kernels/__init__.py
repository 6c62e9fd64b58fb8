"""The mathematics of each kernel. Nothing here knows an engine."""
