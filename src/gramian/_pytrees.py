"""Registers classes with JAX as pytrees, without ever importing it."""

import sys
import threading
from typing import Any, Protocol, Self


class Pytree(Protocol):
    def _flatten(self) -> tuple[dict[str, Any], Any]:
        """Children by attribute name, and hashable static data."""

    @classmethod
    def _unflatten(cls, children: dict[str, Any], static: Any) -> Self:
        """Must not validate: children may be gradients, tracers or placeholders."""


_pending: list[type[Pytree]] = []
_lock = threading.Lock()


def declare(cls: type[Pytree]) -> None:
    _pending.append(cls)
    register_declared()


def register_declared() -> None:
    """Called whenever an instance is made or used, since JAX may have been imported meanwhile."""
    if _pending and (tree_util := getattr(sys.modules.get("jax"), "tree_util", None)):
        with _lock:
            while _pending:
                _register(_pending[-1], tree_util)
                _pending.pop()


def _register(cls: type[Pytree], tree_util: Any) -> None:
    def flatten(node: Pytree) -> tuple[list[Any], Any]:
        children, static = node._flatten()
        keyed = [(tree_util.GetAttrKey(name), child) for name, child in children.items()]
        return keyed, (tuple(children), static)

    def unflatten(layout: Any, children: Any) -> Pytree:
        names, static = layout
        return cls._unflatten(dict(zip(names, children, strict=True)), static)

    tree_util.register_pytree_with_keys(cls, flatten, unflatten)
