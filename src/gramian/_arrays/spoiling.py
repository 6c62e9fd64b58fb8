"""Bad values in arrays that are not checked on their way in: tensors, JAX arrays and the like.

NaN and infinities are bad, and so is a negative number in the features that hold `counts`.
"""

import math

import numpy as np

from gramian._arrays.cache import Cache, remembered
from gramian._arrays.inputs import require_finite, require_nonnegative
from gramian._arrays.libraries import Array, device_of, known, library_of, namespace_of
from gramian._arrays.moving import viewed
from gramian._arrays.reshaping import for_any_shape


def is_sound(points: Array, counts: tuple[int, ...] = (), cache: Cache | None = None) -> bool:
    """Whether they are known to hold no bad value. Only a snapshot waits for its device, once."""

    def look() -> bool:
        if (array := viewed(points)) is None:
            xp = namespace_of(points)
            if not (counts or xp.isdtype(points.dtype, "real floating")):
                return True
            return cache is not None and bool(known(xp.all(marks(points, counts) == 1)))
        try:
            require_finite(array, "")
            if counts:
                require_nonnegative(array, "", "", features=counts)
        except ValueError:
            return False
        return True

    is_checked = library_of(points) in ("host", "dask")
    return is_checked or remembered(cache, __name__, counts, look, lasts=bool)


@for_any_shape
def marks(points: Array, counts: tuple[int, ...] = ()) -> Array:
    """For each row 1, or NaN if it holds a bad value. As a factor it spoils gradients too."""
    xp, device = namespace_of(points), device_of(points)
    is_good = xp.isfinite(points)
    if counts:
        is_free = ~np.isin(np.arange(points.shape[1]), counts)[None, :]
        is_good = is_good & ((points >= 0) | xp.asarray(is_free, device=device))
    one = xp.ones((), dtype=xp.float32, device=device)
    return xp.where(xp.all(is_good, axis=1), one, one * math.nan)
