"""Tells from its annotation whether a kernel's field is static, or a number that JAX may trace."""

import ast
import types
import typing
from collections.abc import Iterator
from typing import Any

from numpy.typing import ArrayLike

_STATIC = {"int", "str", "bool", "Literal", "Callable", "callable"}
_CONTINUOUS = {"float", "ndarray", "NDArray", "ArrayLike", "Array"}


def is_static(annotation: Any) -> bool:
    """Whether it names a static type anywhere, and no continuous one outside brackets."""
    names = list(_names(annotation, outermost=True))
    continuous = any(outermost and name in _CONTINUOUS for name, outermost in names)
    return not continuous and any(name in _STATIC for name, _ in names)


def _names(annotation: Any, outermost: bool) -> Iterator[tuple[str, bool]]:
    origin = typing.get_origin(annotation)
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        # Parsed and never evaluated: its names may be local, or exist only for a type checker.
        try:
            yield from _written_names(ast.parse(annotation.strip(), mode="eval"), outermost)
        except SyntaxError:
            yield from ((word, outermost) for word in annotation.split())
    elif annotation is ArrayLike:
        yield "ArrayLike", outermost
    else:
        yield getattr(origin or annotation, "__name__", "").rpartition(".")[2], outermost
        for argument in typing.get_args(annotation):
            yield from _names(argument, outermost and origin is types.UnionType)


def _written_names(node: ast.AST, outermost: bool) -> Iterator[tuple[str, bool]]:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            yield name, outermost
        case ast.Constant(value=str(text)):
            yield from _names(text, outermost)
        case _:
            for child in ast.iter_child_nodes(node):
                inside = child is getattr(node, "slice", None)
                yield from _written_names(child, outermost and not inside)
