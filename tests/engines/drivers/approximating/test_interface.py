"""Which calls are approximated, what is kept between them, and what the plan says."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from scipy.stats import gaussian_kde

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.drivers.approximating import boxes, translations
from tests.allocations import allocated
from tests.engines.drivers.approximating.cases import forced

RBF, MATERN = gm.RBF(lengthscale=0.5), gm.Matern(nu=0.5, lengthscale=0.5)
MANY = np.random.default_rng(0).standard_normal((60_000, 4))
X, V = MANY[:6000, :2].copy(), MANY[:6000, 3].copy()


class Unrecordable(gm.Radial):
    def profile(self, r2, xp):
        return xp.exp(-r2) + 0 * r2.shape[0]


@pytest.fixture
def two_threads():
    """The choice weighs a search on one thread against the exact product on all."""
    with overridden(threads=2):
        yield


@pytest.mark.parametrize(("kernel", "engine"), [(RBF, "grid"), (MATERN, "tree")])
def test_the_plan_picks_a_method_where_at_most_three_features_count(kernel, engine, two_threads):
    plan = kernel.on([3, 1]).lazy(MANY, tolerance=1e-6).plan
    assert (plan.engine, plan.notes[0][:12]) == (engine, "within 1e-06")
    assert "tile" not in str(plan)
    assert kernel.on([3, 1]).lazy(MANY).plan.engine == "compiled"


@pytest.mark.parametrize(
    ("kernel", "points", "options", "reason"),
    [
        (RBF, X[:500], {}, "faster"),
        (RBF, MANY, {}, "4 features count"),
        (gm.Periodic(period=2.0), MANY[:, :1], {}, "not one of the Euclidean"),
        (Unrecordable(lengthscale=1.0), MANY[:, :1], {}, "the profile reads"),
        (RBF, MANY[:, :2], {"tolerance": 1e-14}, "tolerance below"),
        (RBF, MANY[:, :2], {"backend": "numpy"}, "compiled engine"),
        (RBF, MANY[:, :2], {"max_memory": "1MB"}, "max_memory"),
        (RBF, MANY[:, :2], {"backend": "jax"}, "only large matrices on the compiled engine"),
        (RBF, scipy.sparse.csr_array(MANY[:, :2]), {}, "sparse"),
    ],
)
def test_the_plan_says_why_it_is_exact(kernel, points, options, reason, two_threads):
    notes = kernel.lazy(points, **{"tolerance": 1e-6, **options}).plan.notes
    assert any(note.startswith("exact, since") and reason in note for note in notes)


@pytest.mark.parametrize("value", [0, 1, -1e-3, float("nan"), "1e-6", True, [1e-6]])
def test_a_bad_tolerance_is_refused(value):
    with pytest.raises(ValueError, match="tolerance must be a number between 0 and 1"):
        RBF.lazy(X, tolerance=value)


def test_entries_and_neighbours_stay_exact():
    matrix, exact = forced("grid", RBF, X[:300], tolerance=0.1), RBF.lazy(X[:300])
    np.testing.assert_allclose(matrix.to_dense(), exact.to_dense(), atol=1e-13, rtol=0)
    np.testing.assert_array_equal(matrix.topk(3), exact.topk(3))


@pytest.mark.parametrize("method", ["grid", "tree"])
def test_a_matrix_keeps_its_points_and_its_bits(method):
    x = X.copy()
    matrix = forced(method, RBF, x)
    x[:] = 0
    matrix @ (np.abs(X[:, 0]) > 3)  # which needs a lower floor
    first = forced(method, RBF, X) @ V
    np.testing.assert_array_equal(matrix @ V, first)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(matrix)) @ V, first)


def test_a_tree_is_built_once_and_a_reference_set_is_sorted_once(monkeypatch):
    calls = []
    for owner, name in (boxes.Curve, "__init__"), (translations.Translations, "_tried"):
        method = getattr(owner, name)

        def counting(*args, original=method, name=name):
            calls.append(name)
            return original(*args)

        monkeypatch.setattr(owner, name, counting)
    reference = gm.Points(X)
    matrix = forced("tree", MATERN, X + 0.01, reference)
    matrix @ V
    first = calls.copy()
    calls.clear()
    matrix @ np.abs(V)
    assert calls == []
    forced("tree", MATERN, X - 0.01, reference) @ V
    assert (first.count("__init__"), calls.count("__init__")) == (2, 1)
    assert calls.count("_tried") < first.count("_tried") / 4


def test_products_logs_and_averages_in_turn_search_once_each(monkeypatch):
    matrix = forced("tree", MATERN, X[:, :1])
    first = matrix @ V, matrix.logsumexp(), matrix.average(V)
    monkeypatch.delattr("gramian._engines.drivers.approximating.tree.cheapest")
    np.testing.assert_array_equal((matrix @ V, matrix.logsumexp(), matrix.average(V)), first)


def test_a_profile_that_reads_outside_state_is_not_served_from_a_stale_tree():
    rate = [1.0]

    class Reading(gm.Radial):
        def profile(self, r2, xp):
            return xp.exp(-rate[0] * r2)

    matrix = forced("tree", Reading(lengthscale=1.0), X[:, :1])
    matrix.sum(1)
    rate[0] = 1.01
    exact = gm.RBF(gamma=1.01).lazy(X[:, :1]).sum(1)
    assert np.abs(matrix.sum(1) - exact).max() <= 1e-6 * exact.max()


@pytest.mark.parametrize("method", ["grid", "tree"])
@pytest.mark.parametrize("convert", [np.float32, np.asfortranarray, lambda x: (3 * x).astype(int)])
def test_any_dtype_and_layout(method, convert):
    x, v = convert(X), V.astype(np.float32)
    result, exact = forced(method, RBF, x, tolerance=1e-4, progress=True) @ v, RBF.lazy(x) @ v
    assert result.dtype == exact.dtype
    assert np.abs(result - exact).max() <= 1e-4 * (RBF.lazy(x) @ np.abs(v)).max()


@pytest.mark.parametrize("batched_columns", [False, True])
def test_each_member_of_a_batch_keeps_the_bound_of_its_own_rows(batched_columns):
    x, y = np.stack([X, X + 7]), np.stack([X, X]) if batched_columns else X
    matrix = forced("grid", RBF, x, y)
    errors, sizes = abs(matrix @ V - RBF.lazy(x, y) @ V), RBF.lazy(x, y) @ abs(V)
    assert matrix.plan.engine == "grid"
    assert (errors.max(axis=1) <= 1e-6 * sizes.max(axis=1)).all()


def test_an_image_that_is_mostly_empty_gets_a_grid(two_threads):
    pixels = np.stack(np.meshgrid(*[np.linspace(-30, 30, 240)] * 2), axis=-1).reshape(-1, 2)
    assert RBF.lazy(pixels, MANY[:, :2], tolerance=1e-6).plan.engine == "grid"


def test_a_sparse_operand():
    v = scipy.sparse.random_array((6000, 20), density=0.1, random_state=0)
    exact = RBF.lazy(X) @ v.toarray()
    assert 0 < np.abs(forced("grid", RBF, X) @ v - exact).max() <= 1e-6 * exact.max(axis=0).min()


@pytest.mark.parametrize(("kernel", "budget"), [(RBF, 9e6), (MATERN, 4e7)])
def test_max_memory_holds(kernel, budget, two_threads):
    x, v = MANY[:, :2], np.tile(MANY, 2)
    plan = kernel.lazy(x, tolerance=1e-5, max_memory=budget).plan
    peak, result = allocated(lambda: kernel.lazy(x, tolerance=1e-5, max_memory=budget) @ v)
    assert plan.engine in ("grid", "tree")
    assert peak - result.nbytes - x.nbytes <= budget  # beside the snapshot


def test_densities_and_discrepancies():
    queries = np.vstack([X[:2000] * 1.5, [[30.0, 0]]])
    with overridden(approximation="grid"):
        logs = gm.kde_logpdf(queries, X, tolerance=1e-5)
        discrepancy = gm.mmd2(RBF, X, X + 0.1, tolerance=1e-6)
    assert 1e-12 < np.abs(logs[-300:] - gaussian_kde(X.T).logpdf(queries[-300:].T)).max() <= 1e-5
    assert 1e-15 < abs(discrepancy - gm.mmd2(RBF, X, X + 0.1)) <= 4e-6
