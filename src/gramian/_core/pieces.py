"""What statistics and embeddings have in common: a few numbers, and facts about one method."""

from collections.abc import Hashable, Iterable
from typing import Any, ClassVar

import numpy as np

from gramian._arrays import pytrees


def forget_facts(cls: type, base: type, method: str, facts: Iterable[str]) -> None:
    """What a parent knew about its own `method` does not hold for a new one, even a mixin's."""

    def depth(name: str) -> int:
        return next(place for place, owner in enumerate(cls.__mro__) if name in vars(owner))

    for name in facts:
        if depth(name) > depth(method):
            setattr(cls, name, vars(base)[name])


class Piece(pytrees.Pytree):
    """A frozen dataclass. JAX traces the fields named in `numbers`; the others must be hashable."""

    numbers: ClassVar[tuple[str, ...]] = ()

    @property
    def form(self) -> tuple[Any, ...]:
        """All but the numbers."""
        return type(self), self._flatten()[1]

    @property
    def key(self) -> Hashable:
        """Equal only for pieces that are known to compute the same."""
        return self.form, *(key_of(getattr(self, name)) for name in self.numbers)

    def _flatten(self) -> tuple[dict[str, Any], Any]:
        static = tuple(item for item in vars(self).items() if item[0] not in self.numbers)
        return {name: getattr(self, name) for name in self.numbers}, static


def key_of(value: Any) -> Hashable:
    """Host numbers go by their value. Others may be traced, and equal only themselves."""
    if value is None or isinstance(value, float | int):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.shape, value.dtype, value.tobytes()
    return value.key if isinstance(value, Piece) else (id(value),)
