"""Remembers how a small dense call was made, since deciding that takes longer than making it.

Only what the call's signature decides is remembered, so a repeat gives the bits of a first call.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from gramian._arrays.inputs import require_finite
from gramian._core.formula import Expression, is_self_contained
from gramian._core.job import Job, Repeat
from gramian._core.options import Options
from gramian._engines import route

_MOST_KEPT = 32
_MOST_ENTRIES = 1 << 21

_known: dict[Hashable, Repeat | None] = {}


def signature(kernel: Expression, x: Any, y: Any, options: Options) -> Hashable | None:
    """All that decides a call but the values in its arrays; None if that is not known."""
    other = x if y is None else y
    if type(x) is not np.ndarray or type(other) is not np.ndarray or not x.ndim == other.ndim == 2:
        return None
    if x.dtype.kind not in "fiub" or other.dtype.kind not in "fiub":
        return None  # converted on the way in
    if not 0 < len(x) * len(other) <= _MOST_ENTRIES or not is_self_contained(kernel):
        return None
    sides = ((a.shape, a.strides, a.dtype, a.flags.aligned) for a in (x, other))
    return kernel, options, y is None, *sides


def recall(key: Hashable, x: np.ndarray, y: np.ndarray | None) -> np.ndarray | None:
    """The matrix, if a call with this signature has passed every check before."""
    repeat = _known.get(key)
    if repeat is None:
        return None
    require_finite(x, "X")
    if y is not None:
        require_finite(y, "Y")
    return repeat(x, x if y is None else y)


def run(key: Hashable, job: Job) -> np.ndarray:
    if key not in _known:
        if len(_known) >= _MOST_KEPT:
            _known.clear()
        checks_more = any(term._statistic().needs_nonnegative_data for term in job.kernel._terms())
        _known[key] = None if checks_more else route.repeatable(job)
    repeat = _known.get(key)
    return route.run(job) if repeat is None else repeat(job.x, job.y)
