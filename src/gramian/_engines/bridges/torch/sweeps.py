"""A sum over tiles of a function that autograd differentiates. Its derivative is one too."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gramian._arrays.devices import has_float64
from gramian._arrays.libraries import spans
from gramian._core.stack import Stack
from gramian._engines.bridges.torch.operations import Places, Tensors, gradients_of

# The axes are the rows of X, the rows of Y, and the matrix's columns.
ROWS, COLUMNS, ENTRIES, WHOLE = (0,), (1,), (0, 2), ()


class Cut(NamedTuple):
    """A tile's part of one tensor, whose leading axes are these."""

    place: int
    axes: tuple[int, ...]


class Sweep(NamedTuple):
    """`function(rows, columns, *input blocks)` gives blocks that are added to the outputs."""

    function: Callable[..., Tensors]
    stack: Stack
    tile: tuple[int, int]
    inputs: tuple[Cut, ...]
    outputs: tuple[Cut, ...]

    def blocks(self, *tensors: Tensor) -> Iterator[tuple[slice, slice, list[Tensor]]]:
        for rows in self.stack.strips(self.tile):
            for columns in spans(self.stack.columns, self.tile[1]):
                parts = [tensors[cut.place][self._index(cut, rows, columns)] for cut in self.inputs]
                yield rows, columns, parts

    def _index(self, cut: Cut, rows: slice, columns: slice) -> tuple[slice, ...]:
        tile = rows, self.stack.points(rows, columns), columns
        return tuple(tile[axis] for axis in cut.axes)

    def __call__(self, *tensors: Tensor) -> Tensors:
        totals: dict[int, Tensor] = {}
        dtypes = {}
        for rows, columns, blocks in self.blocks(*tensors):
            for cut, part in zip(self.outputs, self.function(rows, columns, *blocks), strict=True):
                if cut.place not in totals:
                    totals[cut.place], dtypes[cut.place] = self._zeros(cut, part), part.dtype
                totals[cut.place][self._index(cut, rows, columns)].add_(part)
        return tuple(totals[place].to(dtypes[place]) for place in sorted(totals))

    def _zeros(self, cut: Cut, part: Tensor) -> Tensor:
        members, n, m = self.stack
        shape = (
            *((members * n, members * m, m)[axis] for axis in cut.axes),
            *part.shape[len(cut.axes) :],
        )
        stays_narrow = cut.axes == ENTRIES or not has_float64(part)
        return part.new_zeros(shape, dtype=part.dtype if stays_narrow else torch.float64)

    def pulled(self, count: int, places: Places) -> "Sweep":
        moving = tuple(number for number, cut in enumerate(self.inputs) if cut.place in places)

        def gradients(rows: slice, columns: slice, *blocks: Tensor) -> Tensors:
            function = functools.partial(self.function, rows, columns)
            return gradients_of(function, len(self.inputs), moving, *blocks)

        cotangents = (Cut(count + place, axes) for place, axes in self.outputs)
        outputs = (Cut(places.index(place), axes) for place, axes in self.inputs if place in places)
        return Sweep(gradients, self.stack, self.tile, (*self.inputs, *cotangents), (*outputs,))
