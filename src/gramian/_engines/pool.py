"""Helper threads that wait between calls, since starting one costs more than a small matrix."""

import os
import queue
import threading
from collections.abc import Callable


class Errand:
    """Work that a helper takes on, unless it is called off first."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._running = threading.Lock()

    def run(self) -> None:
        with self._running:
            if self._work is not None:
                self._work()

    def finish(self) -> None:
        """Waits for a helper that has begun, and for no other."""
        with self._running:
            self._work = None


class _Helper(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="gramian", daemon=True)
        self.errands: queue.SimpleQueue[Errand | None] = queue.SimpleQueue()

    def run(self) -> None:
        while errand := self.errands.get():
            errand.run()
            _idle.append(self)


_idle: list[_Helper] = []


def delegate(work: Callable[[], None]) -> Errand:
    """`work` must not raise, and its caller must be able to do without it."""
    errand = Errand(work)
    try:
        helper = _idle.pop()
    except IndexError:
        helper = _Helper()
        try:
            helper.start()
        except RuntimeError:  # the interpreter is shutting down, or has no more threads
            return errand
    helper.errands.put(errand)
    return errand


def _dismiss() -> None:
    """Python warns of a fork while other threads exist."""
    while _idle:
        helper = _idle.pop()
        helper.errands.put(None)
        helper.join()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_dismiss, after_in_child=_idle.clear)
