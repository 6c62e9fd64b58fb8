"""Which cases a sweep holds: a preset's grids, or its first grid with the axes the user gave."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gramian._bench import data
from gramian._bench.baselines import APPROXIMATIONS, BASELINES, baseline
from gramian._bench.cases import (
    DTYPES,
    ENGINES,
    EUCLIDEAN,
    FORMULATIONS,
    HOST_ENGINES,
    KERNELS,
    Case,
    Problem,
    is_users,
)
from gramian._bench.data import DataFile
from gramian._bench.errors import BenchError
from gramian._bench.machine import default_engine

# A preset adds one size on a GPU, this many times its largest.
GPU_GROWTH = 8
# Beside an approximation, the exact product is timed up to so many pairs.
MOST_EXACT_PAIRS = 2**31


def square(*sizes: int) -> list[tuple[int, int]]:
    return [(size, size) for size in sizes]


@dataclass(frozen=True)
class Grid:
    """Every combination of these values is measured."""

    sizes: Sequence[tuple[int, int]]
    dims: Sequence[int]
    dtypes: Sequence[str] = DTYPES
    data: Sequence[str | DataFile] = ("normal",)
    kernels: Sequence[str] = ("rbf",)
    operations: Sequence[str] = ("dense",)
    columns: Sequence[int] = (1,)
    engines: Sequence[str] = ()
    study: str = "sweep"
    tolerances: Sequence[float] = (0.0,)
    # Baselines that run only if they are named.
    without: Sequence[str] = ()


SINGLE = ("float32",)
QUICK = (
    Grid(square(1200), (3, 64)),
    Grid(square(1200), (3,), SINGLE, data=("offset",)),
    # One formula only for PyKeOps, since it compiles each for several seconds.
    Grid(square(1200), (3,), SINGLE, operations=("product",)),
    Grid(square(1200), (3,), SINGLE, data=("clustered",), operations=("product",)),
    Grid(square(1200), (64,), SINGLE, operations=("product", "knn"), without=("keops",)),
    Grid(square(1200), (3,), SINGLE, operations=("logsumexp",), without=("keops",)),
)
FULL = (
    Grid(square(256, 1024, 4096), (2, 4, 8, 32, 128)),
    Grid(square(256, 1024), (784,)),
    Grid(square(4096), (3, 32), data=("offset", "clustered")),
    Grid(square(1024, 4096), (3, 64), SINGLE, operations=("product",)),
    Grid(square(4096), (3, 64), SINGLE, kernels=("matern12", "matern52")),
    Grid(square(4096), (3, 64), SINGLE, operations=("logsumexp", "knn", "gradient")),
)
LINEAR_TIME = Grid(
    square(10_000, 40_000, 160_000, 640_000),
    (2,),
    ("float64",),
    kernels=("rbf", "matern12"),
    operations=("product",),
    study="tolerance",
    tolerances=(1e-6,),
)
STUDY_GRIDS = (
    LINEAR_TIME,
    dataclasses.replace(LINEAR_TIME, sizes=square(160_000), tolerances=(1e-3, 1e-9)),
    Grid([(1, 100_000), (16, 100_000), (256, 100_000)], (3, 64), SINGLE, study="points"),
    Grid(square(1024), (512, 8192), SINGLE, data=("sparse",), study="sparse"),
    Grid(
        square(1024), (2, 4, 8, 16), SINGLE, kernels=("poly2", "poly3", "poly4"), study="features"
    ),
)


@dataclass(frozen=True)
class Sweep:
    """`axes` replaces fields of the preset's first grid. Studies keep their shapes and data.

    A baseline that is named gets a case of every problem, so that what it cannot do is recorded.
    """

    quick: bool = False
    axes: dict[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    lengthscale: float | None = None
    baselines: Sequence[str] | None = None
    studies: Sequence[str] = ()
    only_studies: bool = False

    @property
    def files(self) -> dict[str, DataFile]:
        files = {file for file in self.axes.get("data", ()) if isinstance(file, DataFile)}
        by_name = {file.name: file for file in files}
        if len(by_name) < len(files):
            raise BenchError("Two --data files have the same name, and results keep no folders.")
        return by_name

    def cases(self, devices: Sequence[str], has_jax: bool, has_torch: bool = False) -> list[Case]:
        """Cases of one problem are neighbours, so that they share its arrays and its oracle."""
        methods: dict[Problem, dict[Case, None]] = {}
        autodiff = "jax" if has_jax else "torch" if has_torch else None
        for device in devices:
            for grid in self._grids(device):
                for problem in self._problems(grid, device):
                    if autodiff or problem.operation != "gradient":
                        cases = dict.fromkeys(self._methods(problem, grid, autodiff or ""))
                        methods.setdefault(problem, {}).update(cases)
        return list(itertools.chain.from_iterable(methods.values()))

    def _grids(self, device: str) -> Iterator[Grid]:
        preset = () if self.only_studies else QUICK if self.quick else FULL
        for grid in preset[:1] if self.axes else preset:
            if device == "gpu":
                grown = square(GPU_GROWTH * grid.sizes[-1][0])
                grid = dataclasses.replace(grid, sizes=[*grid.sizes, *grown])
            grid = dataclasses.replace(grid, **self.axes)  # type: ignore[arg-type]
            if self.axes and any(map(is_users, self.baselines or ())):
                # The user's function computes RBF, and would otherwise never run.
                grid = dataclasses.replace(grid, kernels=[*dict.fromkeys([*grid.kernels, "rbf"])])
            yield grid
        for grid in STUDY_GRIDS:
            engines = {"sparse": HOST_ENGINES, "tolerance": ["compiled"]}.get(grid.study, ENGINES)
            if grid.study in self.studies and default_engine(device) in engines:
                yield dataclasses.replace(grid, dtypes=self.axes.get("dtypes", grid.dtypes))

    def _problems(self, grid: Grid, device: str) -> Iterator[Problem]:
        for source in grid.data:
            if isinstance(source, DataFile):
                x, y, _ = data.sides(source)
                name, variances = source.name, {x.shape[1]: x.var(axis=0).sum()}
                sizes = [(min(n, len(x)), min(m, len(y))) for n, m in grid.sizes]
            else:
                name, variances, sizes = source, {d: d for d in grid.dims}, list(grid.sizes)
            axes = grid.kernels, grid.operations, grid.columns, grid.dtypes, grid.tolerances
            for (kernel, operation, r, dtype, tolerance), d, (n, m) in itertools.product(
                itertools.product(*axes), variances, sizes
            ):
                kernel = EUCLIDEAN if operation == "knn" else kernel
                chosen = self.lengthscale if grid.study == "sweep" and kernel in KERNELS else None
                yield Problem(
                    study=grid.study,
                    data=name,
                    lengthscale=chosen or data.lengthscale_for(variances[d]),
                    kernel=kernel,
                    operation=operation,
                    n=n,
                    m=m,
                    d=d,
                    r=r if operation in ("product", "gradient") else 1,
                    dtype=dtype,
                    device=device,
                    tolerance=tolerance,
                )

    def _methods(self, problem: Problem, grid: Grid, autodiff: str) -> Iterator[Case]:
        if problem.study != "sweep":
            if problem.pairs <= MOST_EXACT_PAIRS:
                yield Case(problem, "auto", default_engine(problem.device))
            yield Case(problem, problem.study, default_engine(problem.device))
            if problem.tolerance and self.baselines is None:
                peers = (n for n, peer in APPROXIMATIONS.items() if not peer.obstacle(problem))
                yield from (Case(problem, name) for name in peers)
            return
        leaves_host = problem.device == "gpu" or problem.operation == "gradient"
        for asked in grid.engines or [default_engine(problem.device)]:
            engine = autodiff if leaves_host and asked in HOST_ENGINES else asked
            for formulation in FORMULATIONS:
                # An L1 distance has no expansion.
                if (problem.kernel, formulation) != ("laplacian", "expansion"):
                    yield Case(problem, formulation, engine)
        # On a CPU, both of JAX's precisions are the same program.
        without = [*grid.without, *["jax-default"] * (problem.device == "cpu")]
        for name in BASELINES if self.baselines is None else self.baselines:
            if self.baselines or not (name in without or baseline(name).obstacle(problem)):
                yield Case(problem, name)
