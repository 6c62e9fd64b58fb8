"""What is kept between calls."""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

Cache: TypeAlias = dict[Any, Any]
T = TypeVar("T")


class Recent(dict[Hashable, T]):
    """Starts again when it is full, so that a look-up is as quick as a plain dict's."""

    def __setitem__(self, key: Hashable, value: T) -> None:
        if len(self) >= 64:
            self.clear()
        super().__setitem__(key, value)


def remembered(
    cache: Cache | None,
    name: str,
    key: Any,
    compute: Callable[[], T],
    variants: int = 3,
    lasts: Callable[[T], bool] = lambda value: True,
) -> T:
    """Only the latest few `variants` stay, so that a search over parameters cannot grow it."""
    kept = () if cache is None else cache.get(name, ())
    for known, value in kept:
        if known == key:
            return value
    value = compute()
    if cache is not None and lasts(value):
        cache[name] = ((key, value), *kept[: variants - 1])
    return value


def shallow_copy(original: T, **changes: Any) -> T:
    """In a fifth of the time of `copy.copy` or `dataclasses.replace`."""
    copy = object.__new__(type(original))
    object.__setattr__(copy, "__dict__", original.__dict__ | changes)
    return copy
