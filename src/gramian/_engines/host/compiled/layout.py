"""How a job will run. No number of the kernel enters, so a new lengthscale finds it worked out."""

from collections.abc import Sequence
from typing import NamedTuple

from gramian._arrays.memory import CACHE_LINE, format_bytes
from gramian._core.plan import Plan
from gramian._engines.host.compiled import jit, nest
from gramian._engines.host.compiled.operations import instructions
from gramian._engines.host.compiled.recipe import Structure
from gramian._engines.host.compiled.reducers import Multiply, Reducer, Store, reducer_for
from gramian._engines.host.compiled.sources import Source, usual_source
from gramian._engines.host.execution import plan_of
from gramian._engines.host.schedule import Appetite, Grain, Traits, schedule_for
from gramian._engines.interface import Obstacle

# For each byte, by whether the matrix outgrows the caches. A cheaper pair is just computed twice.
_MIRRORING_NANOSECONDS = {False: 0.27, True: 0.37}
_CACHED_BYTES = 8 << 20


class Request(NamedTuple):
    structure: Structure
    traits: Traits
    as_given: tuple[bool, bool]  # for each side, whether compiled code can read it where it lies
    both_ways: bool
    reducer: Reducer | None  # in place of the reduction's own


class Layout:
    """`special` has a source for each statistic that is not to be summed in registers."""

    def __init__(
        self, request: Request, threads: int, special: Sequence[Source | None] = ()
    ) -> None:
        structure, traits, as_given, both_ways, reducer = request
        self._structure, self.stack, registers = structure, traits.stack, structure.registers
        self.sources = [
            (special and special[index]) or usual_source(form, traits, as_given)
            for index, form in enumerate(structure.forms)
        ]
        profile = registers.nanoseconds(instructions(structure.profile.graph))
        appetite = Appetite(call_nanoseconds=50_000, pair_nanoseconds=profile)
        appetite = sum((source.appetite for source in self.sources), appetite)
        self.reducer = reducer or reducer_for(structure.reduction, traits.outputs)
        half = traits.may_mirror and self._gains_by_half(appetite, traits, threads)
        if type(self.reducer) is Multiply and (half or both_ways):
            self.reducer = Multiply(traits.outputs, both_ways=True)
        own, grain = self.reducer.appetite(registers), Grain(registers.rows, registers.step)
        self.schedule = schedule = schedule_for(traits, appetite + own, grain, half, threads)
        if schedule.least_budget > traits.budget:
            needed = format_bytes(schedule.least_budget)
            raise Obstacle(f"it needs a max_memory of {needed} for these points")
        cut_up = appetite.whole_pieces and traits.tile is None and schedule.tile != traits.shape
        self.is_cramped = cut_up and 4 * schedule.strip * schedule.piece < appetite.call_nanoseconds
        self.pitch = schedule.block + registers.step
        numbers = own.block_numbers * self.pitch
        numbers += sum(source.reserve(schedule) for source in self.sources)
        self.scratch_bytes = numbers * registers.itemsize + CACHE_LINE * (len(self.sources) + 2)
        self._routine: jit.Routine | None = None
        self.uses_blas = self.reducer.uses_blas or any(s.uses_blas for s in self.sources)

    def _gains_by_half(self, appetite: Appetite, traits: Traits, threads: int) -> bool:
        if type(self.reducer) is not Store:
            fits = traits.sums(threads) > 0
            return type(self.reducer) is Multiply and fits and not appetite.whole_pieces
        is_large = traits.stack.rows**2 * traits.itemsize > _CACHED_BYTES
        mirroring = _MIRRORING_NANOSECONDS[is_large] * traits.itemsize
        cheap = appetite.pair_nanoseconds < mirroring or appetite.whole_pieces > 0
        return not (cheap and all(source.is_symmetric for source in self.sources))

    @property
    def routine(self) -> jit.Routine:
        # Not a cached_property: in Python 3.11 that holds a lock, which a fork could inherit.
        if self._routine is None:
            profile, registers = self._structure.profile, self._structure.registers
            self._routine = nest.FRAME.routine(nest.write, registers, profile, self.reducer.code)
        return self._routine

    def plan(self, instruction_set: str) -> Plan:
        pairs = zip(self.sources, self._structure.profile.distances, strict=True)
        leading = [source for source, is_distance in pairs if is_distance] or self.sources
        notes = (source.note for source in self.sources)
        return plan_of(self.schedule, "compiled", leading[0].formulation, notes, instruction_set)
