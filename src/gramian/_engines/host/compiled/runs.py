"""The runs of a pair formula in compiled code: values that exist only inside a loop."""

import math
from collections.abc import Callable

import numpy as np

from gramian._core.expression import Fold
from gramian._engines.host.compiled.ir import Code, Value

_LONGEST_SUM = 64  # terms added one after another, where two levels of such sums will do


class Run:
    """It writes the code of its entry once for each loop that asks for it."""

    def __init__(self, entry: Callable[[Value], Value]) -> None:
        self._entry, self._known = entry, dict[str, Value]()

    def at(self, index: Value) -> Value:
        if index.name not in self._known:
            self._known[index.name] = self._entry(index)
        return self._known[index.name]


def entry_of(value: Value | Run, index: Value) -> Value:
    return value.at(index) if isinstance(value, Run) else value


def folded(fold: Fold, run: Run, like: Value) -> Value:
    code: Code = like.code
    if fold.merge is np.maximum:
        largest = code.variable(-math.inf, like.type)
        with code.loop(0, fold.length, never_empty=True) as index:
            entry = run.at(index).wide(like.type.lanes)
            largest.value = (entry != entry).select(entry, largest.value.at_least(entry))
        return largest.value
    total, reach = code.variable(0, like.type), max(_LONGEST_SUM, math.isqrt(fold.length))
    with code.loop(0, fold.length, reach, never_empty=True) as start:
        part = code.variable(0, like.type)
        with code.loop(start, (start + reach).at_most(fold.length), never_empty=True) as index:
            part.value += run.at(index)
        total.value += part.value
    return total.value
