"""Immutable objects whose annotated fields are keyword parameters and JAX pytree leaves."""

import dataclasses
import inspect
import numbers
from collections.abc import Callable
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

from gramian._arrays import pytrees
from gramian._arrays.libraries import is_tracer, library_of, namespace_of
from gramian._kernels.annotations import is_static


@dataclass_transform(kw_only_default=True, frozen_default=True, eq_default=False)
class Parameterised:
    """Subclasses become frozen dataclasses. `vars(self)` holds exactly the parameters.

    Fields annotated int, str, bool, Literal or Callable are static; the others are leaves.
    """

    _static: ClassVar[frozenset[str]] = frozenset()
    _positional_hint: ClassVar[str] = ""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        annotations = inspect.get_annotations(cls)
        static = {name for name, kind in annotations.items() if is_static(kind)}
        cls._static = cls._static | static
        dataclasses.dataclass(cls, frozen=True, kw_only=True, eq=False, repr=False)  # type: ignore[call-overload]
        pytrees.declare(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if args:
            names = " or ".join(f"{field.name}=" for field in dataclasses.fields(cls))  # type: ignore[arg-type]
            hint = cls._positional_hint or (f"use {names}" if names else "it has no parameters")
            raise TypeError(f"{cls.__name__} takes keywords only, got {args[0]!r}: {hint}")
        pytrees.register_declared()
        return super().__new__(cls)

    def __post_init__(self) -> None:
        state = vars(self)
        for name, value in state.items():
            if name not in self._static:
                state[name] = continuous(value, name)
        self._validate()

    def _validate(self) -> None:
        """Raise if a parameter is out of range."""

    def replace(self, **changes: Any) -> Self:
        """A copy with some parameters changed."""
        return type(self)(**{**vars(self), **changes})

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={show(value)}" for name, value in vars(self).items())
        return f"{type(self).__name__}({listed})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parameterised) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        return type(self), frozenset((name, _comparable(v)) for name, v in vars(self).items())

    def __setstate__(self, state: dict[str, Any]) -> None:
        for value in state.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        vars(self).update(state)

    def _flatten(self) -> tuple[dict[str, Any], Any]:
        state = vars(self)
        children = {name: value for name, value in state.items() if name not in self._static}
        return children, tuple(item for item in state.items() if item[0] in self._static)

    @classmethod
    def _unflatten(cls, children: dict[str, Any], static: Any) -> Self:
        node = object.__new__(cls)
        vars(node).update(children, **dict(static))
        return node

    def _leaves(self) -> list[Any]:
        leaves = []
        for name, value in vars(self).items():
            if isinstance(value, Parameterised):
                leaves += value._leaves()
            elif value is not None and name not in self._static:
                leaves.append(value)
        return leaves

    def _map(self, convert: Callable[[Any], Any]) -> Self:
        """A copy with every leaf converted, unvalidated."""
        children, static = self._flatten()
        for name, value in children.items():
            if value is not None:
                nested = isinstance(value, Parameterised)
                children[name] = value._map(convert) if nested else convert(value)
        return self._unflatten(children, static)


def continuous(value: Any, name: str) -> Any:
    """A Python float, which never widens float32; a frozen copy; or another library's array."""
    if value is None or isinstance(value, Parameterised) or library_of(value) != "host":
        return value
    array = np.array(value)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must be a real number or an array of them, got {value!r}")
    if array.ndim == 0:
        return float(array)
    array = array.astype(np.float64)
    array.flags.writeable = False
    return array


def require_number(
    owner: Parameterised, name: str, *, positive: bool = True, per_feature: bool = False
) -> None:
    value = vars(owner)[name]
    where = f"{type(owner).__name__}'s {name}"
    if value is None or isinstance(value, Parameterised):
        raise TypeError(f"{where} must be a number, got {value!r}")
    shape = tuple(getattr(value, "shape", ()))
    if len(shape) > per_feature or 0 in shape:
        allowed = "one number or one per feature" if per_feature else "one number"
        raise ValueError(f"{where} must be {allowed}, got shape {shape}")
    if is_tracer(value):
        return
    if library_of(value) == "jax":
        value = np.asarray(value)  # JAX would trace the comparison under a caller's jit
    inside = (value > (0 if positive else -np.inf)) & (value < np.inf)
    if not (inside if isinstance(inside, bool) else namespace_of(value).all(inside)):
        rule = "positive and finite" if positive else "finite"
        raise ValueError(f"{where} must be {rule}, got {show(value)}")


def whole_number(value: Any, name: str, least: int) -> int:
    whole = isinstance(value, numbers.Real) and float(value).is_integer()
    if not whole or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value)


def show(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return np.array2string(value, separator=", ", threshold=8, max_line_width=1000)
    return repr(value)


def _comparable(value: Any) -> Any:
    if is_tracer(value) or library_of(value) == "other":
        return id(value)
    if hasattr(value, "tolist"):
        return tuple(np.ravel(value).tolist()) if value.ndim else value.tolist()
    return value
