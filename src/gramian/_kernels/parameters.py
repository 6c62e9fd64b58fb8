"""Immutable objects whose annotated fields are keyword parameters and JAX pytree leaves."""

import dataclasses
import functools
import inspect
import numbers
from typing import Any, ClassVar, NoReturn, Self, TypeAlias, dataclass_transform

import numpy as np

from gramian._arrays import pytrees
from gramian._arrays.inputs import require_unmasked, require_untracked_items
from gramian._arrays.labels import Labels, entry_names
from gramian._arrays.libraries import is_tracer, library_of, namespace_of
from gramian._arrays.tensors import is_transformed, uncompiled
from gramian._kernels.annotations import is_static

Path: TypeAlias = tuple[str, ...]


@dataclass_transform(kw_only_default=True, frozen_default=True, eq_default=False)
class Parameterised(pytrees.Pytree):
    """Subclasses become frozen dataclasses. `vars(self)` holds the parameters and their labels.

    Fields annotated int, str, bool, Literal or Callable are static; the others are leaves.
    """

    _static: ClassVar[frozenset[str]] = frozenset()
    _labels: ClassVar[tuple[tuple[str, Labels], ...]] = ()  # of parameters that came as a Series
    _structure: ClassVar[tuple[str, ...]] = ()  # fields that are parts, and not settings
    _positional_hint: ClassVar[str] = ""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        annotations = inspect.get_annotations(cls)
        static = {name for name, kind in annotations.items() if is_static(kind)}
        cls._static = cls._static | static | {"_labels"}
        dataclasses.dataclass(cls, frozen=True, kw_only=True, eq=False, repr=False)  # type: ignore[call-overload]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if args:
            names = " or ".join(f"{field.name}=" for field in dataclasses.fields(cls))  # type: ignore[arg-type]
            hint = cls._positional_hint or (f"use {names}" if names else "it has no parameters")
            raise TypeError(f"{cls.__name__} takes keywords only, got {args[0]!r}: {hint}")
        pytrees.register_declared()
        return super().__new__(cls)

    @uncompiled
    def __post_init__(self) -> None:
        state, labels = vars(self), {}
        for name, value in state.items():
            if name not in self._static:
                state[name] = continuous(value, name)
                if type(state[name]) is np.ndarray and (names := entry_names(value)):
                    labels[name] = names
        if labels:
            state["_labels"] = tuple(sorted(labels.items()))
        self._validate()

    def _validate(self) -> None:
        """Raise if a parameter is out of range."""

    def replace(self, **changes: Any) -> Self:
        """A copy with some parameters changed, named as in `parameters`; static ones too."""
        fields = self.__dataclass_fields__  # type: ignore[attr-defined]
        own = {name: changes.pop(name) for name in list(changes) if name in fields}
        copy = self._rebuilt(own) if own or not changes else self
        if not changes:
            return copy
        paths = copy._paths()  # of the parts that it has now
        if unknown := changes.keys() - paths.keys():
            known = ", ".join(copy._settings())
            raise TypeError(
                f"{copy!r} has no parameter {min(unknown)!r}; "
                + (f"choose from {known}" if known else "it has none")
            )
        return copy._replaced({paths[name]: value for name, value in changes.items()})

    def set_params(self, **changes: Any) -> NoReturn:
        """Raises. scikit-learn's own estimators call it for `kernel__NAME`."""
        name = next(iter(changes), "NAME")
        grid = f'{{"kernel": [k.replace(**{{"{name}": value}}) for value in values]}}'
        raise TypeError(
            f"kernel__{name} would change {self!r} in place, but kernels are immutable: search "
            f"over whole kernels, as in {grid}, or use an estimator of gramian.sklearn"
        )

    def _rebuilt(self, changes: dict[str, Any]) -> Self:
        """Bare values take over the labels of those they replace, as an optimiser's must."""
        copy = type(self)(**{**self._fields(), **changes})
        kept = {n: k for n, k in self._labels if np.shape(vars(copy).get(n, 0)) == (len(k),)}
        if kept:
            vars(copy)["_labels"] = tuple(sorted((kept | dict(copy._labels)).items()))
        return copy

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_labels"}

    def _changed(self, changes: dict[str, Any]) -> Self:
        """Unvalidated."""
        return self._unflatten(vars(self) | changes, ())

    def _replaced(self, changes: dict[Path, Any]) -> Self:
        own = {path[0]: value for path, value in changes.items() if len(path) == 1}
        for name in {path[0] for path in changes if len(path) > 1}:
            inner = {p[1:]: value for p, value in changes.items() if p[0] == name and p[1:]}
            own[name] = own.get(name, vars(self)[name])._replaced(inner)
        return self.replace(**own)

    def _paths(self) -> dict[str, Path]:
        """Each name that `replace` takes, and the fields that lead to it."""
        paths: dict[str, Path] = {f.name: (f.name,) for f in dataclasses.fields(self)}  # type: ignore[arg-type]
        for name, value in vars(self).items():
            if isinstance(value, Parameterised):
                paths |= {f"{name}__{n}": (name, *path) for n, path in value._paths().items()}
        return paths

    def _settings(self, static: bool = True) -> dict[str, Any]:
        """The stored values under their flat names; without `static`, only the leaves."""
        settings = {}
        for name, (*way, field) in self._paths().items():
            owner = functools.reduce(getattr, way, self)
            if field not in vars(owner) or field in owner._structure:
                continue
            value = vars(owner)[field]
            is_leaf = not (field in owner._static or isinstance(value, Parameterised | None))
            if static or is_leaf:
                settings[name] = value
        return settings

    def __repr__(self) -> str:
        shown = {name: show(value) for name, value in self._fields().items()}
        for name, labels in self._labels:
            shown[name] = f"Series({shown[name]}, index={list(labels)})"
        listed = ", ".join(f"{name}={text}" for name, text in shown.items())
        return f"{type(self).__name__}({listed})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parameterised) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        state = vars(self)
        return type(self), frozenset(zip(state, map(_comparable, state.values()), strict=True))

    def _outline(self, only_scales: bool = False) -> tuple[Any, ...]:
        """With a shape in place of each leaf, or without the scales, which no profile reads."""
        key: list[Any] = [type(self)]
        scales = getattr(self, "_per_feature", ())
        for name, value in vars(self).items():
            if isinstance(value, Parameterised):
                key += name, value._outline(only_scales)
            elif only_scales and name in scales:
                continue
            elif value is None or name in self._static or only_scales:
                key += name, _comparable(value)
            else:
                key += name, getattr(value, "shape", ())
        return tuple(key)

    def __setstate__(self, state: dict[str, Any]) -> None:
        for value in state.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        vars(self).update(state)

    def _flatten(self) -> tuple[dict[str, Any], Any]:
        state = vars(self)
        children = {name: value for name, value in state.items() if name not in self._static}
        return children, tuple(item for item in state.items() if item[0] in self._static)

    def _leaves(self) -> list[Any]:
        leaves = []
        for name, value in vars(self).items():
            if isinstance(value, Parameterised):
                leaves += value._leaves()
            elif value is not None and name not in self._static:
                leaves.append(value)
        return leaves


def continuous(value: Any, name: str) -> Any:
    """A Python float, which never widens float32; a frozen copy; or another library's array."""
    if value is None or type(value) is float:
        return value
    if isinstance(value, Parameterised) or library_of(value) != "host":
        return value
    require_unmasked(value, name)
    require_untracked_items(value, name)
    array = np.array(value)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must be a real number or an array of them, got {value!r}")
    if array.ndim == 0:
        return float(array)
    array = array.astype(np.float64)
    array.flags.writeable = False
    return array


def inverse(width: Any) -> Any:
    """A traced width is not checked, and a line search counts on NaN where it reaches 0."""
    has_zero = isinstance(width, (np.float64, np.ndarray)) and np.count_nonzero(width) < width.size
    return width * np.nan if has_zero else 1 / width


def require_number(
    owner: Parameterised, name: str, *, positive: bool = True, per_feature: bool = False
) -> None:
    check_number(vars(owner)[name], f"{type(owner).__name__}'s {name}", positive, per_feature)


def check_number(value: Any, where: str, positive: bool = True, per_feature: bool = False) -> None:
    if type(value) is float and 0 < value < np.inf:
        return
    if value is None or isinstance(value, Parameterised):
        raise TypeError(f"{where} must be a number, got {value!r}")
    shape = tuple(getattr(value, "shape", ()))
    if len(shape) > per_feature or 0 in shape:
        allowed = "one number or one per feature" if per_feature else "one number"
        raise ValueError(f"{where} must be {allowed}, got shape {shape}")
    if is_tracer(value) or is_transformed(value):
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
    if type(value) is float or isinstance(value, Parameterised):
        return value
    if type(value) is not np.ndarray and (is_tracer(value) or library_of(value) == "other"):
        return id(value)
    if hasattr(value, "tolist"):
        return tuple(np.ravel(value).tolist()) if value.ndim else value.tolist()
    return value
