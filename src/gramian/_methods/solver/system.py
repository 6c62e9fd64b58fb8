"""One matrix with one ridge, and the inverse that it keeps for all that is asked of it."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gramian._arrays.libraries import Array, Namespace, join
from gramian._arrays.moving import to_host
from gramian._core.progress import no_progress, progress_bar
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver.conjugate_gradients import Outcome, conjugate_gradients, peaks
from gramian._methods.solver.strategy import FEWEST_STEPS, Pattern, Rung, Strategy
from gramian._methods.solver.tolerance import Tolerances

T = TypeVar("T")

_FEWEST_ROWS_TO_NARROW = 8192  # each width of product is compiled, which must be repaid


class _Overdue(Exception):
    """Finishing on this rung looks dearer than the next one."""


class System:
    """Its vectors and inverse are on the host, wherever the matrix computes its products.

    Python drives its loops, so they can be watched, interrupted and given up.
    """

    xp: Namespace = np

    def __init__(self, matrix: KernelMatrix, ridge: Array, strategy: Strategy) -> None:
        self.matrix, self.ridge, self.strategy = matrix, ridge, strategy
        self.tolerances = Tolerances(matrix, ridge, strategy.rtol)
        self.least_eigenvalue: Array = None  # of P⁻¹A, once probes have shown it
        self._shares = [0.0]  # of the wanted digits, after each step on this rung
        self._advance: Callable[[float], None] = no_progress
        self._reached = 0.0  # on any rung

    @functools.cached_property
    def rungs(self) -> tuple[Rung, ...]:
        """Those that are left, with the one in use first."""
        if not self.strategy.room:
            return self.strategy.rungs
        from gramian._methods.solver.trial import tried

        return tried(self.strategy, self.matrix, self.ridge, self.tolerances.is_cheap)

    @property
    def pattern(self) -> Pattern:
        if self.is_direct:
            return Pattern(self.rungs[0], np.empty(0, np.intp), None)
        return Pattern(self.rungs[0], self.inverse.pivots, self.inverse.sets)

    def follow(self, pattern: Pattern) -> None:
        """Takes the inverse that another system has ended with."""
        from gramian._methods.solver.preconditioners import following

        self.rungs = (pattern.rung,)
        if not self.is_direct:
            self.inverse = following(self.matrix, self.ridge, pattern)

    @property
    def working(self) -> KernelMatrix:
        """What the steps multiply by. It may be approximated even if no tolerance was given."""
        return self.matrix if self.is_direct else self.tolerances.working

    @property
    def is_direct(self) -> bool:
        return self.rungs[0].rank is None

    @property
    def steps(self) -> int:
        return len(self._shares) - 1

    @functools.cached_property
    def inverse(self) -> Any:
        from gramian._methods.solver import cholesky, preconditioners  # SciPy is slow to import

        matrix, ridge, strategy = self.matrix, self.ridge, self.strategy
        if self.is_direct:
            return cholesky.factorised(matrix, ridge, strategy.exact)
        return preconditioners.preconditioner(matrix, ridge, self.rungs[0], strategy.seed)

    @functools.cached_property
    def diagonal(self) -> Array:
        own = self.inverse.diagonal if self.is_direct else to_host(self.matrix.diagonal())
        return own + self.ridge

    def signs(self, seed: int, number: Array, shape: tuple[int, ...]) -> Array:
        """±1 at random, in float64: the seed's draw of that number."""
        random = np.random.default_rng([seed, 1 + int(number)])  # 0 would be the pivots' stream
        return random.integers(2, size=shape, dtype=np.int8) * 2.0 - 1

    def multiply(self, vectors: Array) -> Array:
        product = self.inverse.times_kernel if self.is_direct else self._product
        return product(vectors) + self.ridge[:, None] * vectors

    def _product(self, vectors: Array) -> Array:
        """Columns that have converged are 0, and are left out where that halves the width."""
        if len(vectors) >= _FEWEST_ROWS_TO_NARROW and vectors.shape[1] > 1:
            idle = ~vectors.any(axis=0)
            width = 1 << max(0, int(np.sum(~idle)) - 1).bit_length()
            if width < vectors.shape[1]:
                live, result = np.argsort(idle, kind="stable")[:width], np.zeros_like(vectors)
                result[:, live] = to_host(self.working @ vectors[:, live])
                return result
        return to_host(self.working @ vectors)

    def precondition(self, vectors: Array) -> Array:
        return self.inverse.solve(vectors)

    def loop(self, condition: Callable[[Any], Any], body: Callable[[Any], Any], state: Any) -> Any:
        """As `jax.lax.while_loop`."""
        while condition(state):
            state = body(state)
        return state

    def side_by_side(self, function: Callable[[Any], Any], count: int) -> tuple[Array, ...]:
        """Each of the matrices that `function` makes, joined by columns over 0, …, count − 1."""
        parts = zip(*map(function, range(count)), strict=True)
        return tuple(join(matrices, 1, self.xp) for matrices in parts)

    def observe(self, distances: Array, targets: Array) -> None:
        """Called after each step."""
        distances, targets = np.asarray(distances, float), np.asarray(targets, float)
        share = np.min(np.log(np.maximum(distances, targets)) / np.log(targets))
        self._shares.append(max(self._shares[-1], float(share)))
        self._advance(max(0.0, self._shares[-1] - self._reached))
        self._reached = max(self._reached, self._shares[-1])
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
    def climbing(self, work: Callable[[], T], shown: bool) -> T:
        """The work's result on the first rung that is not given up. That one is kept for good.

        The bar shows the share of the wanted digits that is gained.
        """
        with progress_bar(shown, 1.0, "solve") as self._advance:
            while True:
                with contextlib.suppress(_Overdue):
                    result = work()
                    break
                self.rungs, self._shares = self.rungs[1:], [0.0]
                del self.inverse
            self._advance(0.0 if self.steps else 1.0)
        self.rungs, self._advance = (self.rungs[0]._replace(patience=math.inf),), no_progress
        return result

    def solve(self, rhs: Array, guess: Array | None = None) -> Outcome:
        strategy, doubt = self.strategy, 0.0

        def closely(vectors: Array) -> Array:
            nonlocal doubt
            image, doubt = self._image(vectors)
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

    def _image(self, solution: Array) -> tuple[Array, float]:
        """For a residual, with the smallest relative one that it can vouch for."""
        return (self.multiply(solution), 0.0) if self.is_direct else self.tolerances.image(solution)
