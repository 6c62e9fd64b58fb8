"""The exponential, kept off NumPy's slow path for results that underflow."""

import functools
import math

import numpy as np
from numpy.lib.introspect import opt_func_info


class Exponential:
    """Computes exp(t) from a tile that holds `argument_factor` × t."""

    def __init__(self, dtype: np.dtype) -> None:
        # exp2 is the faster of the two where it is vectorised, and much the slower elsewhere.
        target = opt_func_info("^exp2$").get("exp2", {}).get(2 * dtype.char, {}).get("current")
        base_two = target is not None and not target.startswith("baseline")
        self._function = np.exp2 if base_two else np.exp
        self.argument_factor = math.log2(math.e) if base_two else 1.0
        floor = (np.finfo(dtype).minexp + 2) * (1.0 if base_two else math.log(2))
        self._floor, self._infinity = dtype.type(floor), dtype.type(math.inf)
        self._value_at_floor = self._function(np.full(1, floor, dtype))[0]

    def __call__(self, tile: np.ndarray, out: np.ndarray, reach: float, spare: np.ndarray) -> None:
        """`reach` bounds the tile's magnitude; `spare`, which may be the tile, is overwritten."""
        if reach <= -float(self._floor) or not tile.min() < self._floor:
            self._function(tile, out=out)
        elif tile.max() <= self._floor:
            out.fill(0)
        else:
            tile.clip(self._floor, self._infinity, out=spare)
            self._function(spare, out=spare)
            np.subtract(spare, self._value_at_floor, out=out)  # what was clipped becomes exactly 0


exponential_for = functools.cache(Exponential)
