"""Runs host arrays on the compiled engine, or on the NumPy engine where that one should not."""

import numpy as np

from gramian._arrays.libraries import Array
from gramian._core.formula import reads_columns
from gramian._core.job import Job
from gramian._core.reductions import Product
from gramian._core.slots import Gradients, Slots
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
def prepare_backward(job: Job, wanted: Slots) -> Backward | Refusal:
    """Only the compiled engine has a backward pass."""
    if job.options.backend == "numpy":
        return Refusal("backend='numpy' compiles nothing")
    if reads_columns(job.kernel):
        return derivatives.prepare_backward(job, wanted, prepare)
    # A product's gradient in its operand is another product.
    is_product = type(job.reduction) is Product
    looped = tuple(slot for slot in wanted if not (is_product and slot == "operand"))
    try:
        loops = compiled_gradients.Pass(job, looped)
    except Obstacle as reason:
        return Refusal(str(reason))

    @np.errstate(all="ignore")
    def backward(cotangent: Array) -> Gradients:
        found = loops.run(cotangent) if looped else {}
        if looped != wanted:
            mirror = job.transposed(cotangent)
            found["operand"] = prepare(mirror).run(mirror)
        return found

    return Backward(backward, loops.memory)
