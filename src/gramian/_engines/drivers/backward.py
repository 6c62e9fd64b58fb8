"""The backward pass of a job on host arrays, with the shortcuts that its forward pass may take."""

import dataclasses

import numpy as np

from gramian._arrays.libraries import FLOAT64, Array
from gramian._core.gradients import Gradients, Wanted
from gramian._core.job import Job
from gramian._engines import host
from gramian._engines.drivers import approximating, splitting, widening
from gramian._engines.drivers.skipping import backward as skipping
from gramian._engines.host.derivatives import Derivative, Run
from gramian._engines.interface import Backward, Refusal, Route

_FEWEST_PAIRS = 1 << 15


def prepare(job: Job, wanted: Wanted, route: Route) -> Backward | Refusal:
    dtype = _dtype(job)
    exact = splitting.prepare_backward(dataclasses.replace(job, dtype=dtype), wanted)
    if isinstance(exact, Refusal):
        return exact

    def run(job: Job, cotangent: Array) -> Gradients:
        job = dataclasses.replace(job, dtype=dtype)
        for shortcut in (approximating.gradients, skipping.gradients):
            if found := shortcut(job, cotangent, wanted, route):
                return found
        return exact.run(job, cotangent)

    first = "products within the tolerance, or else " * (job.options.tolerance is not None)
    return Backward(run, exact.memory, first + exact.way)


def prepare_derivative(job: Job, derivative: Derivative) -> Run | Refusal:
    """For higher orders, which take no shortcuts."""
    if job.shape[0] * job.shape[1] < _FEWEST_PAIRS and job.options.backend != "compiled":
        return Refusal("so small a matrix does not repay deriving and compiling a formula")
    dtype = _dtype(job)
    run = derivative.prepare(dataclasses.replace(job, dtype=dtype), host.prepare)
    if isinstance(run, Refusal):
        return run
    return lambda job, inputs: run(dataclasses.replace(job, dtype=dtype), inputs)


def _dtype(job: Job) -> np.dtype:
    """A parameter may prove to need float64, now that its value is seen."""
    return FLOAT64 if widening.cause(job) else job.dtype
