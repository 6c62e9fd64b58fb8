"""Takes an origin off integer points that float64 would round, or else refuses them."""

import math
from dataclasses import replace

from gramian._arrays import integers
from gramian._arrays.cache import Cache, remembered
from gramian._arrays.libraries import FLOAT64, Array
from gramian._arrays.placement import Workspace
from gramian._core.job import Job
from gramian._core.origins import Digits
from gramian._engines.interface import Prepared, Refusal, Route


def prepare(job: Job, rest: Route) -> Prepared | Refusal:
    if not (integers.may_outgrow(job.x, FLOAT64) or integers.may_outgrow(job.y, FLOAT64)):
        return Refusal()

    def mended(job: Job) -> Prepared | None:
        if not any(integers.outgrows(points, FLOAT64) for points in job.sides):
            return None
        features = max(points.shape[1] for points in job.sides)
        digits = Digits(job.kernel, features, Workspace(job.lead, FLOAT64))
        is_harmless = (digits.allowed == math.inf).all()
        return None if is_harmless else rest.prepare_instead(_moved(job, digits))

    return rest.prepare_unless(job, mended)


def _moved(job: Job, digits: Digits) -> Job:
    # A snapshot keeps its moved points, and with them whatever engines keep.
    cache = job.x_cache if job.symmetric and job.lead is None else None

    def move() -> tuple[list[Array], Cache | None]:
        origin = digits.origin(job.sides, job.members)
        sides = [digits.offsets(points, origin, job.members) for points in job.sides]
        return sides, None if cache is None else {}

    key = digits.movable.tobytes(), digits.allowed.tobytes()
    sides, own = remembered(cache, __name__, key, move, variants=1)
    return replace(job, x=sides[0], y=sides[-1], x_cache=own, y_cache=own)
