"""log det (K + ridge I), without storing K."""

from typing import Any

import numpy as np

from gramian._arrays.libraries import Array
from gramian._arrays.placement import Workspace
from gramian._arrays.points import Points
from gramian._arrays.tensors import uncompiled
from gramian._core.job import leader
from gramian._core.origins import less_origin, origin_for
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.gaussian.fits import fit_of
from gramian._methods.gaussian.model import model_of, require_in_one_piece, settings_for
from gramian._methods.solver.arguments import checked_diagonal, require_symmetric


@uncompiled
def logdet(K: KernelMatrix, ridge: Any = 0.0, *, seed: int = 0) -> tuple[Array, Array]:
    """log det (K + ridge I) for K = k.lazy(X), and its standard error.

    The error is 0 where the matrix is factorised. Elsewhere the value is a stochastic Lanczos
    quadrature, with as many probes as bring the error to 1e-3 a row, and the same `seed` gives the
    same value. `ridge` is one number or one per row. It keeps to K's `max_memory`.
    """
    require_symmetric(K, "logdet")
    size, points = K.shape[0], K.x
    ridge = checked_diagonal(ridge, "ridge", size)
    require_in_one_piece({"X": points, "ridge": ridge}, "logdet")
    lead = leader(K.kernel, [points, ridge])
    settings = settings_for(K, "ridge", seed)
    home, results = Workspace.of(lead, [points]), (0.0, 0.0)
    if size:
        kept = less_origin(K.kernel, points, origin_for(K.kernel, points))
        moved = K.on_points(Points._wrap(kept))
        results = fit_of(model_of(moved, ridge, np.zeros(size), 0.0, lead), settings).deviance()
    with home.scope():
        return home.array(results[0])[()], home.array(results[1])[()]
