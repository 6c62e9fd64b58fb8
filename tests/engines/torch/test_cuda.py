"""CUDA tensors, through JAX and through the generic engine."""

import os
import subprocess
import sys

import pytest

import gramian as gm
from gramian._core.options import overridden
from tests.engines.torch.cases import LAZY, arguments, assert_matches_dense, dense, lazy

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning"),
    # Autograd's thread may meet cuBLAS before it has a context, which PyTorch then sets.
    pytest.mark.filterwarnings("ignore:Attempting to run cuBLAS:UserWarning"),
]


def on_gpu(torch, features=3, dtype="float32", n=300):
    return arguments(torch, features, n=n, m=500, dtype=getattr(torch, dtype), device="cuda")


@pytest.mark.parametrize("name", LAZY)
def test_values_and_gradients_come_from_jax(torch, name):
    inputs = on_gpu(torch)
    assert gm.RBF(gamma=1).lazy(inputs[0]).plan.engine in ("xla", "fused")
    assert_matches_dense(torch, name, inputs, 1e-3 if name == "topk" else 1e-4)


def test_float64_and_unaligned_slices(torch):
    x, y, v, w, scale = on_gpu(torch, dtype="float64")
    assert_matches_dense(torch, "product", (x[1:], y[1:], v[1:], w[1:], scale), 1e-12)


def test_fused_kernels(torch):
    x, y, v, w, scale = on_gpu(torch)
    with overridden(fusion="always"):
        if gm.RBF(gamma=1).lazy(x, y).plan.engine != "fused":
            pytest.skip("this GPU has no fused kernels")
        assert_matches_dense(torch, "product", (x, y, v, w, scale), 1e-4)


def test_second_order_and_forward_mode(torch):
    x, *others = on_gpu(torch)

    def curvature(f):
        gradient = torch.func.grad(lambda x: f(x, *others).square().sum())
        return torch.func.jvp(gradient, (x,), (torch.ones_like(x),))[1]

    ours, theirs = curvature(lazy("product")), curvature(dense("product"))
    assert (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max()


def test_the_generic_engine_under_tf32_and_autocast(torch):
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        with overridden(tensors="generic"), torch.autocast("cuda", dtype=torch.bfloat16):
            for name in ("product", "average"):
                assert_matches_dense(torch, name, on_gpu(torch, 64), 2e-5)
    finally:
        torch.set_float32_matmul_precision(before)


@pytest.mark.parametrize("own_stream", [False, True])
def test_jax_waits_for_the_stream_that_writes_the_points(torch, own_stream):
    x, y, v, w, _ = on_gpu(torch)
    expected, busy = lazy("product")(x, y, v, w, 0.7), torch.rand(4096, 4096, device="cuda")
    late = torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for _ in range(50):
            busy @ busy
        found = lazy("product")(late.copy_(x), y, v, w, 0.7)
        late.zero_()
        assert torch.equal(found, expected)


@pytest.mark.parametrize("arguments", ["x", "x.cpu().numpy(), device='gpu'"])
def test_jax_leaves_the_cards_memory_to_pytorch(torch, arguments):
    program = (
        "import jax, torch, gramian\n"
        "x = torch.rand(9, 3, device='cuda')\n"
        "free, total = torch.cuda.mem_get_info()\n"
        f"gramian.RBF(gamma=1)({arguments})\n"
        "assert jax.devices()[0].memory_stats()['peak_bytes_in_use'] > 0\n"
        "assert free - torch.cuda.mem_get_info()[0] < min(free, total) / 4\n"
    )
    environment = {k: v for k, v in os.environ.items() if not k.startswith("XLA_PYTHON_CLIENT")}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=120)
