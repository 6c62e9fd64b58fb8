"""The conformance suite that every kernel passes, built in or not."""

import importlib.util
import itertools
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT32, FLOAT64
from gramian._arrays.moving import host_parameter
from gramian._core.accuracy import TOLERANCE
from gramian._core.embeddings import Sphere
from gramian._core.formula import (
    DERIVATIVE,
    LOG,
    PROFILE,
    Term,
    Use,
    evaluated,
    is_built_in,
    is_symmetric,
    reads_columns,
)
from gramian._core.options import overridden
from gramian._core.pairs.binding import Setting
from gramian._core.profiles import lacks_log
from gramian._core.reductions import Dense
from gramian._engines import route
from gramian._engines.interface import Refusal
from gramian._kernels.base import Kernel
from gramian._kernels.families import Elementary
from gramian._kernels.pairwise import Pairwise
from gramian._matrix.formulas import vector_length

__all__ = ["check_kernel"]

_MOST_FEATURES = 1 << 17
_SLACK = 100  # times the promised tolerance: a kernel of any form must fit within it


def check_kernel(
    kernel: Kernel,
    *,
    positive_definite: bool = True,
    backends: tuple[str | None, ...] | None = None,
    points: tuple[Any, Any] | None = None,
) -> None:
    """Raise AssertionError, naming the fault, unless `kernel` keeps the contract of a kernel.

    It checks pickling, the optional hooks against the profile, far tails and positive
    semidefiniteness (unless turned off). Then it tries every operation in both dtypes, and
    gradients where points coincide, on each backend: by default on those installed, and on None,
    which is the compiled engine wherever it can run the kernel.

    A `Pairwise` is compared with its own `pair`, and is tested for definiteness only if it says it
    is symmetric. `points` gives a small X and Y for it, if made-up ones in (0, 1) would not do.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"check_kernel needs an instance of a gramian.Kernel, got {kernel!r}")
    if backends is None:
        backends = (None, "numpy", "jax") if importlib.util.find_spec("jax") else (None, "numpy")
    if isinstance(backends, str) or not backends:
        raise ValueError(f"backends must list one or more, as in ('numpy',), got {backends!r}")
    _check_copies(kernel)
    for term in kernel._terms():
        if not term._reads_columns:
            _check_hooks(term)
    x, y = (
        _sample(kernel) if points is None else (np.array(side, FLOAT32, ndmin=2) for side in points)
    )
    x, y = x.astype(FLOAT64), y.astype(FLOAT64)
    if reads_columns(kernel):
        is_number = vector_length(kernel.lazy(x, y).bound()) is None
        _require(np.isfinite(_reference(kernel, x, y)).all(), kernel, "is not finite; give points")
        positive_definite = positive_definite and is_number and is_symmetric(kernel)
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
        _check_gradient(kernel, x[2:8], y[:6], backend)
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


def _check_gradient(kernel: Kernel, x: np.ndarray, y: np.ndarray, backend: Any) -> None:
    """Along one direction, against central differences. At a cusp those give 0 too."""
    random, where = np.random.default_rng(1), f"with {backend}"
    if not reads_columns(kernel):
        y, where = np.vstack([x[:3], x[3:] / 2]), f"where points coincide, {where}"
    weights = random.standard_normal(_reference(kernel, x, y).shape)
    if reads_columns(kernel):  # whose row sums have a gradient on every engine
        weights = weights[:, :1] + 0 * weights
    direction = random.uniform(-1, 1, x.shape) * x

    def difference(step: float) -> np.ndarray:
        up, down = (_reference(kernel, x + h * direction, y) for h in (step, -step))
        return weights * (up - down) / (2 * step)

    try:
        gradients = _gradients(kernel, x, y, weights, backend)
    except TypeError as error:
        raise AssertionError(f"{kernel!r} has no gradient with {backend}: {error}") from error
    if gradients:
        is_finite = all(np.isfinite(gradient).all() for gradient in gradients)
        _require(is_finite, kernel, f"has a gradient that is not finite {where}")
        near, far, size = difference(1e-6), difference(2e-6), abs(_reference(kernel, x, y)).sum()
        miss = abs(np.vdot(gradients[0], direction) - near.sum())
        allowed = 1e-5 * abs(near).sum() + 1e-8 * size + 2 * abs(near - far).sum()
        _require(miss <= allowed, kernel, f"has a gradient that is off by {miss:.3g} {where}")


def _gradients(kernel: Kernel, x: np.ndarray, y: np.ndarray, weights: Any, backend: Any) -> Any:
    """In x, and then in each parameter; none if the backend takes no gradients."""
    is_summed = reads_columns(kernel)
    weights = weights[:, 0] if is_summed else weights
    if backend == "jax":
        import jax

        def total(x: Any, kernel: Kernel) -> Any:
            matrix = kernel.lazy(x, y, backend="jax")
            return ((matrix.sum(axis=1) if is_summed else matrix.to_dense()) * weights).sum()

        with jax.enable_x64(True):
            return [
                np.asarray(g) for g in jax.tree.leaves(jax.jit(jax.grad(total, (0, 1)))(x, kernel))
            ]
    wanted = ("x", *range(len(kernel._leaves())))
    matrix = kernel.lazy(x, y, backend=backend)
    with matrix.job(*matrix._row_sums()) if is_summed else matrix.job(Dense()) as job:
        backward = route.prepare_backward(job, wanted)
        found = None if isinstance(backward, Refusal) else backward.run(weights)
    return found and [found[slot] for slot in wanted]


def _sample(kernel: Kernel) -> tuple[np.ndarray, np.ndarray]:
    """Points of the width the kernel expects, exact in float32, with a duplicate and a zero."""
    random, widths = np.random.default_rng(0), _suitable_widths(kernel)
    if reads_columns(kernel):  # which may be singular at either
        x, y = (random.uniform(0.1, 0.9, size) for size in zip((23, 17), widths, strict=True))
        return x.astype(FLOAT32), y.astype(FLOAT32)
    points = random.random((40, widths[0]), np.float32)
    points[23], points[1] = points[0], 0
    return points[:23], points[23:]


def _suitable_widths(kernel: Kernel) -> tuple[int, int]:
    """Of X and Y, which only a formula lets differ."""
    is_formula, uses, faults = reads_columns(kernel), kernel._uses(), list[ValueError]()
    equal = ((width, width) for width in (3, *range(1, 257 if is_formula else _MOST_FEATURES)))
    unequal = list(itertools.product(range(1, 9), range(1, 33))) if is_formula else []
    for widths in itertools.chain(equal, unequal):
        try:
            if is_formula:
                kernel._bound(Setting.of(widths, FLOAT64))
            else:
                for use in uses:
                    use.features(widths[0])
            return widths
        except ValueError as fault:
            faults = faults or [fault]
    raise AssertionError(f"{kernel!r} suits none of the widths tried, so give points; {faults[0]}")


@np.errstate(all="ignore")
def _reference(kernel: Kernel, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each term as it was written, with no engine involved."""

    def values(use: Use) -> np.ndarray:
        if isinstance(use.term, Pairwise):
            rows, columns = (side[:, use.features(side.shape[1])] for side in (x, y))
            return np.array(
                [[use.term.pair(a.copy(), b.copy(), np) for b in columns] for a in rows], float
            )
        statistic, tile = use.statistic, np.zeros((len(x), len(y)))
        if not use.term._is_constant:
            tile = statistic.paired(statistic.embed(x, np)[:, None], statistic.embed(y, np), np)
        return evaluated(use.term, PROFILE, tile, np)

    kernel = kernel._map(host_parameter)
    return kernel._combine(map(values, kernel._uses()), np)


def _check_operations(kernel: Kernel, x: np.ndarray, y: np.ndarray, backend: Any) -> None:
    exact = _reference(kernel, x.astype(FLOAT64), y.astype(FLOAT64))
    vectors, size = np.cos(np.arange(2 * len(y), dtype=x.dtype)).reshape(-1, 2), abs(exact).max()
    with overridden(tile=(16, 16)):  # divides neither side
        matrix = kernel.lazy(x, y, backend=backend)
    operations: dict[str, tuple[Callable[[], Any], np.ndarray]] = {}
    if reads_columns(kernel):
        operations["K.sum(axis=1)"] = lambda: matrix.sum(axis=1) / len(y), exact.mean(axis=1)
        operations["K.sum(axis=0)"] = lambda: matrix.sum(axis=0) / len(x), exact.mean(axis=0)
    if exact.ndim == 2:
        count = min(3, len(y))
        operations["k(X, Y)"] = matrix.to_dense, exact
        operations["K @ V"] = lambda: matrix @ vectors / len(y), exact @ vectors / len(y)
        operations["K.topk"] = lambda: matrix.topk(count)[0], -np.sort(-exact)[:, :count]
        if not all(map(is_built_in, kernel._terms())):  # two terms then read the same tile
            operations["k + k"] = lambda: (kernel + kernel)(x, y, backend=backend) / 2, exact
        if exact.min() >= 0 and not any(term._signed for term in kernel._terms()):
            operations["K.logsumexp"] = lambda: np.exp(matrix.logsumexp()) / len(y), exact.mean(1)
    if exact.ndim == 2 and is_symmetric(kernel):
        square = _reference(kernel, x.astype(FLOAT64), x.astype(FLOAT64))
        if not reads_columns(kernel) or np.isfinite(square).all():
            with overridden(tile=(16, 16)):
                symmetric, size = kernel.lazy(x, backend=backend), max(size, abs(square).max())
            operations["k(X)"] = symmetric.to_dense, square
            operations["k.diag(X)"] = symmetric.diagonal, np.diagonal(square)
    tolerance = _SLACK * TOLERANCE[x.dtype] * size
    for name, (compute, expected) in operations.items():
        result, where = compute(), f"{name} with {backend} in {x.dtype}"
        _require(result.dtype == x.dtype, kernel, f"gives {result.dtype} for {where}")
        error = np.abs(result - expected).max()
        _require(error <= tolerance, kernel, f"is off by {error:.3g} for {where}")
