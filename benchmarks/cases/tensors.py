"""PyTorch

The tensors are on the CPU. The Gaussian process is a scaled RBF kernel with a lengthscale for each
feature, under GPyTorch's default settings.
"""

import gramian as gm
from benchmarks import exact, points
from benchmarks.races import problem, race, solved
from benchmarks.rows import faster, figure, within
from gramian._arrays.memory import format_bytes
from gramian._bench.measure import memory
from gramian._bench.runtimes import Runtime


def over_arrays():
    for operation in ("dense", "product"):
        own = problem(4096, 3, operation=operation)
        with solved(own, engine="torch") as (ours, check), solved(own) as (arrays, _):
            peers = {"NumPy arrays": arrays}
            yield race(f"{own}, on tensors", ours, peers, within(1.1), check, rival=False)


def batches():
    import torch

    count = points.size(1000)
    a, b = (points.normal(100 * count, 3, "float32", s).reshape(count, 100, 3) for s in (0, 1))
    x, y = map(torch.from_numpy, (a, b))
    yield race(
        f"{count} RBF matrices of 100×100, d = 3, float32",
        lambda: gm.RBF(lengthscale=1)(x, y),
        {"PyTorch": lambda: torch.cdist(x, y).square_().mul_(-0.5).exp_()},
        faster(3),
        lambda result: max(exact.rbf(result[i].numpy(), a[i], b[i], 1) for i in (0, 1, -1)),
    )


def mmd_memory():
    import torch

    def gradient():
        sides = [torch.from_numpy(side).requires_grad_() for side in (x, y)]
        return torch.autograd.grad(gm.mmd2(gm.RBF(lengthscale=1), *sides), sides)[0]

    x, y = (points.normal(points.size(15_000), 3, "float32", seed) for seed in (0, 1))
    title = f"`mmd2` and its gradient, {points.shape(x)}"
    error, limit = exact.rbf_mmd_gradient(gradient().numpy(), x, y, 1)
    yield figure(f"{title}: error", error, "{:.0e}".format, most=limit)
    peak = memory.peak_bytes(gradient, Runtime())[0]
    yield figure(f"{title}: memory beyond the inputs", peak, format_bytes, most=100e6)


def gpytorch_step():
    import gpytorch
    import pykeops  # noqa: F401  Without it, GPyTorch would quietly store the matrix.
    import torch

    import gramian.gpytorch

    x, y = (torch.tensor(a, dtype=torch.float32) for a in points.diamonds(points.size(2500)))

    def step(kernels):
        torch.manual_seed(0)
        kernel = gpytorch.kernels.ScaleKernel(kernels.RBFKernel(ard_num_dims=x.shape[1]))
        prior = gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), kernel(x))
        loss = -gpytorch.likelihoods.GaussianLikelihood()(prior).log_prob(y)
        loss.backward()
        return torch.cat([loss[None], *(p.grad.flatten() for p in kernel.parameters())]).detach()

    expected = step(gpytorch.kernels.keops)
    step(gramian.gpytorch)
    yield race(
        f"A likelihood and its gradient in GPyTorch, on {len(x)} diamonds",
        lambda: step(gramian.gpytorch),
        {"its KeOps kernel": lambda: step(gpytorch.kernels.keops)},
        faster(3),
        lambda found: ((found - expected).norm() / expected.norm(), 0.01),
        once=True,
    )
