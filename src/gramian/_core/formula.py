"""A kernel as engines see it: a few statistics, and elementwise arithmetic on their tiles."""

import copy
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from gramian._arrays.inputs import require_nonnegative
from gramian._arrays.libraries import Array, Namespace
from gramian._core import logarithm
from gramian._core.embeddings import Columns, chained
from gramian._core.expression import Symbol, Unrecordable, recording
from gramian._core.logarithm import Split
from gramian._core.pairs.binding import Binding, Setting
from gramian._core.pieces import key_of
from gramian._core.recorder import Recorder
from gramian._core.statistics import COORDINATES, Coordinates, Statistic

_HIGH_POWER = 32
PROFILE, LOG, DERIVATIVE = "profile", "log_profile", "profile_derivative"
MOST_TERMS = 32  # with more, compiling a kernel in one piece takes seconds
_WIDEST_SHARED_RATIO = 1e6  # of two scales; the driver `separating` checks those that are arrays
_PLAIN_PARAMETERS = frozenset({float, np.float64, np.ndarray})
_reads_columns = operator.attrgetter("_reads_columns")


class Term(Protocol):
    """One statistic and its profile. With `Coordinates`, the profile may ask for `_sums` too."""

    decreasing: ClassVar[bool]
    _is_distance: ClassVar[bool]  # the statistic itself is the result, as in sqdist
    _is_constant: ClassVar[bool]  # the profile reads only the shape of its statistic
    _reads_columns: ClassVar[bool]  # a pair formula, whose statistic is `Coordinates`
    _is_length: ClassVar[bool]  # ± the Euclidean distance, which `_in_units` keeps in range
    _has_long_tail: ClassVar[bool]  # a built-in profile that is not 0 at the `ceiling`
    _signed: ClassVar[bool]  # known to take negative values
    _has_log: ClassVar[bool]  # these two say which hooks it has
    _has_derivative: ClassVar[bool]
    _per_feature: ClassVar[tuple[str, ...]]  # parameters that may have one value per feature

    @property
    def _positive(self) -> bool: ...
    @property
    def _log_slope(self) -> float:
        """A bound on |d log profile / d statistic|; infinite if rough or unknown."""

    @property
    def _is_steep(self) -> bool:
        """Whether it falls by more than the promise before a square is normal in float32."""

    @property
    def _sums(self) -> tuple[Statistic, ...]: ...
    @property
    def _is_symmetric(self) -> bool: ...
    @property
    def _binding(self) -> Binding | None: ...
    def _swapped(self) -> Self: ...
    def _statistic(self) -> Statistic: ...
    def _map(self, convert: Callable[[Any], Any]) -> Self: ...
    def _leaves(self) -> list[Any]: ...
    def profile(self, statistic: Array, xp: Namespace, /) -> Array: ...
    def log_profile(self, statistic: Array, xp: Namespace, /) -> Array: ...
    def profile_derivative(self, statistic: Array, xp: Namespace, /) -> Array: ...


class Use(NamedTuple):
    """A term as a larger kernel has it: on some of the features, and raised to a power."""

    term: Term
    selections: tuple[Columns, ...] = ()  # each chooses from what the one before has left
    exponent: int = 1

    @property
    def statistic(self) -> Statistic:
        own = self.term._statistic()
        if not self.selections or own is COORDINATES:  # whose term knows its columns
            return own
        return replace(own, embedding=chained([*self.selections, own.embedding]))

    def features(self, count: int) -> Sequence[int]:
        """Which of `count` features the term sees; a ValueError if they do not suit it."""
        seen: Sequence[int] = range(count)
        for columns in self.selections:
            seen = columns.chosen_from(seen)
        for name in self.term._per_feature:
            shape = getattr(vars(self.term).get(name), "shape", ())
            if shape and (shape := tuple(shape)) != (len(seen),):
                which = " that on() chooses" if self.selections else ""
                raise ValueError(
                    f"{name} must be one number or one per feature{which}, "
                    f"shape ({len(seen)},), got shape {shape}"
                )
        return seen

    def check_signs(self, points: Array, name: str, first_row: int = 0) -> None:
        if self.term._statistic().needs_nonnegative_data:
            why = f"{self.term!r} compares counts or histograms"
            seen = self.features(points.shape[-1]) if self.selections else None
            require_nonnegative(points, name, why, first_row, seen)


class Expression(Protocol):
    """Terms joined by sums and products. Under JAX it is a pytree, and so is each term."""

    _shares_distances: ClassVar[bool]
    _is_transposed: ClassVar[bool]

    @property
    def _positive(self) -> bool: ...
    def _terms(self) -> tuple[Term, ...]: ...
    def _uses(self) -> tuple[Use, ...]: ...
    def _combine(self, values: Iterator[Array], xp: Namespace) -> Array: ...
    def _leaves(self) -> list[Any]: ...
    def __hash__(self) -> int: ...
    def _outline(self) -> Hashable: ...
    def _map(self, convert: Callable[[Any], Any]) -> Self: ...
    def _summands(self, terms: int) -> Sequence["Expression"]: ...
    def _apart(self) -> "Expression": ...
    def _bound(self, setting: Setting) -> "Expression": ...
    def _transposed(self) -> "Expression": ...
    def _written(self, parameters: Any, binding: Binding) -> "Expression": ...
    def _in_units(self, unit: Any) -> Self: ...
    def _in_order_of(self, columns: tuple[Any, ...]) -> Self: ...


def is_self_contained(kernel: Expression) -> bool:
    """Whether equal kernels always give equal values. A user's profile may read anything."""
    plain = _PLAIN_PARAMETERS.issuperset(map(type, kernel._leaves()))
    return plain and all(map(is_built_in, kernel._terms()))


def reads_columns(kernel: Expression) -> bool:
    return any(map(_reads_columns, kernel._terms()))


def is_symmetric(kernel: Expression) -> bool:
    return all(term._is_symmetric for term in kernel._terms())


def bindings_of(kernel: Expression) -> list[Binding]:
    return [term._binding for term in kernel._terms() if term._binding]


def has_high_power(kernel: Expression) -> bool:
    """Whether multiplying it out would multiply the rounding error beyond the promise."""
    return any(use.exponent > _HIGH_POWER for use in kernel._uses())


def is_built_in(term: Term) -> bool:
    return type(term).__module__.partition(".")[0] == "gramian"


def evaluated(term: Term, hook: str, statistic: Array, xp: Namespace) -> Array:
    """One of a term's elementwise methods, as an array of the statistic's shape and dtype.

    A user's may overwrite its argument, and may return a number or a mask.
    """
    if is_built_in(term):
        return getattr(term, hook)(statistic, xp)
    try:
        value = getattr(term, hook)(xp.astype(statistic, statistic.dtype, copy=True), xp)
    except (ArithmeticError, Unrecordable):
        if xp.__name__ != "numpy":
            raise
        # Python's floats raise or turn complex, where NumPy's give infinity or NaN.
        term = term._map(lambda leaf: np.float64(leaf) if type(leaf) is float else leaf)
        value = getattr(term, hook)(xp.astype(statistic, statistic.dtype, copy=True), xp)
    if value is None:
        raise TypeError(f"{type(term).__name__}.{hook} returned None; it must return its values")
    if isinstance(value, int | float | np.generic):
        return xp.full_like(statistic, float(value))
    if value.ndim < statistic.ndim:
        value = xp.zeros_like(statistic) + value
    if value.dtype != statistic.dtype and xp.isdtype(value.dtype, "complex floating"):
        value = xp.where(xp.imag(value) == 0, xp.real(value), math.nan)
    return value if value.dtype == statistic.dtype else xp.astype(value, statistic.dtype)


# As `evaluated`, for the profile or its log. Others attach derivative rules.
Rule: TypeAlias = Callable[[Term, str, Array, Namespace], Array]


def recorded_profile(term: Term, statistic: Array, recorder: Recorder, rule: Rule) -> Symbol:
    """If the profile needs real arrays it is given them, and nothing is known of its result."""
    try:
        with recording():
            lifted, symbol = term._map(recorder.parameter), recorder.symbol(statistic)
            return rule(lifted, PROFILE, symbol, recorder.xp)
    except Unrecordable:
        if recorder.is_nested:
            raise
    return recorder.symbol(rule(term, PROFILE, statistic, recorder.library))


class Formula:
    """Turns one tile per entry of `statistics` into a tile of kernel values.

    Terms that differ only in a scalar lengthscale share a statistic. An engine that
    differentiates passes a `rule`, for the profiles that need care at 0.
    """

    def __init__(self, kernel: Expression, rule: Rule = evaluated) -> None:
        self.kernel = kernel
        self.terms = kernel._terms()
        self._rule = rule
        self.statistics: list[Statistic] = []
        self._ratios: list[Array | None]
        if len(uses := kernel._uses()) == 1:
            self.statistics += uses[0].statistic, *self.terms[0]._sums
            self._sources, self._ratios = [0], [None]
            return
        # A constant takes its shape from a tile that is made anyway.
        lead = next((use for use in uses if not use.term._is_constant), uses[0])
        first = lead.statistic
        own = [first if use is lead or use.term._is_constant else use.statistic for use in uses]
        alike: dict[Any, list[int]] = {}
        self._sources = [self._share(s, alike.setdefault(_kind_of(s), [])) for s in own]
        self._ratios = [
            _ratio(statistic, self.statistics[source])
            for statistic, source in zip(own, self._sources, strict=True)
        ]
        self.statistics += [statistic for term in self.terms for statistic in term._sums]

    def _share(self, statistic: Statistic, alike: list[int]) -> int:
        """`alike` lists the statistics of its kind."""
        may_share = self.kernel._shares_distances
        for index in alike:
            shared = self.statistics[index]
            if shared is statistic or (may_share and _can_share(shared, statistic)):
                if shared.is_isotropic and shared.scale_power and shared is not statistic:
                    # Ratios of at most 1 cannot overflow.
                    self.statistics[index] = shared.with_scale(
                        _larger(shared.scale, statistic.scale)
                    )
                return index
        alike.append(len(self.statistics))
        self.statistics.append(statistic)
        return alike[-1]

    def term_by_term(self, kernel: Expression, rule: Rule = evaluated) -> "Formula":
        """For a kernel of the same structure, with one tile for each term, in its own units."""
        formula = copy.copy(self)
        formula.kernel, formula.terms, formula._rule = kernel, kernel._terms(), rule
        formula.statistics = [self.statistics[source] for source in self._sources]
        formula._sources = list(range(len(self.terms)))
        formula._ratios = [None] * len(self.terms)
        return formula

    @property
    def ratios_unseen(self) -> list[tuple[Array, Array]]:
        """Each term that shares a distance on trust: the distance's scale, and its own ratio."""
        pairs = zip(self._sources, self._ratios, strict=True)
        return [(self.statistics[s].scale, r) for s, r in pairs if not isinstance(r, float | None)]

    def cast(self, convert: Callable[[Any], Any]) -> Self:
        """Converts its numbers in place, now that they have been worked out in full precision."""
        self.kernel = self.kernel._map(convert)
        self.terms = self.kernel._terms()
        self.statistics = [statistic._map(convert) for statistic in self.statistics]
        self._ratios = [None if ratio is None else convert(ratio) for ratio in self._ratios]
        return self

    @property
    def tiles(self) -> int:
        """How many it takes, with all the steps of pair formulas, if they run one by one."""
        steps = (sum(binding.program.lengths) for binding in bindings_of(self.kernel))
        return len(self.statistics) + sum(steps)

    @property
    def is_distance(self) -> bool:
        return self.terms[0]._is_distance

    @property
    def is_decreasing(self) -> bool:
        """Whether values fall, or stay level, as any distance grows. A dot product is none."""
        falling = all(term.decreasing for term in self.terms)
        falling = falling and all(statistic.is_distance for statistic in self.statistics)
        # Products and powers of negative values may rise.
        return falling and (
            self.kernel._positive or [u.exponent for u in self.kernel._uses()] == [1]
        )

    @property
    def ranks_by_distance(self) -> bool:
        return self.is_decreasing and len(self.statistics) == 1

    def log_slope(self, index: int) -> float:
        """A bound on |d log k / d statistic| for one statistic; infinite if there is none."""
        pairs = zip(self.kernel._uses(), self._sources, strict=True)
        slopes = (use.exponent * use.term._log_slope for use, source in pairs if source == index)
        return sum(slopes) or math.inf  # callers divide by it

    def ceiling(self, dtype: np.dtype) -> float:
        """Engines cap distances here, so that no profile meets infinity times zero."""
        largest = float(np.finfo(dtype).max)
        if any(term._sums for term in self.terms):  # a pair formula overflows as it is written
            return math.inf
        if not self.is_distance:
            return largest / 1024
        # The farthest neighbour must still outrank a skipped entry, which scores −inf.
        return largest if self.terms[0].decreasing else math.inf

    @property
    def values_are_from_logs(self) -> bool:
        return has_high_power(self.kernel) and self.kernel._positive

    def values(self, tiles: Sequence[Array], xp: Namespace) -> Array:
        if self.values_are_from_logs:
            return xp.exp(self.logs(tiles, xp))
        values = (rule(term, PROFILE, tile, xp) for term, rule, tile in self._each(tiles))
        return self.kernel._combine(values, xp)

    def logs(self, tiles: Sequence[Array], xp: Namespace) -> Array:
        """Right also where the values underflow, and NaN where they are negative."""
        recorder, _, parts = self._split(tiles, xp)
        return recorder.array(parts.logarithm)

    def scores(self, tiles: Sequence[Array], xp: Namespace) -> Array:
        """Ordered as the values are, also where those underflow."""
        if self.ranks_by_distance:
            return -tiles[0]
        if self.kernel._positive:
            # A value of 0 must still outrank a skipped entry, which scores −inf.
            return xp.maximum(self.logs(tiles, xp), float(xp.finfo(tiles[0].dtype).min))
        if self._ranks_by_value:
            return self.values(tiles, xp)
        recorder, value, parts = self._split(tiles, xp)
        return recorder.array(parts.score(value))

    def values_of_scores(self, scores: Array, xp: Namespace) -> Array:
        if self.ranks_by_distance:
            return self.values([-scores], xp)
        if self.kernel._positive:
            return xp.exp(scores)
        return scores if self._ranks_by_value else logarithm.value_of_score(scores, xp)

    @property
    def _ranks_by_value(self) -> bool:
        """Built-in signed profiles have no tail."""
        return all(term._signed or term._is_constant for term in self.terms)

    def _split(self, tiles: Sequence[Array], xp: Namespace) -> tuple[Recorder, Symbol, Split]:
        """The kernel as a graph, in which a term that gives its log is the exponential of that."""
        each, ready = [], []
        for term, rule, tile in self._each(tiles):
            if term._reads_columns:  # which has split its own graph
                ready.append(term._split(tile, xp))  # type: ignore[attr-defined]
                tile = ready[-1][0]
            each.append((term, rule, rule(term, LOG, tile, xp) if term._has_log else tile))
        recorder = Recorder(each[0][2], xp)
        kernel = self.kernel._map(recorder.parameter)
        of_leaves = logarithm.POSITIVE_PARAMETER if kernel._positive else logarithm.PARAMETER
        known: list[tuple[Any, Any]] = [(leaf, of_leaves) for leaf in kernel._leaves()]
        values: list[Any] = []
        for (term, rule, tile), source in zip(each, self._sources, strict=True):
            if term._reads_columns:
                value, log, *sign = map(recorder.symbol, ready.pop(0))
                known.append((value, Split(sign[0] if sign else None, log)))
                values.append(value)
                continue
            if term._has_log:
                values.append(np.exp(recorder.symbol(tile)))
                continue
            values.append(recorded_profile(term, tile, recorder, rule))
            if self.statistics[source].is_distance:
                known.append((recorder.symbol(tile), logarithm.DISTANCE))
        value = kernel._combine(iter(values), recorder.xp)
        return recorder, value, logarithm.split(value, known)

    def _each(self, tiles: Sequence[Array]) -> Iterator[tuple[Term, Rule, Array]]:
        for term, source, tile in zip(
            self.terms, self._sources, self.arguments(tiles), strict=True
        ):
            needs_care = term._has_derivative or self.statistics[source].is_distance
            yield term, self._rule if needs_care else evaluated, tile

    def arguments(self, tiles: Sequence[Array]) -> Iterator[Array]:
        """What each term's profile is given."""
        sums = iter(tiles[max(self._sources) + 1 :])
        for term, source, ratio in zip(self.terms, self._sources, self._ratios, strict=True):
            if type(self.statistics[source]) is Coordinates:
                yield tiles[source]._replace(sums=[next(sums) for _ in term._sums])
            else:
                yield tiles[source] if ratio is None else tiles[source] * ratio


def _kind_of(statistic: Statistic) -> Hashable:
    return statistic.form, key_of(statistic.embedding)


def _can_share(a: Statistic, b: Statistic) -> bool:
    if a.scale_power is None:
        return _known_equal(a.scale, b.scale)
    if isinstance(a.scale, float) and isinstance(b.scale, float):
        return max(a.scale, b.scale) <= _WIDEST_SHARED_RATIO * min(a.scale, b.scale)
    return (a.is_isotropic and b.is_isotropic) or _known_equal(a.scale, b.scale)


def _known_equal(a: Array, b: Array) -> bool:
    on_host = isinstance(a, float | np.ndarray) and isinstance(b, float | np.ndarray)
    return a is b or (on_host and np.array_equal(a, b))


def _larger(a: Array, b: Array) -> Array:
    if isinstance(a, float) and isinstance(b, float):
        return max(a, b)
    return (a + b + abs(a - b)) / 2


def _ratio(own: Statistic, shared: Statistic) -> Array | None:
    if not (own.is_isotropic and own.scale_power) or _known_equal(own.scale, shared.scale):
        return None
    return (own.scale / shared.scale) ** own.scale_power
