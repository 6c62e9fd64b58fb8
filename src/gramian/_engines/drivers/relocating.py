"""Does on the host a job that needs float64, if its device has none."""

from dataclasses import replace
from typing import Any

import array_api_compat

from gramian._arrays.devices import has_float64, where_float64_is
from gramian._arrays.libraries import FLOAT32, FLOAT64, Array, namespace_of
from gramian._arrays.placement import Workspace
from gramian._core.job import Job
from gramian._core.slots import arrays_of, filled
from gramian._engines.drivers import widening
from gramian._engines.interface import Prepared, Refusal, Route


def prepare(job: Job, rest: Route) -> Prepared | Refusal:
    if all(map(has_float64, [*job.arrays, *job.kernel._leaves()])):
        return Refusal()
    if job.dtype != FLOAT64 and widening.cause(job) is None:
        return Refusal()
    moved = filled(job, {slot: where_float64_is(array) for slot, array in arrays_of(job).items()})
    moved = replace(moved, x_cache=None, y_cache=None, kernel_cache=None)
    prepared, home = rest.prepare(moved), Workspace(job.lead, FLOAT32)

    def sent_home(part: Array) -> Array:
        is_number = namespace_of(part).isdtype(part.dtype, "real floating")
        return home.array(part) if is_number else array_api_compat.to_device(part, home.device)

    def run(_: Job) -> Any:
        result = prepared.run(moved)
        if has_float64(job.lead):
            return result
        return tuple(map(sent_home, result)) if isinstance(result, tuple) else sent_home(result)

    return Prepared(run, prepared.plan, True).noting("on the host: the device has no float64")
