"""Picks the engine for a job, and returns the result in the library the input came in."""

import dataclasses
import functools
import importlib
import importlib.util
import math
from typing import Any

import numpy as np

from gramian._arrays.libraries import (
    Array,
    is_sparse,
    library_of,
)
from gramian._arrays.memory import DENSE_REMEDY, require_memory
from gramian._arrays.moving import host_parameter, is_host_parameter, is_on_cpu, sent_like, to_host
from gramian._arrays.tensors import is_tensor, tied_to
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
        return result if home is None else sent_like(result, home)
    job.out[-1, -1] = math.nan  # engines write this entry last, so a cut-off run shows
    choice.run()
    return job.out


def _choose(job: Job) -> tuple[Choice, Array | None]:
    """The engine, and an array to send the result home to if the job left its library."""
    lead = job.lead
    library, options, home = library_of(lead), job.options, None
    if library in ("jax", "other") and (is_sparse(job.x) or is_sparse(job.y)):
        raise TypeError(
            "sparse input mixes only with host arrays; convert the other arrays with "
            "numpy.asarray, or the sparse one with .toarray()"
        )
    if library in ("jax", "other") and not is_tensor(lead) and _leaves_library(lead, options):
        x, y, operand = map(to_host, (job.x, job.y, job.operand))
        job, library, home = dataclasses.replace(job, x=x, y=y, operand=operand), "host", lead
    if library in ("host", "dask") and not all(map(is_host_parameter, job.kernel._leaves())):
        job = dataclasses.replace(job, kernel=job.kernel._map(host_parameter))
    in_host_memory = library == "host" or (library == "other" and is_on_cpu(lead))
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
    return options.asks_for_jax or (options.device == "cpu" and not is_on_cpu(lead))


def _empty_result(job: Job) -> Any:
    if job.reduces_rows:
        result = job.empty_result(job.shape[0])
    elif job.out is None:
        result = np.empty(job.shape[: 1 + job.reduction.stores_matrix], job.dtype)
    else:
        result = job.out
    lead = job.lead
    if lead is None:
        return result
    return tied_to(sent_like(result, lead), [*job.arrays, *job.kernel._leaves()])
