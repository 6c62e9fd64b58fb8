"""Work that needs float64, on devices that have none. It must give what the host gives."""

import importlib

import array_api_strict
import numpy as np
import pytest

import gramian as gm
from tests import datasets

X = datasets.points("normal", 12, 1, 2, np.float32)[0]
TIMES = 2**40 + np.arange(12)[:, None]
K = gm.RBF(lengthscale=0.7)


def process(kernel, x):
    return gm.GaussianProcess(kernel, x, x[:, 0], trend="constant")


# Each takes a kernel, points, and a function that puts an array beside them.
CALLS = {
    "small integers": lambda k, x, put: k(put(TIMES % 5)),
    "large integers": lambda k, x, put: k.lazy(put(TIMES)) @ x,
    "integer neighbours": lambda k, x, put: gm.knn(put(TIMES), k=3)[0],
    "a float64 operand": lambda k, x, put: k.lazy(x) @ np.float64(X),
    "a huge parameter": lambda k, x, put: (k * gm.RationalQuadratic(alpha=1e39))(x),
    "solve": lambda k, x, put: gm.solve(k.lazy(x), x[:, 0], ridge=1.0)[0],
    "logdet": lambda k, x, put: gm.logdet(k.lazy(x), 0.1)[0],
    "likelihood": lambda k, x, put: process(k, x).log_likelihood(),
    "means": lambda k, x, put: process(k, x).predict(x + 1)[0],
    "variances": lambda k, x, put: process(k, x).predict(x + 1)[1],
    "mmd": lambda k, x, put: 1e6 * gm.mmd2(k, x, x + 1e-3, unbiased=False),
    "density": lambda k, x, put: gm.kde_logpdf(x + 1, x),
    "density of integers": lambda k, x, put: gm.kde_logpdf(put(TIMES + 1), put(TIMES)),
    "a batch of mmds": lambda k, x, put: gm.mmd2(k, put(X.reshape(2, 6, 2)), x),
    "features": lambda k, x, put: gm.RandomFourier(k, 8)(x),
}


@pytest.mark.parametrize("name", CALLS)
def test_any_library(name):
    device = array_api_strict.Device("no_float64")

    def put(array):
        return array_api_strict.asarray(array, device=device)

    result = CALLS[name](K, put(X), put)
    assert (result.device, result.dtype) == (device, array_api_strict.float32)
    expected = CALLS[name](K, X, np.asarray)
    np.testing.assert_allclose(np.from_dlpack(result, device="cpu"), expected, 1e-4, 1e-5)


@pytest.mark.parametrize("name", CALLS)
def test_tensors_and_their_gradients(name):
    narrow = importlib.import_module("tests.engines.torch.narrow")
    torch = narrow.torch

    def results(device):
        def put(array):
            return torch.asarray(array).to(device)

        x, scale = (put(np.float32(values)).requires_grad_() for values in (X, 0.7))
        result = CALLS[name](gm.RBF(lengthscale=scale), x, put)
        assert result.device == x.device
        if result.requires_grad:
            result.square().sum().backward()
        return [part.cpu().float() for part in (result, x.grad, scale.grad) if part is not None]

    expected = results("cpu")
    with narrow.attached() as device:
        found = results(device)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
