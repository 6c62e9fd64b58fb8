"""Numbers that the input holds, and that plain floating-point arithmetic would lose."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from tests import oracle
from tests.engine_fixtures import require_torch

RBF = gm.RBF(lengthscale=1)
LINE = np.array([[0.0], [1.0], [3.0]])


def test_a_divisor_keeps_its_digits_beside_wider_points(engine):
    three = jnp.float32(3) if "xla" in engine.name else engine.array(np.float32(3))
    oracle.assert_entries(engine.dense(RBF / three, LINE), oracle.rbf(LINE, LINE) / 3)


def test_a_quotient_follows_its_tensor():
    torch = require_torch()
    divisor, x = torch.tensor(2.0, requires_grad=True), torch.from_numpy(LINE)
    kernel, total = RBF / divisor, float(oracle.rbf(LINE, LINE).sum())
    for value in (2.0, 3.0):
        with torch.no_grad():
            divisor.fill_(value)
        for result in (kernel(x).sum(), kernel.lazy(x).logsumexp().exp().sum()):
            (slope,) = torch.autograd.grad(result, divisor)
            assert result.item() == pytest.approx(total / value, rel=1e-13)
            assert slope.item() == pytest.approx(-total / value**2)
    far = gm.mmd2(gm.Linear() / divisor, x + 1e6, x + (1e6 + 1), unbiased=False)
    assert far.item() == pytest.approx(1 / 3, rel=1e-12)
    features = gm.RandomFourier(kernel, 4)(x)
    assert features[0].square().sum().item() == pytest.approx(1 / 3, rel=1e-13)
    assert pickle.loads(pickle.dumps(kernel)).parameters == {"divisor": 3, "lengthscale": 1}


def test_big_endian_points_in_a_function_that_is_already_compiled():
    function, x = jax.jit(lambda points: RBF(points)[0, 1]), np.float32(LINE)
    for points in (gm.Points(x), gm.Points(x.astype(">f4"))):
        assert function(points) == pytest.approx(np.exp(-0.5))
