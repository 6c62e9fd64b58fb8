"""What is measured: a problem, and a case that solves it one way."""

from collections.abc import Container
from dataclasses import dataclass

FORMULATIONS = ("expansion", "cdist", "auto")
# How much slower than the fastest right formulation "auto" aims to stay.
AUTO_MARGIN = 1.1
DTYPES = ("float32", "float64")
DEVICES = ("cpu", "gpu")
HOST_ENGINES = ("compiled", "numpy")
ENGINES = (*HOST_ENGINES, "jax", "xla", "torch")
OPERATIONS = ("dense", "product", "logsumexp", "knn", "gradient")
MATERN_NU = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}
KERNELS = ("rbf", *MATERN_NU, "laplacian")
POLYNOMIAL_DEGREE = {f"poly{degree}": degree for degree in (2, 3, 4)}
# What stands for the kernel in a knn problem.
EUCLIDEAN = "euclidean"
NEIGHBOURS = 10
KERNEL_TITLES = {
    "rbf": "RBF",
    "laplacian": "Laplacian",
    EUCLIDEAN: "Euclidean",
    **{name: f"Matérn-{2 * nu:g}/2" for name, nu in MATERN_NU.items()},
    **{name: f"degree-{degree} polynomial" for name, degree in POLYNOMIAL_DEGREE.items()},
}
# A study times "auto" against the method that has the study's name.
STUDIES = ("points", "sparse", "features", "tolerance")


def is_users(name: str) -> bool:
    """Whether a kernel or a method is the user's own, given as `module:name`."""
    return ":" in name


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One computation on one device. Every method that solves it gets the same arrays."""

    study: str = "sweep"
    data: str = "normal"
    lengthscale: float
    kernel: str = "rbf"
    operation: str = "dense"
    n: int
    m: int
    d: int
    r: int = 1
    dtype: str
    device: str = "cpu"
    tolerance: float = 0.0  # beyond the usual promise

    @property
    def gamma(self) -> float:
        return 0.5 / self.lengthscale**2

    @property
    def has_lengthscale(self) -> bool:
        """Otherwise `lengthscale` only tells how widely the data is spread."""
        return self.kernel != EUCLIDEAN and not is_users(self.kernel)

    @property
    def neighbours(self) -> int:
        return min(NEIGHBOURS, self.m)

    @property
    def pairs(self) -> int:
        return self.n * self.m

    @property
    def size(self) -> str:
        return f"{self.n}" if self.n == self.m else f"{self.n}×{self.m}"

    @property
    def task(self) -> str:
        """Everything but the shape, the dtype and the device, in words."""
        kernel = KERNEL_TITLES.get(self.kernel, self.kernel)
        columns = f" with {self.r} columns" if self.r > 1 else ""
        operation = "matrix" if self.operation == "dense" else self.operation
        within = f" within {self.tolerance:g}" if self.tolerance else ""
        return f"{kernel} {operation}{columns}{within} on {self.data} data"

    def __str__(self) -> str:
        return f"{self.task}, {self.n}×{self.m}, d = {self.d}, {self.dtype}"


@dataclass(frozen=True)
class Case:
    """A problem and a method: a formulation or study on one of the engines, or a baseline."""

    problem: Problem
    method: str
    engine: str = ""

    @property
    def is_baseline(self) -> bool:
        return not self.engine

    @property
    def users_code(self) -> str | None:
        """The `module:name` that the case runs, if any."""
        return next(filter(is_users, (self.method, self.problem.kernel)), None)

    @property
    def label(self) -> str:
        return self.method if self.is_baseline else f"{self.method} ({self.engine})"


def usual_engine(device: str, engines: Container[str]) -> str:
    """The engine that stands for gramian on a device, given those that ran or can run there."""
    if device != "cpu":
        return "jax"
    return "compiled" if "compiled" in engines else "numpy"
