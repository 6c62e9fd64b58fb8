"""One matrix with one ridge, and the inverse that it keeps for all that is asked of it."""

import contextlib
import functools
import importlib
import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import numpy as np

from gramian._arrays.libraries import Array, Namespace, join, library_of
from gramian._core.progress import no_progress, progress_bar
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver.conjugate_gradients import Outcome, conjugate_gradients, peaks
from gramian._methods.solver.inverses import Factorisation, Preconditioner
from gramian._methods.solver.strategy import FEWEST_STEPS, Pattern, Rung, Strategy
from gramian._methods.solver.tolerance import Tolerances

T = TypeVar("T")


class _Overdue(Exception):
    """Finishing on this rung looks dearer than the next one."""


class Algebra(Protocol):
    """Where vectors and inverse live: the module `on_host` or `on_jax`."""

    xp: Namespace

    def product(self, matrix: KernelMatrix, vectors: Array) -> Array: ...
    def diagonal(self, matrix: KernelMatrix) -> Array: ...
    def signs(self, seed: int, number: Array, shape: tuple[int, ...]) -> Array:
        """±1 at random, in float64: the seed's draw of that number."""

    def solved(self, inverse: Any, vectors: Array) -> Array: ...
    def factorised(self, matrix: KernelMatrix, ridge: Array, exact: bool) -> Factorisation:
        """Unless `exact`, a ridge that is too small to be safe is raised."""

    def preconditioner(
        self, matrix: KernelMatrix, ridge: Array, rung: Rung, seed: int
    ) -> Preconditioner: ...


class System:
    """Python drives its loops, so they can be watched, interrupted and given up."""

    def __init__(
        self,
        algebra: Algebra,
        matrix: KernelMatrix,
        ridge: Array,
        strategy: Strategy,
        *,
        seed: int = 0,
        exact: bool = False,
    ) -> None:
        self.algebra, self.xp, self.strategy = algebra, algebra.xp, strategy
        self.matrix, self.ridge, self.seed, self._exact = matrix, ridge, seed, exact
        on_host = library_of(ridge) == "host"
        self.tolerances = Tolerances(matrix, ridge, strategy.rtol) if on_host else None
        self.least_eigenvalue: Array = None  # of P⁻¹A, once probes have shown it
        self._shares = [0.0]  # of the wanted digits, after each step on this rung
        self._show: Callable[[float], None] = no_progress

    @staticmethod
    def beside(matrix: KernelMatrix, ridge: Array, strategy: Strategy, **rest: Any) -> "System":
        """With its vectors where the ridge is."""
        name = "on_host" if library_of(ridge) == "host" else "on_jax"
        algebra: Any = importlib.import_module(f"{__package__}.{name}")
        return System(algebra, matrix, ridge, strategy, **rest)

    @functools.cached_property
    def rungs(self) -> tuple[Rung, ...]:
        """Those that are left, with the one in use first."""
        if not (self.tolerances and self.strategy.room):
            return self.strategy.rungs
        from gramian._methods.solver.trial import tried

        return tried(self.strategy, self.matrix, self.ridge, self.tolerances.is_cheap)

    @property
    def pattern(self) -> Pattern:
        if self.is_direct:
            return Pattern(self.rungs[0], np.empty(0, np.intp), None)
        return Pattern(self.rungs[0], self.inverse.pivots, self.inverse.sets)

    def follow(self, pattern: Pattern) -> None:
        """Takes the inverse that another system on the host has ended with."""
        from gramian._methods.solver.on_host import following

        self.rungs = (pattern.rung,)
        if not self.is_direct:
            self.inverse = following(self.matrix, self.ridge, pattern)

    @property
    def working(self) -> KernelMatrix:
        """What the steps multiply by. It may be approximated even if no tolerance was given."""
        return self.matrix if self.is_direct or not self.tolerances else self.tolerances.working

    @property
    def is_direct(self) -> bool:
        return self.rungs[0].rank is None

    @property
    def steps(self) -> int:
        return len(self._shares) - 1

    @functools.cached_property
    def inverse(self) -> Any:
        if self.is_direct:
            return self.algebra.factorised(self.matrix, self.ridge, self._exact)
        return self.algebra.preconditioner(self.matrix, self.ridge, self.rungs[0], self.seed)

    @functools.cached_property
    def diagonal(self) -> Array:
        own = self.inverse.diagonal if self.is_direct else self.algebra.diagonal(self.matrix)
        return own + self.ridge

    def multiply(self, vectors: Array) -> Array:
        if self.is_direct:
            return self.inverse.times_kernel(vectors) + self.ridge[:, None] * vectors
        return self.algebra.product(self.working, vectors) + self.ridge[:, None] * vectors

    def precondition(self, vectors: Array) -> Array:
        return self.algebra.solved(self.inverse, vectors)

    def loop(self, condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
        while condition(state):
            state = body(state)
        return state

    def side_by_side(self, function: Callable[[Any], Any], count: int) -> tuple[Array, ...]:
        """Each of the matrices that `function` makes, joined by columns over 0, …, count − 1."""
        parts = zip(*map(function, range(count)), strict=True)
        return tuple(join(matrices, 1, self.xp) for matrices in parts)

    def observe(self, distances: Array, targets: Array) -> None:
        distances, targets = np.asarray(distances, float), np.asarray(targets, float)
        share = np.min(np.log(np.maximum(distances, targets)) / np.log(targets))
        self._shares.append(max(self._shares[-1], float(share)))
        self._show(self._shares[-1])
        if self.steps >= max(FEWEST_STEPS, self.rungs[0].patience / 7, self.rungs[0].expected):
            self.expect(self._steps_left())

    def _steps_left(self) -> float:
        """Hard systems gain digits as the root of their steps. That is assumed against a
        factorisation, which ends all doubt; against a higher rank, the recent rate is."""
        share, recent = self._shares[-1], max(FEWEST_STEPS, self.steps // 2)
        if self.rungs[-1].rank is None:
            return self.steps * (share**-2 - 1) if share else math.inf
        gain = share - self._shares[-1 - recent]
        return recent * (1 - share) / gain if gain else math.inf if share < 1 else 0

    def expect(self, steps: float) -> None:
        """Gives up the rung, within `climbing`, if the next one is cheaper than so many steps."""
        if steps > self.rungs[0].patience:
            raise _Overdue

    @np.errstate(over="ignore", invalid="ignore")  # a singular system shows in its residual
    def climbing(self, work: Callable[[], T]) -> T:
        """The work's result on the first rung that is not given up. That one is kept for good."""
        while True:
            with contextlib.suppress(_Overdue):
                result = work()
                self.rungs = (self.rungs[0]._replace(patience=math.inf),)
                return result
            self.rungs, self._shares = self.rungs[1:], [0.0]
            del self.inverse

    def solve(self, rhs: Array, guess: Array | None = None) -> Outcome:
        strategy, doubt = self.strategy, 0.0

        def closely(vectors: Array) -> Array:
            nonlocal doubt
            if self.is_direct or not self.tolerances:
                return self.multiply(vectors)
            image, doubt = self.tolerances.image(vectors)
            return image

        if self.is_direct:
            peak = peaks(rhs, self.xp)
            guess = self.precondition(rhs / peak) * peak
        outcome = conjugate_gradients(
            self,
            rhs,
            guess,
            rtol=strategy.rtol,
            aim=strategy.aim(rhs, self.ridge, self.xp),
            max_iterations=strategy.max_iterations,
            closely=closely,
        )
        return outcome._replace(residual=np.maximum(outcome.residual, doubt)) if doubt else outcome

    @contextlib.contextmanager
    def watched(self, shown: bool, label: str) -> Iterator[None]:
        """Shows the share of the wanted digits that is gained."""
        reached = 0.0
        with progress_bar(shown, 1.0, label) as advance:

            def show(share: float) -> None:
                nonlocal reached
                advance(max(0.0, share - reached))
                reached = max(reached, share)

            self._show = show
            try:
                yield
            finally:
                self._show = no_progress
            if not self.steps:
                show(1.0)
