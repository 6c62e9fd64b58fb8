"""Keeps private module names out of new pickles, and lets old ones find what has moved.

`inspect` finds a class's source by `__module__`, and pickle stores the same attribute. So classes
keep theirs, and their instances are stored as calls of `gramian.restore`.
"""

import functools
import sys
import types
from collections.abc import Iterable
from typing import Any

from gramian._arrays.points import Points
from gramian._core.plan import Plan
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.mmd import MMDTest
from gramian._methods.solve import SolveInfo

# A module that stored pickles name, and the class that has left it.
_OLD_NAMES = (
    ("gramian._matrix", KernelMatrix),
    ("gramian._plan", Plan),
    ("gramian._points", Points),
)
_RESULTS = (MMDTest, Plan, SolveInfo)  # returned by public calls, but not exported

_classes: dict[str, Any] = {}


def restore(name: str, *arguments: Any) -> Any:
    """What pickles call to remake an instance of the class `name`. There is no need to call it."""
    if name not in _classes:
        raise ValueError(
            f"this pickle holds a {name!r}, which this version of gramian lacks; "
            "open it with the version that wrote it, or a later one"
        )
    cls = _classes[name]
    # Without arguments, pickle goes on to set the state.
    return cls(*arguments) if arguments else cls.__new__(cls)


def register(exported: Iterable[Any]) -> None:
    for item in (*exported, *_RESULTS):
        if isinstance(item, type):
            _classes[item.__name__] = item
            # Where there is a `__reduce__`, Dask's pickler for errors calls it directly.
            own = vars(item).get("__reduce__")
            method = "__reduce__" if own else "__reduce_ex__"
            setattr(item, method, functools.partialmethod(_reduce, own))
        else:  # a function's source is found by its code
            item.__module__ = "gramian"
    for name, cls in _OLD_NAMES:
        # Importing a submodule imports the package first, and then looks in `sys.modules` again.
        setattr(sys.modules.setdefault(name, types.ModuleType(name)), cls.__name__, cls)


def _reduce(self: Any, own: Any, protocol: int = 2) -> Any:
    cls = type(self)
    reduced: Any = own(self) if own else object.__reduce_ex__(self, max(protocol, 2))
    if _classes.get(cls.__name__) is not cls:  # a user's subclass, or one stored as its parts
        return reduced
    make, arguments, *state = reduced
    if make is cls:
        return restore, (cls.__name__, *arguments), *state
    if arguments and arguments[0] is cls:  # the default: cls.__new__(cls, ...)
        return restore, (cls.__name__, *arguments[1:]), *state
    return reduced
