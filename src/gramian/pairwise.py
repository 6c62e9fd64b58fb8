"""The kernel functions of `sklearn.metrics.pairwise`: changing the import is the whole migration.

Each also takes options of `k(X, Y)`, such as `formulation`, `backend` and `device`. None needs
scikit-learn.
"""

import sys
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

import gramian as _gm
from gramian._arrays.inputs import result_dtype
from gramian._arrays.libraries import Array, Namespace, is_sparse
from gramian._core.options import DenseOptions, Formulation
from gramian._kernels.distance import Euclidean
from gramian._matrix import pairwise_inputs as _inputs

__all__ = [
    "additive_chi2_kernel",
    "chi2_kernel",
    "cosine_similarity",
    "euclidean_distances",
    "laplacian_kernel",
    "linear_kernel",
    "pairwise_kernels",
    "polynomial_kernel",
    "rbf_kernel",
    "sigmoid_kernel",
]


class _AnyPolynomial(_gm.DotProduct):
    """Also takes a fractional degree and a gamma of 0, which `Polynomial` refuses."""

    degree: float
    gamma: float
    coef0: float

    def profile(self, dot: Array, xp: Namespace, /) -> Array:
        return (dot * self.gamma + self.coef0) ** self.degree


def _constant(value: float) -> _gm.Kernel:
    return _AnyPolynomial(degree=1, gamma=0, coef0=value)


def _gamma(gamma: Any, x: Array, function: str, strict: bool = False) -> float:
    if gamma is None:
        return 1 / x.shape[1]
    return _inputs.checked_number(gamma, "gamma", function, 0, strict)


def rbf_kernel(
    X: Any, Y: Any = None, gamma: float | None = None, **options: Unpack[DenseOptions]
) -> Array:
    """exp(−γ‖x − y‖²); γ defaults to 1/features."""
    x, y = _inputs.checked_pair(X, Y)
    gamma = _gamma(gamma, x, "rbf_kernel")
    kernel = _gm.RBF(gamma=gamma) if gamma else _constant(1)
    return _inputs.applied(kernel, x, y, **options)


def laplacian_kernel(
    X: Any, Y: Any = None, gamma: float | None = None, **options: Unpack[DenseOptions]
) -> Array:
    """exp(−γ‖x − y‖₁); γ defaults to 1/features. Host results are always float64."""
    x, y = _inputs.checked_pair(X, Y, widen=True)
    kernel = _gm.Laplacian(gamma=_gamma(gamma, x, "laplacian_kernel", strict=True))
    return _inputs.applied(kernel, x, y, **options)


def polynomial_kernel(
    X: Any,
    Y: Any = None,
    degree: float = 3,
    gamma: float | None = None,
    coef0: float = 1,
    **options: Unpack[DenseOptions],
) -> Array:
    """(γ x·y + coef0)^degree; γ defaults to 1/features."""
    x, y = _inputs.checked_pair(X, Y)
    degree = _inputs.checked_number(degree, "degree", "polynomial_kernel", 1)
    gamma = _gamma(gamma, x, "polynomial_kernel")
    family: Any = _gm.Polynomial if gamma and degree == int(degree) else _AnyPolynomial
    coef0 = _inputs.checked_number(coef0, "coef0", "polynomial_kernel")
    kernel = family(degree=degree, gamma=gamma, coef0=coef0)
    return _inputs.applied(kernel, x, y, **options)


def sigmoid_kernel(
    X: Any,
    Y: Any = None,
    gamma: float | None = None,
    coef0: float = 1,
    **options: Unpack[DenseOptions],
) -> Array:
    """tanh(γ x·y + coef0); γ defaults to 1/features."""
    x, y = _inputs.checked_pair(X, Y)
    gamma = _gamma(gamma, x, "sigmoid_kernel")
    coef0 = _inputs.checked_number(coef0, "coef0", "sigmoid_kernel")
    kernel = _gm.Sigmoid(gamma=gamma, coef0=coef0) if gamma else _constant(np.tanh(coef0))
    return _inputs.applied(kernel, x, y, **options)


def linear_kernel(
    X: Any, Y: Any = None, dense_output: bool = True, **options: Unpack[DenseOptions]
) -> Array:
    """x·y. With `dense_output=False`, two sparse sides give a sparse result."""
    dense = _inputs.checked_flag(dense_output, "dense_output", "linear_kernel")
    return _dot_products(_gm.Linear(), X, Y, dense, **options)


def cosine_similarity(
    X: Any, Y: Any = None, dense_output: bool = True, **options: Unpack[DenseOptions]
) -> Array:
    """x·y / ‖x‖‖y‖. With `dense_output=False`, two sparse sides give a sparse result."""
    dense = _inputs.checked_flag(dense_output, "dense_output", "cosine_similarity")
    return _dot_products(_gm.Cosine(), X, Y, dense, **options)


def additive_chi2_kernel(X: Any, Y: Any = None, **options: Unpack[DenseOptions]) -> Array:
    """−Σᵢ (xᵢ − yᵢ)²/(xᵢ + yᵢ), for dense data that is not negative."""
    x, y = _inputs.checked_pair(X, Y, sparse=False)
    return _inputs.applied(_gm.AdditiveChi2(), x, y, **options)


def chi2_kernel(
    X: Any, Y: Any = None, gamma: float = 1.0, **options: Unpack[DenseOptions]
) -> Array:
    """exp(−γ Σᵢ (xᵢ − yᵢ)²/(xᵢ + yᵢ)), for dense data that is not negative."""
    x, y = _inputs.checked_pair(X, Y, sparse=False)
    kernel = _gm.Chi2(gamma=_inputs.checked_number(gamma, "gamma", "chi2_kernel", 0, strict=True))
    return _inputs.applied(kernel, x, y, **options)


def euclidean_distances(
    X: Any,
    Y: Any = None,
    *,
    Y_norm_squared: Any = None,
    squared: bool = False,
    X_norm_squared: Any = None,
    **options: Unpack[DenseOptions],
) -> Array:
    """‖x − y‖, or its square. Supplied norms count only where they differ from the true ones."""
    x, y = _inputs.checked_pair(X, Y)
    squared = _inputs.checked_flag(squared, "squared", "euclidean_distances")
    sides = x, x if y is None else y
    x_gap = _inputs.norm_corrections(X_norm_squared, sides, 0)
    y_gap = _inputs.norm_corrections(Y_norm_squared, sides, 1)
    y_gap = x_gap if y is None else y_gap
    if x_gap is None and y_gap is None:
        return _inputs.applied(_gm.sqdist if squared else Euclidean(), x, y, **options)
    distances = _inputs.applied(_gm.sqdist, x, y, **options)
    distances += 0 if x_gap is None else x_gap[:, None]
    distances += 0 if y_gap is None else y_gap
    distances.clip(0, None, out=distances)
    if y is None:
        np.fill_diagonal(distances, 0)
    return distances if squared else np.sqrt(distances, out=distances)


_METRICS: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "additive_chi2": (additive_chi2_kernel, ()),
    "chi2": (chi2_kernel, ("gamma",)),
    "cosine": (cosine_similarity, ()),
    "laplacian": (laplacian_kernel, ("gamma",)),
    "linear": (linear_kernel, ()),
    "poly": (polynomial_kernel, ("gamma", "degree", "coef0")),
    "polynomial": (polynomial_kernel, ("gamma", "degree", "coef0")),
    "rbf": (rbf_kernel, ("gamma",)),
    "sigmoid": (sigmoid_kernel, ("gamma", "coef0")),
}


def pairwise_kernels(
    X: Any,
    Y: Any = None,
    metric: Any = "linear",
    *,
    filter_params: bool = False,
    n_jobs: int | None = None,
    formulation: Formulation = "auto",
    backend: Any = None,
    device: Any = None,
    **kwds: Any,
) -> Array:
    """The kernel named by `metric`, a kernel object, a function of two rows, or "precomputed".

    `n_jobs` is accepted and has no effect: gramian uses the threads that BLAS is allowed.
    """
    options: Any = {"formulation": formulation, "backend": backend, "device": device}
    if isinstance(metric, _gm.Kernel):
        x, y = _inputs.checked_pair(X, Y)
        kernel = _inputs.for_frames(metric, X, Y)
        return _inputs.applied(kernel, x, y, **options, **kwds)
    if callable(metric):
        processes = sys.modules.get("sklearn.gaussian_process.kernels")
        if processes is not None and isinstance(metric, processes.Kernel):
            return metric(X, X if Y is None else Y, **kwds)
        return _pair_by_pair(metric, X, Y, kwds)
    if metric == "precomputed":
        return _precomputed(X, Y)
    if metric not in _METRICS:
        names = ", ".join(map(repr, [*_METRICS, "precomputed"]))
        raise _inputs.refused(metric, "metric", "pairwise_kernels", f"a callable or one of {names}")
    function, parameters = _METRICS[metric]
    if _inputs.checked_flag(filter_params, "filter_params", "pairwise_kernels"):
        kwds = {name: value for name, value in kwds.items() if name in parameters}
    return function(X, Y, **kwds, **options)


def _dot_products(kernel: Any, X: Any, Y: Any, dense_output: bool, **options: Any) -> Array:
    x, y = _inputs.checked_pair(X, Y)
    sides = x, x if y is None else y
    if dense_output or not all(map(is_sparse, sides)):
        return _inputs.applied(kernel, x, y, **options)
    from scipy.sparse import csr_matrix, spmatrix

    _inputs.applied(kernel.lazy, x, y, **options)  # for its checks
    embedding = kernel._statistic().embedding
    dtype = result_dtype(sides, "host")
    sides = sides[0].astype(dtype, copy=False), sides[1].astype(dtype, copy=False)
    left, right = sides if embedding is None else map(embedding.sparse, sides)
    product = (left @ right.T).astype(dtype)
    product.data = kernel.profile(product.data, np)
    return csr_matrix(product) if isinstance(X, spmatrix) or kernel == _gm.Cosine() else product


def _precomputed(X: Any, Y: Any) -> Array:
    x, _ = _inputs.checked_pair(X, Y, precomputed=True)
    _inputs.require_finite_input(x, "X")
    return x


def _pair_by_pair(metric: Callable[..., float], X: Any, Y: Any, kwds: dict[str, Any]) -> Array:
    """Rows may be anything the function understands, such as strings."""
    symmetric = Y is None or Y is X
    x, y = (s.tocsr() if is_sparse(s) else np.asarray(s) for s in (X, X if symmetric else Y))
    _inputs.require_finite_input(x, "X")
    _inputs.require_finite_input(y, "Y")
    if not (x.shape[0] and y.shape[0]):
        raise ValueError(f"X and Y need at least one sample, got shapes {x.shape} and {y.shape}")
    out = np.empty((x.shape[0], y.shape[0]), np.float32 if x.dtype == y.dtype == "f4" else float)
    for i, j in np.ndindex(out.shape):
        if symmetric and j < i:
            out[i, j] = out[j, i]
        else:
            a, b = (side[[k]] if is_sparse(side) else side[k] for side, k in ((x, i), (y, j)))
            out[i, j] = metric(a, b, **kwds)
    return out
