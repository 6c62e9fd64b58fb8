"""The RBF kernel as people compute it without gramian."""

import functools
import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramian._bench.cases import DEVICES, OPERATIONS, Problem
from gramian._bench.runtimes import JaxRuntime, Runtime, TorchRuntime

# A solver maps (x, y, u, v), already on the device, to the result.
Solver = Callable[[Any, Any, Any, Any], Any]
STRIP_ENTRIES = {"cpu": 2**21, "gpu": 2**30}


@dataclass(frozen=True)
class Baseline:
    title: str
    module: str
    build: Callable[[Problem], tuple[Runtime, Solver]]
    # How many matrices of the result's size are alive at once, for float32.
    matrices: int
    devices: tuple[str, ...] = ("cpu",)
    operations: tuple[str, ...] = ("dense", "product")

    @property
    def installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None

    def solves(self, problem: Problem) -> bool:
        return (
            problem.kernel == "rbf"
            and problem.device in self.devices
            and problem.operation in self.operations
        )


def strip_rows(problem: Problem) -> int:
    return min(problem.n, max(16, STRIP_ENTRIES[problem.device] // problem.m))


def _solver(problem: Problem, dense: Callable[..., Any], join: Callable[..., Any]) -> Solver:
    if problem.operation == "dense":
        return lambda x, y, u, v: dense(x, y)
    step = strip_rows(problem)
    return lambda x, y, u, v: join([dense(x[i : i + step], y) @ v for i in range(0, len(x), step)])


def _numpy(problem: Problem) -> tuple[Runtime, Solver]:
    gamma = problem.gamma

    def dense(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        x_norms = (x**2).sum(axis=1)
        y_norms = (y**2).sum(axis=1)
        return np.exp(-gamma * (x_norms[:, None] + y_norms - 2 * (x @ y.T)))

    return Runtime(), _solver(problem, dense, np.concatenate)


def _scipy(problem: Problem) -> tuple[Runtime, Solver]:
    from scipy.spatial.distance import cdist

    def dense(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.exp(-problem.gamma * cdist(x, y, "sqeuclidean"))

    return Runtime(), _solver(problem, dense, np.concatenate)


def _sklearn(problem: Problem) -> tuple[Runtime, Solver]:
    from sklearn.metrics.pairwise import rbf_kernel

    dense = functools.partial(rbf_kernel, gamma=problem.gamma)
    return Runtime(), _solver(problem, dense, np.concatenate)


def _jax(precision: str, problem: Problem) -> tuple[Runtime, Solver]:
    import jax
    import jax.numpy as jnp

    matmul = functools.partial(jnp.matmul, precision=precision)
    step = strip_rows(problem)

    def dense(x: Any, y: Any, gamma: Any) -> Any:
        x_norms = (x**2).sum(axis=1)
        y_norms = (y**2).sum(axis=1)
        return jnp.exp(-gamma * (x_norms[:, None] + y_norms - 2 * matmul(x, y.T)))

    def product(x: Any, y: Any, gamma: Any, v: Any) -> Any:
        row = jax.checkpoint(lambda point: matmul(dense(point[None], y, gamma)[0], v))
        return jax.lax.map(row, x, batch_size=step)

    def objective(x: Any, y: Any, lengthscale: Any, u: Any, v: Any) -> Any:
        return (u * product(x, y, 0.5 / lengthscale**2, v)).sum()

    solvers: dict[str, Solver] = {
        "dense": jax.jit(lambda x, y, u, v: dense(x, y, problem.gamma)),
        "product": jax.jit(lambda x, y, u, v: product(x, y, problem.gamma, v)),
        "gradient": gradient_solver(objective, problem.lengthscale),
    }
    return JaxRuntime(problem.device), solvers[problem.operation]


def gradient_solver(objective: Callable[..., Any], lengthscale: float) -> Solver:
    """Computes the value and the gradients in x, y and the lengthscale; returns the one in x."""
    import jax

    compiled = jax.jit(jax.value_and_grad(objective, argnums=(0, 1, 2)))
    return lambda x, y, u, v: jax.block_until_ready(compiled(x, y, lengthscale, u, v))[1][0]


def _torch(problem: Problem) -> tuple[Runtime, Solver]:
    import torch

    def dense(x: Any, y: Any) -> Any:
        return torch.cdist(x, y).square_().mul_(-problem.gamma).exp_()

    return TorchRuntime(problem.device), _solver(problem, dense, torch.cat)


def _keops(problem: Problem) -> tuple[Runtime, Solver]:
    os.environ.setdefault("PYKEOPS_VERBOSE", "0")
    os.environ.setdefault("KEOPS_VERBOSE", "0")
    on_gpu = problem.device == "gpu"
    # Only its PyTorch interface takes arrays that are already on the GPU.
    lazy = importlib.import_module("pykeops.torch" if on_gpu else "pykeops.numpy").LazyTensor

    def product(x: Any, y: Any, u: Any, v: Any) -> Any:
        kernel = (-problem.gamma * lazy(x[:, None]).sqdist(lazy(y[None]))).exp()
        weighted = kernel * lazy(v.reshape(1, len(y), -1))
        return weighted.sum(axis=1, backend="GPU" if on_gpu else "CPU")

    return TorchRuntime("gpu") if on_gpu else Runtime(), product


BASELINES = {
    "numpy": Baseline("the three-line NumPy expansion", "numpy", _numpy, 3),
    "scipy": Baseline("SciPy's cdist", "scipy", _scipy, 4),
    "sklearn": Baseline("scikit-learn", "sklearn", _sklearn, 2),
    **{
        f"jax-{precision}": Baseline(
            f"the jitted JAX formula at {precision} precision",
            "jax",
            functools.partial(_jax, precision),
            2,
            DEVICES,
            OPERATIONS,
        )
        for precision in ("default", "highest")
    },
    "torch": Baseline("torch.cdist", "torch", _torch, 2, DEVICES),
    "keops": Baseline("PyKeOps", "pykeops", _keops, 0, DEVICES, ("product",)),
}
