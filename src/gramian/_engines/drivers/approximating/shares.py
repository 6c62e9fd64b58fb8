"""The gradients of `logsumexp` and `average`, as those of a product over each row's sum.

A product's tolerance is relative to its largest row. So it is tightened until it serves the small
rows too, and the few in the tails are exact.
"""

import dataclasses
from typing import Any

import numpy as np

from gramian._arrays.libraries import FLOAT64
from gramian._core.job import Job
from gramian._core.reductions import LogSumExp, Product
from gramian._core.slots import Gradients, Slots
from gramian._engines.drivers.approximating.backward import Backward
from gramian._engines.drivers.approximating.summation import kernel_of
from gramian._engines.drivers.parts import gradients_in
from gramian._engines.interface import Obstacle, Route

_TAIL_ROWS = 64
_TIGHTEST = 1e-9


def gradients(job: Job, cotangent: np.ndarray, wanted: Slots, route: Route) -> Gradients:
    """Raises `Obstacle` if they should be exact."""
    kernel_of(job)
    reduction: Any = job.reduction
    (n, m), tolerance = job.shape, job.options.tolerance or 0
    operand: Any = None if job.operand is None else np.asarray(job.operand[:], FLOAT64)
    wide = dataclasses.replace(job.in_float64(), operand=operand, finish=True)
    logs, values = reduction.log_weights(operand, np), reduction.split(operand)[1]
    logs = np.zeros(m) if logs is None else logs
    peak = logs.max()
    weights = np.exp(logs - peak)[:, None]
    sums = np.exp(
        route.run(dataclasses.replace(wide, reduction=LogSumExp(True), operand=logs - peak))
    )
    least = max(np.sort(sums)[min(_TAIL_ROWS, n // 4)], sums.max() * _TIGHTEST / tolerance)
    served = (sums >= least) & (sums > 0)
    if not served.mean() > 0.5:
        raise Obstacle("most rows lie in the tails")
    left, right = cotangent.reshape(n, -1), np.ones((m, 1))
    if values is not None:
        left = np.hstack([-np.sum(left * route.run(wide), axis=1, keepdims=True), left])
        right = np.hstack([right, values])
    left = np.where(served[:, None], left / sums[:, None], 0)
    product = dataclasses.replace(wide, reduction=Product(), operand=weights * right)
    # The same holds down the columns, of which those with the largest sums may have no weight.
    pulls = np.abs(left).sum(axis=1, keepdims=True)
    loads = route.run(product.transposed(pulls))
    heaviest = max((weights * (loads - tolerance * loads.max())).max(), sums @ pulls[:, 0] / m)
    share = min(least / sums.max(), heaviest / loads.max() if loads.any() else 1)
    product = product.with_options(tolerance=tolerance * share)
    found = Backward(product, left, wanted).gradients(route)
    if "operand" in found:
        by_weights = np.sum(found["operand"] * right, axis=1, keepdims=True)
        by_weights *= weights if reduction.logarithmic else np.exp(-peak)
        joined = np.hstack([by_weights, weights * found["operand"][:, 1:]])
        found["operand"] = joined[:, -job.vectors :].reshape(np.shape(operand))
    if served.all():
        return found
    exact = gradients_in([(np.flatnonzero(~served), np.arange(m))], job, cotangent, wanted)
    return {slot: np.asarray(found[slot] + exact[slot]) for slot in wanted}
