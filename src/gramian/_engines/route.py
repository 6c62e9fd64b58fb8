"""The table of routes, and the one function that sends a job down its library's route."""

import dataclasses
import importlib.util
import math
from typing import Any

import numpy as np

from gramian._arrays.libraries import Array, is_sparse, library_of
from gramian._arrays.memory import DENSE_REMEDY, require_memory
from gramian._arrays.moving import host_parameter, is_host_parameter, is_on_cpu, sent_like, to_host
from gramian._arrays.tensors import is_tensor, tied_to
from gramian._core.job import Job
from gramian._core.options import Options
from gramian._core.plan import Plan
from gramian._core.slots import Slots
from gramian._engines import array_api, host
from gramian._engines.drivers import (
    approximating,
    backward,
    factored,
    neighbours,
    origins,
    overflow,
    relocating,
    remembering,
    separating,
    skipping,
    splitting,
    spoiling,
    stacks,
    widening,
)
from gramian._engines.interface import Backward, Prepared, Refusal, Route

_NO_PLAN = Plan(engine="none", device="cpu", formulation="cdist", tile=(0, 0), memory=0)


# These are imported with the first job that needs them.
def _xla(job: Job) -> Prepared:
    from gramian._engines import jax

    return jax.prepare(job)


def _jax_on_host(job: Job, rest: Route) -> Prepared | Refusal:
    from gramian._engines.bridges import jax_on_host

    return jax_on_host.prepare(job, rest, _LENT)


def _torch(job: Job) -> Prepared:
    from gramian._engines.bridges import torch

    return torch.prepare(job, Route(engine=prepare))


def _dask(job: Job) -> Prepared:
    from gramian._engines.drivers import dask

    return dask.prepare(job, _JAX if job.options.asks_for_jax else _HOST)


# These mend a job whose numbers the others would get wrong.
_GUARDS = widening.prepare, origins.prepare, overflow.prepare, spoiling.prepare
_HOST = Route(
    *_GUARDS,
    stacks.prepare,
    approximating.prepare,
    splitting.prepare,
    factored.prepare,
    neighbours.prepare,
    skipping.prepare,
    engine=host.prepare,
)
_LENT = Route(engine=lambda job: remembering.prepare(job, _HOST.prepare))
_JAX = Route(
    *_GUARDS,
    _jax_on_host,
    stacks.prepare,
    splitting.prepare,
    factored.prepare,
    skipping.prepare,
    separating.prepare,
    engine=_xla,
)
_OTHER = Route(
    relocating.prepare,
    *_GUARDS,
    separating.prepare,
    stacks.prepare,
    factored.prepare,
    engine=array_api.prepare,
)
_TENSORS = Route(relocating.prepare, *_GUARDS, separating.prepare, engine=_torch)
_DASK = Route(engine=_dask)


def prepare(job: Job) -> Prepared:
    """Its result is in the library and on the device of the job's leading array."""
    return remembering.prepare(job, _prepare)


def _prepare(job: Job) -> Prepared:
    if 0 in job.shape or (job.operand is not None and 0 in job.operand.shape):
        return Prepared(_empty_result, lambda: _NO_PLAN)
    lead = job.lead
    prepared = (
        _from_host(job, lead) if library_of(lead) in ("host", "dask") else _from_library(job, lead)
    )
    if job.reduction.stores_matrix:
        prepared = _storing(prepared, lead)
    return approximating.explained(prepared, job)


def run(job: Job) -> Any:
    return prepare(job).run(job)


def prepare_backward(job: Job, wanted: Slots) -> Backward | Refusal:
    """For a job on host arrays."""
    return backward.prepare(job, wanted, _HOST)


def check_target(options: Options) -> None:
    """Refuse a backend or device that is not there."""
    if options.backend == "compiled":
        host.require_compiler()
    if not options.asks_for_jax:
        return
    if importlib.util.find_spec("jax") is None:
        extra = "cuda13" if options.device == "gpu" else "jax"
        raise ValueError(
            f"backend={options.backend!r}, device={options.device!r} needs JAX, which is not "
            f"installed; in gramian's folder, run: pip install '.[{extra}]'"
        )
    from gramian._engines import jax

    jax.check_device(options.device)


def _from_host(job: Job, lead: Array | None) -> Prepared:
    route = _DASK if lead is not None else _JAX if job.options.asks_for_jax else _HOST
    if all(map(is_host_parameter, job.kernel._leaves())):
        return route.prepare(job)
    return route.prepare_instead(dataclasses.replace(job, kernel=job.kernel._map(host_parameter)))


def _from_library(job: Job, lead: Array) -> Prepared:
    if is_sparse(job.x) or is_sparse(job.y):
        raise TypeError(
            "sparse input mixes only with host arrays; convert the other arrays with "
            "numpy.asarray, or the sparse one with .toarray()"
        )
    if is_tensor(lead):
        return _TENSORS.prepare(job)
    options, is_jax = job.options, library_of(lead) == "jax"
    if not options.asks_for_host:
        if is_jax:
            return _JAX.prepare(job)
        if not options.asks_for_jax and (options.device is None or is_on_cpu(lead)):
            return _OTHER.prepare(job)
    return Route(spoiling.prepare, engine=_through_host).prepare(job)


def _through_host(job: Job) -> Prepared:
    x, y, operand = map(to_host, (job.x, job.y, job.operand))
    kernel = job.kernel._map(host_parameter)
    moved = dataclasses.replace(job, kernel=kernel, x=x, y=y, operand=operand)
    prepared, lead = prepare(moved), job.lead
    return Prepared(lambda _: sent_like(prepared.run(moved), lead), prepared.plan, read_values=True)


def _storing(prepared: Prepared, lead: Array | None) -> Prepared:
    run, library = prepared.run, library_of(lead)
    in_host_memory = library == "host" or (library == "other" and is_on_cpu(lead))

    def store(job: Job) -> Any:
        if job.out is None:
            if in_host_memory:
                require_memory(job.shape, job.dtype, DENSE_REMEDY)
            return run(job)
        job.out[-1, -1] = math.nan  # engines write this entry last, so a cut-off run shows
        run(job)
        return job.out

    def again(job: Job) -> Prepared | None:
        found = prepared.again and prepared.again(job)
        return found and _storing(found, None)

    return Prepared(store, prepared.plan, prepared.read_values, prepared.again and again)


def _empty_result(job: Job) -> Any:
    if job.reduces_rows:
        result = job.empty_result(job.shape[0])
    elif job.out is None:
        result = np.empty(job.shape[: 1 + job.reduction.stores_matrix], job.dtype)
    else:
        result = job.out
    if (lead := job.lead) is None:
        return result
    return tied_to(sent_like(result, lead), [*job.arrays, *job.kernel._leaves()])
