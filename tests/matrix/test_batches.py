"""Batch axes, against the oracle on each member alone."""

import copy
import pickle

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.interface import Route
from tests import oracle
from tests.allocations import allocated
from tests.engine_fixtures import Engine, host, require_compiler, require_torch
from tests.spies import spy

KERNEL = gm.Matern(nu=1.5, lengthscale=[1.0, 2.0, 0.5])
# Those of X, Y, V and the weights.
BATCHES = {
    "all": ((4,), (4,), (4,), (4,)),
    "rows": ((4,), (), (), ()),
    "vectors": ((), (), (2, 2), ()),
    "crossed": ((2, 1), (3,), (1,), (2, 3)),
}


# JAX compiles for every shape, so it has fewer tests of its own.
@pytest.fixture(params=["compiled", "compiled-tiled", "numpy", "array_api_strict", "torch"])
def engine(request):
    if request.param == "torch":
        require_torch()
    if request.param.startswith("compiled"):
        require_compiler()
    return Engine(request.param)


def exact(x, y):
    return oracle.matern(x, y, 1.5, [1.0, 2.0, 0.5])


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def members(result, *given):
    """Each member's result and inputs. An input comes with the rank of a member."""
    batch = np.broadcast_shapes(*(a.shape[:-rank] for a, rank in given))
    assert result.shape[: len(batch)] == batch
    spread = [np.broadcast_to(a, batch + a.shape[-rank:]) for a, rank in given]
    return [(result[at], *(a[at] for a in spread)) for at in np.ndindex(batch)]


def assert_reductions(matrix, array, x, y, v, w, skip=False):
    def kept(x, y):
        return exact(x, y) * (1 - np.eye(len(x)) if skip else 1)

    sides, tolerance = ((x, 2), (y, 2)), oracle.TOLERANCE[x.dtype]
    for result, a, b in members(host(matrix.to_dense()), *sides):
        oracle.assert_entries(result, exact(a, b))
    for result, a, b, c in members(host(matrix @ array(v)), *sides, (v, 2)):
        oracle.assert_product(result, exact(a, b), c)
    for result, a, b in members(host(matrix.sum(skip_diagonal=skip)), *sides):
        oracle.assert_within(result, kept(a, b).sum(), 10 * tolerance * kept(a, b).sum())
    means = matrix.average(array(v), weights=array(w), skip_diagonal=skip)
    for result, a, b, c, d in members(host(means), *sides, (v, 2), (w, 1)):
        shares = kept(a, b) * d
        oracle.assert_within(result, shares @ c / shares.sum(1)[:, None], 100 * tolerance)
    logs = matrix.logsumexp(weights=array(w), skip_diagonal=skip)
    for result, a, b, d in members(host(logs), *sides, (w, 1)):
        with np.errstate(divide="ignore"):
            oracle.assert_logsumexp(result, np.log(kept(a, b)), d)
    for result, a, b in members(host(matrix.topk(2, skip_diagonal=skip)[1]), *sides):
        assert (result == np.argsort(-kept(a, b), axis=1, stable=True)[:, :2]).all()


def inputs(batches, n, m, r=2, dtype=np.float32):
    shapes = (n, 3), (m, 3), (m, r), (m,)
    x, y, v, w = (
        normal(*batch, *shape, seed=seed, dtype=dtype)
        for seed, (batch, shape) in enumerate(zip(batches, shapes, strict=True))
    )
    return x, y, v, abs(w)


@pytest.mark.parametrize("batches", BATCHES)
def test_each_member_keeps_the_promise(engine, batches):
    x, y, v, w = inputs(BATCHES[batches], 7, 13)
    assert_reductions(engine.lazy(KERNEL, x, y), engine.array, x, y, v, w)


def test_symmetric_members(engine):
    x, _, v, w = inputs(BATCHES["all"], 37, 37, dtype=np.float64)
    matrix = engine.lazy(KERNEL, x)
    assert_reductions(matrix, engine.array, x, x, v, w, skip=True)
    for dense in host(matrix.to_dense()), engine.dense(gm.Linear(), x):
        assert (dense == dense.mT).all()
    assert (host(matrix.diagonal()) == 1).all()


def test_host_arrays_on_jax():
    x, _, v, w = inputs(BATCHES["all"], 7, 7, dtype=np.float64)
    assert_reductions(KERNEL.lazy(x, backend="jax"), np.asarray, x, x, v, w, skip=True)


def test_jax_arrays():
    import jax.numpy as jnp

    x, y, v, w = inputs(BATCHES["crossed"], 7, 13)
    matrix = KERNEL.lazy(jnp.asarray(x), y)
    assert isinstance(matrix @ v, jnp.ndarray)
    assert_reductions(matrix, lambda array: array, x, y, v, w)


def test_jax_transformations_and_float64():
    import jax

    x, y = normal(3, 5, 3, dtype=float), normal(3, 6, 3, dtype=float)
    with jax.enable_x64(True):
        given = jax.numpy.asarray(x)
    for backend in (None, "numpy"):
        for result, a, b in members(host(KERNEL(given, y, backend=backend)), (x, 2), (y, 2)):
            assert result.dtype == np.float64
            oracle.assert_entries(result, exact(a, b))
    x, y, kernel = x.astype("f"), y.astype("f"), gm.RBF(lengthscale=1)
    gradient = jax.jit(jax.grad(lambda x: kernel.lazy(x, y).sum().sum()))(x)
    for result, a, b in members(host(gradient), (x, 2), (y, 2)):
        oracle.assert_within(result, (oracle.rbf(a, b)[..., None] * (b - a[:, None])).sum(1), 1e-5)


@pytest.mark.parametrize(
    ("batch", "n", "m", "r", "options"),
    [
        (300, 1, 2, 1, {}),
        (40, 23, 70, 20, {"threads": 3}),
        (3, 601, 5, 1, {"threads": 2}),
        (3, 50, 1100, 1, {"max_memory": 200_000}),
    ],
)
def test_shapes_that_are_cut_differently(host_backend, batch, n, m, r, options):
    x, y, v, w = inputs([(batch,)] * 4, n, m, r)
    with overridden(**options):
        assert_reductions(KERNEL.lazy(x, y), np.asarray, x, y, v, w)


def test_large_members_take_their_own_route():
    x, v = normal(2, 2500, 3), normal(2, 2500, 1)
    matrix = gm.Linear().lazy(x)
    assert matrix.plan.engine == "factored"
    np.testing.assert_allclose(matrix @ v, x @ (x.mT.astype(float) @ v), rtol=1e-4, atol=1e-3)
    dense = gm.RBF(lengthscale=1)(x)
    oracle.assert_entries(dense[1, -9:], oracle.rbf(x[1, -9:], x[1]))


def test_small_members_share_calls(engine, monkeypatch):
    jobs = spy(monkeypatch, Route, "prepare")
    x, y = engine.array(normal(10, 1, 4, 3)), engine.array(normal(20, 4, 3))
    KERNEL(x, y, **engine.options), gm.knn(x, y, 1, **engine.options)
    gm.mmd2(KERNEL + 1.0, x, y, **engine.options)
    assert 0 < len(jobs) <= 30  # for 200 members, counting each route that a job passes through


def test_members_far_apart_and_embedded(engine):
    offsets = np.float32([0, 1e4, -3e5])[:, None, None]
    x, y = normal(3, 9, 9) + offsets, normal(3, 8, 9) + offsets
    kernel = gm.RBF(lengthscale=3) * gm.Periodic(period=2.0).on([1, 4])
    for result, a, b in members(engine.dense(kernel, x, y), (x, 2), (y, 2)):
        periodic = oracle.periodic(a[:, [1, 4]], b[:, [1, 4]], 2)
        oracle.assert_entries(result, oracle.rbf(a, b, 3) * periodic)


@pytest.mark.parametrize("n", [4, 70])
def test_parameters_beyond_float32(n):
    x, kernel = normal(3, n, 2) * np.float32(1e37), gm.RBF(lengthscale=1e38)
    for result, a in members(kernel(x, max_memory=100_000), (x, 2)):
        oracle.assert_entries(result, oracle.rbf(a, a, 1e38))


def test_shapes(engine):
    x, y = normal(2, 1, 4, 3), normal(3, 5, 3)
    matrix, dense = engine.lazy(KERNEL, x, y), engine.dense(KERNEL, x, y)
    assert (matrix.shape, matrix.ndim, matrix.T.shape) == ((2, 3, 4, 5), 4, (2, 3, 5, 4))
    u, v = normal(3, 6, 4), normal(5)
    for result, expected in [
        (matrix @ engine.array(v), dense @ v),
        (u @ matrix, u @ dense),
        (u[0, 0] @ matrix, u[0, 0] @ dense),
        (matrix.sum(axis=-2), dense.sum(-2)),
        (matrix.diagonal(), np.diagonal(dense, axis1=-2, axis2=-1)),
        (engine.dense(KERNEL, x[0, 0, 0], y), dense[0, :, 0]),
        (engine.dense(KERNEL, x, y[0, 0]), dense[:, :1, :, 0]),
    ]:
        np.testing.assert_allclose(host(result), expected, atol=1e-5, strict=True)
    assert matrix.plan.memory > 0


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 4, 3), (2, 0, 3)])
def test_nothing(engine, shape):
    x = np.ones(shape, np.float32)
    matrix = engine.lazy(KERNEL, x, np.ones((*shape[:-2], 5, 3), np.float32))
    assert matrix.to_dense().shape == (*shape[:-1], 5)
    assert matrix.topk(2)[1].shape == (*shape[:-1], 2)
    np.testing.assert_array_equal(host(matrix.sum()), np.zeros(shape[:-2], "f"), strict=True)


def test_sqdist_and_knn(engine):
    x, y = normal(3, 6, 2), normal(3, 9, 2)
    squares = host(gm.sqdist(engine.array(x), engine.array(y), **engine.options))
    distances, indices = map(host, gm.knn(engine.array(x), k=2, **engine.options))
    for at in range(3):
        oracle.assert_within(squares[at], own := oracle.sqdist(x[at], y[at]), 1e-5 * own)
        own = oracle.sqdist(x[at], x[at])
        assert (indices[at] == own.argsort(axis=1)[:, 1:3]).all()
        oracle.assert_within(distances[at], np.sort(own)[:, 1:3] ** 0.5, 1e-5)
    assert gm.knn(x[0, 0], y, k=4)[1].shape == (3, 4)


def exact_mmd2(matrix, x, y, a, b, unbiased):
    a, b = (w.astype(oracle.LONG) / w.astype(oracle.LONG).sum() for w in (a, b))

    def own(points, w):
        pairs = np.outer(w, w) * (1 - unbiased * np.eye(len(w)))
        return (pairs * matrix(points, points)).sum() / pairs.sum()

    return own(x, a) + own(y, b) - 2 * a @ matrix(x, y) @ b


@pytest.mark.parametrize("unbiased", [False, True])
def test_mmd2(engine, unbiased):
    x, y, a = normal(2, 1, 6, 3), normal(3, 5, 3), abs(normal(3, 6))
    a[1, 2] = 1e12
    weights = engine.array(a), None
    with engine.forcing():
        sides = engine.array(x), engine.array(y)
        values = host(gm.mmd2(KERNEL, *sides, weights=weights, unbiased=unbiased, **engine.options))
    assert (values.shape, values.dtype) == ((2, 3), np.float32)
    for result, *own in members(values, (x, 2), (y, 2), (a, 1)):
        oracle.assert_within(result, exact_mmd2(exact, *own, np.ones(5), unbiased), 1e-7)


def test_mmd2_on_jax():
    import jax

    x, y = normal(3, 6, 3), normal(5, 3)
    values = jax.jit(lambda x: gm.mmd2(KERNEL, x, y))(x)
    for result, a, b in members(host(values), (x, 2), (y, 2)):
        oracle.assert_within(result, exact_mmd2(exact, a, b, np.ones(6), np.ones(5), True), 1e-7)


def test_mmd2_centres_the_members_that_lie_far_out():
    x, y = (np.round(normal(3, n, 2, dtype=float) * 64) / 64 for n in (6, 5))
    offsets = np.array([0, 2.0**30, 0])[:, None, None]
    values = gm.mmd2(gm.Linear(), x + offsets, y + offsets)
    for result, a, b in members(values, (x, 2), (y, 2)):  # a shift changes nothing
        oracle.assert_within(result, exact_mmd2(oracle.dot, a, b, np.ones(6), np.ones(5), 1), 1e-13)


def test_nan_spoils_only_its_own_member(engine):
    if engine.name not in ("torch", "array_api_strict"):
        with pytest.raises(ValueError, match=r"Y\[1\]\[2\] must be finite, but row 3"):
            KERNEL(np.ones((2, 3)), np.where(np.arange(72).reshape(2, 3, 4, 3) == 70, np.nan, 1))
        return
    x, y, v, _ = inputs(BATCHES["all"], 7, 13)
    y[1, 0] = v[2, 0] = np.nan
    spoilt = np.isnan(host(engine.lazy(KERNEL, x, y) @ engine.array(v)))
    assert (spoilt == np.array([False, True, True, False])[:, None, None]).all()


def test_any_layout_gives_the_same_result(host_backend):
    x, y = np.round(3 * normal(2, 3, 4, 3, dtype=float)), np.round(normal(3, 5, 3, dtype=float))
    expected = KERNEL(x, y)
    for other in (x.tolist(), x.astype(int), np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2]):
        np.testing.assert_array_equal(KERNEL(other, y), expected, strict=True)
    for order in "CF":
        out = np.zeros_like(expected, order=order)
        assert KERNEL(x, y, out=out) is out
        np.testing.assert_array_equal(out, expected)
    np.testing.assert_allclose(KERNEL(x, gm.Points(y[0]))[:, 0], expected[:, 0], atol=1e-14)
    for twin in (pickle.loads(pickle.dumps(KERNEL.lazy(x, y))), copy.copy(KERNEL.lazy(x, y))):
        np.testing.assert_array_equal(twin.to_dense(), expected)


@pytest.mark.parametrize("batches", [[(5, 1), (6,), (), (6,)], [(), (), (60,), ()]])
def test_max_memory(host_backend, batches):
    budget, (x, y, v, w) = 400_000, inputs(batches, 6, 600, dtype=float)
    y, options = np.asfortranarray(y), {"max_memory": budget}
    for call in [
        lambda **o: KERNEL(x, y, **o),
        lambda **o: KERNEL.lazy(x, y, **o) @ v,
        lambda **o: KERNEL.lazy(x, y, **o).sum(),
        lambda **o: KERNEL.lazy(x, y, **o).average(v, w),
        lambda **o: gm.knn(x, y, 2, **o)[0],
    ]:
        peak, result = allocated(lambda call=call: call(**options))
        indices = 2 * result.nbytes * (result.shape[-1:] == (2,))
        assert peak <= budget + result.nbytes + indices
        np.testing.assert_allclose(result, call(), rtol=1e-4, atol=1e-4)


def test_mmd2_keeps_to_max_memory():
    x, y = normal(30, 1, 8, 3), normal(30, 8, 3)
    peak, result = allocated(lambda: gm.mmd2(KERNEL, x, y, max_memory=600_000))
    assert peak <= 600_000 < allocated(lambda: gm.mmd2(KERNEL, x, y))[0]
    np.testing.assert_allclose(result, gm.mmd2(KERNEL, x, y), atol=1e-7)


def test_progress_shows_one_bar(capsys):
    KERNEL(normal(30, 1, 20, 3), normal(30, 20, 3), progress=True, max_memory=100_000)
    assert capsys.readouterr().err.count("100%") == 1


X = np.ones((2, 4, 3))
BATCHED = KERNEL.lazy(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KERNEL(X, np.ones((3, 4, 3))), r"X has \(2,\), Y has \(3,\)"),
        (lambda: BATCHED @ np.ones((3, 4, 1)), r"X has \(2,\), V has \(3,\)"),
        (lambda: BATCHED @ np.ones((2, 4)), r"batch of vectors is V\[\.\.\., None\]"),
        (lambda: BATCHED.logsumexp(weights=np.ones((4, 2))), "batch axes go first"),
        (lambda: BATCHED.logsumexp(weights=-np.eye(2, 4, 1)), r"weights\[0\] .* row 1"),
        (lambda: BATCHED.sum(axis=0), "-1 .* or -2"),
        (lambda: BATCHED.logsumexp(1), "-1 .* or -2"),
        (lambda: BATCHED[0], "indexing takes no batch"),
        (lambda: BATCHED.as_linear_operator(), "takes no batch"),
        (lambda: BATCHED.to_dense(np.empty((8, 4))), r"shape \(2, 4, 4\)"),
        (lambda: BATCHED @ sparse.eye_array(4), "V is sparse"),
        (lambda: KERNEL(X, sparse.csr_array(X[0])), "Y is sparse"),
        (lambda: KERNEL.lazy(sparse.csr_array(X[0])) @ X, "X is sparse"),
        (lambda: KERNEL(da.from_array(X)), "Dask"),
        (lambda: gm.mmd2(KERNEL, X, X, weights=(da.ones((2, 4)), None)), "Dask"),
        (lambda: gm.mmd2(KERNEL, X, X, weights=(np.tri(2, 4), None)), "at least 2 row"),
        (lambda: gm.Points(X), "takes no batch"),
        (lambda: gm.solve(BATCHED, np.ones(4), ridge=1), "solve takes no batch"),
        (lambda: gm.mmd_test(KERNEL, X, X), "mmd_test takes no batch"),
        (lambda: gm.Nystroem(KERNEL, X), "takes no batch"),
        (lambda: gm.Nystroem(KERNEL, X[0])(X), "takes no batch"),
        (lambda: gm.RBF(lengthscale=np.ones((2, 3)))(X), "lengthscale"),
        (lambda: gm.Chi2(gamma=1).on([1])(X * [[[1]], [[-1]]]), r"X\[1\] must not be negative"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_batch_too_large_to_store_is_refused():
    import jax.numpy as jnp

    x = np.ones((3000, 1, 500, 1), np.float32)
    for array in (np.asarray, jnp.asarray):
        with pytest.raises(MemoryError, match="3,000 × 3,000 × 500"):
            gm.sqdist(array(x), x[:, 0])
