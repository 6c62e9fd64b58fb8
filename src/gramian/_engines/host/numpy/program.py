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


class _Step(NamedTuple):
    function: Any
    arguments: tuple[Any, ...]  # _Multiple at first, then an int node; constants are floats


def _tape(recording: Recording, inputs: int, dtype: np.dtype) -> tuple[list[_Step], _Multiple]:
    """The passes over a tile, and their result."""
    tape = [_Step(None, ())] * inputs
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
        tape.append(_Step(function, arguments))
        values.append(_Multiple(len(tape) - 1, 1.0))
    if isinstance(values[-1], float):
        raise Unrecordable("is a constant")
    return tape, values[-1]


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
            tape, result = _tape(recording, inputs, dtype)
        except Unrecordable:
            return  # the function runs as written, with temporaries
        self._assign_buffers(*self._spell_out(tape, result))

    @property
    def is_identity(self) -> bool:
        return self._steps == [] and self._inputs == 1

    @property
    def cost(self) -> int:
        """Passes over a tile."""
        return 8 if self._steps is None else len(self._steps)

    def _spell_out(self, tape: list[_Step], result: _Multiple) -> tuple[list[_Step], int]:
        """Steps with each remaining multiple made explicit, and the node of the result."""
        uses = [a for step in tape for a in step.arguments if isinstance(a, _Multiple)] + [result]
        for node in range(self._inputs):
            coefficients = [use.coefficient for use in uses if use.node == node]
            self.factors[node] = max(coefficients, key=abs, default=1.0)
        steps = tape[: self._inputs]
        held = {node: _Multiple(node, factor) for node, factor in enumerate(self.factors)}
        made = {multiple: node for node, multiple in held.items()}

        def node_of(use: _Multiple) -> int:
            if use not in made:
                source, factor = held[use.node]
                steps.append(_Step(np.multiply, (source, use.coefficient / factor)))
                made[use] = len(steps) - 1
            return made[use]

        for node, (function, arguments) in enumerate(tape[self._inputs :], self._inputs):
            nodes = tuple(node_of(a) if isinstance(a, _Multiple) else a for a in arguments)
            steps.append(_Step(function, nodes))
            held[node] = _Multiple(len(steps) - 1, 1.0)
            made[_Multiple(node, 1.0)] = len(steps) - 1
        last = node_of(result)
        return steps[: max(last + 1, self._inputs)], last

    def _assign_buffers(self, steps: list[_Step], result: int) -> None:
        """Each step overwrites a tile that nothing reads again."""
        if result < self._inputs and self._inputs > 1:
            steps.append(_Step(np.positive, (result,)))
        reads = [[a for a in step.arguments if isinstance(a, int)] for step in steps]
        last_read = {node: at for at, nodes in enumerate(reads) for node in nodes}
        buffer_of, free = list(range(self._inputs)), []
        self.buffers, self._steps = self._inputs, []
        for at, (function, arguments) in enumerate(steps[self._inputs :], self._inputs):
            free += [buffer_of[node] for node in set(reads[at]) if last_read[node] == at]
            if not free:
                free.append(self.buffers)
                self.buffers += 1
            buffer_of.append(free.pop())
            placed = tuple(buffer_of[a] if isinstance(a, int) else a for a in arguments)
            self._steps.append((function, placed, buffer_of[at]))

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
