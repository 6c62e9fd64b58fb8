"""Runs host arrays on the compiled engine, or on the NumPy engine where that one should not."""

import numpy as np

from gramian._arrays.libraries import Array
from gramian._core.formula import reads_columns
from gramian._core.gradients import Gradients, Wanted
from gramian._core.job import Job
from gramian._core.reductions import Product
from gramian._engines.host import compiled, derivatives
from gramian._engines.host import numpy as numpy_engine
from gramian._engines.host.compiled import gradients as compiled_gradients
from gramian._engines.host.compiled import require_compiler
from gramian._engines.interface import Backward, Obstacle, Prepared, Refusal

__all__ = ["both_ways", "prepare", "prepare_backward", "require_compiler"]


def prepare(job: Job) -> Prepared:
    answer = compiled.prepare(job)
    return answer if isinstance(answer, Prepared) else numpy_engine.prepare(job).noting(*answer)


def both_ways(job: Job, row_operand: Array) -> tuple[np.ndarray, np.ndarray]:
    """K @ job.operand and Kᵀ @ row_operand on the calling thread, from one pass over K."""
    return compiled.both_ways(job, row_operand) or numpy_engine.both_ways(job, row_operand)


@np.errstate(all="ignore")
def prepare_backward(job: Job, wanted: Wanted) -> Backward | Refusal:
    """Only the compiled engine has a backward pass."""
    if job.options.backend == "numpy":
        return Refusal("backend='numpy' compiles nothing")
    if reads_columns(job.kernel):
        return derivatives.prepare_backward(job, wanted, prepare)
    try:
        loops = compiled_gradients.prepare(job, wanted)
    except Obstacle as reason:
        return Refusal(str(reason))

    @np.errstate(all="ignore")
    def backward(job: Job, cotangent: Array) -> Gradients:
        if type(job.reduction) is not Product or not wanted.operand:
            return compiled_gradients.run(loops, job, cotangent)
        others = Gradients(None, None, None, ())
        if wanted.x or wanted.y or wanted.leaves:
            others = compiled_gradients.run(loops, job, cotangent)
        mirror = job.transposed(cotangent)
        return others._replace(operand=prepare(mirror).run(mirror))

    return Backward(backward, loops.memory)
