"""`average`, and weights given by their logs, on every engine and driver."""

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from gramian._core.options import overridden
from tests import datasets, oracle
from tests.engine_fixtures import FORMS, host, require_torch

NARROW = gm.RBF(lengthscale=0.02)  # every entry underflows


def exact(logs, vectors, log_weights=0):
    """Each row's logsumexp and average."""
    terms = logs + np.asarray(log_weights, oracle.LONG)
    peak = terms.max(axis=1, keepdims=True)
    shares = np.exp(terms - peak)
    total = shares.sum(axis=1, keepdims=True)
    return (peak + np.log(total))[:, 0], shares @ vectors.astype(oracle.LONG) / total


def assert_both(
    matrix, logs, vectors, log_weights, convert=np.asarray, fetch=np.asarray, **options
):
    totals, means = exact(logs, vectors, log_weights)
    largest = np.abs(log_weights[np.isfinite(log_weights)]).max()
    bound = 10 * oracle.TOLERANCE[vectors.dtype] * (1 + np.abs(totals) + largest)
    given = {"log_weights": convert(log_weights), **options}
    oracle.assert_within(fetch(matrix.logsumexp(**given)), totals, bound)
    result = fetch(matrix.average(convert(vectors), **given))
    assert result.dtype == vectors.dtype
    oracle.assert_within(result, means, bound[:, None] * np.abs(vectors).max())


def operands(size, dtype, columns=2):
    rng = np.random.default_rng(0)
    log_weights = 800 + 3 * rng.standard_normal(size)  # beyond what any float holds as a weight
    log_weights[::3] = -np.inf
    return rng.standard_normal((size, columns)).astype(dtype), log_weights.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_weights_where_every_entry_underflows(engine, dtype):
    x, y = datasets.points("offset", 37, 59, 3, dtype)
    matrix, logs = engine.lazy(NARROW, x + 1, y, tile=(16, 24)), -oracle.sqdist(x + 1, y, 0.02) / 2
    assert_both(matrix, logs, *operands(59, dtype), engine.array, host)


@pytest.mark.one_xla_form
def test_plain_weights_no_weights_and_rows_without_weight(engine):
    x, _ = datasets.points("normal", 40, 1, 3, np.float64)
    matrix, logs = engine.lazy(gm.Matern(nu=0.5), x, tile=(16, 24)), -np.sqrt(oracle.sqdist(x, x))
    vectors, weights = x[:, :1], 1e-300 * np.arange(1.0, 41)
    result = host(matrix.average(engine.array(vectors[:, 0])))
    oracle.assert_entries(result, exact(logs, vectors)[1][:, 0], peak=10)
    result = host(matrix.average(engine.array(vectors), weights))
    oracle.assert_entries(result, exact(logs, vectors, np.log(weights))[1], peak=7000)
    # Only column 5 has weight, and row 5 skips it. A dropped column's size does not matter.
    only = np.arange(40) == 5
    lone = host(matrix.average(engine.array(np.where(only, 7, 1e300)), only, skip_diagonal=True))
    np.testing.assert_allclose(lone, np.where(only, np.nan, 7), rtol=1e-15)


@pytest.mark.parametrize("columns", [1, 16, 17])
def test_any_width_of_v(host_backend, columns):
    x, y = datasets.points("normal", 9, 1300, 2, np.float32)
    logs = -oracle.sqdist(x, y, 0.02) / 2
    assert_both(NARROW.lazy(x, y), logs, *operands(1300, np.float32, columns))


@pytest.mark.parametrize("driver", ["skipping", "skipping on jax", "dask", "streaming"])
def test_on_every_driver(driver):
    x = np.random.default_rng(0).uniform(0, 3, (150, 2))
    logs = np.where(np.eye(150, dtype=bool), -np.inf, -oracle.sqdist(x, x, 0.02) / 2)
    options = {"backend": "jax"} if driver in ("skipping on jax", "streaming") else {}
    if driver.startswith("skipping"):
        with overridden(skipping="always", tile=(16, 16)):
            matrix = NARROW.lazy(x, **options)
    else:
        matrix = NARROW.lazy(
            da.from_array(x, (40, 2)) if driver == "dask" else x, max_memory="100kB", **options
        )
    assert_both(matrix, logs, *operands(150, np.float64), skip_diagonal=True)


def test_fused_kernels_take_log_weights():
    from gramian._engines.jax.fused.support import software_obstacle

    if (obstacle := software_obstacle()) is not None:
        pytest.skip(obstacle)
    x, y = datasets.points("normal", 70, 100, 3, np.float32)
    with overridden(**FORMS["fused" if jax.default_backend() == "gpu" else "fused-interpret"]):
        matrix = gm.RBF(lengthscale=1).lazy(x, y, backend="jax")
    vectors, log_weights = operands(100, np.float32)
    assert_both(matrix, -oracle.sqdist(x, y) / 2, vectors, log_weights - 1600)


def objective(xp, lazy, logarithmic):
    """Of the points, V, the weights and the lengthscale; lazily, or by the textbook formula."""

    def value(x, y, vectors, weights, lengthscale):
        if lazy:
            with overridden(tile=(4, 4)):
                matrix = gm.RBF(lengthscale=lengthscale).lazy(x, y)
            given = {"log_weights" if logarithmic else "weights": weights}
            means, totals = matrix.average(vectors, **given), matrix.logsumexp(**given)
        else:
            dense = xp.exp(-(((x[:, None] - y[None]) / lengthscale) ** 2).sum(-1) / 2)
            dense = dense * (xp.exp(weights) if logarithmic else weights)[None]
            means, totals = dense @ vectors / dense.sum(1)[:, None], xp.log(dense.sum(1))
        return (means**2).sum() + totals.sum()

    return value


def arguments(logarithmic):
    x, y = datasets.points("normal", 6, 9, 2, np.float64)
    weights = np.array([-np.inf if logarithmic else 0, *np.linspace(0.5, 2, 8)])
    return x, y, np.cos(y), weights, np.array(0.8)


@pytest.mark.parametrize("logarithmic", [False, True])
def test_jax_gradients(logarithmic):
    with jax.enable_x64(True):
        ours, theirs = (
            jax.jit(jax.grad(objective(jnp, lazy, logarithmic), range(5)))(*arguments(logarithmic))
            for lazy in (True, False)
        )
    for got, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-11)


def test_torch_gradients():
    torch = require_torch()
    tensors = [torch.tensor(a, requires_grad=True) for a in arguments(logarithmic=True)]
    ours, theirs = (
        torch.autograd.grad(objective(torch, lazy, True)(*tensors), tensors)
        for lazy in (True, False)
    )
    for got, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-11)


def test_an_empty_side():
    x = np.ones((3, 2))
    assert NARROW.lazy(x[:0], x).average(x).shape == (0, 2)
    assert np.isnan(NARROW.lazy(x, x[:0]).average(np.ones(0))).tolist() == [True] * 3
    assert NARROW.lazy(x).average(np.ones((3, 0)), weights=np.ones(3)).shape == (3, 0)


class Wave(gm.Radial):
    def profile(self, r2, xp):
        return xp.cos(r2)


@pytest.mark.parametrize(
    ("kernel", "given", "message"),
    [
        (gm.Linear(), {}, "average needs a positive kernel"),
        (Wave(), {}, "negative or NaN in row 0"),
        (NARROW, {"weights": [1, 1], "log_weights": [0, 0]}, "not both"),
        (NARROW, {"weights": [1, -1]}, "weights must not be negative, but row 1"),
        (NARROW, {"log_weights": [0, np.inf]}, "log_weights must be finite or −inf, but row 1"),
        (NARROW, {"log_weights": [np.nan, 0]}, "log_weights must be finite or −inf, but row 0"),
        (NARROW, {"log_weights": [0]}, r"log_weights must have shape \(2,\)"),
        (NARROW, {"V": [1, 2, 3]}, r"V must have shape \(2,\) or \(2, r\)"),
    ],
)
def test_bad_input(kernel, given, message):
    with pytest.raises(ValueError, match=message):
        kernel.lazy([[0.0], [1.7]]).average(**{"V": [1, 2], **given})


@pytest.mark.one_xla_form
@pytest.mark.parametrize("scale", [1e306, 1e-312])
def test_weights_of_any_size(engine, scale):
    x, _ = datasets.points("normal", 40, 1, 3, np.float64)
    matrix, logs = engine.lazy(gm.Matern(nu=0.5), x, tile=(16, 24)), -np.sqrt(oracle.sqdist(x, x))
    weights = scale * np.arange(1.0, 41)
    totals, means = exact(logs, x[:, :1], np.log(weights))
    oracle.assert_within(host(matrix.logsumexp(weights=engine.array(weights))), totals, 1e-9)
    result = matrix.average(engine.array(x[:, :1]), engine.array(weights))
    oracle.assert_within(host(result), means, 1e-9)
