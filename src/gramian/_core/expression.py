"""Elementwise arithmetic as a small graph, recorded by passing a function symbolic arrays.

The numbers that the function uses are kept beside the graph, not in it. So kernels that differ only
in their parameters have equal graphs, and share whatever an engine builds from one.
"""

import contextlib
import enum
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gramian._core.functions import JUMPING

# Operations are told apart by identity, which an enum keeps on its way to Dask's workers.
_Special = enum.StrEnum("_Special", "INPUT CONSTANT RESULTS")
INPUT, CONSTANT, RESULTS = _Special.INPUT, _Special.CONSTANT, _Special.RESULTS

_LOGICAL = {
    np.bitwise_and: np.logical_and,
    np.bitwise_or: np.logical_or,
    np.bitwise_xor: np.logical_xor,
    np.invert: np.logical_not,
}
_LOGICAL |= {function: function for function in _LOGICAL.values()}
# NumPy keeps these boolean.
_ON_MASKS: dict[Any, Any] = {np.add: np.logical_or, np.maximum: np.logical_or}
_ON_MASKS |= {np.multiply: np.logical_and, np.minimum: np.logical_and}


class Unrecordable(Exception):
    """The function needs real arrays. The message says what it does with them."""


class Node(NamedTuple):
    """A ufunc or `np.where` of earlier nodes; or an `INPUT` or a `CONSTANT`, with its number.

    A multiplication by a constant has the constant second.
    """

    operation: Any
    arguments: tuple[int, ...]
    is_mask: bool = False

    @property
    def is_leaf(self) -> bool:
        return self.operation is INPUT or self.operation is CONSTANT


Graph = tuple[Node, ...]  # the last node is the result


class Fold(NamedTuple):
    """The operation that sums a run of numbers, or takes the largest. Pair formulas have runs."""

    merge: np.ufunc
    length: int


class Results(tuple):
    """Several results of one function. They are the arguments of a last node, `RESULTS`."""


class Recording(NamedTuple):
    graph: Graph
    constants: tuple[float, ...]

    def number_beyond(self, dtype: np.dtype) -> float | None:
        """A constant that `dtype` cannot hold, if there is one."""
        tiny, huge = float(np.finfo(dtype).tiny), float(np.finfo(dtype).max)
        beyond = (c for c in self.constants if 0 < abs(c) < tiny or huge < abs(c) < np.inf)
        return next(beyond, None)

    def replayed(self, inputs: Sequence[Any], apply: Callable[[Node, list[Any]], Any]) -> Any:
        """The result. Other values are let go after their last use, since a tile may be large."""
        steps = (step for step in enumerate(self.graph) if not step[1].is_leaf)
        last_use = {place: at for at, node in steps for place in node.arguments}
        values: dict[int, Any] = {}
        for at, node in enumerate(self.graph):
            if node.is_leaf:
                values[at] = (inputs if node.operation is INPUT else self.constants)[
                    node.arguments[0]
                ]
                continue
            values[at] = apply(node, [values[place] for place in node.arguments])
            for place in {place for place in node.arguments if last_use[place] == at}:
                del values[place]
        return values[len(self.graph) - 1]


def record(function: Callable[[Sequence[Any]], Any], inputs: int, dtype: np.dtype) -> Recording:
    """What `function` does to a list of `inputs` arrays, with NumPy as its namespace."""
    folded = record_on(Tape(dtype, folds=True), function, inputs)
    # Folding changes the last digit, and at a step of the profile that decides the value.
    steps = any(node.is_mask or node.operation in JUMPING for node in folded.graph)
    return record_on(Tape(dtype, folds=False), function, inputs) if steps else folded


def record_on(tape: "Tape", function: Callable[[Sequence[Any]], Any], inputs: int) -> Recording:
    with recording():
        result = function([Symbol(tape, tape.add(Node(INPUT, (i,)))) for i in range(inputs)])
        if isinstance(result, Results):
            result = Symbol(tape, tape.add(Node(RESULTS, tuple(map(tape.number, result)))))
        return pruned(tape.nodes, tape.constants, tape.number(result))


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """Whatever goes wrong with symbolic arrays means that the function needs real ones."""
    try:
        yield
    except Unrecordable:
        raise
    except Exception as error:  # if it is a real fault, real arrays will meet it too
        raise Unrecordable(f"raises {type(error).__name__} on a symbolic array") from error


def pruned(nodes: Sequence[Node], constants: Sequence[float], result: int) -> Recording:
    """Only what the result needs, numbered afresh."""
    needed = {result}
    for index in range(result, -1, -1):
        if index in needed and not nodes[index].is_leaf:
            needed.update(nodes[index].arguments)
    places = {old: new for new, old in enumerate(sorted(needed))}
    graph, kept = [], []
    for operation, arguments, is_mask in map(nodes.__getitem__, places):
        if operation is CONSTANT:
            kept.append(constants[arguments[0]])
            arguments = (len(kept) - 1,)
        elif operation is not INPUT:
            arguments = tuple(places[argument] for argument in arguments)
        graph.append(Node(operation, arguments, is_mask))
    return Recording(tuple(graph), tuple(kept))


def steps_of(result: "Symbol", given: Container[int]) -> list[tuple[int, Node]]:
    """The nodes that lead from those `given` to a result, in order, each with its place."""
    found, waiting = dict[int, Node](), [result.index]
    while waiting:
        if (index := waiting.pop()) not in found and index not in given:
            found[index] = node = result.tape.nodes[index]
            waiting += () if node.is_leaf else node.arguments
    return sorted(found.items())


class Tape:
    def __init__(self, dtype: np.dtype, folds: bool) -> None:
        self._folds = folds
        self.dtype, self.nodes, self.constants = dtype, list[Node](), list[float]()
        self._known: dict[Node, int] = {}

    def add(self, node: Node) -> int:
        if node not in self._known:
            self._known[node] = len(self.nodes)
            self.nodes.append(node)
        return self._known[node]

    def constant(self, value: float) -> int:
        # Equal numbers are not shared: the graph would then depend on the parameters' values.
        self.constants.append(value)
        return self.add(Node(CONSTANT, (len(self.constants) - 1,)))

    def value_of(self, index: int) -> float | None:
        operation, arguments, _ = self.nodes[index]
        return self.constants[arguments[0]] if operation is CONSTANT else None

    def number(self, item: Any) -> int:
        if not isinstance(item, Symbol):
            if np.ndim(item) or np.iscomplexobj(item):
                raise Unrecordable("mixes its statistic with an array or a complex number")
            return self.constant(float(item))
        if not self.nodes[item.index].is_mask:
            return item.index
        return self.add(Node(np.where, (item.index, self.constant(1.0), self.constant(0.0))))

    def mask(self, item: Any) -> int:
        if self.holds_mask(item):
            return item.index
        return self.add(Node(np.not_equal, (self.number(item), self.constant(0.0)), is_mask=True))

    def holds_mask(self, item: Any) -> bool:
        return isinstance(item, Symbol) and self.nodes[item.index].is_mask

    def apply(self, ufunc: np.ufunc, items: Sequence[Any]) -> int:
        if ufunc in _LOGICAL:
            return self.add(Node(_LOGICAL[ufunc], tuple(map(self.mask, items)), is_mask=True))
        loop = f"{self.dtype.char * ufunc.nin}->"
        is_mask = f"{loop}?" in ufunc.types
        if ufunc.signature or not (is_mask or f"{loop}{self.dtype.char}" in ufunc.types):
            raise Unrecordable(f"uses {ufunc.__name__}")
        if not is_mask and all(self.holds_mask(i) or isinstance(i, bool | np.bool_) for i in items):
            if ufunc not in _ON_MASKS:
                raise Unrecordable(f"uses {ufunc.__name__} on masks")
            return self.apply(_ON_MASKS[ufunc], items)
        arguments = tuple(map(self.number, items))
        first, last = self.value_of(arguments[0]), self.value_of(arguments[-1])
        if ufunc is np.negative:
            return self._multiple(arguments[0], -1.0)
        if ufunc is np.multiply and last is not None:
            return self._multiple(arguments[0], last)
        if ufunc is np.multiply and first is not None:
            return self._multiple(arguments[1], first)
        if ufunc is np.divide and last and self._may_fold(1 / last):
            return self._multiple(arguments[0], 1 / last)
        return self.add(Node(ufunc, arguments, is_mask))

    def _multiple(self, index: int, factor: float) -> int:
        """A multiple of a multiple is one multiplication."""
        operation, arguments, _ = self.nodes[index]
        earlier = self.value_of(arguments[1]) if operation is np.multiply else None
        if earlier is not None and self._may_fold(earlier * factor):
            index, factor = arguments[0], earlier * factor
        return self.add(Node(np.multiply, (index, self.constant(factor))))

    def _may_fold(self, value: float) -> bool:
        limits = np.finfo(self.dtype)
        return self._folds and float(limits.tiny) <= abs(value) <= float(limits.max)


class Symbol(NDArrayOperatorsMixin):
    ndim = 2

    def __init__(self, tape: Tape, index: int) -> None:
        self.tape, self.index = tape, index

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(bool) if self.tape.holds_mask(self) else self.tape.dtype

    def __array_ufunc__(self, ufunc: Any, method: str, *items: Any, **options: Any) -> "Symbol":
        (out,) = options.pop("out", (Symbol(self.tape, -1),))
        if method != "__call__" or options or not isinstance(out, Symbol):
            raise Unrecordable(f"uses {ufunc.__name__} other than element by element")
        out.index = self.tape.apply(ufunc, items)
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> "Symbol":
        if function not in _FUNCTIONS:
            raise Unrecordable(f"uses {function.__name__}")
        return Symbol(self.tape, _FUNCTIONS[function](self.tape, *args, **kwargs))

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return np  # so that a symbolic parameter is not taken for a plain number

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # another library's operator asks what it is
            raise AttributeError(name)
        raise Unrecordable(f"reads its statistic's {name}")

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unrecordable("looks at the values of its statistic")

    __array__ = __getitem__ = __setitem__ = __bool__ = __float__ = __len__ = _refuse


def _where(tape: Tape, condition: Any, chosen: Any, other: Any) -> int:
    if tape.holds_mask(chosen) or tape.holds_mask(other):
        raise Unrecordable("chooses between masks")
    return tape.add(Node(np.where, (tape.mask(condition), tape.number(chosen), tape.number(other))))


def _clip(tape: Tape, value: Any, min: Any = None, max: Any = None) -> int:
    value = value if min is None else np.maximum(value, min)
    return tape.number(value if max is None else np.minimum(value, max))


def _full_like(tape: Tape, like: Symbol, fill_value: Any) -> int:
    if tape.holds_mask(like):
        raise Unrecordable("makes a constant mask")
    return tape.number(fill_value)


def _astype(tape: Tape, value: Symbol, dtype: Any, copy: bool = True) -> int:
    if dtype != tape.dtype:
        raise Unrecordable(f"converts to {np.dtype(dtype)}")
    return tape.number(value)


_FUNCTIONS: dict[Any, Callable[..., int]] = {
    np.where: _where,
    np.clip: _clip,
    np.round: lambda tape, value: tape.apply(np.rint, [value]),
    np.real: Tape.number,
    np.imag: lambda tape, value: tape.number(0.0),
    np.astype: _astype,
    np.full_like: _full_like,
    np.zeros_like: lambda tape, like: _full_like(tape, like, 0.0),
    np.ones_like: lambda tape, like: _full_like(tape, like, 1.0),
}
