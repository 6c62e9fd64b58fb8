"""A long-lived process that does the measuring, so that a crash or a hang costs one case."""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import psutil

from gramian._bench.machine import SHARED_GPU_ENVIRONMENT
from gramian._bench.measure.one_case import reason_for

T = TypeVar("T")
# Importing is not part of any job's time limit.
STARTUP_LIMIT = 120.0


class JobError(Exception):
    """A job gave no result; `status` is "skipped", "failed", "crashed" or "timeout"."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(status, reason)
        self.status, self.reason = status, reason


class Worker(contextlib.AbstractContextManager["Worker"]):
    """Runs jobs one at a time, in a process that is started again whenever it is lost."""

    def __init__(self) -> None:
        self._process: Any = None
        self._starting = False

    def run(self, timeout: float, job: Callable[..., T], *arguments: Any) -> T:
        self.submit(job, *arguments)
        return self.result(timeout)

    def submit(self, job: Callable[..., Any], *arguments: Any) -> None:
        """Starts a job without waiting for it."""
        if self._process is None:
            self._start()
        # If the process has died, `result` says how.
        with contextlib.suppress(ConnectionError):
            self._connection.send((job, arguments))

    def result(self, timeout: float) -> Any:
        try:
            if self._starting:
                self._receive(STARTUP_LIMIT)
                self._starting = False
            answer = self._receive(timeout)
        except (EOFError, ConnectionError):
            self._process.join(5)
            code = self._process.exitcode or 0
            self.stop()
            cause = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"status {code}"
            raise JobError("crashed", f"the process ended with {cause}") from None
        if isinstance(answer, JobError):
            raise answer
        return answer

    def _start(self) -> None:
        # Forking is not safe once JAX or a BLAS has started threads.
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,), daemon=True)
        process.start()
        self._process, self._starting = process, True
        theirs.close()

    def _receive(self, timeout: float) -> Any:
        if not self._connection.poll(timeout):
            self.stop()
            raise JobError("timeout", f"no result in {timeout:g} s; --timeout raises the limit")
        return self._connection.recv()

    def stop(self) -> None:
        if self._process is None:
            return
        # PyKeOps may have a compiler running.
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in psutil.Process(self._process.pid).children(recursive=True):
                child.kill()
        self._process.kill()
        self._process.join()
        self._connection.close()
        self._process = None

    def __exit__(self, *exception: object) -> None:
        self.stop()


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    os.environ.update({**SHARED_GPU_ENVIRONMENT, **os.environ})
    # The baselines and their compilers print, which would break up the progress bar.
    silence = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(silence, stream)
    connection.send(None)
    while True:
        job, arguments = connection.recv()
        try:
            answer = job(*arguments)
        except MemoryError as error:
            answer = JobError("skipped", reason_for(error))
        except Exception as error:  # Not hidden: the failure is this case's result.
            answer = JobError("failed", reason_for(error))
        connection.send(answer)
