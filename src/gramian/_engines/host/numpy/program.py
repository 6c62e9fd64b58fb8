"""Replays a profile's recorded arithmetic on tiles, without allocating.

Constant multiples are carried along instead of computed, so the first of them folds into the
statistic: an RBF tile costs one matrix product and one exponential.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramian._arrays.libraries import FLOAT32, FLOAT64
from gramian._core.expression import CONSTANT, INPUT, Recording, Unrecordable, record
from gramian._engines.host.numpy.exponential import Exponential, exponential_for
from gramian._engines.host.numpy.workspace import Workspace

_FOLDABLE = 1e-12, 1e12


class _Multiple(NamedTuple):
    node: int
    coefficient: float


_Tape = dict[_Multiple, tuple[Any, tuple[Any, ...]] | None]


def _tape(recording: Recording, inputs: int, dtype: np.dtype) -> _Tape:
    """Each tile that is needed, up to the result, with the call that makes it if it has its own."""
    tape: _Tape = {}
    values: list[Any] = []
    for function, places, is_mask in recording.graph:
        if function is INPUT:
            values.append(_Multiple(places[0], 1.0))
            continue
        if function is CONSTANT:
            values.append(recording.constants[places[0]])
            continue
        arguments = tuple(values[place] for place in places)
        if is_mask:
            raise Unrecordable("has no form that works in place")
        if not any(isinstance(argument, _Multiple) for argument in arguments):
            values.append(float(function(*arguments)))
            continue
        if function is np.multiply and isinstance(arguments[1], float):
            node, coefficient = arguments[0]
            if _FOLDABLE[0] < abs(coefficient * arguments[1]) < _FOLDABLE[1]:
                values.append(_Multiple(node, coefficient * arguments[1]))
                continue
        if function is np.exp:
            function, (node, coefficient) = exponential_for(dtype), arguments[0]
            arguments = (_Multiple(node, coefficient * function.argument_factor),)
        for argument in arguments:
            if isinstance(argument, _Multiple):
                tape.setdefault(argument, None)
        values.append(_Multiple(inputs + len(values), 1.0))
        tape[values[-1]] = function, arguments
    if isinstance(values[-1], float):
        raise Unrecordable("is a constant")
    tape.setdefault(values[-1], None)
    return tape


class Program:
    """Evaluates `function` on tiles that hold each statistic times its entry of `factors`."""

    def __init__(
        self, function: Callable[[Sequence[Any]], Any], inputs: int, dtype: np.dtype
    ) -> None:
        self._function, self._inputs, self._dtype = function, inputs, dtype
        self.factors = [1.0] * inputs
        self.buffers = inputs + 4
        self._steps: list[tuple[Any, tuple[Any, ...], int]] | None = None
        self._widens = False
        try:
            recording = record(function, inputs, dtype)
            if dtype == FLOAT32 and recording.number_beyond(dtype) is not None:
                self._widens, self.buffers = True, 3 * inputs + 8
                return
            tape = _tape(recording, inputs, dtype)
        except Unrecordable:
            return  # the function runs as written, with temporaries
        self._assign_buffers(tape)

    @property
    def is_identity(self) -> bool:
        return self._steps == [] and self._inputs == 1

    @property
    def cost(self) -> int:
        """Passes over a tile."""
        return 8 if self._steps is None else len(self._steps)

    def _assign_buffers(self, tape: _Tape) -> None:
        """Each step overwrites a tile that nothing reads again."""
        for node in range(self._inputs):
            coefficients = (tile.coefficient for tile in tape if tile.node == node)
            self.factors[node] = max(coefficients, key=abs, default=1.0)
        buffer_of = {_Multiple(node, factor): node for node, factor in enumerate(self.factors)}

        def scaling(node: int, coefficient: float) -> tuple[Any, tuple[Any, ...]]:
            factor = self.factors[node] if node < self._inputs else 1.0
            return np.multiply, (_Multiple(node, factor), coefficient / factor)

        calls = {
            tile: call or scaling(*tile) for tile, call in tape.items() if tile not in buffer_of
        }
        if not calls and self._inputs > 1:  # the result is one of them
            calls = {tile: (np.positive, (tile,)) for tile in tape}
        last_reader = {a: tile for tile, (_, arguments) in calls.items() for a in arguments}
        self.buffers, self._steps, free = self._inputs, [], list[int]()
        for tile, (function, arguments) in calls.items():
            free += {buffer_of[a] for a in arguments if a in buffer_of and last_reader[a] is tile}
            if not free:
                free.append(self.buffers)
                self.buffers += 1
            placed = tuple(buffer_of.get(a, a) for a in arguments)
            buffer_of[tile] = free.pop()
            self._steps.append((function, placed, buffer_of[tile]))

    def __call__(
        self,
        tiles: list[np.ndarray],
        reach: float,
        out: np.ndarray | None,
        workspace: Workspace,
        shape: tuple[int, ...],
    ) -> np.ndarray:
        """Overwrites `tiles`, whose magnitude `reach` bounds. Without `out`, returns a buffer."""
        if self._steps is None:
            out = workspace.tile("result", shape, self._dtype) if out is None else out
            out[...] = self._function([t.astype(FLOAT64) for t in tiles] if self._widens else tiles)
            return out
        for name in range(self._inputs, self.buffers):
            tiles.append(workspace.tile(name, shape, self._dtype))
        target = tiles[0]
        for remaining, (function, arguments, buffer) in enumerate(
            self._steps, 1 - len(self._steps)
        ):
            target = tiles[buffer] if remaining or out is None else out
            values = [tiles[a] if isinstance(a, int) else a for a in arguments]
            if isinstance(function, Exponential):
                function(values[0], target, reach, tiles[buffer])
            else:
                function(*values, out=target)
            reach = math.inf
        return target
