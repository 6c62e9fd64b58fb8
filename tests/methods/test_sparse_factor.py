from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramian as gm
from gramian._methods.gaussian.model import strategy_for
from gramian._methods.gaussian.search import guide
from gramian._methods.solver import trial
from gramian._methods.solver.neighbourhoods import BLOCK, Neighbourhoods
from gramian._methods.solver.sparse_factor import SparseFactor
from gramian._methods.solver.stacks import Stacks
from gramian._methods.solver.strategy import Rung, Strategy
from tests import oracle
from tests.allocations import allocated
from tests.methods.gaussian.cases import assert_variances, posterior

RANDOM = np.random.default_rng(0)
# A wide map with a town on it, and an odd number of rows.
X, NEW = np.split(RANDOM.uniform(0, 12, (701, 2)) * RANDOM.choice([0.2, 1], (701, 1)), [601])
Y = np.sin(X).sum(axis=1) + 0.3 * RANDOM.standard_normal(len(X))
KERNEL, NOISE = gm.Matern(nu=1.5, lengthscale=1), np.linspace(0.05, 0.2, len(X))


def dense(x, y, lengthscale=1):
    return oracle.matern(x, y, 1.5, lengthscale).astype(float)


A = dense(X, X) + np.diag(NOISE)


def vecchia(matrix, sets):
    """P⁻¹: that of each set, less that of its neighbours."""
    inverse = np.zeros_like(matrix)
    for rows in sets:
        for sign, chosen in ((1, rows), (-1, rows[:-BLOCK])):
            among = np.ix_(chosen[chosen >= 0], chosen[chosen >= 0])
            inverse[among] += sign * np.linalg.inv(matrix[among])
    return inverse


@pytest.fixture(params=[0, 24], ids=["alone", "on a low rank"])
def rank(request, monkeypatch):
    """So few rows would be factorised."""
    monkeypatch.setattr(trial, "tried", lambda *_: (Rung(request.param, neighbours=64),))
    return request.param


@pytest.mark.parametrize("features", [1, 2, 4])
@pytest.mark.parametrize("size", [3, 64, 129, 600])
def test_each_point_has_one_block_whose_neighbours_are_earlier_and_near(size, features):
    x = np.random.default_rng(size).standard_normal((size, features)) * 1e150
    sets = Neighbourhoods(KERNEL.lazy(x)).sets(128)
    own = sets[:, -BLOCK:].ravel()
    assert_array_equal(np.sort(own[:size]), np.arange(size))
    assert (own[size:] == -1).all()
    for block, rows in enumerate(sets[1:], 1):
        near, earlier = rows[:-BLOCK][rows[:-BLOCK] >= 0], own[: block * BLOCK]
        assert len(set(near)) == len(near) == min(128, len(earlier))
        assert np.isin(near, earlier).all()
        gaps = np.linalg.norm(x[earlier, None] - x[rows[-BLOCK:][rows[-BLOCK:] >= 0]], axis=2)
        assert earlier[gaps.min(axis=1).argmin()] in near


@pytest.mark.parametrize("row", [0, -1])
def test_an_outlier_leaves_the_blocks_compact(row):
    x = np.random.default_rng(0).uniform(size=(1024, 2))
    x[row, 0] = 1e20
    blocks = x[Neighbourhoods(KERNEL.lazy(x)).sets(32)[:, -BLOCK:]]
    assert np.ptp(blocks[..., 1], axis=1).max() < 0.7


@pytest.mark.parametrize("backend", [None, "numpy"])
def test_it_is_vecchias_approximation(backend):
    matrix, identity = KERNEL.lazy(X, backend=backend), np.eye(len(X))
    sets = Neighbourhoods(matrix).sets(32)
    factor, wanted = SparseFactor(Stacks(matrix, NOISE), sets), vecchia(A, sets)
    assert_allclose(factor.solve(identity), wanted, atol=1e-10)
    assert_allclose(factor.diagonal(), wanted.diagonal())
    assert factor.log_determinant() == pytest.approx(-np.linalg.slogdet(wanted)[1], rel=1e-11)
    root = factor.draws(identity)
    assert_allclose(root.T @ wanted @ root, identity, atol=1e-10)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-6), (np.float32, 1e-3)])
def test_it_solves_in_few_steps(rank, dtype, rtol):
    solution, info = gm.solve(KERNEL.lazy(X.astype(dtype)), Y.astype(dtype), NOISE)
    assert solution.dtype == dtype
    assert np.linalg.norm(A @ solution - Y) <= 1.1 * rtol * np.linalg.norm(Y)
    assert 0 < info.iterations < gm.solve(KERNEL.lazy(X), Y, NOISE, rtol=rtol, rank=24)[1][0] / 4


def test_repeated_rows_with_no_ridge(rank):
    x, y = np.tile(X[:100], (2, 1)), np.tile(Y[:100], 2)
    assert_allclose(dense(x, x) @ gm.solve(KERNEL.lazy(x), y)[0], y, atol=1e-4)


def test_an_indefinite_kernel_is_named_as_the_cause(rank):
    with pytest.raises((np.linalg.LinAlgError, gm.ConvergenceError), match="semidefinite"):
        gm.solve(gm.Sigmoid(gamma=1).lazy(X), Y, 0.01)


def test_the_process_is_exact(rank):
    new = np.r_[NEW, X[:2], X[:2], [[100, 100]]]
    process = gm.GaussianProcess(KERNEL, X, Y, NOISE)
    likelihood, mean, covariance = posterior(X, Y, new, NOISE, kernel=dense)
    value, error = process.log_likelihood(return_error=True)
    assert abs(value - likelihood) < 4 * error < 2e-3 * len(X)
    assert_allclose(process.predict(new, variance=False), mean, atol=1e-4)
    assert_variances(process.predict(new)[1], covariance.diagonal())
    assert_variances(process.predict(new[:1])[1], covariance.diagonal()[:1])


@pytest.mark.parametrize("rank", [0], indirect=True)
def test_the_error_of_three_probes_is_their_real_scatter(rank, monkeypatch):
    monkeypatch.setattr("gramian._methods.gaussian.evidence._MANY_ROWS", 0)
    matrix = KERNEL.lazy(X[:400])
    values, errors = np.transpose([gm.logdet(matrix, 0.5, seed=seed) for seed in range(25)])
    scores = (values - np.linalg.slogdet(dense(X[:400], X[:400]) + 0.5 * np.eye(400))[1]) / errors
    assert abs(scores.mean()) < 3 / np.sqrt(len(scores))
    assert 0.6 < scores.std() < 1.4


def test_a_bad_point_in_a_tensor_spoils_only_its_own_variance(rank):
    new = pytest.importorskip("torch").tensor(np.r_[NEW[:3], [[np.nan, 0], [0, np.inf]]])
    found = gm.GaussianProcess(KERNEL, X, Y, NOISE).predict(new)[1].numpy()
    assert_variances(found[:3], posterior(X, Y, NEW[:3], NOISE, kernel=dense)[2].diagonal())
    assert np.isnan(found[3:]).all()


def test_gradients_on_tensors(rank):
    torch = pytest.importorskip("torch")

    def exact(x, lengthscale, noise):
        s = 3**0.5 * torch.cdist(x, x, compute_mode="donot_use_mm_for_euclid_dist") / lengthscale
        covariance = (1 + s) * torch.exp(-s) + torch.diag(noise)
        return torch.distributions.MultivariateNormal(0 * noise, covariance).log_prob(y)

    def ours(x, lengthscale, noise):
        kernel = gm.Matern(nu=1.5, lengthscale=lengthscale)
        return gm.GaussianProcess(kernel, x, y, noise).log_likelihood()

    y, inputs = (
        torch.tensor(Y),
        [torch.tensor(a, requires_grad=True) for a in (X, np.ones(()), NOISE)],
    )
    found, wanted = (torch.autograd.grad(f(*inputs), inputs) for f in (ours, exact))
    for a, b in zip(found, wanted, strict=True):
        assert (a - b).norm() < 0.03 * b.norm()


@pytest.mark.parametrize("backend", [None, "numpy"])
def test_the_guide_has_the_factors_deviance_and_its_slopes(backend):
    x, columns, noise = X[:300], np.c_[Y, X[:, 0]][:300], NOISE[:300]
    matrix = (1.0 * KERNEL).lazy(x, backend=backend)
    sets = Neighbourhoods(matrix).sets(32)

    def deviance(logs):
        variance, lengthscale, factor = np.exp(logs)
        inverse = vecchia(variance * dense(x, x, lengthscale) + factor * np.diag(noise), sets)
        return np.vdot(columns, inverse @ columns) - np.linalg.slogdet(inverse)[1]

    value, *found = guide.deviance(Stacks(matrix, noise), sets, noise, columns)
    slopes = [(deviance(nudge) - deviance(-nudge)) / 2e-5 for nudge in 1e-5 * np.eye(3)]
    assert value == pytest.approx(deviance(np.zeros(3)), rel=1e-10)
    assert_allclose(np.sort(found), np.sort(slopes), rtol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "features", "room", "is_sparse", "has_rank"),
    [
        (gm.Matern(nu=1.5, lengthscale=0.01), 2, 1 << 31, True, False),
        (gm.Matern(nu=1.5, lengthscale=0.01), 2, 1 << 22, False, True),
        (gm.RBF(lengthscale=2), 2, 1 << 31, False, True),
        (gm.Matern(nu=1.5, lengthscale=1), 20, 1 << 31, False, True),
    ],
    ids=["rough and wide", "no room", "smooth", "many features"],
)
def test_the_trial_chooses(kernel, features, room, is_sparse, has_rank):
    x = np.random.default_rng(0).uniform(size=(8000, features))
    strategy = Strategy((Rung(256),), None, 1e-6, 1000, True, room=room)
    first = trial.tried(strategy, kernel.lazy(x), np.full(len(x), 0.01), lambda: False)[0]
    assert (first.neighbours > 0, first.rank > 0) == (is_sparse, has_rank)


def test_a_likelihood_of_5000_rows_is_factorised():
    matrix = KERNEL.lazy(np.linspace(0, 1000, 5000)[:, None])
    strategy = strategy_for(matrix, "noise", seed=0)
    assert trial.tried(strategy, matrix, np.full(5000, 0.1), lambda: False) == (Rung(None),)


def test_a_process_on_a_wide_map_keeps_to_max_memory():
    x, new = np.split(np.random.default_rng(0).uniform(0, 60, (5200, 2)), [5000])

    def run():
        process = gm.GaussianProcess(KERNEL, x, np.sin(x[:, 0]), max_memory="60MB")
        return process.log_likelihood(), process.predict(new)

    with mock.patch.object(
        SparseFactor, "draws", autospec=True, side_effect=SparseFactor.draws
    ) as draws:
        assert allocated(run)[0] < 60e6
    assert draws.called
