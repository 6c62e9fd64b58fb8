"""Tells from its annotation whether a kernel's field is static, or a number that JAX may trace."""

import inspect
import re
from typing import Any

_STATIC = {"int", "str", "bool", "Literal", "Callable", "callable"}
_CONTINUOUS = {"float", "complex", "ndarray", "NDArray", "ArrayLike", "Array"}
_NAME = re.compile(r"\w+(?![\w.])")  # without the modules before it
_UNION = re.compile(r"^[\w.]*(?:Union|Optional)\[(.*)\]$")  # whose brackets stand for `|`
_BRACKETS = re.compile(r"\[[^][]*\]")


def is_static(annotation: Any) -> bool:
    """Whether it names a static type anywhere, and no continuous one outside brackets."""
    # A string is never evaluated: its names may be local, or exist only for a type checker.
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    outside = _UNION.sub(r"\1", text)
    while _BRACKETS.search(outside):
        outside = _BRACKETS.sub("", outside)
    is_continuous = _CONTINUOUS.intersection(_NAME.findall(outside))
    return not is_continuous and not _STATIC.isdisjoint(_NAME.findall(text))
