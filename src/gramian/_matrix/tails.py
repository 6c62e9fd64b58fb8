"""Refuses a result that needs entries which have underflowed, in a profile with no known log."""

import itertools
import math
import sys
from typing import Any

from gramian._arrays.libraries import (
    Array,
    frozen,
    is_tracer,
    known,
    library_of,
    namespace_of,
    number,
)
from gramian._core.formula import Expression, Formula
from gramian._core.profiles import lacks_log

_NEGLIGIBLE = 1e-12  # of a row's sum


class Tails:
    """It is true if a profile of the kernel has no known log, for arrays `like` a result."""

    def __init__(self, kernel: Expression, like: Array) -> None:
        self._kernel, self._xp = kernel, namespace_of(like)
        self._fault = next(filter(None, (lacks_log(term, like) for term in kernel._terms())), None)

    def __bool__(self) -> bool:
        return self._fault is not None

    def check_sums(self, logs: Array, columns: int, weights: Array | None, are_logs: bool) -> None:
        if not columns:
            return
        heaviest = 0.0
        if weights is not None:
            xp = namespace_of(weights)
            heaviest = xp.max(frozen(weights) * 1.0)
            heaviest = number(heaviest if are_logs else xp.log(heaviest + self._tiny(logs)))
        self._refuse(logs - heaviest < math.log(self._tiny(logs) * columns / _NEGLIGIBLE))

    def check_order(self, values: Array) -> None:
        if not Formula(self._kernel).ranks_by_distance:
            self._refuse(self._xp.abs(values) < self._tiny(values))

    def _tiny(self, like: Array) -> float:
        """What an entry that underflowed may be, after the kernel's factors."""
        factor = number(frozen(self._kernel._combine(itertools.repeat(1.0), math)))
        least = float(self._xp.finfo(like.dtype).smallest_normal)
        return least * (max(factor, 1.0) if isinstance(factor, float) else 1.0)

    def _refuse(self, is_lost: Array) -> None:
        def check(flag: Any) -> None:
            if known(flag) is not False:
                raise ValueError(
                    f"this result needs values of the kernel that may underflow, and "
                    f"{self._fault}, so its log cannot be derived; write the profile with the "
                    "functions of xp alone, or define log_profile"
                )

        flag = self._xp.any(is_lost)
        if is_tracer(flag):
            sys.modules["jax"].debug.callback(check, flag)
        else:
            check(bool(flag) if library_of(flag) == "dask" else flag)
