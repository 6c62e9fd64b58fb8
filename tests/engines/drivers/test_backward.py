"""Backward passes that skip tiles or keep a tolerance, against gradients written out by hand."""

import numpy as np
import pytest

import gramian as gm
from gramian._core.options import overridden
from gramian._core.reductions import Average, LogSumExp, Product
from gramian._core.slots import arrays_of, with_leaves
from gramian._engines import host, route
from gramian._engines.host.compiled import loops
from tests.engine_fixtures import require_compiler

SIZE, WIDTH = 700, 0.25
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((2, SIZE, 1)) * 4
LOGS, V, COTANGENT = (RANDOM.standard_normal(shape) for shape in [SIZE, (SIZE, 2), (SIZE, 2)])
USES = {
    "product": (Product(), V * (LOGS > 0)[:, None], COTANGENT),
    "logsumexp": (LogSumExp(True), LOGS, COTANGENT[:, 0]),
    "weights": (LogSumExp(), np.exp(LOGS), COTANGENT[:, 0]),
    "average": (Average(True, weighted=True), np.c_[LOGS, V], COTANGENT),
}


def by_hand(name, y, skips):
    """`pulls` is the gradient in each log K."""
    (_, operand, cotangent), gaps = USES[name], X - y.T
    logs = -(gaps**2) / (2 * WIDTH**2) - np.diag(np.full(SIZE, np.inf if skips else 0))
    if name == "product":
        pulls, by_operand = np.exp(logs) * (cotangent @ operand.T), np.exp(logs).T @ cotangent
    else:
        shares = np.exp(logs + LOGS - (logs + LOGS).max(axis=1, keepdims=True))
        shares /= shares.sum(axis=1, keepdims=True)
        if name == "average":
            pulls = shares * (cotangent @ V.T - (cotangent * (shares @ V)).sum(1, keepdims=True))
            by_operand = np.c_[pulls.sum(axis=0), shares.T @ cotangent]
        else:
            pulls = shares * cotangent[:, None]
            by_operand = pulls.sum(axis=0) / (operand if name == "weights" else 1)
    slopes = pulls * gaps / WIDTH**2
    return (
        -slopes.sum(1)[:, None],
        slopes.sum(0)[:, None],
        by_operand,
        (slopes * gaps).sum() / WIDTH,
    )


def pairs_computed(monkeypatch, name, symmetric, bound, **options):
    require_compiler()
    (reduction, operand, cotangent), y = USES[name], None if symmetric else Y
    matrix = gm.RBF(lengthscale=WIDTH).lazy(X, y, **options)
    passes, prepare = [], host.prepare_backward

    def counting(job, wanted):
        prepared = prepare(job, wanted)
        return prepared._replace(run=lambda *given: passes.append(job) or prepared.run(*given))

    monkeypatch.setattr(host, "prepare_backward", counting)
    with matrix.job(reduction, symmetric, operand) as job:
        found = route.prepare_backward(job, tuple(arrays_of(job))).run(cotangent)
    by_x, by_y, *others = by_hand(name, X if symmetric else Y, symmetric)
    expected = [by_x + by_y, None, *others] if symmetric else [by_x, by_y, *others]
    for ours, theirs in zip(map(found.get, ["x", "y", "operand", 0]), expected, strict=True):
        assert ours is theirs is None or abs(ours - theirs).max() <= bound * abs(theirs).max()
    return sum(np.prod(job.shape) for job in passes) / SIZE**2


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("name", USES)
def test_far_tiles_are_skipped(name, symmetric, monkeypatch):
    with overridden(skipping="always", tile=(16, 16)):
        share = pairs_computed(monkeypatch, name, symmetric, 1e-11)
    assert share == 1 if name == "weights" else share < 0.7


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("name", ["logsumexp", "weights", "average"])
def test_a_tolerance_leaves_only_the_tails_exact(name, symmetric, monkeypatch):
    with overridden(approximation="grid"):
        assert pairs_computed(monkeypatch, name, symmetric, 1e-4, tolerance=1e-5) < 0.2


@pytest.mark.parametrize("factor", [1.0, 0.0])
@pytest.mark.parametrize("nonzero", [1, SIZE])
def test_skipping_beside_zeros_in_the_vector_or_the_kernel(nonzero, factor):
    require_compiler()
    v, c, width = V[:, :1] * (np.arange(SIZE) < nonzero)[:, None], COTANGENT[:, :1], 0.05
    with overridden(skipping="always", tile=(16, 16)):
        matrix = gm.RBF(lengthscale=width).lazy(X)
    kernel = with_leaves(2 * matrix.kernel, {0: factor})  # as a tensor or a tracer may hold
    with matrix.with_kernel(kernel).job(Product(), False, v) as job:
        found = route.prepare_backward(job, ("x", 0)).run(c)
    pulls = np.exp(-((X - X.T) ** 2) / (2 * width**2)) * (c @ v.T)
    by_x = factor * ((pulls + pulls.T) * (X.T - X)).sum(axis=1, keepdims=True) / width**2
    np.testing.assert_allclose(found["x"], by_x, atol=1e-10)
    np.testing.assert_allclose(found[0], pulls.sum(), rtol=1e-11)


def test_a_part_is_compiled_if_the_whole_repays_it(monkeypatch):
    monkeypatch.setattr(loops, "MOST_TERMS", 0)
    monkeypatch.setattr(loops, "_PAIRS_THAT_REPAY", SIZE**2)
    with overridden(skipping="always", tile=(16, 16)):
        assert pairs_computed(monkeypatch, "logsumexp", False, 1e-11) < 0.7
