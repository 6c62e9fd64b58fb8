"""Measures what a call allocates on the host."""

import tracemalloc

from gramian._engines.host.compiled import frames


def allocated(compute):
    """The peak in bytes, and the result."""
    compute()  # imports are not working memory
    vars(frames._kept).clear()  # but what this thread keeps between calls is
    tracemalloc.start()
    try:
        result = compute()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()
