"""A progress bar on standard error for host-driven work."""

import contextlib
from collections.abc import Callable, Iterator


def no_progress(amount: float) -> None:
    """Stands in for what `progress_bar` yields, where there is no bar."""


@contextlib.contextmanager
def progress_bar(shown: bool, total: float, label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that any thread may call with the amount of work it has just done."""
    if not shown:
        yield no_progress
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, amount)
