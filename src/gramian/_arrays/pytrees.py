"""Trees of arrays and numbers, which are registered with JAX without ever importing it."""

import sys
import threading
from collections.abc import Callable
from typing import Any, Self


class Pytree:
    __slots__ = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _pending.append(cls)
        _register_pending()

    def _flatten(self) -> tuple[dict[str, Any], Any]:
        """Children by attribute name, and hashable static data, usually as (name, value) pairs."""
        raise NotImplementedError

    @classmethod
    def _unflatten(cls, children: dict[str, Any], static: Any) -> Self:
        """Must not validate: children may be gradients, tracers or placeholders."""
        node = object.__new__(cls)
        vars(node).update(children, **dict(static))
        return node

    def _map(self, convert: Callable[[Any], Any]) -> Self:
        """A copy with every leaf converted, unvalidated."""
        children, static = self._flatten()
        for name, value in children.items():
            if value is not None:
                nested = isinstance(value, Pytree)
                children[name] = value._map(convert) if nested else convert(value)
        return self._unflatten(children, static)


_pending: list[type[Pytree]] = []
_lock = threading.Lock()


class _Watcher:
    """An import finder that finds nothing: it registers the classes while JAX is being imported.

    JAX looks a type up without asking it, so nothing else could tell an instance that it is about
    to be passed to `jit`.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name.startswith("jax."):
            _register_pending()


_watcher = _Watcher()


def register_declared() -> None:
    """Called whenever an instance is made or used, which may be before JAX is imported."""
    _register_pending()
    if _pending and _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)


def _register_pending() -> None:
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
