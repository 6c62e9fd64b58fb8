import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from gramian._core.options import overridden
from gramian._core.statistics import SquaredDistance
from gramian._engines.jax import direct, repair
from tests import datasets, oracle
from tests.engine_fixtures import FORMS

EACH_FORM = pytest.mark.parametrize(("forms", "features"), [("xla", 12), ("xla-gpu", 810)])


@EACH_FORM
def test_squared_distances_keep_their_relative_accuracy(forms, features):
    for kind in datasets.KINDS:
        for magnitude in (1e-12, 1, 1e9):  # far outside float16's range
            x = np.concatenate(datasets.points(kind, 30, 29, features, np.float32)) * magnitude
            with overridden(**FORMS[forms], tile=(40, 40)):
                result = gm.sqdist(x, backend="jax")
            exact = oracle.sqdist(x, x)
            oracle.assert_within(result, exact, 1e-4 * exact)
            np.testing.assert_array_equal(result, result.T)


@pytest.mark.parametrize("poison", [np.nan, np.inf, 3e38])
@EACH_FORM
def test_a_bad_row_spoils_only_its_own_entries(forms, features, poison):
    x = np.concatenate(datasets.points("offset", 30, 29, features, np.float32))
    exact, good = oracle.sqdist(x[1:-1], x[1:-1]), np.s_[1:-1, 1:-1]
    x[0, 3] = x[-1] = poison  # the first is sampled for the centre, the last repeated as padding
    with overridden(**FORMS[forms], tile=(40, 40)):
        result = np.asarray(gm.sqdist(jnp.asarray(x)))
    oracle.assert_within(result[good], exact, 1e-4 * exact)
    assert not np.isfinite(result[0, 1:-1]).any()


def test_few_close_pairs_are_redone_alone_and_many_together():
    x, y = datasets.points("normal", 9, 70, 40, np.float32)
    exact, stale = oracle.sqdist(x, y), np.full((9, 70), -1, np.float32)
    repaired = jax.jit(repair.repaired, static_argnums=2)
    statistic = SquaredDistance()

    def redo(risky):
        return repaired(stale, risky, statistic, x, y)

    risky = np.random.default_rng(0).random((9, 70)) < 0.1
    risky[0], risky[1, [0, -1]] = False, True
    oracle.assert_within(redo(risky), np.where(risky, exact, -1), 1e-5)
    risky[2] = True
    oracle.assert_within(redo(risky), exact, 1e-5)


def test_vmap_repairs_only_the_members_that_need_it():
    kinds = "normal", "duplicates", "clusters"
    x, y = map(np.stack, zip(*(datasets.points(k, 20, 31, 12, "f") for k in kinds), strict=True))
    for result, a, b in zip(jax.vmap(gm.Matern(nu=0.5))(x, y), x, y, strict=True):
        oracle.assert_entries(result, oracle.matern(a, b, 0.5))


@pytest.mark.parametrize("kernel", [gm.Linear(), gm.Laplacian(gamma=1e-4)])
def test_long_sums_over_features_do_not_stall(kernel):
    x = np.full((2, 100_000), 0.1, np.float32)
    x[1] = 0.2
    exact = oracle.dot(x, x) if kernel == gm.Linear() else oracle.laplacian(x, x, 1e-4)
    oracle.assert_within(jax.jit(kernel)(x), exact, 1e-5 * exact)


def test_a_wide_direct_tile_needs_no_cube():
    points = jax.ShapeDtypeStruct((256, 500), np.float32)
    compiled = jax.jit(lambda x, y: direct.between(SquaredDistance(), x, y)).lower(points, points)
    assert compiled.compile().memory_analysis().temp_size_in_bytes < 256 * 256 * 500 * 4 / 20
