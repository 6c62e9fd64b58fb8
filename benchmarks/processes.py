"""Measurements that need a process of their own, or a count of what is allocated."""

import pickle
import re
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

_SCRIPT = """
import pathlib, pickle, sys
path = pathlib.Path(sys.argv[1])
function, arguments = pickle.loads(path.read_bytes())
path.write_bytes(pickle.dumps(function(*arguments)))
"""


def in_fresh_process(function, *arguments):
    """The result of a module's function, from a process that has done nothing else."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "call")
        path.write_bytes(pickle.dumps((function, arguments)))
        ended = subprocess.run([sys.executable, "-c", _SCRIPT, path], stderr=subprocess.PIPE)
        if ended.returncode:
            *before, last = ["", *ended.stderr.decode(errors="replace").splitlines()]
            error = RuntimeError(f"a process ended with status {ended.returncode}: {last}")
            error.add_note("\n".join(before))
            raise error
        return pickle.loads(path.read_bytes())


def peak_of_process():
    """In bytes, on Linux. `ru_maxrss` would not do: it is carried over from the parent."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def allocated(call):
    """The most bytes that a call holds at once, its result included, and that result."""
    tracemalloc.start()
    try:
        result = call()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()
