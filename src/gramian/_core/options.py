"""The options shared by every call, checked once."""

import contextlib
import contextvars
import functools
import numbers
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypedDict, TypeGuard

from gramian._arrays.devices import jax_devices

Formulation: TypeAlias = Literal["auto", "expansion", "cdist"]
Backend: TypeAlias = Literal["compiled", "numpy", "jax"] | None

SMALLEST_MEMORY = 100_000
_WORDS = frozenset({str, type(None)})
# Fixed, unlike free memory, so that the same call always takes the same route.
_DEFAULT_MEMORY = 2 << 30
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_DEVICE = re.compile(r"(\w+):(\d+)")
_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?)\s*(?:([kmgt])(i?)b|b)?\s*", re.IGNORECASE)


class LazyOptions(TypedDict, total=False):
    formulation: Formulation
    backend: Backend
    device: Any
    max_memory: int | str | None
    progress: bool
    tolerance: float | None


class DenseOptions(LazyOptions, total=False):
    out: Any


@dataclass(frozen=True)
class Options:
    """Hashable, so that JAX can hold it as static data."""

    formulation: Formulation = "auto"
    backend: Backend = None
    device: Any = None
    max_memory: int | None = None
    progress: bool = False
    tolerance: float | None = None
    # Not open to callers: drivers, tests and benchmarks set these.
    tile: tuple[int, int] | None = None
    threads: int | None = None
    skipping: Literal["auto", "never", "always"] = "auto"  # always: wherever it is sound
    approximation: Literal["auto", "grid", "tree"] = "auto"  # whatever it costs
    fusion: Literal["auto", "never", "always", "interpreted"] = "auto"
    gpu_forms: bool = False  # XLA runs the forms that a GPU gets, on any device
    tensors: Literal["auto", "generic", "jax"] = "auto"  # the routes of other devices' tensors

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, and only what is not the default."""
        changed = {name: v for name, v in vars(self).items() if v != getattr(Options, name)}
        return with_device_named(changed)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Options(**with_device_found(state))))

    def budget(self, share: float = 1) -> int:
        """`max_memory`, or else a share of the default."""
        return self.max_memory or int(share * _DEFAULT_MEMORY)

    @property
    def forces_engine(self) -> bool:
        return self.fusion != "auto" or self.gpu_forms or self.skipping == "always"

    @property
    def asks_for_host(self) -> bool:
        return self.backend in ("compiled", "numpy")

    @property
    def asks_for_jax(self) -> bool:
        return self.backend == "jax" or self.device not in (None, "cpu")


def with_device_named(state: dict[str, Any]) -> dict[str, Any]:
    """A `jax.Device` neither pickles nor copies, so a name such as "gpu:0" is stored for it."""
    device = state.get("device")
    return {**state, "device": f"{device.platform}:{device.id}"} if _is_device(device) else state


def with_device_found(state: dict[str, Any]) -> dict[str, Any]:
    """Where there is no such device its name stays, and is refused at the first use."""
    name = state.get("device")
    if isinstance(name, str) and (match := _DEVICE.fullmatch(name)):
        with contextlib.suppress(ImportError, RuntimeError):
            for device in jax_devices(match[1]):
                if device.id == int(match[2]):
                    return {**state, "device": device}
    return state


def _is_device(value: object) -> TypeGuard[Any]:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Device)


_overrides: contextvars.ContextVar[Mapping[str, Any] | None] = contextvars.ContextVar(
    "overrides", default=None
)


@contextlib.contextmanager
def overridden(**fields: Any) -> Iterator[None]:
    """Force private fields of `Options` on the matrices made in this scope."""
    token = _overrides.set({**(_overrides.get() or {}), **fields})
    try:
        yield
    finally:
        _overrides.reset(token)


def parse_options(given: Mapping[str, Any]) -> Options:
    if _overrides.get() is None and _WORDS.issuperset(map(type, given.values())):
        return _parse_words(**given)
    return _parse(given)


@functools.lru_cache(maxsize=32)
def _parse_words(**given: str | None) -> Options:
    return _parse(given)


def _parse(given: Mapping[str, Any]) -> Options:
    for name in given:
        if name == "out":
            raise TypeError("out= is for dense calls: use k(X, Y, out=...) or K.to_dense(out=...)")
        if name not in LazyOptions.__annotations__:
            known = ", ".join(DenseOptions.__annotations__)
            raise TypeError(f"unknown option {name!r}; the options are {known}")
    fields = {**given, **(_overrides.get() or {})}
    if "max_memory" in given:
        fields["max_memory"] = parse_memory(given["max_memory"])
    fields["tolerance"] = checked_fraction(given.get("tolerance"), "tolerance", "the exact result")
    options = Options(**fields)
    _require_choice("formulation", options.formulation, ("auto", "expansion", "cdist"))
    _require_choice("backend", options.backend, (None, "compiled", "numpy", "jax"))
    _require_choice("progress", options.progress, (False, True))
    if not _is_device(options.device):
        _require_choice("device", options.device, (None, "cpu", "gpu"), " or a jax.Device")
    if options.asks_for_host and options.asks_for_jax:
        raise ValueError(
            f"backend={options.backend!r} cannot run on device={options.device!r}; "
            "leave backend out"
        )
    return options


def parse_memory(value: object) -> int | None:
    """Bytes from a number, or from text such as "2GB" (powers of 1000) or "2GiB" (of 1024)."""
    if value is None:
        return None
    if isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        number, unit, binary = match.groups("")
        size = float(number) * (1024 if binary else 1000) ** _UNITS[unit.lower()]
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        size = float(value)
    else:
        raise ValueError(f"max_memory must be a number of bytes or text like '2GB', got {value!r}")
    if not SMALLEST_MEMORY <= size < float("inf"):
        raise ValueError(
            f"max_memory must be finite and at least {SMALLEST_MEMORY} bytes, got {value!r}; "
            "give a unit, as in '256MB'"
        )
    return int(size)


def checked_fraction(value: Any, name: str, usual: str) -> float | None:
    if value is None:
        return None
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise ValueError(
            f"{name} must be a number between 0 and 1, such as 1e-6, got {value!r}; "
            f"leave it out for {usual}"
        )
    return float(value)


def _require_choice(name: str, value: object, choices: tuple[Any, ...], others: str = "") -> None:
    if getattr(value, "ndim", 0) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}{others}, got {value!r}")
