"""Regression with a Gaussian process whose kernel, noise and mean are given."""

import functools
import sys
from typing import Any, Literal, Self, Unpack

import numpy as np

from gramian._arrays.devices import has_float64
from gramian._arrays.inputs import as_array, require_untracked, result_dtype
from gramian._arrays.libraries import (
    FLOAT64,
    Array,
    frozen,
    is_tracer,
    library_of,
    must_stay,
    namespace_of,
)
from gramian._arrays.memory import require_memory
from gramian._arrays.moving import to_host
from gramian._arrays.placement import Workspace
from gramian._arrays.points import Points, as_points, require_same_features
from gramian._arrays.tensors import with_uncompiled_methods
from gramian._core.job import leader
from gramian._core.options import LazyOptions
from gramian._core.origins import less_origin, origin_for
from gramian._kernels.base import Kernel, require_kernel
from gramian._kernels.parameters import whole_number
from gramian._matrix.calls import dense_call
from gramian._matrix.checks import check_parameters
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.gaussian.differentiable import Predictor
from gramian._methods.gaussian.fits import Fit, fit_of
from gramian._methods.gaussian.model import (
    Model,
    model_of,
    require_in_one_piece,
    strategy_for,
    widened,
    with_memory,
)
from gramian._methods.gaussian.posterior import Posterior, Spread
from gramian._methods.gaussian.samples import drawn
from gramian._methods.gaussian.trend import Regression, Trend, detrended
from gramian._methods.solver.arguments import checked_diagonal, checked_targets
from gramian._methods.solver.system import System

_FEW_ENTRIES = 1 << 14
_COPIES = 4  # of a block of the kernel, or of a covariance, that are alive at once


@with_uncompiled_methods
class GaussianProcess:
    """y = f(X) + ε, for f with this kernel and constant `mean`, and ε of variance `noise`.

    y has shape (n,), or (n, t) for targets that share the kernel and the noise. `noise` is one
    number or one per row. A `trend`, "constant" or "linear", adds to f a polynomial with a flat
    prior on its coefficients. It factorises or preconditions once, as `solve` would with this
    `rtol` and `rank`, and keeps that for all later calls. `seed` draws the pivots and probes.
    """

    _narrow: Array = None  # an array on the inputs' device, if the model had to leave that

    def __init__(
        self,
        kernel: Kernel,
        X: Any,
        y: Any,
        noise: Any = 0.1,
        mean: Any = 0.0,
        *,
        trend: Literal["constant", "linear"] | None = None,
        seed: int = 0,
        rtol: float | None = None,
        rank: int | None = None,
        **options: Unpack[LazyOptions],
    ) -> None:
        require_kernel(kernel)
        matrix = kernel.lazy(X, **options)
        matrix.require_unbatched("GaussianProcess")
        y = checked_targets(y, matrix.shape[0])
        if 0 in y.shape:
            raise ValueError(f"X and y must have at least one row and target, got {tuple(y.shape)}")
        noise, mean = checked_diagonal(noise, "noise", y.shape[0]), _checked_mean(mean, y)
        require_in_one_piece({"X": matrix.x, "y": y, "noise": noise}, "GaussianProcess")
        lead = matrix.lead(y, noise, mean)
        self._origin = origin_for(matrix.kernel, matrix.x)
        points = less_origin(matrix.kernel, matrix.x, self._origin)
        moved = matrix.on_points(Points._wrap(points, matrix.rows._columns))
        with Workspace(lead, FLOAT64).scope():
            given, mean = model_of(moved, noise, y, mean, lead), widened(mean)
        self._hold(given, mean, trend, (seed, rtol, rank))
        self._dtype, self._is_vector = result_dtype([matrix.x, y], library_of(lead)), y.ndim == 1
        self._narrow = None if has_float64(lead) else frozen(lead)
        self._fit  # noqa: B018  (so that a failure is raised now)

    @classmethod
    def _around(
        cls, given: Model, trend: str | None, seed: int, fit: Fit | None, origin: Array | None
    ) -> Self:
        """For the estimator, whose search has checked the model and may have fitted it."""
        process = cls.__new__(cls)
        process._origin = origin
        process._hold(given, np.zeros(()), trend, (seed, None, None))
        process._dtype, process._is_vector = FLOAT64, given.targets.shape[1] == 1
        if fit is not None:
            process._fit = fit
        return process

    def _hold(self, given: Model, mean: Array, trend: str | None, asked: tuple[Any, ...]) -> None:
        self._given, self._trend_name, self._asked = given, trend, asked
        self._strategy = strategy_for(given.matrix, "noise", *asked)
        with Workspace(given.targets, FLOAT64).scope():
            self._model, self._trend = detrended(given, trend, mean)

    def log_likelihood(self, return_error: bool = False) -> Any:
        """log p(y), the log marginal likelihood, with derivatives under JAX and PyTorch.

        With a trend it is the restricted one, and of several targets it is the sum. It is exact
        where the matrix is factorised. Elsewhere its gradient is an estimate of the exact one, and
        its standard error, which `return_error` adds, is at most 5e-4 for each value in y.
        """
        (deviance, error), targets = self._fit.deviance, self._model.targets
        (rows, count), home = targets.shape, self._home(targets, is_tracer(deviance))
        with Workspace(targets, FLOAT64).scope():
            value = home.array(-count / 2 * (deviance + self._trend.constant(rows)))[()]
            return (value, home.array(count / 2 * error)[()]) if return_error else value

    def predict(self, X: Any, variance: bool = True, *, covariance: bool = False) -> Any:
        """The posterior mean of f at the rows of X, and its variance, which leaves out the noise.

        `covariance` gives the whole matrix in place of the variance. Neither has an axis for the
        targets. A variance is never negative, and past the direct range may be up to 1% too large.
        Under JAX and PyTorch the results have derivatives.
        """
        spread: Spread = "covariance" if covariance else "variance" if variance else None
        new, lead = self._checked(X)
        is_followed = self._is_followed(new, lead)
        if covariance:
            self._require_room(new.shape[0], new.shape[0], "A covariance")
        home = self._home(lead, is_followed, new)

        def finish(moments: tuple[Array, ...]) -> Any:
            with home.scope():
                means = home.array(moments[0][:, 0] if self._is_vector else moments[0])
                return (means, home.array(moments[1])) if spread else means

        if is_followed:
            predictor = self._predictor(spread, new.shape[0])
            return predictor.predict(self._model, self._trend, new, lead, finish)
        if lead is None and self._are_few(len(new)) and (not spread or self._system.is_direct):
            return finish(self._at_few(new.astype(FLOAT64, copy=False), spread))
        cross = self._towards(new, lead)
        if spread is None:
            return finish(self._posterior.means(cross))
        return finish(self._posterior.moments(self._system, cross, spread, self._shown))

    def sample(self, X: Any, samples: int = 10, *, seed: int = 0) -> Array:
        """Draws of f at the rows of X from the posterior, with shape (samples, len(X)), and a last
        axis for the targets if y has one."""
        samples = whole_number(samples, "samples", least=0)
        seed = whole_number(seed, "seed", least=0)
        new, lead = self._checked(X)
        remedy = "draws have no derivatives, so detach it, or use torch.no_grad()"
        require_untracked([new, *self._model.arrays], "sample", remedy)
        shape = samples, new.shape[0], self._model.targets.shape[1]
        require_memory(shape, FLOAT64, "Ask for fewer samples at a time.")
        draws, home = np.empty(shape), self._home(lead, False, new)
        if draws.size:
            cross = self._towards(new, lead)
            draws = drawn(self._posterior, self._system, cross, samples, seed, self._shown)
        with home.scope():
            return home.array(draws[..., 0] if self._is_vector else draws)

    @property
    def _shown(self) -> bool:
        return self._model.matrix.options.progress

    @functools.cached_property
    def _fit(self) -> Fit:
        return fit_of(self._model, self._strategy)

    @functools.cached_property
    def _solution(self) -> np.ndarray:
        return self._fit.on_host[1]

    @functools.cached_property
    def _posterior(self) -> Posterior:
        regression = Regression.of(to_host(self._model.basis), self._solution)
        return Posterior(Trend(*map(to_host, self._trend)), regression)

    @property
    def _system(self) -> System:
        return self._fit.on_host[0]

    def _are_few(self, points: int) -> bool:
        return not self._shown and 0 < points * (len(self._model.noise) + points) <= _FEW_ENTRIES

    def _at_few(self, new: np.ndarray, spread: Spread) -> tuple[np.ndarray, ...]:
        """By one dense call, which is remembered: setting up any other takes longer than that."""
        from scipy.linalg.lapack import dtrtrs

        matrix, posterior = self._model.matrix, self._posterior
        both = dense_call(matrix.kernel, new, np.concat([matrix.x, new]), matrix.options, None)
        block, prior = both[:, : -len(new)], both[:, -len(new) :]
        if spread is None:
            return posterior.at(new, block @ posterior.regression.weights)
        white = dtrtrs(self._system.inverse.lower, block.T, lower=True)[0]
        prior = prior.diagonal() if spread == "variance" else prior
        return posterior.from_blocks(new, block, prior, (white, white))

    def _is_followed(self, new: Array, lead: Array) -> bool:
        if library_of(lead) == "host":
            return False
        # Inside `jit`, work on concrete arrays is traced as well.
        return any(map(must_stay, [new, *self._model.arrays, namespace_of(lead).zeros(()) + 0]))

    def _predictor(self, spread: Spread, points: int) -> Predictor:
        if spread:
            self._require_room(points, self._model.noise.shape[0], "A differentiable variance")
        solving = dict(zip(("rtol", "rank"), self._asked[1:], strict=True))
        if any(map(must_stay, self._model.arrays)):
            return Predictor(spread, solving)
        return Predictor(spread, solving, self._solution, self._system if spread else None)

    def _require_room(self, rows: int, columns: int, what: str) -> None:
        limit = self._model.matrix.options.max_memory and self._strategy.workspace
        remedy = f"{what} takes that much: ask for fewer points at a time."
        require_memory((_COPIES, rows, columns), FLOAT64, remedy, limit)

    def _checked(self, X: Any) -> tuple[Array, Array]:
        """New points, and an array in the library of the results."""
        matrix, new = self._model.matrix, as_points(X, "X", vector_is_point=False)[0]
        require_in_one_piece({"X": new._array}, "GaussianProcess")
        require_same_features(new, matrix.rows)
        lead = leader(matrix.kernel, [self._model.targets, new._array])
        with Workspace(lead, FLOAT64).scope():
            check_parameters(matrix.kernel, {"X": new._array}, FLOAT64)
        return less_origin(matrix.kernel, new._array, self._origin), lead

    def _home(self, lead: Array, is_followed: bool, *arrays: Array) -> Workspace:
        """Where results go. With x64 off, JAX can make no cotangent for a float64 one."""
        lead = next((a for a in (self._narrow, *arrays) if not has_float64(a)), lead)
        home = Workspace.of(lead, [np.empty(0, self._dtype), *arrays])
        if is_followed and home.library == "jax":
            return Workspace(lead, sys.modules["jax"].dtypes.canonicalize_dtype(home.dtype))
        return home

    def _towards(self, new: Array, lead: Array) -> KernelMatrix:
        """k(new, the old points) in float64."""
        matrix, space = self._model.matrix, Workspace(lead, FLOAT64)
        with space.scope():
            cross = matrix.on_points(space.cast(new), matrix.rows)
        return with_memory(cross, self._strategy.engine_memory)

    def __repr__(self) -> str:
        matrix = self._model.matrix
        return f"GaussianProcess({matrix.kernel!r}, rows={matrix.shape[0]})"

    def __getstate__(self) -> dict[str, Any]:
        """Without the factor, which is made again when more than a mean is asked for."""
        matrix, noise, targets, _ = self._given
        return {
            "matrix": matrix._map(frozen),
            "arrays": tuple(map(frozen, (noise, targets, self._trend.mean))),
            "weights": self._solution,
            "dtype": self._dtype.name,
            "asked": self._asked,
            "trend": self._trend_name,
            "vector": self._is_vector,
            "origin": self._origin,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {"trend": None, "vector": True} | state  # older ones lack these, and ask for more
        noise, targets, mean = state["arrays"]
        given = Model(state["matrix"], noise, targets, targets[:, :0])
        self._hold(given, mean, state["trend"], state["asked"][-3:])
        self._dtype, self._is_vector = np.dtype(state["dtype"]), state["vector"]
        self._solution, self._origin = state["weights"], state.get("origin")


def _checked_mean(mean: Any, y: Array) -> Array:
    array = as_array(mean, "mean")
    is_finite = library_of(array) != "host" or np.isfinite(array).all()
    if tuple(array.shape) not in ((), tuple(y.shape[1:])) or not is_finite:
        raise ValueError(
            f"mean must be one finite number, or one for each target, got {mean!r:.60}; "
            "use trend=, or take a mean function off y beforehand"
        )
    return array
