"""Statistics and embeddings that no engine has heard of are right on every engine and driver."""

from dataclasses import dataclass
from typing import Any

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse import csr_array

import gramian as gm
from gramian._core.embeddings import Circle, Embedding
from gramian._core.options import overridden
from gramian._core.statistics import Dot, Manhattan, SquaredDistance, Statistic
from gramian._kernels.families import Elementary
from tests import oracle
from tests.engine_fixtures import host
from tests.engines.jax.fused.jobs import needs_mosaic

pytestmark = pytest.mark.one_xla_form

RANDOM = np.random.default_rng(0)
# Nineteen features leave a ragged block on XLA.
X, Y = (RANDOM.random((n, 19)) * (RANDOM.random((n, 19)) < 0.6) for n in (37, 50))
V = RANDOM.standard_normal(50)


@dataclass(frozen=True, eq=False)
class Affinity(Statistic):
    """Signed, not homogeneous, not 0 at 0, and with a setting of its own."""

    offset: float = 0.0

    def contribution(self, x, y, scale, xp):
        return (1 / (1 + scale * (x + y)) - self.offset) / 8


class Saturating(SquaredDistance):
    """A distance, but with nothing else that its parent has."""

    is_distance = True

    def contribution(self, x, y, scale, xp):
        square = ((x - y) * scale) ** 2
        return square / (1 + square)


class Lifted(Dot):
    def contribution(self, x, y, scale, xp):
        return (x * y + 1) / 32


@dataclass(frozen=True, eq=False)
class Bend(Embedding):
    """Fills zeros in, mixes features, and changes their number."""

    rate: Any

    numbers = ("rate",)

    def __call__(self, points, xp):
        return xp.cos(self.rate * (points[:, 1:] + points[:, :-1]))

    def width(self, features):
        return features - 1


class Shifted(Circle):
    def __call__(self, points, xp):
        return xp.concat([points + self.period, points * points], axis=1)


def bend(points, rate):
    return np.cos(rate * (points[:, 1:] + points[:, :-1]))


def saturating(x, y, scale):
    square = ((x[:, None] - y) * scale) ** 2
    return (square / (1 + square)).sum(-1)


def shift(points):
    return np.hstack([points + 1, points**2])


# The statistic for a parameter a, and its values with no code from gramian.
TOYS = {
    "statistic": (
        lambda a: Affinity(a, offset=0.9),
        lambda x, y, a: (1 / (1 + a * (x[:, None] + y)) - 0.9).sum(-1) / 8,
    ),
    "distance": (Saturating, saturating),
    "dot": (lambda a: Lifted(), lambda x, y, a: (x @ y.T + x.shape[1]) / 32),
    "embedding": (
        lambda a: SquaredDistance(0.5, Bend(a)),
        lambda x, y, a: oracle.sqdist(bend(x, a), bend(y, a), 2),
    ),
    "circle": (
        lambda a: Dot(embedding=Shifted(a * 0 + 1)),
        lambda x, y, a: shift(x) @ shift(y).T,
    ),
}
each_toy = pytest.mark.parametrize("name", TOYS)


class Toy(Elementary):
    name: str
    a: float = 0.3

    decreasing = True

    def profile(self, statistic, xp):
        return xp.exp(-statistic)

    def log_profile(self, statistic, xp):
        return -statistic

    def _statistic(self):
        return TOYS[self.name][0](self.a)


def exact(name, x, y, a=0.3):
    return np.exp(-TOYS[name][1](x.astype(oracle.LONG), y.astype(oracle.LONG), a))


def assert_close(result, expected):
    np.testing.assert_allclose(host(result), expected.astype(float), rtol=1e-11, atol=1e-300)


def test_on_every_engine(engine):
    # Two of each would share one pass if their statistics were thought to differ by a factor.
    terms = [(name, 0.3) for name in TOYS] + [("distance", 0.7), ("embedding", 0.7)]
    kernel, expected = 1.0, 1.0
    for name, a in terms:
        kernel, expected = Toy(name=name, a=a) * kernel, expected * exact(name, X, Y, a)
    matrix = engine.lazy(kernel, X, Y)
    if engine.name != "xla":  # where both take the same tiles, and each compiles for seconds
        assert_close(matrix.to_dense(), expected)
    assert_close(matrix @ engine.array(np.abs(V)), expected @ np.abs(V))


@each_toy
def test_alone_on_the_host(name, host_backend):
    kernel, square = Toy(name=name), exact(name, X, X)
    assert_close(kernel(X), square)
    assert_close(kernel(X[:3], X[:4]), square[:3, :4])
    assert_close(kernel.diag(X), np.diagonal(square))
    assert_close(kernel.lazy(X).topk(3)[0], -np.sort(-square)[:, :3])
    assert kernel.lazy(X).plan.engine == host_backend


@each_toy
def test_on_sparse_points(name, host_backend):
    x, y = (RANDOM.random((n, 300)) * (RANDOM.random((n, 300)) < 0.01) for n in (40, 30))
    kernel = Toy(name=name)
    assert_close(kernel(csr_array(x), csr_array(y)), exact(name, x, y))
    assert_close(kernel.diag(csr_array(x)), np.diagonal(exact(name, x, x)))


@each_toy
def test_on_dask(name):
    matrix = Toy(name=name).lazy(da.from_array(X, (20, -1)), Y, backend="numpy")
    assert_close(matrix.sum(axis=1).compute(scheduler="sync"), exact(name, X, Y).sum(1))


@each_toy
def test_with_skipping_forced(name):
    x = RANDOM.random((300, 2)) * 40
    expected = exact(name, x, x, 3.0) * oracle.rbf(x, x)
    with overridden(skipping="always", tile=(16, 16)):
        matrix = (Toy(name=name, a=3.0) * gm.RBF(lengthscale=1)).lazy(x, backend="numpy")
    assert_close(matrix.sum(axis=1), expected.sum(1))
    skips = any("skipping" in note for note in matrix.plan.notes)
    assert skips == (name in ("distance", "embedding"))


@pytest.mark.parametrize("backend", [None, "numpy", "jax"])
def test_points_keep_embeddings_apart(backend):
    points = gm.Points(Y)
    for a in (0.3, 0.9, 0.3):
        with overridden(tile=(64, 64)):
            result = Toy(name="embedding", a=a)(X, points, backend=backend, formulation="expansion")
        assert_close(result, exact("embedding", X, Y, a))


def test_jax_differentiates_their_numbers():
    def total(a):
        kernel = Toy(name="statistic", a=a) * Toy(name="embedding", a=a)
        return kernel.lazy(jnp.asarray(X), jnp.asarray(Y)).sum()

    up, down = (
        (exact("statistic", X, Y, a) * exact("embedding", X, Y, a)).sum() for a in (0.3001, 0.2999)
    )
    assert jax.jit(jax.grad(total))(0.3) == pytest.approx(float(up - down) / 0.0002, rel=1e-4)


@needs_mosaic
def test_new_embeddings_fuse_and_new_statistics_say_why_not():
    x = jnp.asarray(X, jnp.float32)
    with overridden(fusion="interpreted"):
        embedded, measured = (Toy(name=name).lazy(x) for name in ("embedding", "distance"))
    assert embedded.plan.engine == "fused"
    assert "only the built-in statistics fuse" in measured.plan.notes[0]


def test_a_contribution_that_cannot_be_recorded_runs_on_numpy(monkeypatch):
    class Opaque(Manhattan):
        def contribution(self, x, y, scale, xp):
            return xp.asarray(x - y) ** 2

    monkeypatch.setitem(TOYS, "opaque", (Opaque, None))
    matrix = Toy(name="opaque").lazy(X, Y)
    assert matrix.plan.engine == "numpy"
    assert_close(matrix.to_dense(), np.exp(-oracle.sqdist(X, Y)))
    with pytest.raises(ValueError, match="backend='compiled' cannot run"):
        Toy(name="opaque")(X, Y, backend="compiled")
