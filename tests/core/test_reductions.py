"""A reduction that no engine knows runs on all of them, and on every driver."""

import functools
import itertools
import math
import weakref
from dataclasses import dataclass

import dask.array as da
import jax
import numpy as np
import pytest
import scipy.sparse

import gramian as gm
from gramian._core.formula import Formula
from gramian._core.options import overridden
from gramian._core.reductions import Average, LogSumExp, Part, Product, RowReduction, TopK
from gramian._engines import route
from gramian._engines.drivers.skipping import device, host
from tests import oracle
from tests.engine_fixtures import host as to_host
from tests.engine_fixtures import require_torch

KERNEL = gm.RBF(lengthscale=2)
RNG = np.random.default_rng(0)
X = RNG.integers(0, 90, (75, 1)).astype(float)  # with many ties
WEIGHTS = RNG.integers(1, 3, 75).astype(float)


@dataclass(frozen=True)
class Strongest(RowReduction):
    """Each row's largest wⱼ Kᵢⱼ, its column, and the sum of their squares."""

    masked = 0.0

    def parts(self, vectors):
        return Part((), -math.inf), Part((), None), Part((), 0)

    def reduce(self, tile, operand, start, xp):
        terms = tile * operand[None, :]
        return xp.max(terms, axis=1), xp.argmax(terms, axis=1) + start, xp.sum(terms**2, axis=1)

    def merge(self, a, b, xp):
        first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return xp.where(first, a[0], b[0]), xp.where(first, a[1], b[1]), a[2] + b[2]

    def finish(self, partial, formula, xp):
        return partial


@dataclass(frozen=True)
class StrongestNearby(Strongest):
    may_drop = True

    def floors(self, partial, formula, xp):
        return xp.log(partial[0])[:, None]

    def log_masses(self, operand, xp):
        return xp.log(operand)[:, None]


@dataclass(frozen=True)
class Doubled(Product):
    def reduce(self, tile, operand, start, xp):
        return super().reduce(2 * tile, operand, start, xp)


def reduced(matrix, reduction, operand):
    with matrix.job(reduction, skip_diagonal=True, operand=operand) as job:
        return route.run(job)


def assert_strongest(result):
    terms = oracle.rbf(X, X, 2) * WEIGHTS * (1 - np.eye(len(X)))
    best, columns, squares = result
    oracle.assert_entries(best, terms.max(axis=1), peak=2)
    assert (columns == terms.argmax(axis=1)).all()
    oracle.assert_entries(squares, (terms**2).sum(axis=1), peak=100)


def test_on_every_engine(engine):
    matrix = engine.lazy(KERNEL, X, tile=(16, 24))
    assert_strongest(
        [to_host(part) for part in reduced(matrix, Strongest(), engine.array(WEIGHTS))]
    )
    doubled = to_host(reduced(matrix, Doubled(), engine.array(X)))
    oracle.assert_product(doubled, 2 * (oracle.rbf(X, X, 2) - np.eye(len(X))), X)


def test_on_dask_and_sparse_points():
    chunked = KERNEL.lazy(da.from_array(X, (20, 1)))
    assert_strongest(da.compute(*reduced(chunked, Strongest(), da.from_array(WEIGHTS, 30))))
    wide = scipy.sparse.hstack([X, scipy.sparse.csr_array((len(X), 5000))])
    assert_strongest(reduced(KERNEL.lazy(wide), Strongest(), WEIGHTS))


def test_streamed_and_sharded():
    padded = np.pad(X, ((0, 0), (0, 7)))
    streamed = KERNEL.lazy(padded, backend="jax", max_memory="100kB")
    assert "streamed" in streamed.plan.notes[-1]
    assert_strongest(reduced(streamed, Strongest(), WEIGHTS))
    mesh = jax.make_mesh((3,), ("rows",), devices=jax.devices("cpu")[:3])
    with jax.enable_x64(True):
        sharded = KERNEL.lazy(jax.device_put(X, jax.NamedSharding(mesh, jax.P("rows"))))
    assert_strongest(list(map(np.asarray, reduced(sharded, Strongest(), WEIGHTS))))


@pytest.mark.parametrize(("backend", "driver"), [(None, host), ("jax", device)])
def test_tiles_are_skipped_only_if_the_reduction_says_how(backend, driver, monkeypatch):
    shares, result = [], driver.SortedJob.result
    monkeypatch.setattr(
        driver.SortedJob,
        "result",
        lambda self, kept: shares.append(kept.mean()) or result(self, kept),
    )
    with overridden(skipping="always", tile=(8, 8)):
        matrix = KERNEL.lazy(X, backend=backend)
    assert_strongest(reduced(matrix, Strongest(), WEIGHTS))
    assert not shares
    assert_strongest(reduced(matrix, StrongestNearby(), WEIGHTS))
    assert shares[0] < 0.8


@dataclass(frozen=True)
class RowNorms(RowReduction):
    masked = 0.0

    def parts(self, vectors):
        return (Part((), 0),)

    def reduce(self, tile, operand, start, xp):
        return (xp.sum((tile * operand[None, :]) ** 2, axis=1),)

    def merge(self, a, b, xp):
        return (a[0] + b[0],)

    def finish(self, partial, formula, xp):
        return xp.sqrt(partial[0])


class SummedRowNorms(RowNorms):
    is_sum = True


SQUARES = {
    Strongest(): lambda result: result[2].sum(),
    RowNorms(): lambda result: (result**2).sum(),
    SummedRowNorms(): lambda result: (result**2).sum(),
}
each_toy = pytest.mark.parametrize("toy", SQUARES, ids=repr)


def squares(toy, lengthscale, x=X, weights=WEIGHTS, tile=(16, 24)):
    with overridden(tile=tile):
        return SQUARES[toy](reduced(gm.RBF(lengthscale=lengthscale).lazy(x), toy, weights))


def slopes_of_squares():
    """The first two, in the lengthscale at 2."""
    r2, terms = oracle.sqdist(X, X, 2), (oracle.rbf(X, X, 2) * WEIGHTS) ** 2
    return float((terms * r2).sum()), float((terms * r2 * (r2 - 1.5)).sum())


@each_toy
def test_jax_differentiates_it_without_the_matrix(toy):
    with jax.enable_x64(True):
        slope = jax.jit(jax.grad(functools.partial(squares, toy)))(2.0)
    np.testing.assert_allclose(slope, slopes_of_squares()[0], rtol=1e-11)
    x = jax.ShapeDtypeStruct((8192, 1), np.float32)
    gradient = jax.jit(jax.grad(lambda x: squares(toy, 2.0, x, x[:, 0], (64, 64))))
    assert gradient.lower(x).compile().memory_analysis().temp_size_in_bytes < 8192**2 // 8


@each_toy
def test_torch_differentiates_it_twice_without_the_matrix(toy):
    torch, held, most = require_torch(), weakref.WeakValueDictionary(), [0]

    def keep(tensor):
        kept = tensor.detach()
        held[id(kept)] = kept
        most[0] = max(most[0], sum(each.numel() for each in held.values()))
        return kept

    lengthscale = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        total = squares(toy, lengthscale, tile=(8, 40))
        (slope,) = torch.autograd.grad(total, lengthscale, create_graph=True)
    (second,) = torch.autograd.grad(slope, lengthscale)
    np.testing.assert_allclose([slope.item(), second.item()], slopes_of_squares(), rtol=1e-11)
    assert 0 < most[0] < len(X) ** 2


@pytest.mark.parametrize("reduction", [Product(), LogSumExp(), Average(weighted=True), TopK(9)])
def test_partials_merge_in_any_order_and_the_empty_one_changes_nothing(reduction):
    formula, rng = Formula(KERNEL), np.random.default_rng(1)
    tile = reduction.view(formula, [rng.integers(0, 4, (5, 30)).astype(float)], np)
    operand = rng.random(30 if type(reduction) is LogSumExp else (30, 3))
    parts = [reduction.reduce(tile[:, i : i + 10], operand[i : i + 10], i, np) for i in (0, 10, 20)]
    whole = reduction.finish(reduction.reduce(tile, operand, 0, np), formula, np)
    for order in itertools.permutations([*parts, reduction.empty(5, 3, float, np.intp, np)]):
        merged = functools.reduce(functools.partial(reduction.merge, xp=np), order)
        np.testing.assert_allclose(reduction.finish(merged, formula, np), whole, rtol=1e-14)
