"""The arrays that a deviance depends on, and how it is to be worked out."""

from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.devices import where_float64_is
from gramian._arrays.libraries import (
    FLOAT64,
    Array,
    along_last_axis,
    is_sparse,
    library_of,
    namespace_of,
)
from gramian._arrays.placement import Workspace, is_sharded
from gramian._kernels.parameters import whole_number
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.solver.arguments import checked_rtol
from gramian._methods.solver.strategy import VECTORS_ALIVE, Strategy, divide_memory, ladder

COLUMNS = 16  # of the first round: y and the probes. Wider products are no cheaper a column.
_KEPT_COLUMNS = 2 * COLUMNS + 4
_USUAL_WORKSPACE = 768 << 20


class Model(NamedTuple):
    """In float64 whatever came in: a variance is a difference of numbers that may be 10⁶ times
    as large."""

    matrix: KernelMatrix
    noise: Array  # (n,)
    targets: Array  # (n, t), less the mean
    basis: Array  # (n, p), of the trend

    @property
    def columns(self) -> Array:
        """What is solved for."""
        if not self.basis.shape[1]:
            return self.targets
        return namespace_of(self.targets).concat([self.targets, self.basis], axis=1)

    @property
    def arrays(self) -> list[Any]:
        return [self.matrix.x, self.noise, self.targets, *self.matrix.kernel._leaves()]


def strategy_for(
    matrix: KernelMatrix, knob: str, seed: Any, rtol: Any = None, rank: Any = None
) -> Strategy:
    """The columns that it solves for at once divide `COLUMNS`."""
    size, budget, width = matrix.shape[0], matrix.options.max_memory, COLUMNS
    while budget and width > 1 and 3 * VECTORS_ALIVE * 8 * size * width > budget:
        width //= 2
    room, engine = divide_memory(matrix, width, FLOAT64, budget, kept=8 * size * _KEPT_COLUMNS)
    workspace, dense_room = _USUAL_WORKSPACE, None
    if budget:
        workspace = room // 4 + VECTORS_ALIVE * 8 * size * width
        room, dense_room = room - room // 4, room // 2  # a gradient needs the dense inverse too
    rungs = ladder(matrix, width, FLOAT64, rank, room, budget, dense_room)
    return Strategy(
        rungs,
        engine,
        checked_rtol(rtol, FLOAT64),
        max_iterations=1000,
        minds_mean=rtol is None,
        columns=width,
        room=room if rank is None else 0,
        workspace=workspace,
        seed=whole_number(seed, "seed", least=0),
        exact=True,
        knob=knob,
    )


def model_of(matrix: KernelMatrix, noise: Array, y: Array, mean: Array, lead: Array) -> Model:
    """A snapshot with no trend, through which gradients still flow. `lead` gives the library."""
    space, size = Workspace(lead, FLOAT64), len(matrix.rows)
    with space.scope():
        matrix = matrix._map(lambda array: array if type(array) is float else widened(array))
        targets = space.xp.reshape(space.array(y), (size, -1))
        targets = targets - along_last_axis(space.array(mean), 2)
        noise = space.xp.broadcast_to(widened(space.array(noise)), (size,))
        return Model(matrix, noise, targets, targets[:, :0])


def widened(array: Array) -> Array:
    """A copy in float64."""
    if library_of(array) == "host":
        copy = np.array(array, FLOAT64, order="C")
        copy.flags.writeable = False
        return copy
    xp = namespace_of(array)
    return xp.astype(where_float64_is(array), xp.float64, copy=True)


def with_memory(matrix: KernelMatrix, max_memory: int | None) -> KernelMatrix:
    """Also with no progress bar of its own."""
    return matrix.with_options(max_memory=max_memory, progress=False)


def require_in_one_piece(arrays: dict[str, Array], caller: str) -> None:
    for name, array in arrays.items():
        if is_sparse(array) or library_of(array) == "dask" or is_sharded(array):
            raise TypeError(
                f"{caller} takes dense arrays on one device, but {name} is sparse, chunked or "
                "sharded; convert it with .toarray() or numpy.asarray, or use gramian.solve"
            )
