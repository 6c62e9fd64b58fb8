"""Under `vmap` the members of a batch share one budget, in any order of transformations."""

import jax
import numpy as np
import pytest

import gramian as gm
from gramian._core.options import overridden
from tests import datasets, oracle
from tests.engine_fixtures import FORMS

KERNEL = gm.RBF(lengthscale=1)


def total(x):
    with overridden(**FORMS["xla-gpu"]):
        return KERNEL.lazy(x, max_memory="40MB").sum()


def nearest(x):
    with overridden(**FORMS["xla-gpu"]):
        return gm.knn(x, k=1, max_memory="40MB")[0]


@pytest.mark.parametrize(
    "function",
    [
        jax.vmap(jax.jit(total)),
        lambda x: jax.vmap(jax.vmap(total))(x.reshape(8, 8, -1, 2)),
        jax.vmap(jax.jit(jax.grad(total))),
        jax.grad(lambda x: jax.vmap(total)(x).sum()),
        lambda x: jax.vmap(lambda move: jax.jvp(jax.grad(total), (x[0],), (move,))[1])(x),
        jax.vmap(nearest),
    ],
    ids=["jit", "nested", "of a gradient", "under a gradient", "Hessian products", "knn"],
)
def test_a_batch_keeps_to_the_budget(function):
    batch = jax.ShapeDtypeStruct((64, 2048, 2), np.float32)
    # One tile for each member would take 180 MB.
    assert jax.jit(function).lower(batch).compile().memory_analysis().temp_size_in_bytes < 60e6


def assert_sums_and_slopes(x):
    each = jax.value_and_grad(lambda x: KERNEL.lazy(x, max_memory="100kB").sum())
    for value, slope, points in zip(*jax.device_get((*jax.jit(jax.vmap(each))(x), x)), strict=True):
        matrix = oracle.rbf(points, points)
        oracle.assert_within(value, matrix.sum(), 1e-5 * matrix.sum())
        oracle.assert_within(
            slope, 2 * (matrix[..., None] * (points - points[:, None])).sum(1), 1e-4
        )


def test_members_run_in_groups_and_keep_their_order():
    assert_sums_and_slopes(datasets.points("normal", 7 * 20, 1, 2, "f")[0].reshape(7, 20, 2))


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_a_batch_that_is_divided_among_devices(kind):
    x = datasets.points("normal", 8 * 40, 1, 2, np.float32)[0].reshape(8, 40, 2)
    mesh = jax.make_mesh((2, 2), ("members", "other"), (kind, kind), devices=jax.devices("cpu"))
    divided = jax.device_put(x, jax.NamedSharding(mesh, jax.P("members")))
    with jax.set_mesh(mesh):
        assert_sums_and_slopes(divided)
