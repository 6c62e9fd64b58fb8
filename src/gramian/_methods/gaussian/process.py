"""Regression with a Gaussian process whose kernel, noise and mean are given."""

import math
from typing import Any, Unpack

import numpy as np

from gramian._arrays.inputs import as_array, require_finite, result_dtype
from gramian._arrays.libraries import FLOAT64, Array, library_of
from gramian._arrays.memory import require_memory
from gramian._arrays.moving import to_host
from gramian._arrays.placement import Workspace
from gramian._arrays.points import Points, as_points, require_same_features
from gramian._arrays.tensors import with_uncompiled_methods
from gramian._core.job import leader
from gramian._core.options import LazyOptions
from gramian._core.progress import progress_bar
from gramian._features.arguments import require_kernel, require_untracked
from gramian._kernels.base import Kernel
from gramian._kernels.parameters import whole_number
from gramian._matrix.checks import check_parameters
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.gaussian.fits import Fit, fit_of
from gramian._methods.gaussian.model import (
    Model,
    model_of,
    require_in_one_piece,
    settings_for,
    widened,
    with_memory,
)
from gramian._methods.gaussian.samples import deviations
from gramian._methods.gaussian.variances import variances
from gramian._methods.solver.arguments import checked_diagonal
from gramian._methods.solver.tolerance import predictions, with_tolerance
from gramian._methods.values import frozen


@with_uncompiled_methods
class GaussianProcess:
    """y = f(X) + ε, for f with this kernel and constant `mean`, and ε of variance `noise`.

    `noise` is one number or one per row. It factorises or preconditions once, as `solve` would with
    this `rtol` and `rank`, and keeps that for all later calls. `seed` draws the pivots and probes.
    """

    def __init__(
        self,
        kernel: Kernel,
        X: Any,
        y: Any,
        noise: Any = 0.1,
        mean: Any = 0.0,
        *,
        seed: int = 0,
        rtol: float | None = None,
        rank: int | None = None,
        **options: Unpack[LazyOptions],
    ) -> None:
        require_kernel(kernel)
        matrix = kernel.lazy(X, **options)
        matrix.require_unbatched("GaussianProcess")
        points, y, mean = matrix.x, _checked_targets(matrix, y), _checked_mean(mean)
        given = {"X": points, "y": y, "noise": checked_diagonal(noise, "noise", y.shape[0])}
        require_in_one_piece(given, "GaussianProcess")
        lead = leader(matrix.kernel, [*given.values(), mean])
        self._model = model_of(matrix, given["noise"], y, mean, lead)
        self._asked = given["noise"].ndim > 0, seed, rtol, rank
        self._dtype = result_dtype([points, y], library_of(lead))
        with Workspace(lead, FLOAT64).scope():
            self._mean = widened(mean)
        self._settings = settings_for(self._model.matrix, "noise", *self._asked)
        self._fitted: Fit | None = fit_of(self._model, self._settings)
        self._weights: np.ndarray | None = None

    def log_likelihood(self) -> Array:
        """log p(y), the log marginal likelihood, with derivatives under JAX and PyTorch.

        It is exact where the matrix is factorised. Elsewhere its standard error is at most 5e-4 a
        row, and its gradient is an estimate of the exact one.
        """
        deviance, lead = self._fit().deviance()[0], self._model.targets
        with Workspace(lead, FLOAT64).scope():
            value = -0.5 * (deviance + lead.shape[0] * math.log(2 * math.pi))
            return Workspace(lead, self._dtype).array(value)[()]

    def predict(self, X: Any, variance: bool = True) -> Any:
        """The posterior mean of f at the rows of X, and its variance, which leaves out the noise.

        A variance is never negative. Past the direct range it may be up to 1% too large.
        """
        cross, home = self._towards(X, "predict")
        results = [self._means(cross)]
        if variance:
            among = cross.on_points(cross.rows)
            system, prior = self._fit().on_host()[0], to_host(among.diagonal())
            with progress_bar(self._shown, len(prior), "variances") as advance:
                results.append(variances(system, cross, prior, self._settings.workspace, advance))
        with home.scope():
            return tuple(map(home.array, results)) if variance else home.array(results[0])

    def sample(self, X: Any, samples: int = 10, *, seed: int = 0) -> Array:
        """Draws of f at the rows of X from the posterior, with shape (samples, len(X))."""
        count = whole_number(samples, "samples", least=0)
        random = np.random.default_rng(whole_number(seed, "seed", least=0))
        cross, home = self._towards(X, "sample")
        shape, workspace = (count, cross.shape[0]), self._settings.workspace
        require_memory(shape, FLOAT64, "Ask for fewer samples at a time.")
        draws = np.empty(shape)
        if draws.size:
            system = self._fit().on_host()[0]
            # A covariance is a small difference, as a residual is.
            closest = system.tolerances.close.options.tolerance if system.tolerances else None
            close = with_tolerance(cross, closest)
            with progress_bar(self._shown, 1.0, "samples") as advance:
                draws = deviations(system, close, count, random, workspace, advance)
            draws += self._means(cross)
        with home.scope():
            return home.array(draws)

    @property
    def _shown(self) -> bool:
        return self._model.matrix.options.progress

    def _fit(self) -> Fit:
        if self._fitted is None:
            self._fitted = fit_of(self._model, self._settings)
        return self._fitted

    def _solution(self) -> np.ndarray:
        return self._fit().on_host()[1] if self._weights is None else self._weights

    def _means(self, cross: KernelMatrix) -> np.ndarray:
        return predictions(cross, self._solution())[:, 0] + to_host(self._mean)

    def _towards(self, X: Any, caller: str) -> tuple[KernelMatrix, Workspace]:
        """k(X, the old points) in float64, and where results go."""
        matrix, new = self._model.matrix, as_points(X, "X", vector_is_point=False)[0]
        require_in_one_piece({"X": new._array}, caller)
        require_untracked(
            [new._array, *self._model.arrays],
            caller,
            "only log_likelihood has derivatives, so detach it, or use torch.no_grad()",
        )
        require_same_features(new, matrix.rows)
        check_parameters(matrix.kernel, {"X": new._array}, FLOAT64)
        lead = leader(matrix.kernel, [self._model.targets, new._array])
        home = Workspace.of(lead, [np.empty(0, self._dtype), new._array])
        with Workspace(lead, FLOAT64).scope():
            new = Points._wrap(Workspace(lead, FLOAT64).cast(new._array))
        cross = matrix.on_points(new, matrix.rows)
        return with_memory(cross, self._settings.strategy.engine_memory), home

    def __repr__(self) -> str:
        matrix = self._model.matrix
        return f"GaussianProcess({matrix.kernel!r}, rows={matrix.shape[0]})"

    def __getstate__(self) -> dict[str, Any]:
        """Without the factor, which is made again when more than a mean is asked for."""
        matrix, noise, targets = self._model
        points = Points._wrap(frozen(matrix.x), matrix.rows._columns)
        return {
            "matrix": KernelMatrix.between(
                matrix.kernel._map(frozen), points, None, matrix.options
            ),
            "arrays": tuple(map(frozen, (noise, targets, self._mean))),
            "weights": self._solution(),
            "dtype": self._dtype.name,
            "asked": self._asked,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        noise, targets, self._mean = state["arrays"]
        self._model, self._asked = Model(state["matrix"], noise, targets), state["asked"]
        self._settings = settings_for(state["matrix"], "noise", *self._asked)
        self._dtype, self._weights, self._fitted = np.dtype(state["dtype"]), state["weights"], None


def _checked_targets(matrix: KernelMatrix, y: Any) -> Array:
    y, size = as_array(y, "y"), matrix.shape[0]
    if not size:
        raise ValueError(f"X must have at least one row, got shape {matrix.rows.shape}")
    if tuple(y.shape) != (size,):
        raise ValueError(
            f"y must have one value for each row of X, shape ({size},), got {tuple(y.shape)}; "
            "make one process for each target"
        )
    require_finite(y, "y")
    return y


def _checked_mean(mean: Any) -> Array:
    array = as_array(mean, "mean")
    if array.ndim or (library_of(array) == "host" and not np.isfinite(array)):
        raise ValueError(
            f"mean must be one finite number, got {mean!r:.60}; take a trend off y beforehand"
        )
    return array
