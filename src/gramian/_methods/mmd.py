"""The maximum mean discrepancy, and the two-sample test built on it (Gretton et al., 2012).

Its three means nearly cancel when the kernel is wide or the samples are alike, so they are taken
in float64 whatever the input's dtype, and polynomials are centred first.
"""

import functools
import itertools
import operator
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from gramian._arrays.inputs import require_untracked
from gramian._arrays.libraries import (
    FLOAT32,
    FLOAT64,
    Array,
    fold_pairwise,
    frozen,
    is_tracer,
    length,
    library_of,
    spans,
    strip_of,
    total,
)
from gramian._arrays.memory import require_memory
from gramian._arrays.moving import to_host
from gramian._arrays.placement import Workspace, is_sharded
from gramian._arrays.points import as_points, require_same_features
from gramian._arrays.tensors import detached, outside_transforms, uncompiled
from gramian._core.job import leader
from gramian._core.options import LazyOptions, Options, parse_options
from gramian._core.progress import progress_bar
from gramian._kernels.base import Kernel, require_kernel
from gramian._kernels.distance import sqdist
from gramian._kernels.parameters import whole_number
from gramian._matrix.batches import Batch, Batched, batch_of
from gramian._matrix.calls import checked_matrix
from gramian._methods.blocks import Blocks
from gramian._methods.sample_weights import checked_pair
from gramian._methods.samples import Samples
from gramian._methods.stacked_mmd import NUMBERS_PER_ROW, stacked_mmd2

_TIE = 1e-13  # statistics this close, relative to the kernel's values, differ only by rounding
_NEAR_TIE = 10
_FEWEST_TO_DIFFER = 19  # fewer permutations may all give one statistic by chance


class MMDTest(NamedTuple):
    statistic: float  # the unbiased MMD²
    pvalue: float


@uncompiled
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
    Axes before the last two of X and Y, or the last of the weights, are batches.

    >>> float(gm.mmd2(gm.Linear(), [[0.0], [2.0]], [[3.0], [5.0]], unbiased=False))  # (4 - 1)²
    9.0
    """
    least = 2 if unbiased else 1
    kernel, x, y, settings = _checked_samples(kernel, X, Y, least, options, batches=True)
    n, m = x.shape[-2], y.shape[-2]
    a, b = checked_pair(weights, (n, m), least)
    named = {
        "X": Batched(x),
        "Y": Batched(y),
        "weights[0]": Batched(a, 1),
        "weights[1]": Batched(b, 1),
    }
    alone = functools.partial(_mmd2, kernel, unbiased)
    if not (shape := batch_of(named)):
        return alone(settings, x, y, a, b)
    lead = leader(kernel, [x, y, a, b])
    together = functools.partial(stacked_mmd2, kernel, unbiased, alone)
    numbers = (n + m) * (x.shape[-1] + NUMBERS_PER_ROW), 1
    with Workspace.of(lead, [x, y]).scope():
        return Batch(shape, lead, settings, together, [*named.values()], numbers).results(None)


def _mmd2(
    kernel: Kernel, unbiased: bool, settings: Options, x: Array, y: Array, *pair: Array | None
) -> Array:
    lead = leader(kernel, [x, y, *pair])
    space, wide = Workspace.of(lead, [x, y]), Workspace(lead, FLOAT64)

    def estimate(within: Workspace, kernel: Kernel, x: Array, y: Array, *pair: Array) -> Array:
        with within.scope(), np.errstate(under="ignore", over="ignore", invalid="ignore"):
            samples = Samples(kernel, (x, y), pair, within, settings)
            *own, across = (_mean(samples, *sides, unbiased) for sides in ((0, 0), (1, 1), (0, 1)))
            return space.rounded((own[0] - across) + (own[1] - across))

    if space.dtype == FLOAT32 and any(map(is_tracer, [x, y, *pair, *kernel._leaves()])):
        # The constant that cancels has no derivative, so gradients keep float32's speed.
        from gramian._engines.jax.sealing import in_float64

        narrow = estimate(space, kernel, x, y, *pair)

        def precise(kernel: Kernel, *passed: Array | None) -> Array:
            both = zip(passed, (x, y, *pair), strict=True)
            return estimate(wide, kernel, *(own if new is None else new for new, own in both))

        # As arguments, arrays from the host would be cut to 32 bits.
        passed = [None if library_of(array) == "host" else array for array in (x, y, *pair)]
        exact = in_float64(precise, kernel._map(frozen), *map(frozen, passed))
        return (narrow - frozen(narrow)) + exact
    return estimate(wide, kernel, x, y, *pair)


def _mean(samples: Samples, left: int, right: int, unbiased: bool) -> Array:
    blocks, weights, place = samples.blocks(1), samples.weights, samples.place
    distinct = unbiased and left == right

    def shares(side: int, rows: slice) -> Array:
        own = weights[(left, right)[side]]
        return (own.distinct(rows)[side] if distinct else own.shares(rows))[:, None]

    products = samples.products(blocks, left, right, functools.partial(shares, 1), distinct)
    mean = fold_pairwise(operator.add, (total(part * place(shares(0, s))) for s, part in products))
    if not distinct:
        return mean
    return mean / place(weights[left].apart) + _uncancelled(samples, left, blocks)


def _uncancelled(samples: Samples, side: int, blocks: Blocks) -> Any:
    """Without its diagonal, a sample's own mean weighs the rows otherwise than the mean across.

    So with unequal weights, something is left of what centring has dropped.
    """
    weights, points, sums = samples.weights[side], samples.points[side], [0.0] * 3
    if weights.are_equal or samples.centred is None or not samples.centred.one_sided:
        return 0.0
    for rows in blocks.runs(points.shape[0]):
        dropped = samples.centred.dropped(strip_of(points, rows))
        (u, v), shares = weights.distinct(rows), weights.shares(rows)
        excess = samples.place((u * (1 - v) + v * (1 - u)) / weights.apart - 2 * shares)
        parts = excess * dropped, excess, samples.place(shares) * dropped
        sums = [before + total(part) for before, part in zip(sums, parts, strict=True)]
    return sums[0] - sums[1] * sums[2]  # the excess sums to 0, but for rounding


@uncompiled
@outside_transforms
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

    They come as the named tuple `(statistic, pvalue)`. All permutations share one product. The
    p-value is never below 1/(permutations + 1).
    """
    kernel, x, y, settings = _checked_samples(kernel, X, Y, 2, options)
    kernel, x, y = kernel._map(detached), detached(x), detached(y)  # its results are floats
    require_untracked([x, y, *kernel._leaves()], "mmd_test", "use mmd2 there")
    permutations = whole_number(permutations, "permutations", least=1)
    random = np.random.default_rng(whole_number(seed, "seed", least=0))
    if x.shape[0] > y.shape[0]:
        x, y = y, x  # the larger sample's sum is found by subtraction
    batch, settings = _batch(x.shape[0] + y.shape[0], permutations, settings)
    x, y = (to_host(sample) if is_sharded(sample) else sample for sample in (x, y))
    space = Workspace(leader(kernel, [x, y]), FLOAT64)
    shown = settings.progress and batch <= permutations  # a single batch shows the engine's bars
    settings = replace(settings, progress=settings.progress and not shown)
    statistics = np.empty(permutations + 1)  # the first is of the samples as given
    with (
        space.scope(),
        np.errstate(under="ignore", over="ignore", invalid="ignore"),
        progress_bar(shown, len(statistics), "permutations") as advance,
    ):
        samples = Samples(kernel, (x, y), (None, None), space, settings)
        for draws in spans(len(statistics), batch):
            statistics[draws], size = _statistics(samples, draws, random)
            advance(length(draws))
    if not np.isfinite(statistics).all():
        raise ValueError(f"{kernel!r} is not finite on these samples; check them for NaN, or scale")
    tie = _TIE * max(size, np.abs(statistics).max())
    if permutations >= _FEWEST_TO_DIFFER and np.ptp(statistics) < _NEAR_TIE * tie and _differ(x, y):
        warnings.warn(
            f"every permutation has the same MMD to within rounding, so the p-value says nothing: "
            f"{kernel!r} does not tell these points apart; use a narrower kernel",
            RuntimeWarning,
            stacklevel=4,  # past the decorators
        )
    as_extreme = np.count_nonzero(statistics >= statistics[0] - tie)
    return MMDTest(float(statistics[0]), float(as_extreme / len(statistics)))


def _batch(rows: int, permutations: int, options: Options) -> tuple[int, Options]:
    """How many statistics share a product, and the options left for it."""
    memory = options.max_memory
    require_memory((4, permutations), FLOAT64, "Use fewer permutations.")
    if memory is None:
        require_memory((rows, 2 * (permutations + 2)), FLOAT64, "Use fewer permutations.")
        return permutations + 1, options
    # A quarter holds the marks, and a run should still have some hundreds of rows.
    batch = max(1, min(memory // (4 * rows), memory // 40_000))
    return batch, replace(options, max_memory=memory * 3 // 4)


def _statistics(
    samples: Samples, draws: slice, random: np.random.Generator
) -> tuple[np.ndarray, float]:
    """The MMD² of each draw, and the size of the kernel's values that went into them."""
    n, m = (points.shape[0] for points in samples.points)
    # Column 0 marks every row, and each other the rows that a draw gives to X.
    members = np.zeros((n + m, 1 + length(draws)), bool)
    members[:, 0] = True
    for column, draw in enumerate(range(draws.start, draws.stop), 1):
        members[random.choice(n + m, n, replace=False) if draw else slice(n), column] = True
    among, touching, size = _marked_sums(samples, np.split(members, [n]))
    across = touching[1:] - among[1:]
    others = touching[0] - 2 * across - among[1:]
    found = among[1:] / (n * (n - 1)) + others / (m * (m - 1)) - 2 * across / (n * m)
    return found, size / (n + m) ** 2


def _differ(x: Array, y: Array) -> bool:
    return bool(to_host(sqdist(x[:1, :], y)).any())


def _marked_sums(
    samples: Samples, members: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, float]:
    """For each column of marks, Σ Kᵢⱼ over i ≠ j with both marked, and with i marked.

    Last comes the size of what was summed.
    """
    width = members[0].shape[1]
    blocks = samples.blocks(width)

    def sums() -> Iterator[np.ndarray]:
        for left, right in itertools.product((0, 1), repeat=2):
            marks = members[right].__getitem__
            for rows, part in samples.products(blocks, left, right, marks, skips=True):
                marked = members[left][rows]
                products = np.broadcast_to(to_host(part), marked.shape)
                for run in spans(len(marked), 256):
                    whole = products[run, :1]
                    among, touching = (total(p * marked[run], 0) for p in (products[run], whole))
                    yield np.r_[among, touching, np.abs(whole).sum()]

    found = fold_pairwise(np.add, sums())
    return found[:width], found[width:-1], found[-1]


def _checked_samples(
    kernel: Any, X: Any, Y: Any, least: int, options: LazyOptions, batches: bool = False
) -> tuple[Any, Array, Array, Options]:
    require_kernel(kernel)
    y, _ = as_points(Y, "Y", vector_is_point=False, batches=True)
    matrix, _, _ = checked_matrix(kernel, X, y, parse_options(options), vectors_are_points=False)
    require_same_features(matrix.rows, matrix.columns)  # a pair formula alone would take any
    if not batches:
        matrix.require_unbatched("mmd_test")
    n, m = matrix.shape[-2:]
    if min(n, m) < least:
        raise ValueError(f"X and Y must each have at least {least} row(s), got {n} and {m}")
    return matrix.kernel, matrix.x, matrix.y, matrix.options
