"""Measures what a call allocates on the host."""

from benchmarks import processes
from gramian._engines.host.compiled import frames


def allocated(compute):
    """The peak in bytes, and the result."""
    compute()  # imports are not working memory
    vars(frames._kept).clear()  # but what this thread keeps between calls is
    return processes.allocated(compute)
