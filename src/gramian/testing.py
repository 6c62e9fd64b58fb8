"""The conformance suite that every kernel passes, built in or not."""

import importlib.util
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT32, FLOAT64
from gramian._core.accuracy import TOLERANCE
from gramian._core.embeddings import Sphere
from gramian._core.formula import (
    DERIVATIVE,
    LOG,
    PROFILE,
    Formula,
    Term,
    evaluated,
    is_built_in,
)
from gramian._core.gradients import Wanted
from gramian._core.options import overridden
from gramian._core.profiles import lacks_log
from gramian._core.reductions import Dense
from gramian._engines import route
from gramian._engines.interface import Refusal
from gramian._kernels.base import Kernel
from gramian._kernels.families import Elementary

__all__ = ["check_kernel"]

_MOST_FEATURES = 1 << 17
_SLACK = 100  # times the promised tolerance: a kernel of any form must fit within it


def check_kernel(
    kernel: Kernel,
    *,
    positive_definite: bool = True,
    backends: tuple[str | None, ...] | None = None,
) -> None:
    """Raise AssertionError, naming the fault, unless `kernel` keeps the contract of a kernel.

    It checks pickling, the optional hooks against the profile, far tails and positive
    semidefiniteness (unless turned off). Then it tries every operation in both dtypes, and
    gradients where points coincide, on each backend: by default on those installed, and on None,
    which is the compiled engine wherever it can run the kernel.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"check_kernel needs an instance of a gramian.Kernel, got {kernel!r}")
    if backends is None:
        backends = (None, "numpy", "jax") if importlib.util.find_spec("jax") else (None, "numpy")
    if isinstance(backends, str) or not backends:
        raise ValueError(f"backends must list one or more, as in ('numpy',), got {backends!r}")
    _check_copies(kernel)
    for term in kernel._terms():
        _check_hooks(term)
    x, y = _sample(kernel)
    if positive_definite:
        eigenvalues = np.linalg.eigvalsh(_reference(kernel, x, x))
        _require(
            eigenvalues[0] >= -1e-9 * abs(eigenvalues).max(),
            kernel,
            f"is not positive semidefinite (eigenvalue {eigenvalues[0]:.3g}); "
            "pass positive_definite=False if that is intended",
        )
    for backend in backends:
        for dtype in (FLOAT32, FLOAT64):
            _check_operations(kernel, x.astype(dtype), y.astype(dtype), backend)
        _check_gradient(kernel, x[2:8], backend)
    for term in kernel._terms():
        if term._statistic().is_distance:
            _check_tail(term)


def _require(holds: Any, subject: object, fault: str) -> None:
    if not holds:
        raise AssertionError(f"{subject!r} {fault}")


def _check_copies(kernel: Kernel) -> None:
    _require(kernel.replace() == kernel, kernel, "is changed by replace()")
    # A class defined inside a function cannot be pickled, through no fault of the kernel.
    if not any("<locals>" in type(term).__qualname__ for term in kernel._terms()):
        _require(pickle.loads(pickle.dumps(kernel)) == kernel, kernel, "is changed by pickling")


@np.errstate(all="ignore")  # as in the engines: the log of 0 is no fault
def _check_hooks(term: Term) -> None:
    statistic = term._statistic()
    reach = 0.99 if type(statistic.embedding) is Sphere else 2
    grid = np.geomspace(0.01, 20, 60) if statistic.is_distance else np.linspace(-reach, reach, 60)
    given = term.profile(grid.copy(), np)
    is_constant = np.ndim(given) == 0 and np.all(given == term.profile(grid[:1].copy(), np))
    elementwise = is_constant or np.shape(given) == grid.shape
    _require(elementwise, term, "has a profile that is not elementwise")
    widens = not is_constant and term.profile(grid.astype(FLOAT32), np).dtype == FLOAT64
    _require(not widens, term, "turns float32 into float64; use math for constants")
    values, at_zero = evaluated(term, PROFILE, grid, np), evaluated(term, PROFILE, np.zeros(1), np)
    _require(np.isfinite(at_zero).all(), term, f"has a profile of {at_zero[0]} at 0")
    floor = 1e-9 * np.abs(values).max()
    if term._has_log:
        agrees = np.allclose(np.exp(evaluated(term, LOG, grid, np)), values, 1e-9, floor)
        _require(agrees, term, "has a log_profile that is not the log of its profile")
    if term._has_derivative:
        step = 1e-6
        slopes = (
            evaluated(term, PROFILE, grid + step, np) - evaluated(term, PROFILE, grid - step, np)
        ) / (2 * step)
        agrees = np.allclose(evaluated(term, DERIVATIVE, grid, np), slopes, 1e-5, 10 * floor)
        _require(agrees, term, "has a profile_derivative that is not the slope of its profile")
        slope = evaluated(term, DERIVATIVE, np.zeros(1), np)[0]
        _require(np.isfinite(slope), term, f"has a profile_derivative of {slope} at 0")
    if term.decreasing:
        _require((np.diff(values) <= floor).all(), term, "says it is decreasing, but it rises")


@np.errstate(all="ignore")
def _check_tail(term: Any) -> None:
    far = np.geomspace(20, 1e8, 200)
    values = evaluated(term, PROFILE, far.astype(FLOAT32), np)
    if np.isnan(values).any():
        _require(False, term, f"has a profile of nan at {far[np.isnan(values)][0]:.3g} in float32")
    wide, tiny = evaluated(term, PROFILE, far, np), np.finfo(FLOAT32).tiny
    if (fault := lacks_log(term, far)) and ((wide > 0) & (wide < tiny)).any():
        _require(False, term, f"underflows far away, and {fault}; define log_profile")
    if term._has_log:
        derived = Elementary.log_profile(term, far, np)
        trusted = np.isfinite(derived) & (wide < tiny) & ((wide == 0) | (wide > 1e-290))
        agrees = np.allclose(evaluated(term, LOG, far, np)[trusted], derived[trusted], 1e-6, 1e-6)
        _require(agrees, term, "has a log_profile that is not the log of its profile far away")


def _check_gradient(kernel: Kernel, x: np.ndarray, backend: Any) -> None:
    """Along one direction, against central differences. At a cusp those give 0 too."""
    random, y = np.random.default_rng(1), np.vstack([x[:3], x[3:] / 2])
    weights, direction = (
        random.standard_normal((len(x), len(y))),
        random.uniform(-1, 1, x.shape) * x,
    )

    def difference(step: float) -> np.ndarray:
        up, down = (_reference(kernel, x + h * direction, y) for h in (step, -step))
        return weights * (up - down) / (2 * step)

    try:
        gradients = _gradients(kernel, x, y, weights, backend)
    except TypeError as error:
        raise AssertionError(f"{kernel!r} has no gradient with {backend}: {error}") from error
    if gradients:
        where = f"where points coincide, with {backend}"
        is_finite = all(np.isfinite(gradient).all() for gradient in gradients)
        _require(is_finite, kernel, f"has a gradient that is not finite {where}")
        near, far, size = difference(1e-6), difference(2e-6), abs(_reference(kernel, x, y)).sum()
        error = abs(np.vdot(gradients[0], direction) - near.sum())
        allowed = 1e-5 * abs(near).sum() + 1e-8 * size + 2 * abs(near - far).sum()
        _require(error <= allowed, kernel, f"has a gradient that is off by {error:.3g} {where}")


def _gradients(kernel: Kernel, x: np.ndarray, y: np.ndarray, weights: Any, backend: Any) -> Any:
    """In x, and then in each parameter; none if the backend takes no gradients."""
    if backend == "jax":
        import jax

        def total(x: Any, kernel: Kernel) -> Any:
            return (kernel(x, y, backend="jax") * weights).sum()

        with jax.enable_x64(True):
            return [
                np.asarray(g) for g in jax.tree.leaves(jax.jit(jax.grad(total, (0, 1)))(x, kernel))
            ]
    wanted = Wanted(x=True, leaves=tuple(range(len(kernel._leaves()))))
    with kernel.lazy(x, y, backend=backend).job(Dense()) as job:
        backward = route.prepare_backward(job, wanted)
        found = None if isinstance(backward, Refusal) else backward.run(job, weights)
    return found and [found.x, *found.leaves]


def _sample(kernel: Kernel) -> tuple[np.ndarray, np.ndarray]:
    """Points of the width the kernel expects, exact in float32, with a duplicate and a zero."""
    features = _suitable_width(kernel)
    points = np.random.default_rng(0).random((40, features), np.float32).astype(FLOAT64)
    points[23], points[1] = points[0], 0
    return points[:23], points[23:]


def _suitable_width(kernel: Kernel) -> int:
    uses, faults = kernel._uses(), list[ValueError]()
    for features in (3, *range(1, _MOST_FEATURES)):
        try:
            for use in uses:
                use.features(features)
        except ValueError as fault:
            faults = faults or [fault]
        else:
            return features
    raise AssertionError(f"{kernel!r} suits no number of features; with 3, {faults[0]}")


def _reference(kernel: Kernel, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The profile on directly computed statistics, with no engine involved."""
    formula = Formula(kernel._map(lambda leaf: np.asarray(leaf, FLOAT64)))
    tiles = [s.paired(s.embed(x, np)[:, None], s.embed(y, np), np) for s in formula.statistics]
    return formula.values(tiles, np)


def _check_operations(kernel: Kernel, x: np.ndarray, y: np.ndarray, backend: Any) -> None:
    exact, square = (_reference(kernel, x.astype(FLOAT64), s.astype(FLOAT64)) for s in (y, x))
    vectors = np.cos(np.arange(2 * len(y), dtype=x.dtype)).reshape(-1, 2)
    tolerance = _SLACK * TOLERANCE[x.dtype] * max(np.abs(exact).max(), np.abs(square).max())
    with overridden(tile=(16, 16)):  # divides neither side
        matrix, symmetric = kernel.lazy(x, y, backend=backend), kernel.lazy(x, backend=backend)
    operations: dict[str, tuple[Callable[[], Any], np.ndarray]] = {
        "k(X, Y)": (matrix.to_dense, exact),
        "k(X)": (symmetric.to_dense, square),
        "k.diag(X)": (symmetric.diagonal, np.diagonal(square)),
        "K @ V": (lambda: matrix @ vectors / len(y), exact @ vectors / len(y)),
        "K.topk": (lambda: matrix.topk(3)[0], -np.sort(-exact)[:, :3]),
    }
    if not all(map(is_built_in, kernel._terms())):  # two terms then read the same tile
        operations["k + k"] = (lambda: (kernel + kernel)(x, y, backend=backend) / 2, exact)
    if exact.min() >= 0 and not any(term._signed for term in kernel._terms()):
        operations["K.logsumexp"] = (lambda: np.exp(matrix.logsumexp()) / len(y), exact.mean(1))
    for name, (compute, expected) in operations.items():
        result, where = compute(), f"{name} with {backend} in {x.dtype}"
        _require(result.dtype == x.dtype, kernel, f"gives {result.dtype} for {where}")
        error = np.abs(result - expected).max()
        _require(error <= tolerance, kernel, f"is off by {error:.3g} for {where}")
