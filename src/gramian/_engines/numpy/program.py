"""Records a profile's arithmetic once, and replays it on tiles without allocating.

Constant multiples are carried along instead of computed, so the first of them folds into the
statistic: an RBF tile costs one matrix product and one exponential.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gramian._engines.numpy.exponential import Exponential, exponential_for
from gramian._engines.numpy.workspace import Workspace

_FOLDABLE = 1e-12, 1e12


class _Unrecordable(Exception):
    """The profile needs real arrays, as `where` and comparisons do."""


class _Multiple(NamedTuple):
    node: int
    coefficient: float


class _Step(NamedTuple):
    function: Any
    arguments: tuple[Any, ...]  # _Multiple when recorded, then an int node; constants are floats


class _Symbol(NDArrayOperatorsMixin):
    def __init__(self, tape: list[_Step], dtype: np.dtype, value: _Multiple) -> None:
        self.tape, self.dtype, self.value = tape, dtype, value

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> "_Symbol":
        loop = f"{self.dtype.char * ufunc.nin}->{self.dtype.char}"
        if method != "__call__" or options or ufunc.signature or loop not in ufunc.types:
            raise _Unrecordable
        if not all(isinstance(item, _Symbol | int | float | np.floating) for item in inputs):
            raise _Unrecordable
        arguments = tuple(i.value if isinstance(i, _Symbol) else float(i) for i in inputs)
        node, coefficient = self.value
        folded = coefficient * _constant_factor(ufunc, arguments)
        if _FOLDABLE[0] < abs(folded) < _FOLDABLE[1]:
            return _Symbol(self.tape, self.dtype, _Multiple(node, folded))
        if ufunc is np.exp:
            ufunc = exponential_for(self.dtype)
            arguments = (_Multiple(node, coefficient * ufunc.argument_factor),)
        self.tape.append(_Step(ufunc, arguments))
        return _Symbol(self.tape, self.dtype, _Multiple(len(self.tape) - 1, 1.0))

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _Unrecordable

    __array__ = __array_function__ = __getattr__ = __getitem__ = __bool__ = __len__ = _refuse


def _constant_factor(ufunc: np.ufunc, arguments: tuple[Any, ...]) -> float:
    """What the operation multiplies its one tile by; NaN if it does anything else."""
    if ufunc is np.negative:
        return -1.0
    if ufunc is np.multiply:
        return next((item for item in arguments if isinstance(item, float)), math.nan)
    if ufunc is np.divide and isinstance(arguments[1], float) and arguments[1]:
        return 1 / arguments[1]
    return math.nan


class Program:
    """Evaluates `function` on tiles that hold each statistic times its entry of `factors`."""

    def __init__(
        self, function: Callable[[Sequence[Any]], Any], inputs: int, dtype: np.dtype
    ) -> None:
        self._function, self._inputs, self._dtype = function, inputs, dtype
        self.factors = [1.0] * inputs
        self.buffers = inputs + 4
        self._steps: list[tuple[Any, tuple[Any, ...], int]] | None = None
        tape = [_Step(None, ())] * inputs
        try:
            result = function([_Symbol(tape, dtype, _Multiple(i, 1.0)) for i in range(inputs)])
        except _Unrecordable:
            return
        if isinstance(result, _Symbol):
            self._assign_buffers(*self._spell_out(tape, result.value))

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
        self, tiles: list[np.ndarray], reach: float, out: np.ndarray | None, workspace: Workspace
    ) -> np.ndarray:
        """Overwrites `tiles`, whose magnitude `reach` bounds. Without `out`, returns a buffer."""
        shape = tiles[0].shape
        if self._steps is None:
            out = workspace.tile("result", shape, self._dtype) if out is None else out
            out[...] = self._function(tiles)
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
