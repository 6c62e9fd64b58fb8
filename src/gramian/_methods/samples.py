"""Two weighted samples, and products with their centred kernel a run of rows at a time."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gramian._arrays.devices import where_float64_is
from gramian._arrays.libraries import FLOAT64, Array, is_sparse, is_tracer, known
from gramian._arrays.placement import Workspace, is_sharded
from gramian._arrays.points import Points
from gramian._core.options import Options
from gramian._core.reductions import Paired, Product
from gramian._engines import route
from gramian._kernels.base import Kernel
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.blocks import Blocks
from gramian._methods.centring import Side, centred, power_of
from gramian._methods.sample_weights import Weights
from gramian._methods.values import rows_of, total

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
        self.space, self._options = space, options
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
            (rows_of(self.points[side], rows), self.place(self.weights[side].shares(rows) / 2))
            for side in (0, 1)
            for rows in runs[side]
        )
        self.form = centred(kernel, halves, space)

    def blocks(self, vectors: int) -> Blocks:
        """For products with this many vectors."""
        copied = 2 * self._stored * any(map(is_sparse, self.points))  # a sparse slice is no view
        return self._holding(self.form.held(self._stored, vectors) + copied)

    def _holding(self, numbers: int) -> Blocks:
        size = max(sample.shape[0] for sample in self.points)
        return Blocks(self._options, size, numbers + Weights.HELD if self._cut else 0)

    def place(self, values: Array) -> Array:
        return (self.space.cast if self.space.library == "dask" else self.space.array)(values)

    def side(self, sample: int, rows: slice) -> Side:
        return self.form.side(rows_of(self.points[sample], rows))

    def products(
        self, blocks: Blocks, left: int, right: int, vectors: Callable[[slice], Array], skips: bool
    ) -> Iterator[tuple[slice, Array]]:
        """Runs of rows of the left sample, each many times: what is given for them adds up.

        With `skips`, no row is paired with itself.
        """
        runs = (blocks.runs(self.points[sample].shape[0]) for sample in (left, right))
        for rows, columns in blocks.pairs(*runs):
            x, same = self.side(left, rows), left == right and rows == columns
            y, distinct = x if same else self.side(right, columns), same and skips
            multiply = functools.partial(self._product, blocks.options, same, distinct)
            yield rows, self.form.times(x, y, self.place(vectors(columns)), multiply, distinct)

    def _product(
        self,
        options: Options,
        same: bool,
        distinct: bool,
        kernel: Kernel,
        x: Array,
        y: Array,
        v: Array,
    ) -> Array:
        other = None if same else Points._wrap(y)
        matrix = KernelMatrix.between(kernel, Points._wrap(x), other, options)
        if distinct and x.shape[0] > _FEWEST_TO_FACTOR and all(map(power_of, kernel._uses())):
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
