"""The log of a symbolic value, right where the value itself underflows or overflows.

It goes through exponentials, products, quotients, powers, sums and choices, whatever their signs.
"""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import Array, Namespace
from gramian._core.expression import CONSTANT, INPUT, Fold, Symbol, steps_of
from gramian._core.functions import FUNCTIONS, Function, is_nonnegative

_UNKNOWN = Function("", None)
_MOST_PLAIN_DEGREE = 4  # a sum of such powers of the statistics is left as it was written
_FAR = 40.0  # exp(−this) is nothing beside 1
_LARGEST_LOG = 60.0
_LEAST_PLAIN, _MOST_PLAIN = 2.0**-30, 2.0**60  # scores that are the values themselves


class Split(NamedTuple):
    """`sign` × exp(`log`).

    `sign` is None for a positive value. It is the value itself where that is 0, which keeps the
    derivative there, and the log finite.
    """

    sign: Any
    log: Any

    @property
    def factor(self) -> Any:
        return 1.0 if self.sign is None else self.sign

    @property
    def size(self) -> Any:
        """The log of its absolute value."""
        return self.log if self.sign is None else np.where(abs(self.sign) < 1, -math.inf, self.log)

    @property
    def logarithm(self) -> Any:
        """NaN where the value is negative."""
        if self.sign is None:
            return self.log
        return np.where(self.sign == 1, self.log, np.where(abs(self.sign) < 1, -math.inf, math.nan))

    def score(self, value: Any) -> Any:
        """The value, if it is of a moderate size. Others keep their order, and their logs."""
        below = np.maximum(1 + math.log(_LEAST_PLAIN) - self.log, 1.0)
        above = self.log + (1 - math.log(_MOST_PLAIN))
        # The root keeps the score of a log at the end of the range from underflowing.
        size = np.where(below > 1, _LEAST_PLAIN / np.sqrt(below), _MOST_PLAIN * above)
        is_plain = ((below == 1) & (above <= 1)) | (abs(self.factor) < 1)
        return np.where(is_plain, value, self.factor * size)


def value_of_score(score: Array, xp: Namespace) -> Array:
    size = xp.abs(score)
    small = _LEAST_PLAIN * xp.exp(1 - 1 / xp.square(xp.clip(size / _LEAST_PLAIN, 1e-2, 2.0)))
    large = _MOST_PLAIN * xp.exp(size / _MOST_PLAIN - 1)
    is_plain = ((size >= _LEAST_PLAIN) & (size <= _MOST_PLAIN)) | (size == 0)
    return xp.where(is_plain, score, xp.sign(score) * xp.where(size < 1, small, large))


class Known(NamedTuple):
    """What holds for a node, whatever the points."""

    degree: float = 1  # in the statistics; infinite if it may leave the range of numbers
    is_nonnegative: bool = False
    is_positive: bool = False


DISTANCE, PARAMETER, POSITIVE_PARAMETER = Known(1, True), Known(0), Known(0, True, True)


@np.errstate(all="ignore")
def split(value: Symbol, given: Iterable[tuple[Any, Known | Split]]) -> Split:
    """`given` says what is known of some of the symbols that the value was made from."""
    return _Splitter(value, given).result()


class _Splitter:
    def __init__(self, value: Symbol, given: Iterable[tuple[Any, Known | Split]]) -> None:
        self._tape, self._last = value.tape, value.index
        self._known: dict[int, Known] = {}
        self._splits: dict[int, Split] = {}
        for symbol, known in given:
            if isinstance(known, Split):
                self._splits[symbol.index] = known
                known = Known(math.inf, known.sign is None, known.sign is None)
            if isinstance(symbol, Symbol):
                self._learn(symbol.index, known)
        self._steps = dict(steps_of(value, self._known))
        self._values: dict[int, Any] = {index: Symbol(self._tape, index) for index in self._known}
        for index, (operation, places, is_mask) in self._steps.items():
            if operation in (INPUT, CONSTANT):
                number = self._tape.value_of(index)
                known = Known() if operation is INPUT else PARAMETER
            else:
                arguments = [self._values[place] for place in places]
                is_number = not any(isinstance(argument, Symbol) for argument in arguments)
                number = operation(*arguments) if is_number else None
                known = Known(1, True) if is_mask else self._known_of(operation, places)
            self._values[index] = (
                Symbol(self._tape, index) if number is None else np.float64(number)
            )
            self._known[index] = known if number is None else Known(0, number >= 0, number > 0)

    def _learn(self, index: int, known: Known) -> None:
        """A tape folds a multiple of a multiple, and so goes round the first."""
        self._known[index] = known
        operation, places, _ = self._tape.nodes[index]
        if operation is np.multiply and (self._tape.value_of(places[1]) or 0) > 0:
            self._known[places[0]] = known

    def _powers(self, operation: Any, places: tuple[int, ...]) -> tuple[Any, ...]:
        if operation is np.power:
            return (self._values[places[1]],)
        return FUNCTIONS.get(operation, _UNKNOWN).powers

    def _known_of(self, operation: Any, places: tuple[int, ...]) -> Known:
        if isinstance(operation, Fold):
            return self._known[places[0]]
        function, powers = FUNCTIONS.get(operation, _UNKNOWN), self._powers(operation, places)
        parts = [self._known[place] for place in (places[-2:] if function.chooses else places)]
        degree = max(part.degree for part in parts)
        parts = parts[: len(powers) or None]
        nonnegative = is_nonnegative(operation, [part.is_nonnegative for part in parts])
        all_positive = all(part.is_positive for part in parts)
        if function.log:
            return Known(degree and math.inf, True, True)
        if function.far_log:
            return Known(degree and math.inf, nonnegative)
        if powers:
            if degree and all(isinstance(power, int | float) for power in powers):
                pairs = [(p, part.degree) for p, part in zip(powers, parts, strict=True)]
                degree = sum(p * own if p > 0 else math.inf for p, own in pairs if p and own)
            elif degree:
                degree = math.inf
            return Known(degree, nonnegative, all_positive)
        if operation is np.add:
            return Known(degree, nonnegative, nonnegative and any(p.is_positive for p in parts))
        if operation is np.subtract or function.chooses or function.starts_as_argument:
            return Known(degree, nonnegative, all_positive and bool(function.chooses))
        return Known(min(degree, 1), nonnegative)

    def _parts(self, index: int) -> tuple[int, ...]:
        """The arguments that a node's split is made from."""
        degree = self._known[index].degree
        if not degree or index not in self._steps:
            return ()
        operation, places, _ = self._steps[index]
        if powers := self._powers(operation, places):
            return places[: len(powers)]
        if degree <= _MOST_PLAIN_DEGREE or FUNCTIONS.get(operation, _UNKNOWN).log:
            return ()
        return places[-2:]

    def result(self) -> Split:
        needed, splits = {self._last}, self._splits
        for index in reversed(self._steps):
            needed.update(self._parts(index) if index in needed else ())
        for index in sorted(needed - splits.keys()):
            splits[index] = self._split(index, [splits[place] for place in self._parts(index)])
        return splits[self._last]

    def _split(self, index: int, parts: list[Split]) -> Split:
        value, known = self._values[index], self._known[index]
        operation, places, _ = self._tape.nodes[index]
        function = FUNCTIONS.get(operation, _UNKNOWN)
        if function.log and index in self._steps:
            return Split(None, function.log(*(self._values[place] for place in places)))
        if not parts:
            return Split(None, np.log(value)) if known.is_positive else self._measured(value)
        if powers := self._powers(operation, places):
            pairs = zip(powers, parts, strict=True)
            logs = [part.log if type(p) is int and p == 1 else part.log * p for p, part in pairs]
            factors = [part.factor for part in parts] + list(powers) * (operation is np.power)
            is_positive = all(part.sign is None for part in parts)
            return Split(
                None if is_positive else operation(*factors), functools.reduce(np.add, logs)
            )
        if function.starts_as_argument:
            own = self._unbounded(function, self._values[places[0]]) or self._measured(value)
            return _chosen(parts[0].log < -_FAR, parts[0], own)
        if operation is np.where:
            return _chosen(self._values[places[0]], *parts)
        if function.chooses:
            return _chosen(function.chooses(*_aligned(*parts)[:2]), *parts)
        if operation is np.add and parts[0].sign is None and parts[1].sign is None:
            return Split(None, np.logaddexp(parts[0].log, parts[1].log))
        if isinstance(operation, Fold):
            fold = self._tape.fold  # type: ignore[attr-defined]
            *terms, peak = _below(fold(operation._replace(merge=np.maximum), parts[0].size), parts)
            operation = functools.partial(fold, operation)
        else:
            *terms, peak = _aligned(*parts)
        sign, log = self._measured(operation(*terms))
        return Split(sign, log + peak)

    def _unbounded(self, function: Function, argument: Any) -> Split | None:
        if function.far_log is None:
            return None
        is_far = abs(argument) > _FAR
        near = self._measured(function.call(np.where(is_far, 1.0, argument)))
        return _chosen(is_far, Split(np.sign(argument), function.far_log(argument)), near)

    def _measured(self, value: Any) -> Split:
        # Below the normal range the log's slope is infinite, and would spoil a whole gradient.
        tiny = float(np.finfo(self._tape.dtype).tiny) if isinstance(value, Symbol) else 5e-324
        is_zero = abs(value) < tiny
        log = np.log(np.where(is_zero, 1.0, abs(value)))
        return Split(np.where(is_zero, value, np.sign(value)), log)


def _aligned(a: Split, b: Split) -> tuple[Any, ...]:
    """Both as multiples of the larger, and the log of that."""
    return _below(np.maximum(a.size, b.size), [a, b])


def _below(peak: Any, parts: list[Split]) -> tuple[Any, ...]:
    peak = np.where(peak == -math.inf, 0.0, peak)
    return *(p.factor * np.exp(np.minimum(p.log - peak, _LARGEST_LOG)) for p in parts), peak


def _chosen(is_first: Any, a: Split, b: Split) -> Split:
    is_positive = a.sign is None and b.sign is None
    sign = None if is_positive else np.where(is_first, a.factor, b.factor)
    return Split(sign, np.where(is_first, a.log, b.log))
