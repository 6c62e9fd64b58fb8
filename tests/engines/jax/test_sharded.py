import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import gramian as gm
from tests import datasets, oracle

X, Y = datasets.points("offset", 12, 7, 2, np.float32)
KERNEL = gm.RBF(lengthscale=1)


def spread(array, kind=AxisType.Explicit):
    mesh = jax.make_mesh((4,), ("rows",), (kind,), devices=jax.devices("cpu")[:4])
    return jax.device_put(array, NamedSharding(mesh, P("rows")))


def assert_row_sharded(result):
    assert {len(shard.data) for shard in result.addressable_shards} == {len(result) // 4}


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
def test_rows_follow_x(kind):
    x, exact = spread(X, kind), oracle.rbf(X, X)
    matrix = KERNEL.lazy(x)
    dense, product = matrix.to_dense(), jax.jit(lambda matrix, v: matrix @ v)(matrix, x)
    oracle.assert_entries(dense, exact)
    np.testing.assert_array_equal(dense, np.asarray(dense).T)
    oracle.assert_product(product, exact, X)
    assert_row_sharded(dense)
    assert_row_sharded(product)
    assert "4 devices" in matrix.plan.notes[-1]


def test_each_device_skips_its_own_part_of_the_diagonal():
    matrix, logs = KERNEL.lazy(spread(X)), -oracle.sqdist(X, X) / 2 - np.diag([np.inf] * 12)
    oracle.assert_logsumexp(matrix.logsumexp(skip_diagonal=True), logs)
    np.testing.assert_array_equal(matrix.topk(2, True)[1], np.argsort(-logs)[:, :2])
    np.testing.assert_array_equal(matrix.diagonal(), 1)


@pytest.mark.parametrize(
    ("kind", "transposed"), [(AxisType.Auto, False), (AxisType.Explicit, True)]
)
def test_gradients(kind, transposed):
    def total(kernel, x, y):
        return kernel.lazy(y, x).sum() if transposed else kernel.lazy(x, y).sum()

    x = spread(X, kind)
    with jax.set_mesh(x.sharding.mesh):
        by_kernel, by_x, by_y = jax.jit(jax.grad(total, (0, 1, 2)))(KERNEL, x, Y)
    exact = oracle.rbf(X, Y)
    pulls = exact[..., None] * (X[:, None].astype(oracle.LONG) - Y)
    oracle.assert_within(by_x, -pulls.sum(1), 1e-5)
    oracle.assert_within(by_y, pulls.sum(0), 1e-5)
    oracle.assert_within(by_kernel.lengthscale, (exact * oracle.sqdist(X, Y)).sum(), 1e-4)


def test_a_device_that_is_asked_for_takes_all_the_rows():
    device = jax.devices("cpu")[2]
    result = KERNEL(spread(X), Y, device=device)
    assert result.devices() == {device}
    oracle.assert_entries(result, oracle.rbf(X, Y))


def test_a_parameter_on_one_device_joins_the_mesh():
    lengthscale = jax.device_put(np.float32(2), jax.devices("cpu")[1])
    oracle.assert_entries(gm.RBF(lengthscale=lengthscale)(spread(X), Y), oracle.rbf(X, Y, 2))


def test_a_sharded_batch_is_mapped_inside_a_shard_map():
    batch = spread(X.reshape(4, 3, 2))
    each = jax.vmap(lambda x: KERNEL(x, Y))
    dense = jax.shard_map(each, mesh=batch.sharding.mesh, in_specs=P("rows"), out_specs=P("rows"))
    oracle.assert_entries(jax.jit(dense)(batch), oracle.rbf(X, Y).reshape(4, 3, 7))


def test_inside_a_callers_own_shard_map():
    x, y = datasets.points("clusters", 12, 7, 20, np.float32)
    sums = jax.shard_map(
        lambda rows: KERNEL.lazy(rows, y).sum(axis=1),
        mesh=spread(x).sharding.mesh,
        in_specs=P("rows"),
        out_specs=P("rows"),
    )
    oracle.assert_product(jax.jit(sums)(spread(x)), oracle.rbf(x, y), np.ones(7))


WORKER = """
import sys
import jax, numpy as np
from jax.sharding import NamedSharding, PartitionSpec as P
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 1)
address, rank = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address,
                           cluster_detection_method="deactivate", initialization_timeout=60)
import gramian as gm
mesh = jax.make_mesh((2,), ("rows",))
mine = np.full((3, 1), rank, np.float32)
x = jax.make_array_from_process_local_data(NamedSharding(mesh, P("rows")), mine)
kernel = gm.RBF(lengthscale=1)
sums = kernel.lazy(x).sum(axis=1, skip_diagonal=True)
with jax.set_mesh(mesh):
    gradient = jax.jit(jax.grad(lambda k, x: k.lazy(x).sum()))(kernel, x)
print(*sums.addressable_data(0).tolist(), float(gradient.lengthscale))
"""


def test_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    commands = [[sys.executable, "-c", WORKER, address, rank] for rank in "01"]
    workers = [subprocess.Popen(line, stdout=subprocess.PIPE, text=True) for line in commands]
    try:
        outputs = [worker.communicate(timeout=120)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0]
    for output in outputs:
        numbers = [float(word) for word in output.splitlines()[-1].split()]
        np.testing.assert_allclose(numbers, [2 + 3 * 0.60653066] * 3 + [9 * 1.21306132], rtol=1e-6)
