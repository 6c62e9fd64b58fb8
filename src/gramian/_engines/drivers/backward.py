"""The backward pass of a job on host arrays, with the shortcuts that its forward pass may take."""

from gramian._arrays.libraries import Array
from gramian._core.job import Job
from gramian._core.slots import Gradients, Slots
from gramian._engines import host
from gramian._engines.drivers import approximating, splitting, widening
from gramian._engines.drivers.skipping import backward as skipping
from gramian._engines.host.derivatives import Derivative, Run
from gramian._engines.interface import Backward, Refusal, Route

_FEWEST_PAIRS = 1 << 15


def prepare(job: Job, wanted: Slots, route: Route) -> Backward | Refusal:
    job = _wide_enough(job)
    exact = splitting.prepare_backward(job, wanted)
    if isinstance(exact, Refusal):
        return exact

    def run(cotangent: Array) -> Gradients:
        for shortcut in (approximating.gradients, skipping.gradients):
            if found := shortcut(job, cotangent, wanted, route):
                return found
        return exact.run(cotangent)

    first = "products within the tolerance, or else " * (job.options.tolerance is not None)
    return Backward(run, exact.memory, first + exact.way)


def prepare_derivative(job: Job, derivative: Derivative) -> Run | Refusal:
    """For higher orders, which take no shortcuts."""
    if job.shape[0] * job.shape[1] < _FEWEST_PAIRS and job.options.backend != "compiled":
        return Refusal("so small a matrix does not repay deriving and compiling a formula")
    return derivative.prepare(_wide_enough(job), host.prepare)


def _wide_enough(job: Job) -> Job:
    """A parameter may prove to need float64, now that its value is seen."""
    return job.in_float64() if widening.cause(job) else job
