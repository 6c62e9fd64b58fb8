"""Products with linear and low-degree polynomial kernels, as Φ(X) (Φ(Y)ᵀ V) in O(n + m)."""

import itertools
import operator
from typing import Any

import numpy as np

from gramian._arrays.collecting import collected
from gramian._arrays.libraries import (
    Array,
    fold_pairwise,
    is_sparse,
    is_tracer,
    length,
    matmul,
    spans,
)
from gramian._arrays.magnitudes import about_largest
from gramian._arrays.placement import Workspace, is_sharded
from gramian._core.job import Job
from gramian._core.monomials import Monomials, Power
from gramian._core.plan import Plan
from gramian._core.progress import progress_bar
from gramian._core.reductions import Product
from gramian._engines.interface import Prepared, Refusal, Route

_HIGHEST_DEGREE = 4  # cancellation between monomials grows with the degree
_HOST_BLOCK_BYTES = 4 << 20
_HARMLESS_BITS = 4
_RUN = 512  # the most terms summed one after another
_MOST_TRACED_BLOCKS = 32  # JAX unrolls the loop over blocks
# In multiply-adds of a matrix product.
_COST_OF_ENTRY, _COST_OF_MONOMIAL, _COST_OF_CALL = 32, 128, 4_000_000


def _powers(job: Job) -> list[Power]:
    """One for each term; none at all unless the kernel is a weighted sum of low powers."""
    powers = []
    for term, selections, _ in job.kernel._uses():
        power = term._power() if hasattr(term, "_power") and not selections else None
        if power is None or power.degree > _HIGHEST_DEGREE:
            return []
        if power.degree > 1 and (power.known_coef0 or 0) < 0:
            return []  # γ x·y + c may cancel, and must do so before it is raised
        powers.append(power)
    # With weights of 1 and terms of 3, any product or power of terms exceeds their sum.
    combined = job.kernel._map(lambda _: 1.0)._combine(itertools.repeat(3.0), np)
    return powers if combined == 3 * len(powers) else []


def prepare(job: Job, rest: Route) -> Prepared | Refusal:
    return Prepared(run, lambda: _Run(job).plan()) if applies(job) else Refusal()


def applies(job: Job) -> bool:
    options = job.options
    forced = options.formulation != "auto" or options.tile or options.forces_engine
    is_plain = job.members == 1 and job.skipped_diagonal is None
    if forced or type(job.reduction) is not Product or not is_plain:
        return False
    if not _powers(job) or any(map(is_sharded, job.arrays)):
        return False
    traced = [value for value in (*job.arrays, *job.kernel._leaves()) if is_tracer(value)]
    if any(value.dtype.itemsize < job.dtype.itemsize for value in traced):
        return False  # JAX's x64 mode may be off, and only the engine's gradients then stay wide
    return _Run(job).is_worthwhile()


def run(job: Job) -> Any:
    with np.errstate(over="ignore", invalid="ignore"):  # as in every engine, overflow gives inf
        product = _Run(job).result()
    return product if job.finish else (product,)


class _Run:
    def __init__(self, job: Job) -> None:
        self.job, self.operand = job, job.arrays[2]
        self.space = Workspace(job.lead, job.dtype)
        self.powers = _powers(job)
        self.width = sum(power.width(job.features) for power in self.powers)
        self.is_linear = all(p.degree == 1 and p.known_coef0 == 0 for p in self.powers)
        self.stays_sparse = self.is_linear and is_sparse(job.x) and is_sparse(job.y)

        columns, itemsize = self.operand.shape[1], job.dtype.itemsize
        self.stored = _stored_per_row(job) if self.stays_sparse else self.width
        pending = (job.shape[1] // _RUN).bit_length() + 4
        tables = 0 if self.is_linear else 64 * self.width
        self.fixed_bytes = pending * self.width * columns * itemsize + tables
        self.row_bytes = itemsize * (5 * self.stored + 3 * columns + self.width * columns // _RUN)
        free = job.options.budget(1 / 8) - self.fixed_bytes
        rows = min(free // self.row_bytes, _RUN * _RUN, max(job.shape))
        if self.space.on_host:
            rows = min(rows, max(_RUN, _HOST_BLOCK_BYTES // self.row_bytes))
        self.rows = min(rows, _RUN) if self.stays_sparse else rows

    def is_worthwhile(self) -> bool:
        job, (n, m), columns = self.job, self.job.shape, self.operand.shape[1]
        if self.space.library == "jax":
            if job.options.device is not None or max(n, m) > _MOST_TRACED_BLOCKS * self.rows:
                return False
        elif job.options.asks_for_jax or self.rows < 16:
            return False
        build = _COST_OF_ENTRY if self.is_linear else _COST_OF_MONOMIAL
        factored = (n + m) * (self.stored * (build + columns) + self.width * columns / _RUN)
        return factored + _COST_OF_CALL < n * m * (_COST_OF_ENTRY + _stored_per_row(job) + columns)

    def plan(self) -> Plan:
        return Plan(
            engine="factored",
            device="cpu" if self.space.on_host else str(self.space.device or "the input's device"),
            formulation="expansion",
            tile=(self.rows, self.width),
            memory=self.fixed_bytes + self.rows * self.row_bytes,
            notes=(f"through {self.width:,} exact features, in O(n + m)",),
        )

    def result(self) -> Array:
        job, space = self.job, self.space
        maps = [Monomials(power, job.features, space) for power in self.powers]
        # One side carries all of coef0, so that no root spoils its derivative at zero.
        constants = [space.parameter(power.coef0) for power in self.powers]
        balance, kernel = self._balance(), job.kernel._map(space.parameter)  # before factors meet
        weights = [kernel._combine(iter(alone), np) for alone in np.eye(len(maps)).tolist()]
        with progress_bar(job.options.progress, sum(job.shape), "rows") as advance:

            def block_of(side: Array, rows: slice, power: int) -> Array:
                advance(length(rows))
                block = side[rows, :]
                block = block.astype(job.dtype) if self.stays_sparse else space.array(block)
                return block if balance is None else block * balance**power

            def project(rows: slice) -> list[Array]:
                block, vectors = block_of(job.y, rows, -1), space.array(self.operand[rows, :])
                return [self._transposed_product(phi(block, 1.0), vectors) for phi in maps]

            sums = fold_pairwise(
                lambda left, right: list(map(operator.add, left, right)),
                map(project, spans(job.shape[1], self.rows)),
            )
            sums = [s * space.parameter(w) for s, w in zip(sums, weights, strict=True)]

            def expand(rows: slice) -> Array:
                block, parts = block_of(job.x, rows, 1), zip(maps, constants, sums, strict=True)
                products = (self._product(phi(block, c), total) for phi, c, total in parts)
                return fold_pairwise(operator.add, products)

            n = job.shape[0]
            out = np.empty((n, job.vectors), job.dtype) if space.on_host else None
            return collected(((rows, expand(rows)) for rows in spans(n, self.rows)), n, out)

    def _balance(self) -> Any:
        """A power of two for X, and its inverse for Y, if they are far apart in size.

        One side's monomials could otherwise overflow or underflow where the kernel does not.
        """
        job, space, xp = self.job, self.space, self.space.xp
        if job.symmetric or all(power.degree <= 1 for power in self.powers):
            return None
        x, y = (space.array(about_largest(side)) for side in job.sides)
        usable = (x > 0) & (y > 0) & xp.isfinite(x) & xp.isfinite(y)
        x, y = (xp.log2(xp.where(usable, peak, xp.ones_like(peak))) for peak in (x, y))
        most = float(np.finfo(job.dtype).maxexp - 8)
        exponent = xp.clip(xp.round((y - x) / 2), -most, most)
        if space.on_host:
            return None if abs(exponent) < _HARMLESS_BITS else 2.0 ** float(exponent)
        return 2.0**exponent

    def _product(self, features: Array, sums: Array) -> Array:
        if self.stays_sparse:
            return features @ sums
        runs = spans(features.shape[1], _RUN)
        products = (matmul(features[:, run], sums[run, :], self.space.xp) for run in runs)
        return fold_pairwise(operator.add, products)

    def _transposed_product(self, features: Array, vectors: Array) -> Array:
        """featuresᵀ vectors, in short runs: one long sum would stall in float32."""
        xp, rows = self.space.xp, features.shape[0]
        if rows <= _RUN:
            return matmul(features.T, vectors, xp)
        whole = rows - rows % _RUN
        a, b = (xp.reshape(x[:whole, :], (-1, _RUN, x.shape[1])) for x in (features, vectors))
        total = xp.sum(matmul(xp.matrix_transpose(a), b, xp), axis=0)
        if whole == rows:
            return total
        return total + matmul(features[whole:, :].T, vectors[whole:, :], xp)


def _stored_per_row(job: Job) -> int:
    if is_sparse(job.x) and is_sparse(job.y):
        return 1 + max(job.x.nnz // job.shape[0], job.y.nnz // job.shape[1])
    return job.features
