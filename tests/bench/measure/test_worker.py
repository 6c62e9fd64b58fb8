import os
import signal
import time

import numpy as np
import psutil
import pytest

from gramian._bench.measure.worker import JobError, Worker


def failure(worker, timeout, *job):
    with pytest.raises(JobError) as caught:
        worker.run(timeout, *job)
    return caught.value


def test_one_process_serves_until_it_crashes_or_hangs_and_then_another():
    with Worker() as worker:
        first = worker.run(60, os.getpid)
        error = failure(worker, 60, int, "x")
        assert (error.status, error.reason[:10]) == ("failed", "ValueError")
        assert failure(worker, 60, np.empty, 2**58).status == "skipped"
        assert worker.run(60, os.getpid) == first != os.getpid()

        error = failure(worker, 60, signal.raise_signal, signal.SIGKILL)
        assert error.status == "crashed"
        assert "signal 9" in error.reason

        second = worker.run(60, os.getpid)
        assert failure(worker, 0.1, time.sleep, 600).status == "timeout"
        third = worker.run(60, os.getpid)
    assert len({first, second, third}) == 3
    assert not any(map(psutil.pid_exists, (first, second, third)))
