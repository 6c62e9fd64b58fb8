"""The arrays a problem runs on: seeded synthetic points, or rows of the user's file."""

import functools
import hashlib
import math
import shlex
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
TABLE_READERS = {
    ".csv": "read_csv",
    ".tsv": "read_table",
    ".parquet": "read_parquet",
    ".pq": "read_parquet",
}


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


class Sides(NamedTuple):
    """A file's points as finite float64 of shape (rows, features). Without a Y, `y` is `x`."""

    x: np.ndarray
    y: np.ndarray
    # What became of a Y in the file.
    note: str | None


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
        # Files are often sorted. One array's rows are on both sides only when there are too few.
        x, y, _ = sides(file)
        rows = rng.permutation(len(x))
        others = rows if y is x else rng.permutation(len(y))
        points = np.concatenate([x[rows[:n]], y[others[-m:]]])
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


def digest(file: DataFile) -> str:
    """Tells two files of the same name apart."""
    x, y, _ = sides(file)
    state = hashlib.sha256(np.ascontiguousarray(x).data)
    if y is not x:
        state.update(f"Y{y.shape}".encode())
        state.update(np.ascontiguousarray(y).data)
    return state.hexdigest()[:16]


def conversion(path: Path) -> str | None:
    """For a table, the shell command that saves its numeric columns beside it as a .npy file."""
    suffix = next((s for s in path.suffixes[-2:] if s.lower() in TABLE_READERS), None)
    if suffix is None:
        return None
    source = path.as_posix()
    target = source.rpartition(suffix)[0] + ".npy"
    header = ", header=None" if _starts_with_numbers(path) else ""
    table = f"pandas.{TABLE_READERS[suffix.lower()]}({source!r}{header})"
    code = (
        f"import numpy, pandas; numpy.save({target!r}, "
        f"{table}.select_dtypes('number').to_numpy(float))"
    )
    # Double quotes suit every shell, unless the name holds something that they would expand.
    return "python -c " + (shlex.quote(code) if set(code) & set('"$`\\!') else f'"{code}"')


def _starts_with_numbers(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            cells = stream.readline(1 << 20).replace(b",", b" ").split()
        values = list(map(float, cells))
    except (OSError, ValueError):
        return False
    # pandas heads unnamed columns with their numbers.
    return values != list(range(len(values)))


@functools.lru_cache(maxsize=1)
def sides(file: DataFile) -> Sides:
    stored, second = _read(file)
    x = y = _points(stored, str(file.path))
    note = None
    if second is not None and second.shape[1:] == x.shape[1:]:
        y = _points(second, f"Y of {file.path}")
        note = f"{file.name}: X against Y; `--array X` takes both sides from X."
    elif second is not None:
        note = f"{file.name}: Y is left out, since it is not points with {x.shape[1]} features."
    if file.standardise:
        mean, deviation = x.mean(axis=0), x.std(axis=0)
        unit = np.where(deviation > 0, deviation, 1)
        x, y = 2 * [(x - mean) / unit] if y is x else [(x - mean) / unit, (y - mean) / unit]
    return Sides(x, y, note)


def _points(stored: np.ndarray, name: str) -> np.ndarray:
    if stored.dtype.kind not in "biuf":
        raise BenchError(f"{name} holds {stored.dtype} values; points must be real numbers.")
    if stored.ndim != 2 or not stored.size:
        raise BenchError(
            f"{name} holds an array of shape {stored.shape}; points must have shape "
            "(rows, features) with at least one of each. Save X.reshape(len(X), -1)."
        )
    points = stored.astype(np.float64, copy=False)
    finite = np.isfinite(points).all(axis=1)
    if not finite.all():
        raise BenchError(
            f"{name} has NaN or infinity in row {finite.argmin()}. Drop or fill such rows."
        )
    return points


def _read(file: DataFile) -> tuple[np.ndarray, np.ndarray | None]:
    """The points, and the archive's Y unless one array was asked for."""
    try:
        with file.path.open("rb") as stream:
            if file.path.suffix.lower() == ".npy":
                return np.lib.format.read_array(stream, allow_pickle=False), None
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                first = np.asarray(archive[_array_name(file, archive.files)])
                if file.array or not {"X", "Y"} <= set(archive.files):
                    return first, None
                try:
                    return first, np.asarray(archive["Y"])
                except ValueError:  # labels, pickled
                    return first, np.empty(0)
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
