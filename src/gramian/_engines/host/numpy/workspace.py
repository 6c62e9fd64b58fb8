"""Reusable tile buffers, one set for each thread of a call."""

import math
import threading
from collections.abc import Hashable

import numpy as np

from gramian._arrays.memory import CACHE_LINE


class Workspace(threading.local):
    def __init__(self) -> None:
        self._views: dict[Hashable, np.ndarray] = {}
        self._stores: dict[Hashable, np.ndarray] = {}

    def tile(self, name: Hashable, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """A contiguous buffer that stays valid until the same name is asked for again."""
        view = self._views.get(name)
        if view is None or view.shape != shape or view.dtype != dtype:
            size = math.prod(shape) * dtype.itemsize
            store = self._stores.get(name)
            if store is None or len(store) < size:
                # Wide vector stores are slow when they straddle cache lines.
                store = np.empty(size + CACHE_LINE, np.uint8)
                store = self._stores[name] = store[-store.ctypes.data % CACHE_LINE :]
            view = self._views[name] = store[:size].view(dtype).reshape(shape)
        return view
