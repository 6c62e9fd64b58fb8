"""A kernel's recipe with a job's layout: all that is decided before the points are read."""

import functools
from typing import Any

import numpy as np

from gramian._arrays.cache import shallow_copy
from gramian._core.formula import MOST_TERMS
from gramian._core.job import Job
from gramian._core.plan import Plan
from gramian._engines.host.compiled import jit
from gramian._engines.host.compiled.call import Setting
from gramian._engines.host.compiled.layout import Layout, Request
from gramian._engines.host.compiled.packed import Packed
from gramian._engines.host.compiled.recipe import Recipe, recipe_for
from gramian._engines.host.compiled.reducers import Reducer
from gramian._engines.host.compiled.sources import special_source
from gramian._engines.host.execution import execute
from gramian._engines.host.schedule import Traits
from gramian._engines.host.tiles import is_passable
from gramian._engines.interface import Obstacle, Prepared
from gramian._engines.threads import available_threads

_PAIRS_THAT_REPAY = 1 << 24  # for NumPy to take as long over a term as compiling it does

_remembered = functools.lru_cache(maxsize=64)(Layout)


def require_worth_compiling(job: Job) -> None:
    is_small = job.shape[0] * job.shape[1] < _PAIRS_THAT_REPAY
    if is_small and job.options.backend is None and len(job.kernel._terms()) > MOST_TERMS:
        raise Obstacle("compiling so many terms would take longer than it saves")


class Loops:
    """Making them raises `Obstacle` if the job cannot be compiled. They keep none of its arrays."""

    def __init__(self, job: Job, both_ways: bool = False, reducer: Reducer | None = None) -> None:
        target, options, x, y = jit.host(), job.options, job.x, job.y
        if isinstance(target, str):
            raise Obstacle(target)
        self.recipe = recipe = recipe_for(job, target)
        dense = type(x) is np.ndarray, type(y) is np.ndarray
        as_given = dense[0] and is_passable(x, job.dtype), dense[1] and is_passable(y, job.dtype)
        request = Request(recipe.structure, Traits.of(job), as_given, both_ways, reducer)
        self._lay_out = functools.partial(_remembered, request)
        # Sparse and very long points get their sources from a look at the data.
        self.read_values = not all(dense) or recipe.widest > recipe.registers.most_features
        if self.read_values:
            if job.members > 1:
                raise Obstacle("the members of a batch have too many features")
            special = [special_source(job, recipe, i) for i in range(len(recipe.ingredients))]
            self._lay_out = functools.partial(Layout, request, special=special)
        threads = options.threads or (available_threads() if self.read_values else 1)
        layout = self._lay_out(threads)
        is_fixed = layout.schedule.useful_threads == 1 or options.threads or self.read_values
        self._threads, self._layouts = threads if is_fixed else None, {threads: layout}
        self._packed: dict[Layout, Packed | None] = {}
        if layout.is_cramped and options.max_memory and options.backend is None:
            raise Obstacle("max_memory leaves tiles too small to repay setting them up")

    def again(self, job: Job) -> Prepared | None:
        """For a kernel with other parameters, unless they change the code or the layout."""
        try:
            recipe = self.recipe.rescaled(job.kernel) or recipe_for(job, self.recipe.target)
        except Obstacle:
            return None
        if recipe.structure != self.recipe.structure:
            return None
        loops = shallow_copy(self, recipe=recipe)
        return Prepared(loops.run, loops.plan)

    @property
    def layout(self) -> Layout:
        """For the threads that the caller allows now. A small job is spared counting them."""
        if (threads := self._threads or available_threads()) not in self._layouts:
            self._layouts[threads] = self._lay_out(threads)
        return self._layouts[threads]

    def tiles(self, job: Job) -> Setting:
        return Setting(job, self.recipe, self.layout)

    def run(self, job: Job) -> Any:
        layout = self.layout
        if layout not in self._packed:
            suits = Packed.suits(job, layout)
            self._packed[layout] = Packed(job, layout) if suits else None
        packed, recipe = self._packed[layout], self.recipe
        return _executed(job, recipe, layout) if packed is None else packed.run(job, recipe)

    def plan(self) -> Plan:
        return self.layout.plan(self.recipe.target.instruction_set)


@np.errstate(all="ignore")
def _executed(job: Job, recipe: Recipe, layout: Layout) -> Any:
    return execute(Setting(job, recipe, layout))
