import pickle
from unittest import mock

import array_api_strict
import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import gramian as gm
from gramian._methods.gaussian.variances import _Subspace
from gramian._methods.solver import cholesky, preconditioners
from tests import oracle
from tests.allocations import allocated
from tests.engine_fixtures import host, require_torch
from tests.methods.gaussian.cases import (
    ITERATIVE,
    KERNEL,
    NEW,
    NOISE,
    X,
    Y,
    assert_variances,
    dense,
    kriging,
    posterior,
)
from tests.pickles.test_pickles import private_names

LIKELIHOOD, MEANS, COVARIANCE = posterior(X, Y, NEW, NOISE)
PER_ROW = np.linspace(0.02, 0.5, len(X))
RANGES = pytest.mark.parametrize("options", [{}, ITERATIVE], ids=["direct", "iterative"])


@pytest.mark.parametrize("noise", [NOISE, PER_ROW], ids=["scalar", "per-row"])
def test_the_direct_range_agrees_with_scikit_learn(noise):
    theirs = GaussianProcessRegressor(
        1.5 * kernels.Matern([0.8, 1.3], nu=2.5), alpha=noise, optimizer=None
    ).fit(X, Y - 3)
    gp = gm.GaussianProcess(KERNEL, X, Y, noise=noise, mean=3)
    (means, variances), (wanted, deviations) = gp.predict(NEW), theirs.predict(NEW, return_std=True)
    assert gp.log_likelihood() == pytest.approx(theirs.log_marginal_likelihood_value_, abs=1e-8)
    assert_allclose(means, wanted + 3, atol=1e-10)
    assert_allclose(variances, deviations**2, rtol=1e-8)
    assert_array_equal(gp.predict(NEW, variance=False), means)


@pytest.mark.parametrize(
    ("noise", "options"),
    [
        (NOISE, ITERATIVE),
        (10 * PER_ROW, {"max_memory": "2MB"}),
        (30.0, {"rank": 0}),
        (1e-3, {"rank": 400}),
    ],
)
def test_the_iterative_range(noise, options):
    likelihood, wanted, covariance = posterior(X, Y, NEW, noise)
    gp = gm.GaussianProcess(KERNEL, X, Y, noise=noise, **options)
    means, variances = gp.predict(NEW)
    assert 1e-6 < abs(gp.log_likelihood() - likelihood) < 2e-3 * len(X)
    assert_allclose(means, wanted, atol=1e-4)
    assert_variances(variances, covariance.diagonal())


@pytest.mark.parametrize("rank", [None, 60])
@pytest.mark.parametrize("trend", [None, "constant", "linear"])
def test_a_trend_and_several_targets(trend, rank):
    x, new, y = X[:100], 2 * NEW[:6], np.c_[Y[:100] + X[:100, 0], Y[100:200], Y[200:300] + 1]
    likelihood, means, covariance = kriging(np, dense, x, y - [1, 2, 3], new, NOISE, trend)
    gp = gm.GaussianProcess(KERNEL, x, y, NOISE, [1, 2, 3], trend=trend, rank=rank)
    value, error = gp.log_likelihood(return_error=True)
    assert abs(value - likelihood) <= 4 * error + 1e-9
    assert 0 <= error <= 5e-4 * y.size * bool(rank)
    found, whole = pickle.loads(pickle.dumps(gp)).predict(new, covariance=True)
    assert_allclose(found - [1, 2, 3], means, atol=1e-4 if rank else 1e-11)
    assert_allclose(whole, covariance, atol=1e-5 if rank else 1e-11)
    assert_array_equal(whole, whole.T)
    assert_variances(gp.predict(new)[1] * (1 + 1e-5 * bool(rank)), covariance.diagonal())
    draws = gp.sample(new, 2000).swapaxes(1, 2).reshape(2000, -1)
    assert_drawn_from(draws, found.T.ravel(), np.kron(np.eye(3), covariance))


def test_a_trend_takes_up_any_offset_without_losing_digits():
    x, y, new = np.round(X[:80] * 64) / 64, np.round(Y[:80] * 64) / 64, np.round(NEW[:5] * 64) / 64
    near = gm.GaussianProcess(KERNEL, x, y, NOISE, trend="linear")
    far = gm.GaussianProcess(KERNEL, x + 1e9, y + 1e7 * (1 + x[:, 0]), NOISE, trend="linear")
    assert far.log_likelihood() == pytest.approx(near.log_likelihood(), abs=1e-5)
    means, variances = far.predict(new + 1e9)
    assert_allclose([means - 1e7 * (1 + new[:, 0]), variances], near.predict(new), atol=1e-6)


def test_many_variances_cost_far_fewer_solves():
    gp = gm.GaussianProcess(KERNEL, X, Y, noise=NOISE, rank=100)
    line = np.linspace([-2, -1], [2, 1], 1500)
    with mock.patch.object(
        _Subspace, "_images", autospec=True, side_effect=_Subspace._images
    ) as images:
        variances = gp.predict(line)[1]
    assert 0 < sum(len(call.args[1]) for call in images.call_args_list) < len(line) / 5
    assert_variances(variances[::10], posterior(X, Y, line[::10], NOISE)[2].diagonal())


@RANGES
def test_it_factorises_or_preconditions_once(options):
    gp = gm.GaussianProcess(KERNEL, X, Y, noise=NOISE, **options)
    first = gp.predict(NEW)
    refuse = mock.Mock(side_effect=AssertionError)
    with (
        mock.patch.object(cholesky, "factorised", refuse),
        mock.patch.object(preconditioners, "preconditioner", refuse),
    ):
        gp.log_likelihood(), gp.sample(NEW[:3])
        assert_array_equal(gp.predict(NEW), first)


@RANGES
def test_float32_with_a_large_mean_and_little_noise(options):
    x, y, new = (array.astype(np.float32) for array in (X, Y + 1e4, X[:50] + 1e-3))

    def smooth(a, b):
        return oracle.rbf(a, b, 2).astype(float)

    likelihood, wanted, covariance = posterior(x, y.astype(float), new, 1e-3, kernel=smooth)
    gp = gm.GaussianProcess(gm.RBF(lengthscale=2), x, y, noise=1e-3, **options)
    means, variances = gp.predict(new)
    assert means.dtype == variances.dtype == gp.log_likelihood().dtype == np.float32
    assert gp.log_likelihood() == pytest.approx(likelihood, rel=2e-7)
    assert_allclose(means, wanted, atol=1e-3, rtol=0)
    assert_variances(variances, covariance.diagonal())


@pytest.mark.parametrize("options", [{}, {"rank": 50}], ids=["direct", "iterative"])
def test_no_noise_interpolates(options):
    def rough(a, b):
        return oracle.matern(a, b, 0.5, 0.3).astype(float)

    x, y, new = X[:100], Y[:100], np.r_[NEW[:10], X[:10]]
    gp = gm.GaussianProcess(gm.Matern(nu=0.5, lengthscale=0.3), x, y, noise=0, **options)
    (means, variances), (_, wanted, covariance) = gp.predict(new), posterior(x, y, new, 0, 0, rough)
    assert_allclose(means, wanted, atol=1e-5)
    assert_variances(variances[:10], covariance.diagonal()[:10])
    assert np.all((variances[10:] >= 0) & (variances[10:] < 1e-11))


def test_duplicate_rows_with_noise():
    x, y = np.tile(X[:100], (2, 1)), Y[:200]
    found = gm.GaussianProcess(KERNEL, x, y, noise=1e-4).log_likelihood()
    assert found == pytest.approx(posterior(x, y, NEW, 1e-4)[0], rel=1e-9)


@pytest.mark.parametrize("options", [{}, {"rank": 40}], ids=["direct", "iterative"])
@pytest.mark.parametrize(
    ("kernel", "rows", "noise", "cause"),
    [
        (gm.Matern(nu=0.5), [*range(60), 7], 0, "1 duplicate row.*noise"),
        (gm.RBF(lengthscale=5), range(60), 0, "so alike.*raise noise"),
        (gm.Sigmoid(gamma=1), range(60), 0.01, "semidefinite"),
    ],
    ids=["duplicate", "smooth", "indefinite"],
)
def test_a_singular_matrix_is_refused_with_its_cause(kernel, rows, noise, cause, options):
    with pytest.raises((np.linalg.LinAlgError, gm.ConvergenceError), match=cause):
        gm.GaussianProcess(kernel, X[rows], Y[rows], noise=noise, **options)


def test_a_factorisation_that_succeeds_by_rounding_is_refused():
    x = np.array([[0.0], [3e-8]])
    np.linalg.cholesky(gm.RBF(lengthscale=1)(x))
    with pytest.raises(np.linalg.LinAlgError, match="so alike"):
        gm.GaussianProcess(gm.RBF(lengthscale=1), x, [0, 1], noise=0)


def assert_drawn_from(draws, means, covariance):
    """Whitened, they have mean 0 and covariance I, to within five standard errors."""
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - means).T)
    assert np.abs(white.mean(axis=1)).max() < 5 / np.sqrt(len(draws))
    assert np.abs(np.cov(white) - np.eye(len(means))).max() < 5 * np.sqrt(2 / len(draws))


@RANGES
def test_samples_at_few_points(options):
    gp = gm.GaussianProcess(KERNEL, X, Y, noise=NOISE, **options)
    assert_drawn_from(gp.sample(NEW[:20], samples=20_000), MEANS[:20], COVARIANCE[:20, :20])
    assert_array_equal(gp.sample(NEW[:3], seed=1), gp.sample(NEW[:3], seed=1))
    assert gp.sample(NEW[:3]).shape == (10, 3)
    assert (gp.sample(NEW[:3], seed=1) != gp.sample(NEW[:3], seed=2)).all()


def test_samples_at_more_points_than_their_covariance_allows():
    def rough(a, b):
        return oracle.matern(a, b, 0.5).astype(float)

    x, y, new = X[:60], Y[:60], X[60:400]
    gp = gm.GaussianProcess(gm.Matern(nu=0.5), x, y, noise=0.2, max_memory="6MB")
    _, means, covariance = posterior(x, y, new[:30], 0.2, kernel=rough)
    assert_drawn_from(gp.sample(new, samples=1000)[:, :30], means, covariance)


@pytest.mark.parametrize("rows", [300, 900], ids=["direct", "iterative"])
def test_it_keeps_to_max_memory(rows):
    x = np.random.default_rng(1).standard_normal((rows + 900, 2))

    def everything():
        gp = gm.GaussianProcess(gm.RBF(lengthscale=2), x[900:], x[900:, 0], 1.0, max_memory="4MB")
        gp.log_likelihood(), gp.predict(x[:900]), gp.sample(x[:900], 3), gp.sample(x[:60], 20)

    assert allocated(everything)[0] < 4e6


def test_it_keeps_a_snapshot_and_follows_labels():
    x, y = pd.DataFrame(X.copy(), columns=["a", "b"]), Y.copy()
    kernel = 1.5 * gm.Matern(nu=2.5, lengthscale=pd.Series({"b": 1.3, "a": 0.8}))
    gp = gm.GaussianProcess(kernel, x, y, noise=NOISE)
    x.iloc[:], y[:] = 0, 0
    assert gp.log_likelihood() == pytest.approx(LIKELIHOOD)
    assert_allclose(gp.predict(NEW.tolist(), variance=False), MEANS, atol=1e-10)
    with pytest.raises(ValueError, match="same columns"):
        gp.predict(x[["b", "a"]])


def test_integer_times_keep_their_digits():
    steps = np.arange(40)[:, None] ** 2 // 7 + np.arange(40)[:, None]
    found, wanted = (
        gm.GaussianProcess(gm.RBF(lengthscale=5), t, Y[:40].astype(np.float32)).predict(t + 1)
        for t in (steps + 1_700_000_000, steps.astype(float))
    )
    assert_allclose(found, wanted, atol=1e-12)


@pytest.mark.parametrize("rank", [None, 64])
@pytest.mark.parametrize("library", ["jax", "torch", "strict"])
def test_results_are_in_the_library_of_the_input(library, rank):
    xp = {"jax": jnp, "strict": array_api_strict}.get(library) or require_torch()
    x, y, new = (array.astype(np.float32) for array in (X[:100], Y[:100], NEW[:4]))
    likelihood, means, covariance = posterior(x, y, new, 0.5)
    gp = gm.GaussianProcess(KERNEL, xp.asarray(x), xp.asarray(y), noise=0.5, rank=rank)
    results = gp.log_likelihood(), *gp.predict(xp.asarray(new)), gp.sample(new[:2], 1)
    assert {(type(r), r.dtype) for r in results} == {(type(xp.asarray(x)), xp.asarray(x).dtype)}
    assert float(results[0]) == pytest.approx(likelihood, abs=0.2 if rank else 1e-5)
    assert_allclose(host(results[1]), means, atol=1e-5)
    assert_variances(host(results[2]), covariance.diagonal())


@RANGES
def test_a_pickle_is_small_public_and_gives_the_same_bits(options):
    gp = gm.GaussianProcess(KERNEL, X, Y, noise=NOISE, mean=1, seed=3, **options)
    stored = pickle.dumps(gp)
    assert len(stored) < 50_000
    assert private_names(gp) == []
    assert_array_equal(pickle.loads(stored).predict(NEW[:5]), gp.predict(NEW[:5]))
    assert pickle.loads(stored).log_likelihood() == gp.log_likelihood()


def test_no_new_points_and_one_old_one():
    gp = gm.GaussianProcess(KERNEL, X[:1], [2], noise=0.5)
    assert_allclose(gp.predict(X[:1]), [[1.5], [0.375]])
    assert np.shape(gp.predict(NEW[:0])) == (2, 0)
    assert gp.sample(NEW[:0]).shape == (10, 0)


def test_progress_goes_to_standard_error(capsys):
    gm.GaussianProcess(KERNEL, X, Y, progress=True, **ITERATIVE).predict(NEW[:5])
    out, err = capsys.readouterr()
    assert (out, err.count("100%")) == ("", 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kernel": dense}, "gramian kernel"),
        ({"X": X[:0], "y": Y[:0]}, "at least one row"),
        ({"X": np.stack([X, X])}, "takes no batch axes"),
        ({"X": da.from_array(X)}, "dense arrays on one device"),
        ({"y": Y[None]}, r"shape \(600,\)"),
        ({"trend": "quadratic"}, "'constant' or 'linear'"),
        ({"X": X[:, [0, 0]] + [0, 1], "trend": "linear"}, "mixture of the others"),
        ({"X": X[:2], "y": Y[:2], "trend": "linear"}, "more rows than features"),
        ({"y": Y * np.nan}, "y must be finite"),
        ({"y": jnp.full(600, jnp.nan)}, "must be finite"),
        ({"noise": -1}, "noise must be finite and not negative"),
        ({"noise": [1, 2]}, "one per row"),
        ({"mean": Y}, "one finite number"),
        ({"seed": None}, "seed"),
        ({"max_memory": "100kB"}, "too small"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gm.GaussianProcess(**{"kernel": KERNEL, "X": X, "y": Y, **changes})


def test_samples_cannot_be_traced():
    gp = gm.GaussianProcess(KERNEL, X[:9], Y[:9])
    with pytest.raises(TypeError, match="no derivatives"):
        jax.jit(gp.sample)(NEW)


def test_a_covariance_that_exceeds_max_memory_is_refused():
    gp = gm.GaussianProcess(KERNEL, X[:9], Y[:9], max_memory="2MB")
    with pytest.raises(MemoryError, match="fewer points"):
        gp.predict(X, covariance=True)


def test_new_points_have_no_batch_axes():
    with pytest.raises(ValueError, match="batch axes"):
        gm.GaussianProcess(KERNEL, X[:9], Y[:9]).predict(np.stack([NEW, NEW]))
