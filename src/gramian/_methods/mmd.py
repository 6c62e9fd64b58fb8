"""The maximum mean discrepancy, and the two-sample test built on it (Gretton et al., 2012).

Its three means nearly cancel when the kernel is wide or the samples are alike, so they are taken
in float64 whatever the input's dtype.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from gramian._arrays.libraries import (
    FLOAT32,
    FLOAT64,
    Array,
    fold_pairwise,
    is_sparse,
    is_tracer,
    library_of,
    namespace_of,
    spans,
)
from gramian._arrays.memory import require_memory
from gramian._arrays.placement import Workspace, is_sharded
from gramian._arrays.points import Points, as_points, require_same_features
from gramian._core.options import LazyOptions
from gramian._core.reductions import Product
from gramian._engines import route
from gramian._engines.route import leader, to_host
from gramian._features.arguments import require_kernel, require_untracked
from gramian._kernels.base import Kernel
from gramian._kernels.parameters import whole_number
from gramian._matrix.matrix import KernelMatrix
from gramian._methods import sample_weights

_TIE = 1e-13  # statistics this close, relative to the kernel's values, differ only by rounding


class MMDTest(NamedTuple):
    statistic: float  # the unbiased MMD²
    pvalue: float


def mmd2(
    kernel: Kernel,
    X: Any,
    Y: Any,
    *,
    unbiased: bool = True,
    weights: tuple[Any, Any] | None = None,
    **options: Unpack[LazyOptions],
) -> Array:
    """MMD² = mean k(X, X) + mean k(Y, Y) − 2 mean k(X, Y), in O(n + m) memory.

    The unbiased estimate leaves out each point's pair with itself, and can be negative.
    `weights=(a, b)` weights the rows of X and Y. Each is normalised, and either may be None.
    """
    least = 2 if unbiased else 1
    x, y = _checked_samples(kernel, X, Y, least)
    pair = sample_weights.checked_pair(weights, (x.shape[0], y.shape[0]), least)
    lead = leader(kernel, [x, y, *pair])
    space, wide = Workspace.of(lead, [x, y]), Workspace(lead, FLOAT64)

    def estimate(within: Workspace, kernel: Kernel, x: Array, y: Array, *pair: Array) -> Array:
        with within.scope():
            a, b = (Points._wrap(within.cast(sample)) for sample in (x, y))
            matrices = [kernel.lazy(*sides, **options) for sides in ((a,), (b,), (a, b))]
            if pair:
                *own, across = _weighted_means(matrices, pair, unbiased, within)
            else:
                own = [_mean_within(matrix, unbiased) for matrix in matrices[:2]]
                across = matrices[2].sum() / float(len(a) * len(b))
            return space.cast((own[0] - across) + (own[1] - across))

    if space.dtype == FLOAT32 and any(map(is_tracer, [x, y, *pair, *kernel._leaves()])):
        # The constant that cancels has no derivative, so gradients keep float32's speed.
        frozen = sys.modules["jax"].lax.stop_gradient
        narrow = estimate(space, kernel, x, y, *pair)

        def precise(kernel: Kernel, x: Array, y: Array, *passed: Array | None) -> Array:
            both = zip(passed, pair, strict=True)
            return estimate(wide, kernel, x, y, *(own if w is None else w for w, own in both))

        # As arguments, weights from the host would be rounded to float32.
        passed = [None if library_of(side) == "host" else side for side in pair]
        arguments = frozen((kernel, space.cast(x), space.cast(y), *passed))
        return (narrow - frozen(narrow)) + _batched_in_scope(precise)(*arguments)
    return estimate(wide, kernel, x, y, *pair)


def _batched_in_scope(function: Callable[..., Array]) -> Callable[..., Array]:
    """Makes `vmap` call `function` again: batching its trace later would narrow its float64."""
    import jax

    def rule(size: int, batched: list[Any], *arguments: Any) -> tuple[Array, bool]:
        axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))
        return _batched_in_scope(jax.vmap(function, axes))(*arguments), True

    wrapped = jax.custom_batching.custom_vmap(lambda *arguments: function(*arguments))
    wrapped.def_vmap(rule)
    return wrapped


def _mean_within(matrix: KernelMatrix, unbiased: bool) -> Array:
    size = matrix.shape[0]
    if not unbiased:
        return matrix.sum() / float(size * size)
    if matrix._kernel._positive:  # where the diagonal may dwarf the rest
        return matrix.sum(skip_diagonal=True) / float(size * (size - 1))
    diagonal = matrix.diagonal()  # subtracting it lets polynomial kernels sum in O(n)
    return (matrix.sum() - namespace_of(diagonal).sum(diagonal)) / float(size * (size - 1))


@np.errstate(under="ignore")
def _weighted_means(
    matrices: Sequence[KernelMatrix], pair: Sequence[Array], unbiased: bool, space: Workspace
) -> list[Array]:
    """The means within X, within Y and across."""
    a, b = (sample_weights.floating(side, space.dtype) for side in pair)
    u, v = sample_weights.scaled(a), sample_weights.scaled(b)
    within = [*map(sample_weights.distinct_pairs, (a, b))] if unbiased else [(u, u), (v, v)]
    own = [_weighted_mean(matrices[side], *within[side], unbiased, space) for side in (0, 1)]
    return [*own, _weighted_mean(matrices[2], u, v, False, space)]


def _weighted_mean(
    matrix: KernelMatrix, u: Array, v: Array, distinct: bool, space: Workspace
) -> Array:
    """Σ uᵢvⱼKᵢⱼ / Σ uᵢvⱼ, over i ≠ j if `distinct`."""
    place = space.cast if space.library == "dask" else space.array
    u, v = place(u), place(v)
    skips = distinct and matrix._kernel._positive  # as in `_mean_within`
    with matrix._job(Product(), skip_diagonal=skips, operand=v[:, None]) as job:
        products = route.run(job)[:, 0]
    if distinct and not skips:
        products = products - place(matrix.diagonal()) * v

    def total(values: Array) -> Array:
        return namespace_of(values).sum(values)

    weight = total(u) * total(v)
    return total(products * u) / (weight - total(u * v) if distinct else weight)


def mmd_test(
    kernel: Kernel,
    X: Any,
    Y: Any,
    *,
    permutations: int = 500,
    seed: int = 0,
    **options: Unpack[LazyOptions],
) -> MMDTest:
    """The unbiased MMD², and the p-value of "X and Y come from one distribution".

    All permutations share one product. The p-value is never below 1/(permutations + 1).
    """
    x, y = _checked_samples(kernel, X, Y, least=2)
    require_untracked([x, y, *kernel._leaves()], "mmd_test", "use mmd2 there")
    permutations = whole_number(permutations, "permutations", least=1)
    random = np.random.default_rng(whole_number(seed, "seed", least=0))
    if x.shape[0] > y.shape[0]:
        x, y = y, x  # the larger sample's sum is found by subtraction
    n, m = x.shape[0], y.shape[0]
    require_memory((n + m, 2 * (permutations + 2)), FLOAT64, "Use fewer permutations.")
    # Column 0 marks every row, column 1 the sample as given, and the rest its permutations.
    members = np.zeros((n + m, permutations + 2), bool)
    members[:, 0] = members[:n, 1] = True
    for column in range(2, permutations + 2):
        members[random.choice(n + m, n, replace=False), column] = True

    space = Workspace(leader(kernel, [x, y]), FLOAT64)
    with space.scope():
        matrix = kernel.lazy(_pooled(x, y, space), **options)
        with matrix._job(Product(), skip_diagonal=True, operand=members) as job:
            products = to_host(route.run(job))
    row_sums = products[:, 0]
    among = _column_sums(products, members)[1:]
    touching = _column_sums(np.broadcast_to(row_sums[:, None], members.shape), members)
    across = touching[1:] - among
    others = touching[0] - 2 * across - among
    statistics = among / (n * (n - 1)) + others / (m * (m - 1)) - 2 * across / (n * m)
    if not np.isfinite(statistics).all():
        raise ValueError(f"{kernel!r} is not finite on these samples; check them for NaN, or scale")
    tie = _TIE * np.abs(row_sums).mean() / (n + m)
    as_extreme = np.count_nonzero(statistics >= statistics[0] - tie)
    return MMDTest(float(statistics[0]), float(as_extreme / (permutations + 1)))


def _column_sums(values: np.ndarray, members: np.ndarray) -> np.ndarray:
    runs = spans(len(values), 256)
    return fold_pairwise(np.add, ((values[run] * members[run]).sum(axis=0) for run in runs))


def _pooled(x: Array, y: Array, space: Workspace) -> Array:
    if space.library == "dask":
        return sys.modules["dask.array"].concatenate([space.cast(x), space.cast(y)])
    if is_sparse(x) and is_sparse(y):
        return sys.modules["scipy.sparse"].vstack([x, y], format="csr", dtype=space.dtype)
    samples = (to_host(sample) if is_sharded(sample) else sample for sample in (x, y))
    return space.xp.concat([space.array(sample) for sample in samples])


def _checked_samples(kernel: Kernel, X: Any, Y: Any, least: int) -> tuple[Array, Array]:
    require_kernel(kernel)
    x, y = as_points(X, "X", vector_is_point=False)[0], as_points(Y, "Y", vector_is_point=False)[0]
    require_same_features(x, y)
    if min(len(x), len(y)) < least:
        raise ValueError(
            f"X and Y must each have at least {least} row(s), got {len(x)} and {len(y)}"
        )
    return x._array, y._array
