"""A backward pass over only the tiles that can matter."""

import math

import numpy as np

from gramian._arrays.libraries import Array, spans
from gramian._core.formula import Formula, is_built_in
from gramian._core.job import Job
from gramian._core.reductions import LogSumExp, Product
from gramian._core.slots import Gradients, Slots
from gramian._engines.drivers import skipping
from gramian._engines.drivers.parts import gradients_in
from gramian._engines.drivers.skipping.host import SortedJob, worth_finishing
from gramian._engines.drivers.skipping.layout import layout_for
from gramian._engines.interface import Route

# Far out, a slope is larger than the value by a power of the distance.
_MARGIN = math.log(1e3)
_LEAST_HEIGHT = 1e-20  # of a kernel whose tiles underflow only once they are negligible
_LEAVES_AT_ONCE = 4  # neighbours need much the same columns, and repay a call


def gradients(job: Job, cotangent: Array, wanted: Slots, route: Route) -> Gradients | None:
    """None if every tile should be computed."""
    if job.members > 1 or skipping.share_of_time(job) >= 1 or not _values_bound_slopes(job, wanted):
        return None
    sorted_job = SortedJob(job, Formula(job.kernel), layout_for(job))
    with np.errstate(all="ignore"):
        kept = sorted_job.select(_MARGIN)
    groups = spans(len(kept), _LEAVES_AT_ONCE)
    needed = np.stack([kept[group].any(axis=0) for group in groups])
    too_many = needed.mean() > worth_finishing(job) and job.options.skipping != "always"
    if too_many or (job.options.max_memory and needed.sum(1).max() > sorted_job.leaves_per_piece):
        return None
    rows, columns = (
        np.where(np.arange(side.order.size).reshape(side.order.shape) < size, side.order, -1)
        for side, size in zip((sorted_job.rows, sorted_job.columns), job.shape, strict=True)
    )
    padded = ((rows[group], columns[mask]) for group, mask in zip(groups, needed, strict=True))
    # V may be 0 wherever some rows reach.
    parts = ((own[own >= 0], others[others >= 0]) for own, others in padded if others.size)
    if type(job.reduction) is not Product or "operand" not in wanted:
        return gradients_in(parts, job, cotangent, wanted)
    # A column with nothing in V was dropped, but has a gradient.
    rest = tuple(slot for slot in wanted if slot != "operand")
    found = gradients_in(parts, job, cotangent, rest) if rest else {}
    return found | {"operand": route.run(job.transposed(cotangent))}


def _values_bound_slopes(job: Job, wanted: Slots) -> bool:
    """A term or a column that is negligible for its tiny weight has a gradient in that weight."""
    terms, reduction = job.kernel._terms(), job.reduction
    if any(isinstance(slot, int) for slot in wanted):
        if len(terms) > 1 or not is_built_in(terms[0]):
            return False
        with np.errstate(all="ignore"):
            if not abs(Formula(job.kernel).values([np.zeros(1)], np)) > _LEAST_HEIGHT:
                return False
    if "operand" in wanted and isinstance(reduction, LogSumExp) and not reduction.logarithmic:
        return reduction.split(job.operand[:1])[0] is None  # type: ignore[index]
    return True
