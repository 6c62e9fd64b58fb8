"""Spares a small job the route, if the last one like it differed only in its kernel's parameters.

That is each step of an optimiser, where deciding would take longer than the arithmetic.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from gramian._arrays.cache import Recent
from gramian._arrays.libraries import layout_of
from gramian._arrays.moving import is_host_parameter
from gramian._core.formula import is_built_in
from gramian._core.job import Job
from gramian._engines.interface import Engine, Prepared

_MOST_ENTRIES = 1 << 21
_LEAST, _MOST = 1e-12, 1e12  # of ordinary parameters, which no driver tells apart

_known = Recent[Callable[[Job], Prepared | None]]()


def prepare(job: Job, route: Engine) -> Prepared:
    if (outline := _outline(job)) is None:
        return route(job)
    key = route, outline
    if (again := _known.get(key)) and (prepared := again(job)):
        return prepared
    prepared = route(job)
    if prepared.again:
        _known[key] = prepared.again
    return prepared


def _outline(job: Job) -> Hashable:
    """All of a job but the numbers in its kernel and arrays; None if it is not to be remembered."""
    kernel, x, y, operand = job.kernel, job.x, job.y, job.operand
    if not type(x) is type(y) is np.ndarray or len(x) * len(y) > _MOST_ENTRIES:
        return None
    if not (job.x_cache is job.y_cache is job.kernel_cache is None):
        return None
    if not (operand is None or type(operand) is np.ndarray):
        return None
    if not (all(map(is_built_in, kernel._terms())) and all(map(_is_ordinary, kernel._leaves()))):
        return None
    arrays = layout_of(x), layout_of(y), layout_of(operand), layout_of(job.out)
    manner = job.symmetric, job.skipped_diagonal, job.finish, job.members
    return kernel._outline(), job.dtype, job.reduction, job.options, arrays, manner


def _is_ordinary(leaf: Any) -> bool:
    if type(leaf) is float:
        return _LEAST < leaf < _MOST
    return is_host_parameter(leaf) and leaf.size > 0 and _LEAST < leaf.min() <= leaf.max() < _MOST
