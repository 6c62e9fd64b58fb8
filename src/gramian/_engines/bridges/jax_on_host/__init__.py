"""JAX arrays on a CPU: the host's engines compute, eagerly and inside a caller's `jit`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from gramian._arrays.libraries import Array, is_tracer, keeping_float64, library_of
from gramian._arrays.moving import host_parameter
from gramian._core.formula import is_self_contained
from gramian._core.job import Job
from gramian._core.reductions import Product, VectorSum
from gramian._core.slots import Slot, arrays_of, filled
from gramian._engines.bridges.jax_on_host.calls import HostCall, is_within_reach
from gramian._engines.bridges.jax_on_host.handler import Fill
from gramian._engines.drivers import backward, factored
from gramian._engines.host import compiled
from gramian._engines.host.derivatives import Derivative, Run
from gramian._engines.interface import Prepared, Refusal, Route
from gramian._engines.jax import devices, local, stream
from gramian._engines.jax.calculus import Places

# Below this XLA is done before the host has been called and has prepared the job.
_FEWEST_PAIRS = 1 << 20


def prepare(job: Job, xla: Route, host: Route) -> Prepared | Refusal:
    options, (n, m) = job.options, job.shape
    if options.asks_for_jax or options.forces_engine or n * m < _FEWEST_PAIRS:
        return Refusal()
    device, arrays = devices.device_for(job), arrays_of(job, _is_jax)
    if job.reduction.pairs_rows or not arrays or not is_within_reach([*arrays.values()], device):
        return Refusal()
    is_streamed = not all(map(_is_jax, (job.x, job.y))) and stream.applies(job, device)
    if is_streamed or job.out is not None or not job.finish or factored.applies(job):
        return Refusal()
    bridge = _Bridge(job, xla, host)
    if reason := bridge.why_not_compiled():
        return Refusal(f"not on the host: {reason}")

    def run(job: Job) -> Any:
        devices.require_room(job, device)
        with keeping_float64("jax", job.dtype):
            return bridge.result(job)

    return Prepared(run, lambda: host.prepare(bridge.stand_in(job)).plan(), read_values=True)


def _is_jax(value: Any) -> bool:
    return library_of(value) == "jax"


class _Bridge:
    """Programs that were compiled with it keep it, so it holds none of the job's arrays."""

    def __init__(self, job: Job, xla: Route, host: Route) -> None:
        self.xla, self.host = xla, host
        everything = arrays_of(job).items()
        self.shapes: dict[Slot, tuple[int, ...]] = {
            slot: value.shape
            for slot, value in everything
            if isinstance(slot, str) or _is_jax(value)
        }
        job = job.with_options(progress=False).with_points(job.x, job.y, kernel_cache=None)
        self.hollow = filled(job, dict.fromkeys(self.shapes, 0.0))

    def result(self, job: Job) -> Any:
        given = arrays_of(job)
        arrays = [
            given[slot]
            if isinstance(slot, int)
            else local.placed(given[slot], shape[0], job.dtype, None)
            for slot, shape in self.shapes.items()
        ]
        # What `Points` keeps is of these very arrays, unless a transformation stands between.
        x_cache, y_cache = (
            cache if any(side is a for a in arrays) and not is_tracer(side) else None
            for side, cache in ((job.x, job.x_cache), (job.y, job.y_cache))
        )
        eager = {"options": job.options, "x_cache": x_cache, "y_cache": y_cache}
        hollow = self.hollow
        like = job.empty_result(0) if job.reduces_rows else np.empty((0, job.shape[1]), job.dtype)
        has_parts = isinstance(like, tuple)
        numbers = tuple(np.asarray(leaf).tobytes() for leaf in hollow.kernel._leaves())
        settings = hollow.reduction, hollow.options, hollow.skipped_diagonal, hollow.members
        results = HostCall(
            self._on_xla,
            [_type(part, job.shape[0]) for part in (like if has_parts else [like])],
            job.dtype,
            identity=(hollow.kernel, numbers, tuple(self.shapes), settings),
            fill=self._fill,
            shares_work=tuple(p for p, slot in enumerate(self.shapes) if slot == "operand"),
            backward=self._pulled,
            eager_fill=lambda inputs, results: self._fill(inputs, results, **eager),
        )(*arrays)
        return tuple(results) if has_parts else results[0]

    def _on_host(self, arrays: Sequence[np.ndarray]) -> Job:
        pairs = zip(self.shapes, arrays, strict=True)
        return filled(
            self.hollow, {s: a if isinstance(s, str) else host_parameter(a) for s, a in pairs}
        )

    def _fill(
        self, inputs: Sequence[np.ndarray], results: Sequence[np.ndarray], **fields: Any
    ) -> None:
        job = self._on_host(inputs)
        with np.errstate(all="ignore"):
            if job.reduction.stores_matrix:
                self.host.run(dataclasses.replace(job, out=results[0], **fields))
            else:
                parts = self.host.run(dataclasses.replace(job, **fields))
                _copy(parts if isinstance(parts, tuple) else [parts], results)

    def _on_xla(self, *arrays: Array) -> Sequence[Array]:
        return jax.tree.leaves(
            self.xla.run(filled(self.hollow, dict(zip(self.shapes, arrays, strict=True))))
        )

    def _pulled(self, *orders: Places) -> Fill | None:
        if isinstance(self._derivative(self.stand_in(), orders), Refusal):
            return None

        def fill(inputs: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
            job = self._on_host(inputs[: len(self.shapes)])
            with np.errstate(all="ignore"):
                if isinstance(run := self._derivative(job, orders), Refusal):
                    raise ValueError(f"no gradient, as {run.reason}; use backend='jax'")
                _copy(run(inputs), results)

        return fill

    def _derivative(self, job: Job, orders: Sequence[Places]) -> Run | Refusal:
        names = tuple(self.shapes)
        if len(orders) > 1:
            if type(job.reduction) not in (Product, VectorSum):  # others are not sums alone
                return Refusal()
            derivative = functools.reduce(Derivative.pulled, orders, Derivative(names))
            return backward.prepare_derivative(job, derivative)
        slots = tuple(names[place] for place in orders[0])
        if isinstance(prepared := backward.prepare(job, slots, self.host), Refusal):
            return prepared
        return lambda inputs: list(map(prepared.run(inputs[-1]).__getitem__, slots))

    def stand_in(self, job: Job | None = None) -> Job:
        """A job on the host like this one, with ones for the values that cannot be read."""
        known = {} if job is None else arrays_of(job, lambda value: not is_tracer(value))
        one = np.ones((), self.hollow.dtype)
        return self._on_host(
            [
                np.asarray(known[s]) if s in known else np.broadcast_to(one, shape)
                for s, shape in self.shapes.items()
            ]
        )

    def why_not_compiled(self) -> str | None:
        if is_self_contained(self.hollow.kernel):
            return None
        job, answers = self.stand_in(), []
        # Whatever the kernel's code asks of JAX shows in the trace.
        trace = jax.make_jaxpr(lambda: answers.append(compiled.prepare(job)))()
        if trace.eqns:
            return "the kernel's code calls JAX"
        return answers[0].reason or "it is too small" if isinstance(answers[0], Refusal) else None


def _copy(parts: Sequence[Any], results: Sequence[np.ndarray]) -> None:
    for result, part in zip(results, parts, strict=True):
        result[...] = part


def _type(part: np.ndarray, rows: int) -> jax.core.ShapedArray:
    """Column numbers have 32 bits, as on XLA."""
    dtype = part.dtype if part.dtype.kind == "f" else np.int32
    return jax.core.ShapedArray((rows, *part.shape[1:]), dtype)
