"""Which engine tensors reach, and that no mode of PyTorch's changes the answer."""

import math
import subprocess
import sys

import numpy as np
import pytest

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.host import compiled
from gramian._engines.host.compiled import jit
from tests import oracle
from tests.engine_fixtures import require_compiler
from tests.engines.torch.cases import LAZY, arguments, assert_matches_dense, coarse_products, lazy
from tests.spies import spy

KERNEL = gm.RBF(lengthscale=1)


def test_cpu_tensors_reach_the_host_engines_uncopied(torch, monkeypatch):
    require_compiler()
    jobs = spy(monkeypatch, compiled, "prepare")
    x, v = torch.rand(50, 3, requires_grad=True), torch.rand(50)
    matrix = KERNEL.lazy(x)
    product = matrix @ v
    assert [a.ctypes.data for a in jobs[0].arrays] == [t.data_ptr() for t in (x, x, v)]
    assert torch.equal(product, torch.from_numpy(KERNEL.lazy(jobs[0].x) @ v.numpy()))
    assert matrix.plan.engine == "compiled"
    assert "gradients: compiled loops" in str(matrix.plan)


def test_without_a_compiler_gradients_recompute_in_pytorch(torch, monkeypatch):
    monkeypatch.setattr(jit, "host", lambda: "llvmlite cannot be imported")
    inputs = arguments(torch, 3)
    plan = KERNEL.lazy(inputs[0].requires_grad_()).plan
    assert plan.engine == "numpy"
    assert "gradients: PyTorch, recomputing each tile, as llvmlite" in str(plan)
    assert_matches_dense(torch, "average", inputs, 1e-12)


@pytest.mark.parametrize("backend", ["numpy", "compiled", "jax"])
def test_a_backend_keeps_the_gradient(torch, backend):
    if backend == "compiled":
        require_compiler()
    x = torch.zeros(1, 1, requires_grad=True)
    matrix = KERNEL.lazy(x, torch.ones(1, 1), backend=backend)
    assert matrix.plan.engine == {"jax": "xla"}.get(backend, backend)
    assert torch.autograd.grad(matrix.sum(), x)[0].item() == pytest.approx(math.exp(-0.5))


def test_jax_takes_any_layout_and_keeps_float64(torch):
    x, y, v, w, scale = arguments(torch, 3, n=5)
    inputs = x[1:], y.T.contiguous().T, v[:1].expand_as(v), w, scale
    with overridden(tensors="jax"):
        assert KERNEL.lazy(x).plan.engine == "xla"
        assert_matches_dense(torch, "product", inputs, 1e-12)


def test_autocast_and_coarse_products_change_nothing(torch, route):
    x, many = torch.tensor([[0.0], [1.0]]), torch.rand(1000, 2)
    with coarse_products(torch):
        assert (KERNEL.lazy(x) @ torch.ones(2)).tolist() == pytest.approx([1.606531] * 2)
        sums = gm.Linear().lazy(many).sum(axis=1)
        for name in ("product", "average"):
            assert_matches_dense(torch, name, arguments(torch, 70, dtype=torch.float32), 5e-5)
    np.testing.assert_allclose(sums, oracle.dot(many, many).sum(1).astype(float), rtol=1e-5)


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_nothing_is_recorded_when_gradients_are_off(torch, mode):
    x = torch.tensor([[0.0], [1.0]], requires_grad=True)
    with getattr(torch, mode)():
        sums = gm.RBF(lengthscale=x[1, 0]).lazy(x).sum(axis=1)
    assert not sums.requires_grad
    assert sums.tolist() == pytest.approx([1.606531] * 2)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_narrow_floats_are_computed_in_float32(torch, route, dtype):
    x = torch.tensor([[0], [1]], dtype=getattr(torch, dtype), requires_grad=True)
    total = KERNEL.lazy(x).sum()
    assert total.item() == pytest.approx(2 * 1.606531)
    assert torch.autograd.grad(total, x)[0][0].item() == pytest.approx(2 * 0.606531, rel=1e-2)


@pytest.mark.parametrize("features", [2, 70])
@pytest.mark.parametrize("name", LAZY)
def test_nan_spoils_only_its_own_row(torch, route, name, features):
    x, *others = arguments(torch, features, n=40, m=70)
    spoilt = x.clone()
    spoilt[7, 1] = math.nan
    results = []
    for side in (x, spoilt):
        with overridden(tile=(32, 64)):
            value = lazy(name)(side.requires_grad_(), *others)
        results.append(torch.column_stack([value, *torch.autograd.grad(value.sum(), side)]))
    assert results[1][7, 0].isnan()
    torch.testing.assert_close(*(result[torch.arange(40) != 7] for result in results))


def peak_bytes(torch, compute):
    """Of what PyTorch allocates."""
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        compute()
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    return np.cumsum([event.self_cpu_memory_usage for event in events]).max()


@pytest.mark.parametrize("name", ["product", "logsumexp"])
def test_second_derivatives_keep_to_max_memory(torch, name):
    x, *others = arguments(torch, 2, n=240, m=240)

    def differentiate_twice():
        value = lazy(name, max_memory="8MB")(x.requires_grad_(), *others)
        (gradient,) = torch.autograd.grad(value.square().sum(), x, create_graph=True)
        torch.autograd.grad(gradient.square().sum(), x)

    assert peak_bytes(torch, differentiate_twice) < 8e6


def test_autograd_keeps_only_the_inputs(torch, any_route):
    inputs, kept = [t.requires_grad_() for t in arguments(torch, 3, dtype=torch.float32)], []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        lazy("product")(*inputs)
    assert {t.data_ptr() for t in kept if t.ndim} <= {tensor.data_ptr() for tensor in inputs}


def test_pytorch_is_imported_only_by_its_users(torch):
    program = """
import sys, numpy as np, gramian as gm, gramian.pairwise, gramian.testing
k, x = gm.RBF(lengthscale=1), np.random.default_rng(0).random((80, 2))
gm.solve(k.lazy(x), x, ridge=1), gm.mmd_test(k, x, x + 1), gm.kde_logpdf(x, x), gm.knn(x)
gm.Nystroem(k, x, rank=5)(x), gm.RandomFourier(k, 4)(x), gm.median_distance(x)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
