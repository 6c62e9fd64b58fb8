import numpy as np
import pytest

from gramian._engines.host.numpy.program import Program
from gramian._engines.host.numpy.workspace import Workspace

FUNCTIONS = {
    "identity": lambda a, b: a,
    "second input": lambda a, b: -3 * b,
    "one input at two scales": lambda a, b: np.exp(-a / 2) + 2 * np.exp(-8 * a) * b,
    "reused value": lambda a, b: (s := np.sqrt(3 * a)) * s + np.exp(-s) / (1 + s),
    "unused work": lambda a, b: (np.sin(a), np.cos(b), np.tanh(a))[1],
    "zero multiple": lambda a, b: 0 * a + 2 / (1 + b) ** 1.5,
    "underflow": lambda a, b: np.exp(-900 * a),
    "where": lambda a, b: np.where(a < 1, 1 - a, 0.0) * b,
    "attribute": lambda a, b: a + np.ones(a.shape, a.dtype),
    "in place": lambda a, b: np.multiply(a + 1, b, out=np.empty_like(a)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_replay_equals_plain_evaluation(name, dtype):
    function = FUNCTIONS[name]
    inputs = 2 * np.random.default_rng(0).random((2, 9, 40))
    program = Program(lambda tiles: function(*tiles), 2, np.dtype(dtype))
    for out in (None, np.full((9, 40), np.nan, dtype)):
        tiles = [
            (t * factor).astype(dtype) for t, factor in zip(inputs, program.factors, strict=True)
        ]
        result = program(tiles, np.inf, out, Workspace(), (9, 40))
        assert out is None or result is out
        np.testing.assert_allclose(result, function(*inputs), atol=50 * np.finfo(dtype).eps)


def test_a_gaussian_costs_one_pass():
    assert Program(lambda tiles: np.exp(-0.5 * tiles[0]), 1, np.dtype(np.float32)).cost == 1
