"""Jobs for the fused engine, which run on the GPU if it can take them and interpreted if not.

The interpreter raises on a race in shared memory. A slot is refilled only from a block's third
stage, so each `fused_variant` has a case with over 128 columns, or 512 where stages are long.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gramian._core.formula import Formula
from gramian._core.job import Job
from gramian._core.options import Options
from gramian._core.reductions import Dense, LogSumExp, Product
from gramian._engines.jax import fused

DEVICE = jax.devices()[0]
FUSION = "interpreted" if fused.support.device_obstacle(DEVICE) else "always"

needs_mosaic = pytest.mark.skipif(jax.__version_info__ < (0, 11), reason="needs JAX 0.11")
needs_register_operands = pytest.mark.skipif(
    FUSION == "interpreted" and jax.__version_info__ < (0, 12),
    reason="before JAX 0.12 the interpreter cannot multiply a tile held in registers",
)


def job(kernel, x, y=None, reduction=None, operand=None, skipped=None, fusion=FUSION, **options):
    return Job(
        kernel,
        x,
        x if y is None else y,
        np.dtype(x.dtype),
        reduction or (Dense() if operand is None else Product()),
        Options(fusion=fusion, **options),
        operand=operand,
        symmetric=y is None,
        skipped_diagonal=skipped,
    )


def traceable(reduction=None, visits=None, diagonal=None, **settings):
    def run(kernel, x, y=None, operand=None):
        request = job(kernel, x, y, reduction, operand, **settings)
        assert fused.obstacle(request, DEVICE) is None
        result = fused.run(request, visits=visits, diagonal=diagonal)
        if isinstance(request.reduction, Dense):
            return result
        return request.conclude(result, Formula(kernel), jnp)

    return run


def result(kernel, x, y=None, operand=None, **settings):
    return np.asarray(jax.jit(traceable(**settings))(kernel, x, y, operand))


def logsumexp(kernel, x, y=None, weights=None, **settings):
    return result(kernel, x, y, weights, reduction=LogSumExp(), **settings)


def normal(*shape, seed=1):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
