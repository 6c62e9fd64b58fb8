"""Two weighted samples, and products with their centred kernel a run of rows at a time."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gramian._arrays.devices import where_float64_is
from gramian._arrays.libraries import FLOAT64, Array, is_sparse, is_tracer, known, strip_of, total
from gramian._arrays.placement import Workspace, is_sharded
from gramian._core.options import Options
from gramian._core.reductions import Paired, Product
from gramian._engines import route
from gramian._kernels.base import Kernel
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.blocks import Blocks
from gramian._methods.centring import centred, power_of
from gramian._methods.sample_weights import Weights

_FEWEST_TO_FACTOR = 1024
_DWARFING = 1e3


class Samples:
    """X is sample 0, and Y sample 1."""

    def __init__(
        self,
        kernel: Kernel,
        points: Sequence[Array],
        weights: Sequence[Array | None],
        space: Workspace,
        options: Options,
    ) -> None:
        self.space, self._kernel, self._options = space, kernel, options
        points = [where_float64_is(side) if space.dtype == FLOAT64 else side for side in points]
        # Chunked, traced and sharded points are widened whole, and the others a block at a time.
        values = [*points, *weights, *kernel._leaves()]
        self._cut = space.library != "dask" and not any(
            is_tracer(v) or is_sharded(v) for v in values
        )
        self.points = [
            sample if self._cut or space.holding(sample) is not space else space.cast(sample)
            for sample in points
        ]
        self._stored = max(map(_stored_per_row, points))
        runs = [self._holding(3 * self._stored).runs(sample.shape[0]) for sample in points]
        self.weights = [Weights(*each, space.dtype) for each in zip(weights, runs, strict=True)]
        halves = (
            (strip_of(self.points[side], rows), self.place(self.weights[side].shares(rows) / 2))
            for side in (0, 1)
            for rows in runs[side]
        )
        self.centred = centred(kernel, halves, space)

    def blocks(self, vectors: int) -> Blocks:
        """For products with this many vectors."""
        copied = 2 * self._stored * any(map(is_sparse, self.points))  # a sparse slice is no view
        held = self.centred.held(self._stored, vectors) if self.centred else 5 * vectors
        return self._holding(held + copied)

    def _holding(self, numbers: int) -> Blocks:
        size = max(sample.shape[0] for sample in self.points)
        return Blocks(self._options, size, numbers + Weights.HELD if self._cut else 0)

    def place(self, values: Array) -> Array:
        return (self.space.cast if self.space.library == "dask" else self.space.array)(values)

    def products(
        self, blocks: Blocks, left: int, right: int, vectors: Callable[[slice], Array], skips: bool
    ) -> Iterator[tuple[slice, Array]]:
        """Runs of rows of the left sample, each many times: what is given for them adds up.

        With `skips`, no row is paired with itself.
        """
        runs = (blocks.runs(self.points[sample].shape[0]) for sample in (left, right))
        for rows, columns in blocks.pairs(*runs):
            same = left == right and rows == columns
            x = strip_of(self.points[left], rows)
            y = None if same else strip_of(self.points[right], columns)
            matrix = KernelMatrix.between(self._kernel, x, y, blocks.options)
            v, distinct = self.place(vectors(columns)), same and skips
            by = functools.partial(self._product, distinct)
            part = self.centred.times(matrix, v, by, distinct) if self.centred else by(matrix, v)
            yield rows, part

    def _product(self, distinct: bool, matrix: KernelMatrix, v: Array) -> Array:
        is_large = len(matrix.rows) > _FEWEST_TO_FACTOR
        if distinct and is_large and all(map(power_of, matrix.kernel._uses())):
            # Subtracting the diagonal lets polynomials sum in O(n), unless it dwarfs the rest.
            with matrix.job(Product(), operand=v) as job:
                paired = replace(job, reduction=Paired(), operand=None)
                diagonal = self.place(route.run(paired))[:, None] * v
                products = route.run(job) - diagonal
            if not known(total(abs(diagonal)) > _DWARFING * total(abs(products))):
                return products
        return matrix.run(Product(), v, distinct)


def _stored_per_row(points: Array) -> int:
    return 2 * (1 + points.nnz // points.shape[0]) if is_sparse(points) else points.shape[1]
