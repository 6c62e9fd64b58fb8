"""Small arrays that write what is done to them into a program.

An array is a function from flat indices to symbols, and a NumPy array of those indices. So NumPy
itself does all slicing and reshaping, and a long sum asks for all of its terms at once, as one run.
"""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from gramian._arrays.libraries import fold_pairwise, is_tracked
from gramian._arrays.moving import to_host
from gramian._core.expression import CONSTANT, INPUT, Fold, Node, Symbol, Unrecordable, steps_of
from gramian._core.pairs.program import NUMBERS, Piece, Read, Trace, places_of

LONGEST_UNROLLED = 12
MOST_STEPS = 2000  # of a user's formula

Index: TypeAlias = int | np.ndarray
Entries: TypeAlias = Callable[[Index], Any]


class TooLarge(Unrecordable):
    pass


class _Uneven(Exception):
    """The entries that were asked for are not one run. Each cut begins another."""

    def __init__(self, cuts: np.ndarray) -> None:
        self.cuts = cuts


class Symbolic(NDArrayOperatorsMixin):
    device = "cpu"

    def __init__(self, trace: Trace, entries: Entries, places: np.ndarray) -> None:
        self.trace, self._entries, self._places = trace, entries, np.asarray(places)
        self._aliases = [self]  # in NumPy, these would share their memory

    @classmethod
    def of(cls, trace: Trace, entries: Entries, shape: tuple[int, ...]) -> "Symbolic":
        known: dict[Hashable, Any] = {}

        def remembered(index: Index) -> Any:
            key = index if isinstance(index, int) else index.tobytes()
            if key not in known:
                known[key] = entries(index)
            return known[key]

        return cls(trace, remembered, np.arange(math.prod(shape)).reshape(shape))

    @classmethod
    def reading(cls, trace: Trace, source: Hashable, shape: tuple[int, ...]) -> "Symbolic":
        def entries(index: Index) -> Any:
            return trace.read(Read(source, places_of(np.atleast_1d(index).tolist())))

        return cls.of(trace, entries, shape)

    shape = property(lambda self: self._places.shape)
    ndim = property(lambda self: self._places.ndim)
    size = property(lambda self: self._places.size)
    T = property(np.transpose)
    mT = property(np.matrix_transpose)

    @property
    def dtype(self) -> np.dtype:
        is_mask = self.size and self.trace.holds_mask(self.at(0))
        return np.dtype(bool) if is_mask else self.trace.dtype

    def at(self, index: Index) -> Any:
        """The symbol or the number at a flat index; or for several, their run."""
        places = self._places.flat[index]
        if isinstance(index, int) or (places == places[0]).all():
            return self._entries(int(places.flat[0]))
        return self._entries(places)

    def pieces(self, index: np.ndarray | None = None) -> list[Piece]:
        """The entries in order, as few long runs as will do."""
        index = np.arange(self.size) if index is None else index
        if len(index) <= LONGEST_UNROLLED:
            return [Piece(self.at(place)) for place in index.tolist()]
        try:
            return [Piece(self.at(index), len(index))]
        except _Uneven as uneven:
            return [piece for part in np.split(index, uneven.cuts) for piece in self.pieces(part)]

    def arranged(self, arrange: Callable[..., Any], *args: Any, **kwargs: Any) -> "Symbolic":
        view = Symbolic(self.trace, self._entries, arrange(self._places, *args, **kwargs))
        if np.may_share_memory(view._places, self._places):
            view._aliases = self._aliases
            self._aliases.append(view)
        return view

    def __getitem__(self, key: Any) -> "Symbolic":
        if any(isinstance(part, Symbolic) for part in (key if isinstance(key, tuple) else [key])):
            raise Unrecordable("indexes by a value; choose with xp.where(condition, a, b)")
        return self.arranged(operator.getitem, key)

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Any:
        return (self[place] for place in range(len(self)))

    def __array_namespace__(self, api_version: str | None = None) -> "Namespace":
        return Namespace()

    def __array_ufunc__(self, ufunc: Any, method: str, *items: Any, **options: Any) -> "Symbolic":
        (out,) = options.pop("out", (None,))
        if method != "__call__" or (options and ufunc not in _FUNCTIONS):
            raise Unrecordable(f"uses {ufunc.__name__} other than element by element")
        function = _FUNCTIONS.get(ufunc) or functools.partial(_elementwise, ufunc)
        result = function(*items, **options)
        if not (isinstance(out, Symbolic) and out.ndim):  # `+=` on a number makes a new one
            return result
        for alias in out._aliases:
            alias._entries = _overwritten
        out._entries, out._places, out._aliases = result._entries, result._places.copy(), [out]
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _FUNCTIONS:
            raise Unrecordable(f"uses {function.__name__}, which a pair formula cannot")
        return _FUNCTIONS[function](*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "reshape":
            return lambda *shape: self.arranged(np.ndarray.reshape, *shape)
        if getattr(np, name, None) in _FUNCTIONS:
            return functools.partial(getattr(np, name), self)
        raise AttributeError(f"an array in a pair formula has no {name!r}; use xp's functions")

    def __bool__(self) -> NoReturn:
        raise Unrecordable("branches on a value; choose with xp.where(condition, a, b)")

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise Unrecordable("assigns to part of an array; build one with xp.stack or xp.concat")

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Unrecordable("takes a value out of its array; use only operators and xp's functions")

    __array__ = __float__ = __int__ = __index__ = _refuse


class Namespace:
    """NumPy's own functions find their way to symbolic arrays, but not to a list of them."""

    __name__ = "gramian.symbolic"

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    @staticmethod
    def asarray(value: Any, /, dtype: Any = None, **ignored: Any) -> Any:
        if isinstance(value, list | tuple) and value:
            value = np.stack([Namespace.asarray(item) for item in value])
        if isinstance(value, Symbolic):
            return value if dtype is None else _astype(value, dtype)
        return np.asarray(_plain(value), dtype)

    array = asarray


def _overwritten(index: Index) -> NoReturn:
    raise Unrecordable("reads an array after changing a view of it in place; write a = a + b")


def _plain(value: Any) -> np.ndarray:
    if is_tracked(value):
        raise Unrecordable("reads an array that has derivatives; make that a field of the class")
    array = np.asarray(to_host(value))
    if array.dtype.kind not in "fiub":
        raise Unrecordable(f"uses {value!r}, which is not a real number or an array of them")
    return array


def lifted(trace: Trace, value: Any) -> Symbolic:
    """A copy, which a later `+=` leaves alone."""
    value = Namespace.asarray(value)
    if isinstance(value, Symbolic):
        return Symbolic(trace, value._entries, value._places)
    numbers = value.astype(bool if value.dtype == bool else np.float64).ravel()

    def entries(index: Index) -> Any:
        if isinstance(index, int):
            return numbers[index]
        run = trace.read(Read(NUMBERS, tuple(numbers[index].tolist())))
        return run != 0 if numbers.dtype == bool else run

    return Symbolic.of(trace, entries, value.shape)


def _all_lifted(items: Sequence[Any]) -> list[Symbolic]:
    trace = next(item.trace for item in items if isinstance(item, Symbolic))
    return [lifted(trace, item) for item in items]


def _made(trace: Trace, entries: Entries, shape: tuple[int, ...]) -> Symbolic:
    """Short arrays are written out at once, so that an error is raised on the line at fault."""
    array = Symbolic.of(trace, entries, shape)
    for place in range(array.size if array.size <= LONGEST_UNROLLED else 1):
        array.at(place)
    return array


def _elementwise(function: Any, *items: Any) -> Symbolic:
    arrays = _all_lifted(items)
    trace, shape = arrays[0].trace, np.broadcast_shapes(*(array.shape for array in arrays))
    arrays = [a if a.shape == shape else a.arranged(np.broadcast_to, shape) for a in arrays]

    def entries(index: Index) -> Any:
        if len(trace.nodes) > 100 * MOST_STEPS:  # long before memory runs out
            raise TooLarge
        return _simplified(trace, function, [array.at(index) for array in arrays])

    return _made(trace, entries, shape)


def _simplified(trace: Trace, function: Any, values: list[Any]) -> Any:
    """Only what changes no digit."""
    first, last = values[0], values[-1]
    if function is np.multiply and first is last:
        return np.square(first * 1.0 if trace.holds_mask(first) else first)
    if function is np.absolute and isinstance(first, Symbol) and _is_sum_of_squares(first):
        return first  # its kink would hide the curvature at 0
    if isinstance(last, float) and not trace.holds_mask(first):
        if last == 1 and function in (np.multiply, np.divide, np.power):
            return first
        if function is np.power and last in (2, 0.5):
            return np.square(first) if last == 2 else np.sqrt(first)
    return trace.call(Node(function, ()), values)


def _is_sum_of_squares(value: Symbol) -> bool:
    """Or a positive multiple of one, or of a distance."""
    known: dict[int, bool] = {}
    for place, (operation, arguments, _) in steps_of(value, ()):
        if operation in (INPUT, CONSTANT):
            known[place] = (value.tape.value_of(place) or 0) > 0
        elif isinstance(operation, Fold) or operation in (np.add, np.multiply, np.divide):
            known[place] = all(known[argument] for argument in arguments)
        else:
            known[place] = operation in (np.square, np.absolute, np.sqrt, np.hypot)
    return known[value.index]


def _reduced(merge: Any, array: Any, axis: Any = None, keepdims: bool = False) -> Symbolic:
    array = _astype(array, np.float64)
    axes = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)
    kept = [size for place, size in enumerate(array.shape) if place not in axes]
    count = math.prod(array.shape[place] for place in axes)
    shape = [1 if p in axes else size for p, size in enumerate(array.shape)] if keepdims else kept
    terms = array.arranged(np.moveaxis, axes, range(-len(axes), 0))
    if count == 0:
        return lifted(array.trace, merge.reduce(np.empty((*shape, 0)), axis=-1))

    def entries(index: Index) -> Any:
        if isinstance(index, int):
            run = np.arange(index * count, (index + 1) * count)
            if merge is np.multiply:
                return fold_pairwise(merge, map(terms.at, run.tolist()))
            parts = [array.trace.fold(Fold(merge, n), value) for value, n in terms.pieces(run)]
        elif count <= LONGEST_UNROLLED:
            parts = [terms.at(index * count + term) for term in range(count)]
        else:  # loops do not nest
            raise _Uneven(np.arange(1, len(index)))
        return functools.reduce(merge, parts)

    return _made(array.trace, entries, tuple(shape))


def _joined(join: Any, items: Sequence[Any], *args: Any, **kwargs: Any) -> Symbolic:
    arrays = _all_lifted(list(items))
    starts = np.cumsum([0, *(array.size for array in arrays)])

    def entries(index: Index) -> Any:
        owners = np.atleast_1d(np.searchsorted(starts, index, side="right") - 1)
        if len(cuts := np.flatnonzero(np.diff(owners))):
            raise _Uneven(cuts + 1)
        return arrays[owners[0]].at(index - int(starts[owners[0]]))

    pairs = zip(arrays, starts, strict=False)
    places = [start + np.arange(array.size).reshape(array.shape) for array, start in pairs]
    return Symbolic(arrays[0].trace, entries, join(places, *args, **kwargs))


def _astype(array: Symbolic, dtype: Any, **ignored: Any) -> Symbolic:
    if np.dtype(dtype) == bool:
        return array != 0
    if np.dtype(dtype).kind != "f":
        raise Unrecordable(f"converts to {np.dtype(dtype)}; use xp.trunc")
    return lifted(array.trace, np.where(array, 1.0, 0.0) if array.dtype == bool else array)


def _mean(array: Symbolic, axis: Any = None, keepdims: bool = False) -> Symbolic:
    total = _reduced(np.add, array, axis, keepdims)
    return total / (array.size // max(1, total.size))


def _vecdot(a: Any, b: Any, axis: int = -1) -> Symbolic:
    a, b = (array.arranged(np.moveaxis, axis, -1) for array in _all_lifted([a, b]))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"a product needs equal lengths, got {a.shape[-1]} and {b.shape[-1]}")
    return np.sum(a * b, axis=-1)


def _matmul(a: Any, b: Any) -> Symbolic:
    a, b = _all_lifted([a, b])
    if b.ndim == 1:
        return _vecdot(a, b)
    return _vecdot(a, b.mT) if a.ndim == 1 else _vecdot(a[..., None, :], b.mT[..., None, :, :])


def _dot(a: Any, b: Any) -> Symbolic:
    a, b = _all_lifted([a, b])
    if b.ndim > 2:
        raise Unrecordable("uses dot on a stack of matrices; use @")
    return _matmul(a, b)


def _clip(array: Any, min: Any = None, max: Any = None) -> Symbolic:
    array = array if min is None else np.maximum(array, min)
    return array if max is None else np.minimum(array, max)


def _norm(array: Symbolic, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Symbolic:
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(abs(array), axis=axis, keepdims=keepdims)
    terms = np.square(array) if ord == 2 else abs(array) ** float(ord) if ord else array != 0
    return _reduced(np.add, terms, axis, keepdims) ** (1 / (ord or 1))


def _cross(a: Any, b: Any) -> Symbolic:
    (a, b), after, before = _all_lifted([a, b]), (..., [1, 2, 0]), (..., [2, 0, 1])
    if not a.shape[-1] == b.shape[-1] == 3:
        raise ValueError(f"cross needs vectors of length 3, got shapes {a.shape} and {b.shape}")
    return a[after] * b[before] - a[before] * b[after]


def _full_like(array: Symbolic, fill_value: Any, **ignored: Any) -> Symbolic:
    return lifted(array.trace, fill_value).arranged(np.broadcast_to, array.shape)


def _arranging(function: Any) -> Callable[..., Symbolic]:
    return lambda array, *args, **kwargs: array.arranged(function, *args, **kwargs)


# Typed loosely: a type checker stalls on joining the overloads of so many functions.
_ARRANGING: list[Any] = [np.reshape, np.ravel, np.transpose, np.matrix_transpose, np.moveaxis]
_ARRANGING += [np.broadcast_to, np.expand_dims, np.squeeze, np.flip, np.roll, np.take, np.tile]
_ARRANGING += [np.repeat, np.copy, np.diagonal, np.linalg.diagonal]
_JOINING: list[Any] = [np.stack, np.concat, np.hstack, np.vstack]
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: _arranging(function) for function in _ARRANGING},
    **{function: functools.partial(_joined, function) for function in _JOINING},
    np.linalg.vector_norm: _norm,
    np.linalg.norm: lambda a, *, axis=None, keepdims=False: _norm(a, axis=axis, keepdims=keepdims),
    **dict.fromkeys([np.cross, np.linalg.cross], _cross),
    **dict.fromkeys([np.outer, np.linalg.outer], lambda a, b: np.ravel(a)[:, None] * np.ravel(b)),
    np.trace: lambda array: np.sum(np.diagonal(array), axis=-1),
    np.linalg.trace: lambda array: np.sum(np.linalg.diagonal(array), axis=-1),
    np.dot: _dot,
    **dict.fromkeys([np.matmul, np.linalg.matmul], _matmul),
    **dict.fromkeys([np.vecdot, np.linalg.vecdot], _vecdot),
    np.sum: functools.partial(_reduced, np.add),
    np.prod: functools.partial(_reduced, np.multiply),
    np.max: functools.partial(_reduced, np.maximum),
    np.min: lambda array, *args, **kwargs: -np.max(-array, *args, **kwargs),
    np.any: lambda array, *args, **kwargs: np.sum(array != 0, *args, **kwargs) > 0,
    np.all: lambda array, *args, **kwargs: np.sum(array == 0, *args, **kwargs) == 0,
    np.mean: _mean,
    np.where: functools.partial(_elementwise, np.where),
    np.clip: _clip,
    np.round: np.rint,
    np.astype: _astype,
    np.real: lambda array: array,
    np.imag: lambda array: _full_like(array, 0.0),
    np.full_like: _full_like,
    np.zeros_like: lambda array, **ignored: _full_like(array, 0.0),
    np.ones_like: lambda array, **ignored: _full_like(array, 1.0),
    np.shape: lambda array: array.shape,
    np.ndim: lambda array: array.ndim,
    np.size: lambda array: array.size,
}
