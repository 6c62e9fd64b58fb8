"""How a job will run. It follows from the job's traits alone, so equal calls work it out once."""

from collections.abc import Sequence
from typing import NamedTuple

from gramian._arrays.memory import CACHE_LINE
from gramian._core.plan import Plan
from gramian._core.stack import Stack
from gramian._engines.host.compiled import jit, nest
from gramian._engines.host.compiled.recipe import Recipe
from gramian._engines.host.compiled.reducers import Multiply, Reducer, Store, reducer_for
from gramian._engines.host.compiled.schedule import (
    NANOSECONDS_PER_THREAD,
    Appetite,
    for_stack,
    make_schedule,
    member_nanoseconds,
)
from gramian._engines.host.compiled.sources import InRegisters, Source

_MOST_SHARED_BYTES = 256 << 20
_SUMS_PER_THREAD = 4
_MIRRORING_NANOSECONDS = 0.25  # for each byte: a pair that costs less is just computed twice


class Traits(NamedTuple):
    stack: Stack
    outputs: int  # columns of the operand; 0 without one
    as_given: tuple[bool, bool]
    has_out: bool
    may_mirror: bool
    both_ways: bool
    budget: int
    tile: tuple[int, int] | None
    reducer: Reducer | None = None  # in place of the reduction's own

    @property
    def shape(self) -> tuple[int, int]:
        return self.stack.rows, self.stack.columns


class Layout:
    """`stored` has a source for each statistic that is not to be summed in registers."""

    def __init__(
        self, recipe: Recipe, traits: Traits, threads: int, stored: Sequence[Source | None] = ()
    ) -> None:
        self.recipe, self.traits, self.read_values = recipe, traits, bool(stored)
        (n, m), registers, budget = traits.shape, recipe.registers, traits.budget
        self.sources = [
            (stored and stored[index])
            or InRegisters(ingredient, traits.shape, traits.as_given, traits.tile is not None)
            for index, ingredient in enumerate(recipe.ingredients)
        ]
        appetite = Appetite(
            call_nanoseconds=50_000,
            pair_nanoseconds=registers.nanoseconds(recipe.instructions),
            column_bytes=4 * traits.outputs * registers.itemsize,
            tile_entries=traits.has_out << 22,
            entry_bytes=3 * registers.itemsize * traits.has_out,
        )
        appetite = sum((source.appetite for source in self.sources), appetite)
        self.reducer = traits.reducer or reducer_for(recipe.reduction, traits.outputs)
        # A symmetric product keeps several whole results in float64, and a copy of V.
        affordable = budget // (32 * n * max(1, traits.outputs)) - 1
        self.half = traits.may_mirror and self._gains_by_half(appetite, affordable >= threads)
        if type(self.reducer) is Multiply and (self.half or traits.both_ways):
            self.reducer = Multiply(traits.outputs, both_ways=True)
        own = self.reducer.appetite(registers)
        appetite += own
        stack, is_stack = traits.stack, traits.stack.members > 1
        work = appetite.nanoseconds(n, m) / (1 + self.half)
        if is_stack:
            work = stack.members * member_nanoseconds(stack, appetite)
        self.useful_threads = max(1, int(work / NANOSECONDS_PER_THREAD))
        threads = min(threads, self.useful_threads)
        sharing = 1 if is_stack else threads
        schedule = make_schedule(
            traits.shape, appetite, registers, sharing, budget // 2, self.half, traits.tile
        )
        if is_stack:
            schedule = for_stack(schedule, stack, appetite, threads, budget // 2)
        self.schedule = schedule
        tile = min(schedule.strip, n), min(schedule.piece, m)
        cut_up = appetite.whole_pieces and traits.tile is None and tile != traits.shape
        self.is_cramped = cut_up and tile[0] * tile[1] * 4 < appetite.call_nanoseconds
        threads = schedule.threads
        self.sums = 1 if threads == 1 else min(_SUMS_PER_THREAD, affordable // threads) * threads
        self.shared_bytes = sum(source.shared_bytes for source in self.sources)
        if (
            is_stack
            or n <= schedule.strip
            or self.shared_bytes > min(budget // 4, _MOST_SHARED_BYTES)
        ):
            self.shared_bytes = 0
        numbers = own.block_numbers * (schedule.block + registers.step)
        numbers += sum(s.scratch_size(min(n, schedule.strip), schedule) for s in self.sources)
        self.scratch_bytes = numbers * registers.itemsize + CACHE_LINE * (len(self.sources) + 2)
        self._routine: jit.Routine | None = None
        self.uses_blas = self.reducer.uses_blas or any(s.uses_blas for s in self.sources)

    def _gains_by_half(self, appetite: Appetite, fits: bool) -> bool:
        if type(self.reducer) is not Store:
            return type(self.reducer) is Multiply and fits and not appetite.whole_pieces
        mirroring = _MIRRORING_NANOSECONDS * self.recipe.registers.itemsize
        cheap = appetite.pair_nanoseconds < mirroring or appetite.whole_pieces > 0
        return not (cheap and all(source.is_symmetric for source in self.sources))

    @property
    def routine(self) -> jit.Routine:
        if self._routine is None:
            recipe, code = self.recipe, self.reducer.code
            self._routine = jit.compiled(nest.write, recipe.profile, code, recipe.registers)
        return self._routine

    def plan(self) -> Plan:
        schedule, (n, m) = self.schedule, self.traits.shape
        threads = f"{schedule.threads} thread{'s' * (schedule.threads > 1)}"
        notes = [f"{threads}, {self.recipe.target.instruction_set}"]
        notes += dict.fromkeys(source.note for source in self.sources if source.note)
        memory = schedule.memory + self.shared_bytes
        if self.half:
            notes.append("symmetric: each pair above the diagonal is used twice")
            memory += 8 * (self.sums + 1) * n
        pairs = zip(self.sources, self.recipe.profile.distances, strict=True)
        leading = [source for source, is_distance in pairs if is_distance] or self.sources
        return Plan(
            engine="compiled",
            device="cpu",
            formulation=leading[0].formulation,
            tile=(min(schedule.strip, n * self.traits.stack.members), min(schedule.piece, m)),
            memory=memory,
            notes=tuple(notes),
        )
