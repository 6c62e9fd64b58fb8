"""Runs a rule that needs a graph on arrays of any library: it is recorded, and then replayed.

An array that the recorded function meets, such as a traced parameter, is kept among the constants.
So the replay is plain arithmetic, which JAX and PyTorch differentiate.
"""

from typing import Any

import numpy as np

from gramian._arrays.libraries import Array, Namespace, device_of, library_of
from gramian._core.expression import INPUT, Node, Symbol, Tape, Unrecordable, pruned
from gramian._core.functions import FUNCTIONS


class Recorder:
    """For arrays like `like`. If that is symbolic already, it changes nothing."""

    def __init__(self, like: Array, xp: Namespace) -> None:
        self._like, self.library, self._inputs = like, xp, list[Array]()
        self._places: dict[int, int] = {}  # of the arrays that the tape has, by their ids
        self.is_nested = isinstance(like, Symbol)
        dtype = like.dtype
        if not isinstance(dtype, np.dtype):
            dtype = np.dtype(f"float{xp.finfo(dtype).bits}")
        self._tape = like.tape if self.is_nested else _KeepingArrays(dtype, folds=False)
        self.xp: Namespace = xp if self.is_nested or xp is np else _Either(xp)

    def symbol(self, array: Array) -> Symbol:
        if self.is_nested:
            return Symbol(self._tape, self._tape.number(array))
        if id(array) not in self._places:
            self._places[id(array)] = self._tape.add(Node(INPUT, (len(self._inputs),)))
            self._inputs.append(array)
        return Symbol(self._tape, self._places[id(array)])

    def parameter(self, value: Any) -> Any:
        """A symbol for one number of a library, whose operators may not know symbols."""
        if self.is_nested or not _is_foreign(value) or value.ndim:
            return value
        if id(value) not in self._places:
            self._places[id(value)] = self._tape.number(value)
        return Symbol(self._tape, self._places[id(value)])

    def number(self, value: Any) -> Any:
        """What a symbol stands for. It is a float if it depends on no array."""
        if self.is_nested or not isinstance(value, Symbol):
            return value if isinstance(value, Symbol) else float(value)
        recording = pruned(self._tape.nodes, self._tape.constants, value.index)
        return recording.replayed(self._inputs, self._apply)

    def array(self, value: Any) -> Array:
        """The same, in the shape of `like` at least."""
        result = self.number(value)
        if isinstance(result, float) or result.ndim < getattr(self._like, "ndim", 0):
            return self.library.zeros_like(self._like) + result
        return result

    def _apply(self, node: Node, arguments: list[Any]) -> Any:
        operation, xp = node.operation, self.library
        if all(isinstance(argument, float | bool) for argument in arguments):
            return operation(*arguments).item()
        if xp is np:
            return operation(*map(self._typed, arguments))
        if operation is np.power and isinstance(arguments[1], float):
            base, exponent = arguments
            return base ** (int(exponent) if exponent.is_integer() else exponent)
        name = FUNCTIONS[operation].name if operation in FUNCTIONS else operation.__name__
        return getattr(xp, name.replace("arc", "a"))(*map(self._typed, arguments))

    def _typed(self, value: Any) -> Any:
        """Some libraries take no plain numbers, and others would choose between two in float64."""
        if not isinstance(value, float | bool):
            return value
        is_number = isinstance(value, float)
        if self.library.__name__ in ("numpy", "jax.numpy"):
            return self._tape.dtype.type(value) if is_number else value
        dtype = self._like.dtype if is_number else None
        return self.library.asarray(value, dtype=dtype, device=device_of(self._inputs[0]))


def _is_foreign(value: Any) -> bool:
    return not isinstance(value, Symbol) and library_of(value) != "host"


class _KeepingArrays(Tape):
    def number(self, item: Any) -> int:
        if not _is_foreign(item):
            return super().number(item)
        if item.ndim:
            raise Unrecordable("mixes its statistic with an array")
        return self.constant(item)

    def value_of(self, index: int) -> float | None:
        value = super().value_of(index)
        return value if isinstance(value, float) else None


class _Either:
    """NumPy's namespace for symbols, and a library's for its own arrays."""

    __name__ = "numpy"

    def __init__(self, xp: Namespace) -> None:
        self._xp = xp

    def __getattr__(self, name: str) -> Any:
        member = getattr(np, name)
        if isinstance(member, type) or not callable(member):
            return member

        def call(*arguments: Any, **options: Any) -> Any:
            is_symbolic = any(isinstance(argument, Symbol) for argument in arguments)
            is_theirs = not is_symbolic and any(map(_is_foreign, arguments))
            return (getattr(self._xp, name) if is_theirs else member)(*arguments, **options)

        return call
