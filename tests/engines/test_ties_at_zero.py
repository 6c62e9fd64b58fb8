"""Drivers that merge top-k across blocks, where a kernel is exactly zero and scores −inf."""

import dask.array as da
import numpy as np

import gramian as gm
from gramian._core.options import overridden

X = np.pad(10 * np.arange(40, dtype=np.float32)[:, None], ((0, 0), (0, 7)))
OTHERS = np.nonzero(1 - np.eye(40))[1].reshape(40, 39)


class Tent(gm.Radial):
    def profile(self, r2, xp):
        return xp.maximum(1 - r2, 0 * r2)

    def log_profile(self, r2, xp):
        return xp.log(self.profile(r2, xp))


def test_streamed_blocks_never_return_the_skipped_diagonal():
    matrix = Tent().lazy(X, backend="jax", max_memory="100kB")
    np.testing.assert_array_equal(matrix.topk(39, skip_diagonal=True)[1], OTHERS)


def test_dask_blocks_never_return_the_skipped_diagonal():
    with overridden(tile=(17, 17)):
        matrix = Tent().lazy(da.from_array(X))
    np.testing.assert_array_equal(matrix.topk(39, skip_diagonal=True)[1].compute(), OTHERS)
