"""The arrays a problem runs on: seeded synthetic points, or rows of the user's file."""

import functools
import hashlib
import math
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gramian._bench.cases import Problem
from gramian._bench.errors import BenchError

SYNTHETIC = ("normal", "offset", "clustered", "sparse")
OFFSET = 1e4
CLUSTERS = 10
CLUSTER_SPREAD = 30.0
SPARSE_DENSITY = 0.01


@dataclass(frozen=True)
class DataFile:
    """A .npy or .npz file, and how to read it."""

    path: Path
    array: str | None = None
    standardise: bool = False

    @property
    def name(self) -> str:
        array = f":{self.array}" if self.array else ""
        return f"{'standardised ' if self.standardise else ''}{self.path.name}{array}"


class Inputs(NamedTuple):
    """The points, and the weights of a product `K @ v` or of `sum(u * (K @ v))`."""

    x: np.ndarray
    y: np.ndarray
    u: np.ndarray
    v: np.ndarray


@functools.lru_cache(maxsize=1)
def inputs_for(problem: Problem, file: DataFile | None = None) -> Inputs:
    rng = np.random.default_rng(0)
    n, m = problem.n, problem.m
    if file is None:
        points = _synthetic(problem.data, n + m, problem.d, rng)
    else:
        # Files are often sorted. The two sides share rows only when there are too few for both.
        points = load(file)
        order = rng.permutation(len(points))
        points = points[np.concatenate([order[:n], order[-m:]])]
    columns = () if problem.r == 1 else (problem.r,)
    u, v = rng.standard_normal((n, *columns)), rng.standard_normal((m, *columns))
    return Inputs(*(array.astype(problem.dtype) for array in (points[:n], points[n:], u, v)))


def _synthetic(kind: str, rows: int, d: int, rng: np.random.Generator) -> np.ndarray:
    points = rng.standard_normal((rows, d))
    if kind == "offset":
        points += OFFSET
    elif kind == "clustered":
        centres = CLUSTER_SPREAD * rng.standard_normal((CLUSTERS, d))
        points += centres[rng.integers(CLUSTERS, size=rows)]
    elif kind == "sparse":
        points[rng.random((rows, d)) >= SPARSE_DENSITY] = 0
        points /= math.sqrt(SPARSE_DENSITY)
    return points


def lengthscale_for(total_variance: float) -> float:
    """The lengthscale of γ = 1 / total variance, which is 1/d for standard normal points."""
    return float(f"{math.sqrt(total_variance / 2):.6g}") if total_variance > 0 else 1.0


def digest(points: np.ndarray) -> str:
    """Tells two files of the same name apart."""
    return hashlib.sha256(np.ascontiguousarray(points).data).hexdigest()[:16]


@functools.lru_cache(maxsize=1)
def load(file: DataFile) -> np.ndarray:
    """The file's points as finite float64 of shape (rows, features)."""
    stored = _read(file)
    if stored.dtype.kind not in "biuf":
        raise BenchError(f"{file.path} holds {stored.dtype} values; points must be real numbers.")
    if stored.ndim != 2 or not stored.size:
        raise BenchError(
            f"{file.path} holds an array of shape {stored.shape}; points must have shape "
            "(rows, features) with at least one of each. Save X.reshape(len(X), -1)."
        )
    points = stored.astype(np.float64, copy=False)
    finite = np.isfinite(points).all(axis=1)
    if not finite.all():
        raise BenchError(
            f"{file.path} has NaN or infinity in row {finite.argmin()}. Drop or fill such rows."
        )
    if file.standardise:
        deviation = points.std(axis=0)
        points = (points - points.mean(axis=0)) / np.where(deviation > 0, deviation, 1)
    return points


def _read(file: DataFile) -> np.ndarray:
    try:
        with file.path.open("rb") as stream:
            if file.path.suffix.lower() == ".npy":
                return np.lib.format.read_array(stream, allow_pickle=False)
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                return np.asarray(archive[_array_name(file, archive.files)])
    except OSError as error:
        raise BenchError(f"Cannot read {file.path}: {error.strerror or error}.") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise BenchError(
            f"Cannot read {file.path}: {error}. It must hold plain numbers written by numpy.save "
            "or numpy.savez; pickles are never loaded."
        ) from error


def _array_name(file: DataFile, names: list[str]) -> str:
    wanted = file.array or (names[0] if len(names) == 1 else "X")
    if wanted not in names:
        raise BenchError(
            f"{file.path} has no array named {wanted!r}; it holds {names}. Choose with --array."
        )
    return wanted
