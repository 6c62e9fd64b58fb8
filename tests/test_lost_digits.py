"""Numbers that the input holds, and that plain floating-point arithmetic would lose."""

import math
import pickle

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.drivers import overflow
from gramian.pairwise import euclidean_distances, rbf_kernel
from gramian.sklearn import GaussianProcessRegressor, KernelRidge, Nystroem
from tests import oracle
from tests.engine_fixtures import host, require_torch

pytestmark = pytest.mark.one_xla_form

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


NOW = 1_700_000_000_000_000_001  # in nanoseconds
STEPS = np.array([[0], [100], [300], [350], [720]])
TIMES, NARROW = NOW + STEPS, gm.RBF(lengthscale=100)
EXACT, VALUES = oracle.rbf(STEPS, STEPS, 100), np.sin(STEPS[:, 0] / 100)


def test_times_in_nanoseconds(engine):
    oracle.assert_entries(engine.dense(NARROW, TIMES), EXACT)
    sums = host(engine.lazy(gm.Periodic(period=900), -TIMES, -TIMES[:2]).sum(axis=1))
    oracle.assert_product(sums, oracle.periodic(STEPS, STEPS[:2], 900), np.ones(2))


def test_a_repeated_call_looks_at_its_integers_again():
    x = STEPS.copy()
    matrix = NARROW.lazy(x)
    for _ in range(2):
        oracle.assert_entries(NARROW(x), EXACT)
        oracle.assert_product(matrix.sum(axis=1), EXACT, np.ones(5))
        x += NOW


WITH_TIMES = {
    "unsigned": lambda t: NARROW(t.astype(np.uint64) + np.uint64(1 << 63)),
    "frame": lambda t: rbf_kernel(pd.DataFrame({"time": t[:, 0]}), gamma=1e-4),
    "some features": lambda t: (NARROW.on([1]) * gm.Linear().on([0]))(np.c_[STEPS, t]),
    "members far apart": lambda t: NARROW(np.stack([t, -t])),
    "Dask": lambda t: NARROW.lazy(da.from_array(t, 2)).sum(axis=1).compute(),
    "knn": lambda t: gm.knn(t, k=2),
    "median": gm.median_distance,
    "mmd2": lambda t: gm.mmd2(NARROW, t[:2], t[2:]),
    "linear mmd2": lambda t: gm.mmd2(gm.Linear(), t[:2], t[2:]),
    "kde_logpdf": lambda t: gm.kde_logpdf(t[:2], t),
    "Dask kde_logpdf": lambda t: gm.kde_logpdf(da.from_array(t, 2), da.from_array(t, 3)).compute(),
    "Dask linear mmd2": lambda t: float(gm.mmd2(gm.Linear(), da.from_array(t[:2]), t[2:])),
    "solve": lambda t: gm.solve(NARROW.lazy(t), VALUES, ridge=0.1)[0],
    "logdet": lambda t: gm.logdet(NARROW.lazy(t), ridge=0.1),
    "process": lambda t: pickle.loads(
        pickle.dumps(gm.GaussianProcess(NARROW, t, VALUES, noise=0.1, trend="linear"))
    ).predict(t + 33),
    "KernelRidge": lambda t: KernelRidge(kernel=NARROW).fit(t, VALUES).predict(t + 33),
    "regressor": lambda t: (
        GaussianProcessRegressor(NARROW, noise=0.1, optimize=False).fit(t, VALUES).predict(t + 33)
    ),
    "transformer": lambda t: Nystroem(NARROW, random_state=0).fit(t).transform(t + 33),
    "Nystroem": lambda t: gm.Nystroem(NARROW, t)(t),
}


@pytest.mark.parametrize("name", WITH_TIMES)
def test_the_origin_of_times_changes_nothing(name):
    np.testing.assert_allclose(WITH_TIMES[name](TIMES), WITH_TIMES[name](STEPS), 1e-9, 1e-12)


def test_integer_times_beside_float_ones():
    oracle.assert_entries(NARROW(TIMES, [[float(NOW)]]), oracle.rbf(STEPS, [[-1]], 100))


YEARS = np.array([[NOW], [NOW + 100], [NOW + 10**17]])


def test_traced_times_keep_their_digits_or_give_nan():
    with jax.enable_x64():
        function = jax.jit(lambda times: NARROW(times)[0, 1])
        assert float(function(TIMES[:3])) == pytest.approx(np.exp(-0.5), rel=1e-13)
        assert np.isnan(function(YEARS))


@pytest.mark.parametrize(
    "call",
    [
        lambda: NARROW(YEARS),
        lambda: gm.knn(YEARS, k=1),
        lambda: (NARROW + gm.Linear())(TIMES),
        lambda: NARROW(scipy.sparse.csr_array(TIMES)),
        lambda: NARROW(pd.DataFrame({"time": TIMES[:, 0], "place": 0.5})),
        lambda: rbf_kernel([[NOW, 0.5]]),
        lambda: gm.RandomFourier(NARROW)(TIMES),
        lambda: gm.RandomFourier(NARROW)(da.from_array(TIMES, 2)).compute(),
        lambda: gm.GaussianProcess(NARROW, YEARS, VALUES[:3], noise=1),
        lambda: GaussianProcessRegressor(NARROW, optimize=False).fit(YEARS, VALUES[:3]),
        lambda: KernelRidge().fit(pd.DataFrame({"time": TIMES[:, 0], "place": 0.5}), VALUES),
    ],
)
def test_integers_whose_digits_cannot_be_kept_are_refused(call):
    with pytest.raises(ValueError, match=r"subtract an origin.*astype\(float\)"):
        call()


def test_integers_whose_rounding_does_no_harm_are_taken():
    seconds = (YEARS // 10**9 + [[0], [1], [0]]) * 10**9
    frame = pd.DataFrame({"time": seconds[:, 0], "place": 0.5})
    assert gm.RBF(lengthscale=1e9)(frame)[0, 1] == pytest.approx(np.exp(-0.5))
    assert gm.RBF(lengthscale=1e17)(YEARS)[0, 2] == pytest.approx(np.exp(-0.5))
    assert gm.Linear()(YEARS)[0, 0] == pytest.approx(NOW**2)


SCALED = {
    "large": np.float32(1e20 * LINE),
    "small": np.float32(1e-30 * LINE),
    "a fill value": np.float32([[1e20], [0], [1e-3]]),
    "a fill value at the end of the range": np.float32([[9.97e36], [0], [1e-3]]),
    "gaps beside zero": np.float32([[0], [3e-25], [2e-25], [1]]),
    "large in float64": 1e200 * LINE,
    "small in float64": 1e-200 * LINE,
}


def lengths_of(x):
    """Without squares, which would need the range of a long double."""
    x = np.asarray(x, np.float64)
    return np.hypot.reduce(x[:, None] - x[None], axis=2, initial=0)


def assert_nearest(x, distances, indices):
    lengths = lengths_of(x) + np.diag([np.inf] * len(x))
    exact = np.sort(lengths, axis=1)[:, :2]
    oracle.assert_within(distances, exact, 1e-6 * exact)
    oracle.assert_within(np.take_along_axis(lengths, indices, axis=1), exact, 1e-6 * exact)


@pytest.mark.parametrize("name", SCALED)
def test_neighbours_at_any_scale(engine, name):
    with engine.forcing():
        found = gm.knn(engine.array(SCALED[name]), k=2, **engine.options)
    assert_nearest(SCALED[name], *map(host, found))


@pytest.mark.parametrize("name", ["large", "small", "a fill value", "large in float64"])
def test_lengths_at_any_scale(engine, name):
    x, exact = SCALED[name], lengths_of(SCALED[name])
    oracle.assert_within(engine.dense(2 * gm.Energy(), x), -2 * exact, 1e-6 * exact)
    oracle.assert_within(euclidean_distances(x), exact, 1e-6 * exact)


@pytest.mark.parametrize("name", SCALED)
def test_neighbours_in_blocks_at_any_scale(name):
    x = SCALED[name]
    distances, indices = da.compute(*gm.knn(da.from_array(x, 2), k=2))
    assert distances.dtype == x.dtype
    assert_nearest(x, distances, indices)


def test_a_parameter_in_a_jax_array_beyond_float32():
    with jax.enable_x64():
        kernel = jnp.asarray(1e-50) * RBF
    exact = np.log(1e-50) - oracle.sqdist(LINE, LINE) / 2
    oracle.assert_logsumexp(kernel.lazy(jnp.float32(LINE)).logsumexp(), exact)


def test_traced_lengths_at_any_scale():
    energy = jax.value_and_grad(lambda x: gm.Energy().lazy(x).sum())
    both = jax.jit(lambda x: (gm.knn(x, k=2), *energy(x)))
    for x in (SCALED["large"], SCALED["small"], SCALED["a fill value"]):
        found, total, slopes = both(x)
        assert_nearest(x, *map(np.asarray, found))
        assert total == pytest.approx(-np.abs(x - x.T).sum(), rel=1e-5, abs=0)
        np.testing.assert_allclose(slopes[:, 0], -2 * np.sign(x - x.T).sum(1), atol=1e-5)


@pytest.mark.parametrize("name", ["large", "small"])
def test_the_gradient_of_lengths_at_any_scale(name):
    x = require_torch().tensor(SCALED[name], requires_grad=True)
    gm.Energy().lazy(x).sum().backward()
    np.testing.assert_allclose(x.grad[:, 0], [4, 0, -4], atol=1e-5)


def test_a_profile_beyond_the_squares_of_float32(engine):
    x, y = np.float32([[0]]), np.float32([[3e20], [1e20], [2e20]])
    heavy = engine.dense(gm.RationalQuadratic(alpha=0.01), x, y)
    oracle.assert_entries(heavy, oracle.rational_quadratic(x, y, 0.01))
    matrix = engine.lazy(gm.Matern(nu=0.5), x, y)
    assert host(matrix.logsumexp())[0] == pytest.approx(-1e20)
    assert host(matrix.topk(2)[1]).tolist() == [[1, 2]]


@pytest.mark.parametrize("kernel", [RBF, gm.RationalQuadratic(alpha=2)], ids=repr)
def test_traced_logs_and_ranks_beyond_the_cap_are_nan(kernel):
    x, y = np.float32([[0], [-1e20]]), np.float32([[3e20], [1e20], [0]])

    @jax.jit
    def results(x):
        matrix = kernel.lazy(x, y)
        return matrix.logsumexp(), matrix.average(np.float32([1, 2, 3])), matrix.topk(2)[0]

    expected = [0, np.nan], [3, np.nan], [[1, np.nan], [np.nan, np.nan]]
    for found, exact in zip(results(x), expected, strict=True):
        np.testing.assert_allclose(found, exact, atol=1e-6)


def test_logs_and_ranks_beyond_the_cap_of_float64_are_refused(engine):
    kernel, y = gm.Matern(nu=0.5), np.array([[3e200], [1e200], [2.0]])
    far, near = engine.lazy(kernel, [[0.0]], y[:2]), engine.lazy(kernel, [[0.0]], y)
    assert host(near.logsumexp()).tolist() == [-2]
    for call in (far.logsumexp, lambda: far.average([1, 2], [3, 4]), lambda: far.topk(1)):
        with pytest.raises(ValueError, match="drop any fill values, or rescale"):
            call()


class Level(gm.Pairwise):
    def pair(self, x, y, xp):
        return 1 + x[0]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: RBF.lazy(da.from_array(x), y).logsumexp().compute(),
        lambda x, y: (RBF * gm.Linear()).lazy(x - 1, y).topk(1),
        lambda x, y: gm.RationalQuadratic(alpha=2).lazy(x, y).logsumexp(log_weights=[2e3, 0]),
        lambda x, y: gm.RationalQuadratic(alpha=0.2).lazy(x, y).sum(),
        lambda x, y: (gm.Matern(nu=0.5) * Level()).lazy(x, y).logsumexp(),
        lambda x, y: (gm.RationalQuadratic(alpha=0.01) * Level())(x, y),
    ],
    ids=[
        "blocks",
        "negative entries",
        "weights",
        "a sum",
        "logs with a formula",
        "a tail with a formula",
    ],
)
def test_other_results_that_the_cap_would_decide(call):
    with pytest.raises(ValueError, match="drop any fill values, or rescale"):
        call(np.zeros((1, 1)), np.array([[3e200], [1e200]]))


def test_far_points_beside_a_formula_spoil_their_rows_under_a_trace():
    kernel, y = gm.Matern(nu=0.5) * Level(), np.zeros((1, 1), np.float32)
    logs = jax.jit(lambda x: kernel.lazy(x, y).logsumexp())(np.float32([[1], [1e20]]))
    np.testing.assert_allclose(logs, [math.log(2) - 1, np.nan], rtol=1e-5)


@pytest.mark.parametrize("options", [{"skipping": "always"}, {"max_memory": 1 << 20}], ids=str)
def test_logs_beyond_the_cap_of_float32_on_a_device(options, monkeypatch):
    monkeypatch.setattr(overflow, "is_in_host_memory", lambda lead: False)
    x, y = jnp.zeros((1, 1)), jnp.float32([[3e20], [1e20]])
    with overridden(**options):
        assert gm.Matern(nu=0.5).lazy(x, y, backend="jax").logsumexp() == pytest.approx(-1e20)


def test_ranks_of_a_signed_kernel_just_below_the_cap(engine):
    x, y = np.float32([[1]]), np.float32([[3e17], [1e17], [2e17]]) / 2
    assert host(engine.lazy(RBF * gm.Linear(), x, y).topk(3)[1]).tolist() == [[1, 2, 0]]


def test_a_long_distance_in_a_pair_formula_has_no_cap(engine):
    class Length(gm.Pairwise):
        def pair(self, x, y, xp):
            return xp.linalg.vector_norm(x - y)

    lengths = engine.dense(Length(), np.zeros((1, 16)), np.outer([1e153, 1e200], np.ones(16)))
    np.testing.assert_allclose(lengths, [[4e153, np.inf]])


def test_a_long_tail_that_no_dtype_can_reach():
    kernel, x = gm.RationalQuadratic(alpha=0.01), np.float32([[0], [1], [1e20]])
    row = jax.jit(lambda kernel, x: kernel(x)[0])
    np.testing.assert_allclose(row(kernel, x), [1, 51**-0.01, np.nan], rtol=1e-6)
    np.testing.assert_allclose(row(kernel.replace(alpha=2.0), x), [1, 0.64, 0], atol=1e-6)
    with pytest.raises(ValueError, match="drop any fill values, or rescale"):
        kernel([[0], [1e200]])


def test_an_average_whose_sum_would_overflow(engine):
    values, shares = np.float32([3e38, 3.2e38, 2e38]), oracle.rbf(LINE, LINE, 2)
    means = engine.lazy(gm.RBF(lengthscale=2), np.float32(LINE)).average(engine.array(values))
    oracle.assert_within(host(means), shares @ values / shares.sum(axis=1), 3e33)


def test_a_traced_average_whose_sum_would_overflow():
    average = jax.jit(RBF.lazy(np.float32(LINE)).average)
    np.testing.assert_allclose(average(np.full(3, 3e38, np.float32)), 3e38, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_high_power(engine, dtype):
    x = np.linspace(0, 0.01, 3, dtype=dtype)[:, None]
    oracle.assert_entries(engine.dense(RBF**100_000, x), oracle.rbf(x, x, 100_000**-0.5))


def test_a_matern_kernel_that_is_steep_where_squares_underflow():
    x, nu = np.float32([[0], [1e-30]]), 0.05
    s = math.sqrt(2 * nu) * float(x[1, 0])
    exact = 2 ** (1 - nu) / math.gamma(nu) * s**nu * scipy.special.kv(nu, s)
    assert gm.Matern(nu=nu)(x)[0, 1] == pytest.approx(exact, abs=1e-5)
