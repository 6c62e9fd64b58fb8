"""What a kernel comes to in compiled code, before any points are seen."""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from gramian._arrays.cache import shallow_copy
from gramian._arrays.libraries import FLOAT32
from gramian._core.accuracy import allowance, expansion_error
from gramian._core.expression import Recording, Unrecordable, record
from gramian._core.formula import Formula, is_self_contained
from gramian._core.job import Job
from gramian._core.pairs.program import X, Y
from gramian._core.reductions import Reduction
from gramian._core.statistics import BUILT_IN, Coordinates, Dot, SquaredDistance, Statistic
from gramian._engines.host.compiled import statistics
from gramian._engines.host.compiled.frames import ABSENT, located
from gramian._engines.host.compiled.hoisting import Hoisted, Slots, hoisted
from gramian._engines.host.compiled.nest import Profile
from gramian._engines.host.compiled.operations import instructions, lowered
from gramian._engines.host.compiled.profiles import Scalable, scalable
from gramian._engines.host.compiled.registers import Registers
from gramian._engines.host.compiled.target import Target
from gramian._engines.host.numpy.tiler import is_moderate
from gramian._engines.interface import Obstacle

# From here on the expansion, guard included, beats direct differences.
_FEWEST_FEATURES_TO_EXPAND = {False: 8, True: 32}
_FEWEST_POINTS_TO_EXPAND = {False: 48, True: 96}  # on each side, to repay centring the other
_MOST_INSTRUCTIONS = 8000  # of pair formulas; a thousand take about half a second


class Form(NamedTuple):
    """What a layout knows of a statistic: none of its numbers."""

    summand: statistics.Summand
    registers: Registers
    features: int
    may_expand: bool
    embeds: bool
    is_product: bool
    fewest_points: int  # for the expansion; 0 if that was asked for

    @property
    def instructions(self) -> int:
        return instructions(self.summand.plain.graph) - 3


class SidesForm(NamedTuple):
    """The same of `Coordinates`."""

    slots: Slots
    registers: Registers
    looped: int
    held: tuple[int, int]  # numbers, while the slots of an x and of a y are filled


class Sides:
    """In place of an ingredient for `Coordinates`: the programs that fill the slots."""

    features = 0  # that are summed in registers

    def __init__(self, given: Hoisted, registers: Registers, width: int) -> None:
        self.programs = given.sides
        steps = {side: sum(program.lengths) for side, program in given.sides.items()}
        x, y = (2 * width + given.slots.width(side) + steps.get(side, 0) for side in (X, Y))
        self.form = SidesForm(given.slots, registers, given.looped, (x, y))


class Structure(NamedTuple):
    """The same for a whole kernel."""

    profile: Profile
    forms: tuple[Form | SidesForm, ...]
    registers: Registers
    reduction: Reduction


class Ingredient:
    """One statistic. Its tiles hold it divided by `gain`, which the profile then applies."""

    def __init__(self, key: "Key", formula: Formula, index: int, registers: Registers) -> None:
        statistic = formula.statistics[index]
        self.dtype, self.registers, self._reduction = key.dtype, registers, key.reduction
        self.features = features = statistic.width(key.features)
        # Two levels of running sums, each as short as it can cheaply be.
        short = self.dtype == FLOAT32 and (statistic.is_distance or features > 4096)
        self.run = max(64 if short else 128, math.isqrt(features))
        expands = type(statistic) is SquaredDistance and _expands(key, features)
        self.is_guarded = key.formulation == "auto"
        self._ceiling, self._tiny = formula.ceiling(self.dtype), float(np.finfo(self.dtype).tiny)
        self.form = Form(
            summand_of(statistic, self.dtype),
            registers,
            features,
            expands,
            statistic.embedding is not None,
            type(statistic) is Dot,
            _FEWEST_POINTS_TO_EXPAND[key.target.adds_beside_multiplying] * self.is_guarded,
        )
        self._take_numbers(formula, index)

    def rescaled(self, formula: Formula, index: int) -> Self:
        ingredient = shallow_copy(self)
        ingredient._take_numbers(formula, index)
        return ingredient

    def _take_numbers(self, formula: Formula, index: int) -> None:
        self.statistic = formula.statistics[index]
        self._choose_units(self.statistic)
        self.cap, guard, weights = self._ceiling / self.gain, (math.inf, 0.0, 0.0), ABSENT
        if self.form.may_expand and self.is_guarded:
            guard = self._guard(formula, index)
        if self.weights is not None:
            weights = located(self.weights, self.dtype, self.weights.shape)
        self.fields = self.features, self.run, self.prescale, *weights, *guard  # of its frame

    def _choose_units(self, statistic: Statistic) -> None:
        """A power of two scales points exactly. Anything else must wait for their difference."""
        self.prescale, self.gain, self.weights = 1.0, 1.0, None
        scale, power = statistic.scale, statistic.scale_power or 0
        is_factor = type(statistic) in BUILT_IN and statistic.is_isotropic
        if is_factor and power and self._tiny < scale <= 1:
            self.prescale = 2.0 ** (math.frexp(scale)[1] - 1)
        elif not (is_factor and is_moderate(statistic, self.dtype)):
            self.weights = np.broadcast_to(scale, (1, self.features)).astype(self.dtype, order="C")
            return
        self.gain = (scale / self.prescale) ** power

    def _guard(self, formula: Formula, index: int) -> tuple[float, float, float]:
        allowed = allowance(formula, index, self._reduction, self.dtype)
        additions = min(self.features, self.run) + (self.features - 1) // self.run
        # Norms are summed in float64, which for float64 points rounds as much again.
        additions *= 1 if self.dtype == FLOAT32 else 2
        error = expansion_error(additions, self.dtype, additions)
        underflow = allowed.underflow(self.dtype)
        return allowed.safe_norms(error) / self.gain, allowed.close_ratio(error), underflow


def _expands(recipe: "Key", features: int) -> bool:
    if recipe.formulation != "auto":
        return recipe.formulation == "expansion"
    fewest = _FEWEST_FEATURES_TO_EXPAND[recipe.target.adds_beside_multiplying]
    # The expansion's rounding must never decide an order or a tie.
    return features >= fewest and not recipe.reduction.ranks


def summand_of(statistic: Statistic, dtype: np.dtype) -> statistics.Summand:
    kind: Any = type(statistic)
    if kind in BUILT_IN:
        return _built_in_summand(kind, dtype)
    try:
        return _summand(statistic, dtype)
    except Unrecordable as reason:
        raise Obstacle(f"the contribution of {kind.__name__} {reason}") from None


@functools.cache
def _built_in_summand(kind: Any, dtype: np.dtype) -> statistics.Summand:
    return _summand(kind(), dtype)


def _summand(statistic: Statistic, dtype: np.dtype) -> statistics.Summand:
    def recorded(inputs: int, *fixed: float) -> Recording:
        recording = record(lambda given: contribution(*given, *fixed, np), inputs, dtype)
        return lowered(recording, [False] * inputs, dtype)

    contribution: Any = statistic.contribution
    return statistics.Summand(recorded(2, 1.0), recorded(3))


class Key(NamedTuple):
    kernel: Any
    dtype: np.dtype
    features: int
    reduction: Reduction
    formulation: str
    target: Target


class Recipe:
    def __init__(self, key: Key, is_kept: bool = True) -> None:
        self.target, self.is_kept = key.target, is_kept
        self._scalable: Scalable | None = None
        self.formula = formula = Formula(key.kernel)
        self.registers = registers = Registers.of(key.target, key.dtype)
        summed = {
            index: Ingredient(key, formula, index, registers)
            for index, statistic in enumerate(formula.statistics)
            if type(statistic) is not Coordinates
        }
        distances = tuple(statistic.is_distance for statistic in formula.statistics)
        gains = [summed[i].gain if is_distance else None for i, is_distance in enumerate(distances)]
        sides = slots = None
        try:
            if len(summed) == len(distances):
                graph, constants = self._profile(key, gains)
            else:
                with np.errstate(all="ignore"):
                    view = _view(key, formula, gains)
                    given = hoisted(view, formula.statistics, key.features, key.dtype)
                sides, slots = Sides(given, registers, key.features), given.slots
                graph, constants = lowered(
                    given.recording, given.nonnegative, key.dtype, quick=True
                )
                if (size := instructions(graph)) > _MOST_INSTRUCTIONS:
                    raise Unrecordable(
                        f"takes {size:,} instructions, which are too slow to compile"
                    )
        except Unrecordable as reason:
            raise Obstacle(f"the profile {reason}") from None
        self.ingredients: list[Any] = [summed.get(i, sides) for i in range(len(distances))]
        self.widest = max(ingredient.features for ingredient in self.ingredients)
        profile = Profile(graph, len(constants), distances, slots)
        forms = tuple(ingredient.form for ingredient in self.ingredients)
        self.structure = Structure(profile, forms, registers, key.reduction)
        self.constants = struct.pack(f"={len(constants)}d", *constants)

    def _profile(self, key: Key, gains: list[float | None]) -> Recording:
        def recorded(gains: Sequence[float | None]) -> Recording:
            with np.errstate(all="ignore"):
                recording = record(_view(key, self.formula, gains), len(gains), key.dtype)
            return lowered(recording, [gain is not None for gain in gains], key.dtype)

        # Where terms share a distance, the ratio of their lengthscales is among the numbers too.
        varying = [term for term in self.formula.terms if not term._is_constant]
        if len(varying) == len(gains) and is_self_contained(key.kernel):
            self._unscaled = key.kernel._outline(only_scales=True)
            kept = scalable((self._unscaled, key.reduction, key.dtype), recorded, gains)
            if (constants := kept.constants(gains)) is not None:
                self._scalable = kept
                return Recording(kept.recording.graph, tuple(constants))
        return recorded(gains)

    def rescaled(self, kernel: Any) -> Self | None:
        """For a kernel of the same outline. None unless its scales change only numbers."""
        if self._scalable is None or kernel._outline(only_scales=True) != self._unscaled:
            return None
        formula = Formula(kernel)
        if len(formula.statistics) != len(self.ingredients):
            return None
        ingredients = [own.rescaled(formula, i) for i, own in enumerate(self.ingredients)]
        if (constants := self._scalable.constants([own.gain for own in ingredients])) is None:
            return None
        packed = struct.pack(f"={len(constants)}d", *constants)
        return shallow_copy(self, formula=formula, ingredients=ingredients, constants=packed)


def _view(key: Key, formula: Formula, gains: Sequence[float | None]) -> Callable[[Any], Any]:
    def view(tiles: Any) -> Any:
        scaled = [t if gain is None else t * gain for t, gain in zip(tiles, gains, strict=True)]
        return key.reduction.view(formula, scaled, np)

    return view


_remembered = functools.lru_cache(maxsize=32)(Recipe)


def recipe_for(job: Job, target: Target) -> Recipe:
    formulation = job.options.formulation if job.members == 1 else "cdist"
    key = Key(job.kernel, job.dtype, job.features, job.reduction, formulation, target)
    if job.kernel_cache is None:
        return _remembered(key) if is_self_contained(job.kernel) else Recipe(key, is_kept=False)
    if job.reduction not in job.kernel_cache:
        job.kernel_cache[job.reduction] = (
            _remembered(key) if is_self_contained(job.kernel) else Recipe(key)
        )
    return job.kernel_cache[job.reduction]
