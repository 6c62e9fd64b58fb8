"""Chooses the cheapest tiler that keeps the promise, from the shapes and a sample of the data."""

import numpy as np

from gramian._arrays.cache import remembered
from gramian._arrays.libraries import FLOAT32, FLOAT64, Array, is_sparse
from gramian._core.accuracy import centre_of, sample_step
from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.statistics import Dot
from gramian._engines.blas import serial_blas
from gramian._engines.host.numpy import sides
from gramian._engines.host.numpy.direct import direct_tiler
from gramian._engines.host.numpy.expansion import DotProducts, Expansion, product_nanoseconds
from gramian._engines.host.numpy.guard import repair_nanoseconds
from gramian._engines.host.numpy.pairs import longest_row
from gramian._engines.host.numpy.tiler import Target, Tiler, is_moderate

_SETUP_NANOSECONDS = 80_000  # sampling, centring and the extra calls of an expansion
_SEARCH_NANOSECONDS = 0.5  # per pair, for finding the entries to repair
_SAMPLE = 64


def choose_tiler(job: Job, formula: Formula, index: int, factor: float) -> Tiler:
    target = Target.of(job, formula, index, factor)
    statistic, features = target.statistic, target.features
    by_product = target.may_expand or type(statistic) is Dot
    if statistic.keeps_sparsity and _stays_sparse(job, features, by_product):
        return sparse_tiler(job, target)
    if type(statistic) is Dot:
        return DotProducts(target)
    direct = direct_tiler(target)
    if not target.may_expand or (target.allowed and _too_small_to_expand(job, direct)):
        return direct
    return _cheapest_expansion(job, target, direct)


def _stays_sparse(job: Job, width: int, by_product: bool) -> bool:
    """Whether sparse arithmetic beats making each block dense."""
    if not (is_sparse(job.x) or is_sparse(job.y)):
        return False
    features = min(width, job.features)
    stored = [sides.stored_per_row(side) * features / job.features for side in (job.x, job.y)]
    filling = features * (1 / job.shape[0] + 1 / job.shape[1])
    if not by_product:
        return 10 + 8 * max(stored) < 0.43 * features + filling
    matches = stored[0] * stored[1] / features
    dense = product_nanoseconds(features, job.dtype) + filling
    return 3 + 8 * min(1, matches) + matches < dense


def sparse_tiler(job: Job, target: Target) -> Tiler:
    from gramian._engines.host.numpy import sparse

    if type(target.statistic) is Dot:
        return sparse.SparseDotProducts(target)
    longest = target.statistic.most_stored(min(longest_row(job.x), longest_row(job.y)))
    if target.may_expand:
        centre = np.empty(0, int), np.empty(0)
        if target.statistic.embedding is None:
            centre = sparse.centre_of_filled_features(job.y if is_sparse(job.y) else job.x)
        return sparse.SparseExpansion(target, longest, centre)
    return sparse.SparseDirect(target, longest)


def _too_small_to_expand(job: Job, direct: Tiler) -> bool:
    (n, m), features = job.shape, direct.target.features
    prepared = n + m * (job.y_cache is None)
    expanding = n * m * product_nanoseconds(features + 2, job.dtype) + prepared * (4 + features)
    return n * m * direct.nanoseconds < _SETUP_NANOSECONDS + expanding


def _cheapest_expansion(job: Job, target: Target, direct: Tiler) -> Tiler:
    size = min(_SAMPLE, max(2, job.options.budget() // (64 * target.features)))
    x, y = _sample(job.x, target, size, 0), _sample(job.y, target, size, 1)
    # Pairs lie closest to the centre of the smaller side; `Points` must use its own.
    if job.y_cache is None:
        centre = centre_of(y if job.shape[1] <= job.shape[0] else x, np)
    else:
        key = sides.signature(target.statistic), job.dtype
        centre = remembered(job.y_cache, "centre", key, lambda: centre_of(y, np))
    candidates = [Expansion(target, FLOAT64, centre, direct)]
    if job.dtype == FLOAT32 and is_moderate(target.statistic, FLOAT32):
        candidates.insert(0, Expansion(target, FLOAT32, centre, candidates[0]))
    if target.allowed is None:
        return candidates[0]
    x, y = ((side.astype(FLOAT64) - centre) * target.statistic.scale for side in (x, y))
    x_norms, y_norms = (abs(target.factor) * np.vecdot(side, side) for side in (x, y))
    if candidates[0].guard.is_idle(x_norms.max() + y_norms.max()):
        return candidates[0]
    norm_sums = x_norms[:, None] + y_norms
    with serial_blas():
        distances = norm_sums - 2 * abs(target.factor) * (x @ y.T)
    if job.symmetric and job.shape[0] <= size:
        np.fill_diagonal(distances, np.inf)

    def cost(tiler: Tiler) -> float:
        if not isinstance(tiler, Expansion):
            return tiler.nanoseconds
        risky = np.count_nonzero(tiler.guard.is_risky(distances, norm_sums)) / distances.size
        mending = _SEARCH_NANOSECONDS + risky * repair_nanoseconds(target.features, job.dtype)
        return tiler.nanoseconds + (mending if risky else 0)

    return min([*candidates, direct], key=cost)


def _sample(side: Array, target: Target, size: int, phase: int) -> np.ndarray:
    """Evenly spaced rows. The two phases take different ones, so k(X) does not meet itself."""
    step = sample_step(side.shape[0], size)
    span = slice(phase * (step // 2), None, step)
    return sides.read(side, span, target.statistic, target.dtype, sparse=False)
