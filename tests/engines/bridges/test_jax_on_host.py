"""JAX arrays on the host's engines. Expected derivatives come from the plain formula."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.bridges import jax_on_host
from gramian._engines.host import compiled
from gramian._engines.host.compiled import jit
from tests import oracle
from tests.engine_fixtures import require_compiler
from tests.spies import spy

RANDOM = np.random.default_rng(0)
X, Y, V = (RANDOM.standard_normal(shape, np.float32) for shape in [(12, 3), (20, 3), (20, 2)])
WIDTH = np.float32(0.8)


@pytest.fixture(autouse=True)
def _every_size_on_a_cpu(monkeypatch):
    require_compiler()
    monkeypatch.setattr(jax_on_host, "_FEWEST_PAIRS", 0)
    with jax.default_device("cpu"):
        yield


def lazy(x, y, width, **options):
    return gm.RBF(lengthscale=width).lazy(x, y, **options)


def plain(x, y, width):
    return jnp.exp(-jnp.sum((x[:, None] - y[None]) ** 2, axis=2) / (2 * width**2))


USES = {
    "dense": (lambda K, v: K.to_dense(), lambda K, v: K),
    "product": (lambda K, v: K @ v, lambda K, v: K @ v),
    "logsumexp": (
        lambda K, v: K.logsumexp(log_weights=v[:, 0]),
        lambda K, v: jnp.log(K @ jnp.exp(v[:, 0])),
    ),
    "average": (lambda K, v: K.average(v), lambda K, v: K @ v / K.sum(axis=1, keepdims=True)),
    "topk": (lambda K, v: K.topk(2)[0], lambda K, v: jax.lax.top_k(K, 2)[0]),
}


def pair(name):
    ours, theirs = USES[name]
    return (
        lambda x, y, v, width: ours(lazy(x, y, width), v),
        lambda x, y, v, width: theirs(plain(x, y, width), v),
    )


def loss(function):
    return lambda *given: jnp.sum(jnp.sin(function(*given)))


def text(function, *given, platform="cpu"):
    return jax.jit(function).trace(*given).lower(lowering_platforms=(platform,)).as_text()


def assert_same(result, expected):
    for ours, theirs in zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", USES)
def test_values_and_gradients_eagerly_and_under_jit(name):
    (ours, theirs), given = pair(name), jax.device_put((X, Y, V, WIDTH))
    assert_same([ours(*given), jax.jit(ours)(*given)], [jax.jit(theirs)(*given)] * 2)
    gradient, expected = (jax.value_and_grad(loss(f), (0, 1, 2, 3)) for f in (ours, theirs))
    assert_same(jax.jit(gradient)(*given), jax.jit(expected)(*given))
    if name != "topk":
        assert text(gradient, *given).count("@gramian_on_host") == 2
        assert_same(gradient(*given), jax.jit(expected)(*given))


def test_the_engine_follows_the_call_and_the_platform():
    ours, given = pair("product")[0], (X, Y, V, WIDTH)
    assert lazy(jnp.asarray(X), Y, 1.0).plan.engine == "compiled"
    assert lazy(jnp.asarray(X), Y, 1.0, backend="jax").plan.engine == "xla"
    for platform in ("cuda", "tpu"):
        assert "gramian_on_host" not in text(jax.grad(loss(ours)), *given, platform=platform)
    forced = jax.jit(lambda x: lazy(x, Y, 1.0, backend="jax") @ V)
    oracle.assert_product(jax.export.export(forced)(X).call(X), oracle.rbf(X, Y), V)


def test_small_calls_stay_on_xla(monkeypatch):
    monkeypatch.undo()
    assert lazy(jnp.asarray(X), Y, 1.0).plan.engine == "xla"


TRANSFORMS = {
    "forward": lambda f: jax.jacfwd(f, (0, 3)),
    "reverse": lambda f: jax.jacrev(f, (1, 2)),
    "hessian": lambda f: jax.hessian(loss(f), 3),
    "reverse twice": lambda f: jax.grad(jax.grad(loss(f), 3), 0),
    "checkpoint": lambda f: jax.grad(loss(jax.checkpoint(f))),
    "vmap of widths": lambda f: (
        lambda x, y, v, w: jax.vmap(jax.value_and_grad(loss(f), 3), (None, None, None, 0))(
            x, y, v, w * jnp.arange(1.0, 4)
        )
    ),
    "vmap of vectors": lambda f: lambda x, y, v, w: jax.vmap(f, (None, None, 1, None))(x, y, v, w),
    "scan": lambda f: jax.grad(
        lambda x, *rest: jax.lax.scan(lambda x, _: (x + f(x, *rest)[:, :1], 0), x, length=2)[
            0
        ].sum()
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformations(name):
    ours, theirs = (jax.jit(TRANSFORMS[name](f))(X, Y, V, WIDTH) for f in pair("product"))
    assert_same(ours, theirs)


def test_an_eager_tangent_in_a_python_float():
    assert_same(*(jax.jvp(partial(f, X, Y, V), (0.8,), (1.0,)) for f in pair("product")))


def test_batches_eagerly():
    xs, ys = jnp.stack([X, X + 1]), jnp.stack([Y, 2 * Y])
    mapped = jax.vmap(lambda x, y: lazy(x, y, 1.0) @ V)(xs, ys)
    for result in (mapped, lazy(xs, ys, 1.0) @ V):
        oracle.assert_product(result[1], oracle.rbf(X + 1, 2 * Y), V)
    given, axes = (np.asarray(xs), Y, V, WIDTH), (0, None, None, None)
    assert_same(*(jax.grad(loss(jax.vmap(f, axes)), (0, 3))(*given) for f in pair("product")))


@pytest.mark.skipif(len(jax.devices("cpu")) < 4, reason="needs four devices")
def test_several_devices():
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:4], ("rows",))
    rows, expected = jax.P("rows"), oracle.rbf(X, Y)

    def product(x):
        return lazy(x, Y, 1.0) @ V

    spread = jax.device_put(X, jax.NamedSharding(mesh, rows))
    by_hand = jax.shard_map(product, mesh=mesh, in_specs=rows, out_specs=rows)
    for function in (product, jax.jit(product), jax.jit(by_hand)):
        oracle.assert_product(function(spread), expected, V)
    last = jax.devices("cpu")[3]
    assert product(jax.device_put(X, last)).devices() == {last}


def test_float64_survives_x64_being_off():
    wide = Y.astype(float) + 1e-9
    with jax.enable_x64(False):
        result = jax.jit(lambda width: lazy(wide, None, width).to_dense())(WIDTH)
        slope = jax.jit(jax.grad(lambda w: lazy(wide, None, w).sum().astype("float32")))(WIDTH)
    oracle.assert_entries(np.asarray(result), exact := oracle.rbf(wide, wide, WIDTH))
    assert result.dtype == np.float64
    assert np.isclose(slope, (exact * oracle.sqdist(wide, wide)).sum() / WIDTH**3, rtol=1e-5)


def test_a_traced_parameter_out_of_range_raises_nothing():
    ours, theirs = (jax.jit(lambda w, f=f: f(X, Y, V, w)) for f in pair("product"))
    for width in np.float32([np.nan, -0.8, np.inf]):
        assert_same(ours(width), theirs(width))
    assert np.isnan(ours(np.float32(0))).all()
    assert np.isnan(jax.jit(lambda gamma: gm.RBF(gamma=gamma).lazy(X, Y) @ V)(-1.0)).all()


def test_traced_parameters_have_the_arithmetic_of_arrays():
    class Rooted(gm.Radial):
        a: float

        def profile(self, r2, xp):
            return xp.exp(-r2 / self.a**2) + (self.a - 2) ** 0.5

    rooted = jax.jit(lambda a: Rooted(a=a).lazy(X.astype(a.dtype), Y).sum(axis=1))
    assert np.isnan(rooted(WIDTH)).all()
    with jax.enable_x64():
        np.testing.assert_allclose(rooted(1e200), len(Y) * 1e100)
    total = jax.jit(lambda gamma: gm.Laplacian(gamma=gamma).lazy(X, Y).logsumexp().sum())
    assert total(0.0) == pytest.approx(len(X) * np.log(len(Y)))
    assert not np.isfinite(jax.jit(jax.grad(lambda c: (gm.RBF(gamma=1) / c)(X, Y).sum()))(0.0))


def test_subnormal_numbers_are_not_flushed_on_the_host(monkeypatch):
    seen, prepare = [], compiled.prepare
    monkeypatch.setattr(
        compiled, "prepare", lambda job: seen.append(np.float32(1e-38) / 4 > 0) or prepare(job)
    )
    jax.jit(lambda x: lazy(x, Y, 1.0) @ V)(X).block_until_ready()
    assert seen == [True]


def test_a_profile_that_calls_jax_stays_on_xla():
    class Own(gm.Radial):
        def profile(self, r2, xp):
            return xp.exp(-r2 / 2)

    class Foreign(gm.Radial):
        def profile(self, r2, xp):
            return xp.exp(-r2 * jnp.sqrt(0.25))

    for kernel, is_bridged in ((Own(), True), (Foreign(), False)):

        def product(x, kernel=kernel):
            return kernel.lazy(x, Y) @ V

        assert ("gramian_on_host" in text(product, X)) == is_bridged
        oracle.assert_product(jax.jit(product)(X), oracle.rbf(X, Y), V)


def test_a_tolerance_works_under_jit(monkeypatch):
    from gramian._engines.drivers.approximating import rows

    x = RANDOM.uniform(size=(300, 1)).astype(np.float32)
    jobs = spy(monkeypatch, rows, "approximation_of")
    with overridden(approximation="grid"):
        result = jax.jit(lambda x: lazy(x, None, 0.3, tolerance=1e-4) @ x)(x)
    np.testing.assert_allclose(result, oracle.rbf(x, x, 0.3) @ x, rtol=1e-3)
    assert len(jobs) == 1


def test_the_median_under_jit():
    x = RANDOM.standard_normal((300, 2), np.float32)
    expected = np.median(np.sqrt(oracle.sqdist(x, x))[np.triu_indices(300, 1)])
    assert np.isclose(jax.jit(gm.median_distance)(x), expected, rtol=1e-5)
    assert "stablehlo.sort" not in text(gm.median_distance, x)


def test_a_program_outlives_its_kernel_and_runs_in_many_threads():
    kernel = gm.Matern(nu=1.5, lengthscale=0.77)
    program = jax.jit(lambda x, k=kernel: k.lazy(x, Y) @ V).lower(X).compile()
    del kernel
    jit._kept.clear()
    jax.clear_caches()
    gc.collect()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda shift: np.asarray(program(X + shift)), range(8)))
    for shift, result in enumerate(results):
        oracle.assert_product(result, oracle.matern(X + shift, Y, 1.5, 0.77), V)


def test_an_exception_on_the_host_is_an_error(monkeypatch):
    program = jax.jit(lambda x: lazy(x, Y, 1.0) @ V)
    with monkeypatch.context() as patch:
        patch.setattr(compiled, "prepare", lambda job: 1 / 0)
        with pytest.raises(Exception, match="gramian, on the host: ZeroDivisionError"):
            program(X).block_until_ready()
    oracle.assert_product(program(X), oracle.rbf(X, Y), V)


PROCESS = """
import sys, jax, numpy as np, gramian as gm
x = np.zeros((1024, 1), np.float32)
for width in map(float, sys.argv[1:]):
    total = jax.jit(lambda x: gm.RBF(lengthscale=width).lazy(x, x + 1).sum())(x)
    assert np.isclose(total, 1024**2 * np.exp(-0.5 / width**2), rtol=1e-4)
step = lambda _, x: x + 0 * gm.RBF(gamma=1).lazy(x).sum(axis=1)[:, None]
unfinished = jax.jit(lambda x: jax.lax.fori_loop(0, 10**6, step, x))(x)
"""


def test_processes_share_a_cache_and_exit_in_the_middle_of_a_program(tmp_path):
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    stored = []
    for widths in (["1", "2"], ["2", "1"]):
        command = [sys.executable, "-c", PROCESS, *widths]
        subprocess.run(command, env=os.environ | settings, check=True, timeout=300)
        stored.append({path.name for path in tmp_path.iterdir()})
    assert stored[0] == stored[1] != set()
