"""Picks the engine for a job, and returns the result in the library the input came in."""

import dataclasses
import functools
import importlib
import importlib.util
import math
import sys
from collections.abc import Sequence
from typing import Any

import array_api_compat
import numpy as np

from gramian._arrays.inputs import leading_array
from gramian._arrays.libraries import (
    FLOAT64,
    Array,
    device_of,
    is_sparse,
    is_tracer,
    is_tracked,
    library_of,
    must_stay,
    namespace_of,
)
from gramian._arrays.memory import DENSE_REMEDY, require_memory
from gramian._arrays.placement import is_sharded
from gramian._arrays.tensors import array_of, is_tensor, outside_transforms, tied_to
from gramian._core.formula import Expression
from gramian._core.job import Job, Repeat
from gramian._core.options import Options
from gramian._core.plan import Plan
from gramian._engines.interface import Choice, Engine, first_able

# Each job goes to the first of its library's engines that has no obstacle.
_SHORTCUTS = "drivers.widening", "drivers.stacks", "drivers.factored", "drivers.skipping"
_CANDIDATES = {
    "host": ("drivers.approximating", *_SHORTCUTS, "host"),
    "jax": (*_SHORTCUTS, "drivers.separating", "jax"),
    "other": (
        "drivers.widening",
        "drivers.separating",
        "drivers.stacks",
        "drivers.factored",
        "array_api",
    ),
    "torch": ("drivers.widening", "drivers.separating", "bridges.torch"),
    "dask": ("drivers.dask",),
}


def leader(kernel: Expression, arrays: Sequence[Array]) -> Array | None:
    """The array whose library and device the result takes; None for the host."""
    tracked = [leaf for leaf in kernel._leaves() if is_tracked(leaf)]
    return leading_array([*arrays, *tracked])


def check_target(options: Options) -> None:
    """Refuse a backend or device that is not there."""
    if options.backend == "compiled":
        _engine("host").require_compiler()
    if not options.asks_for_jax:
        return
    if importlib.util.find_spec("jax") is None:
        extra = "cuda13" if options.device == "gpu" else "jax"
        raise ValueError(
            f"backend={options.backend!r}, device={options.device!r} needs JAX, which is not "
            f"installed; in gramian's folder, run: pip install '.[{extra}]'"
        )
    _engine("jax").check_device(options.device)


def to_host(value: Any) -> Any:
    library = library_of(value)
    if library == "host":
        return value
    if must_stay(value):
        raise ValueError(
            "an array that is traced or records gradients cannot move to another library; "
            "leave backend and device out"
        )
    if library != "other":
        return np.asarray(value)
    if is_tensor(value):
        return outside_transforms(array_of)(value)
    return np.from_dlpack(value, device="cpu")


def engine_for(job: Job) -> Engine:
    """The module that will run a job with no empty side."""
    return _choose(job)[0].engine


def plan(job: Job) -> Plan:
    if 0 in job.shape:
        return Plan(engine="none", device="cpu", formulation="cdist", tile=(0, 0), memory=0)
    return _engine("drivers.approximating").explained(_choose(job)[0].plan(), job)


def repeatable(job: Job) -> Repeat | None:
    """For a dense job on NumPy arrays: a function that makes it at once, if there is one."""
    choice, host = _choose(job)[0], _engine("host")
    return None if choice.engine is not host else _engine("host").repeatable(choice.job)


def run(job: Job) -> Any:
    if 0 in job.shape or (job.operand is not None and 0 in job.operand.shape):
        return _empty_result(job)
    choice, home = _choose(job)
    if job.out is None:
        result = choice.run()
        return result if home is None else _send(result, home)
    job.out[-1, -1] = math.nan  # engines write this entry last, so a cut-off run shows
    choice.run()
    return job.out


def _choose(job: Job) -> tuple[Choice, Array | None]:
    """The engine, and an array to send the result home to if the job left its library."""
    lead = leader(job.kernel, job.arrays)
    library, options, home = library_of(lead), job.options, None
    if library in ("jax", "other") and (is_sparse(job.x) or is_sparse(job.y)):
        raise TypeError(
            "sparse input mixes only with host arrays; convert the other arrays with "
            "numpy.asarray, or the sparse one with .toarray()"
        )
    if library in ("jax", "other") and not is_tensor(lead) and _leaves_library(lead, options):
        x, y, operand = map(to_host, (job.x, job.y, job.operand))
        job, library, home = dataclasses.replace(job, x=x, y=y, operand=operand), "host", lead
    if library in ("host", "dask") and not all(map(_is_host_parameter, job.kernel._leaves())):
        job = dataclasses.replace(job, kernel=job.kernel._map(host_parameter))
    in_host_memory = library == "host" or (library == "other" and _on_cpu(lead))
    if in_host_memory and job.reduction.stores_matrix and job.out is None:
        require_memory(job.shape, job.dtype, DENSE_REMEDY)
    family = "jax" if library == "host" and options.asks_for_jax else library
    candidates = _CANDIDATES["torch" if library == "other" and is_tensor(lead) else family]
    return first_able(map(_engine, candidates), job), home


@functools.cache
def _engine(name: str) -> Any:
    return importlib.import_module(f"gramian._engines.{name}")


def _leaves_library(lead: Array, options: Options) -> bool:
    if options.asks_for_host:
        return True
    if library_of(lead) == "jax":
        return False
    return options.asks_for_jax or (options.device == "cpu" and not _on_cpu(lead))


def is_in_host_memory(lead: Array | None) -> bool:
    """As far as can be told: a tracer has no device."""
    if library_of(lead) == "jax":
        return not is_tracer(lead) and all(d.platform == "cpu" for d in lead.devices())  # type: ignore[union-attr]
    return lead is None or _on_cpu(lead)


def _on_cpu(array: Array) -> bool:
    return "cpu" in str(device_of(array)).lower()


def _is_host_parameter(value: Any) -> bool:
    return type(value) is float or (
        type(value) is np.ndarray and value.ndim > 0 and value.dtype == FLOAT64
    )


def host_parameter(value: Any) -> Any:
    array = np.asarray(to_host(value), dtype=np.float64)
    return array if array.ndim else float(array)


def _send(result: Any, home: Array) -> Any:
    if isinstance(result, tuple):
        return tuple(_send(part, home) for part in result)
    device = (
        None if is_tracer(home) or library_of(home) == "dask" else array_api_compat.device(home)
    )
    if is_sharded(home) and device is not None:
        # The result's axes need not be the input's, so every device gets all of it.
        jax = sys.modules["jax"]
        device = jax.NamedSharding(home.sharding.mesh, jax.P())
    return namespace_of(home).asarray(result, device=device)


def _empty_result(job: Job) -> Any:
    if job.reduces_rows:
        result = job.empty_result(job.shape[0])
    elif job.out is None:
        result = np.empty(job.shape[: 1 + job.reduction.stores_matrix], job.dtype)
    else:
        result = job.out
    lead = leader(job.kernel, job.arrays)
    if lead is None:
        return result
    return tied_to(_send(result, lead), [*job.arrays, *job.kernel._leaves()])
