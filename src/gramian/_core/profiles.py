"""A term's profile and its log, in forms whose derivatives are right where points coincide.

Each is a `Rule`, or a part of one. Engines only differentiate what these give them.
"""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gramian._arrays.libraries import (
    Array,
    Namespace,
    device_of,
    frozen,
    is_tracer,
    library_of,
    namespace_of,
)
from gramian._core.expression import Unrecordable, recording, steps_of
from gramian._core.formula import DERIVATIVE, LOG, PROFILE, Term, evaluated, is_built_in
from gramian._core.functions import FUNCTIONS
from gramian._core.recorder import Recorder
from gramian._core.series import series_of

_BESIDE_ZERO = 1e-30
_ORDINARY = 0.3  # a distance at which no profile is likely to have a kink
_SMALLEST_DIVISOR = 1e-10


def smooth(term: Term, hook: str, r2: Array, xp: Namespace) -> Array:
    """The profile of a distance, or its log. At 0 it is its own tangent, if it takes a root.

    A cusp gets some finite slope, so its gradient is 0.
    """
    if term._has_derivative and not term._statistic().is_distance:
        return evaluated(term, hook, r2, xp)
    recorder = Recorder(r2, xp)
    try:
        with recording():
            tangent = _recorded_tangent(term, hook, r2, recorder)
    except Unrecordable as reason:
        if recorder.is_nested:
            raise
        tangent = _evaluated_tangent(term, hook, r2, xp, reason)
    if tangent is None:
        return evaluated(term, hook, r2, xp)
    (level, slope), at_zero = tangent, r2 == 0
    elsewhere = evaluated(term, hook, xp.where(at_zero, xp.full_like(r2, _ORDINARY), r2), xp)
    rise = xp.zeros_like(r2) if isinstance(slope, float) and slope == 0 else r2 * slope
    return xp.where(at_zero, rise + level, elsewhere)


def log_slope(
    term: Term, r2: Array, xp: Namespace, profile: Array, of_log: Callable[[Array], Array]
) -> Array:
    """The slope of the log, from `profile_derivative` while the profile is far from underflow.

    Beyond that `of_log` differentiates the log itself, at distances that are not 0.
    """
    near = (r2 == 0) | (profile > _SMALLEST_DIVISOR)
    quotient = evaluated(term, DERIVATIVE, r2, xp) / xp.where(near, profile, 1.0)
    return xp.where(near, quotient, of_log(xp.where(near, _ORDINARY, r2)))


def lacks_log(term: Term, like: Array) -> str | None:
    """What keeps a profile's log from being derived for such arrays, if it gives none itself."""
    if term._has_log or term._reads_columns or is_built_in(term):
        return None
    recorder = Recorder(like, np if library_of(like) == "dask" else namespace_of(like))
    try:
        with recording():
            lifted = term._map(recorder.parameter)
            value = evaluated(lifted, PROFILE, recorder.symbol(like), recorder.xp)
        for _, node in steps_of(value, ()):
            if not (node.is_leaf or node.is_mask or node.operation in FUNCTIONS):
                raise Unrecordable(f"uses {node.operation.__name__}")
    except Unrecordable as reason:
        return f"the profile of {type(term).__name__} {reason}"
    return None


def _recorded_tangent(term: Term, hook: str, r2: Array, recorder: Recorder) -> Any:
    # A step of its own, since a tape would fold a multiple of r2 into the multiple that r2 is.
    symbol: Any = np.positive(recorder.symbol(r2))
    lifted = term._map(recorder.parameter)

    def series(hook: str) -> Any:
        values = evaluated(lifted, hook, symbol, recorder.xp)
        return series_of(values, symbol, with_slope=not term._has_derivative)

    if (own := series(hook)) is None:
        return None
    slope = series(DERIVATIVE).level if term._has_derivative else own.slope
    if term._has_derivative and hook == LOG:
        slope = slope / series(PROFILE).level
    return recorder.number(own.level), recorder.number(slope)


def _evaluated_tangent(term: Term, hook: str, r2: Array, xp: Namespace, reason: Exception) -> Any:
    if not (term._has_derivative or _takes_root(term, hook, r2, xp)):
        return None
    zero = xp.zeros_like(r2[(slice(1),) * r2.ndim])
    error = TypeError(
        f"{type(term).__name__} takes a root of r2, and its profile {reason}, so its derivatives "
        "where points coincide cannot be derived; write the profile with the functions of xp "
        "alone, or define profile_derivative(self, r2, xp)"
    )
    if term._has_derivative:
        slope = evaluated(term, DERIVATIVE, zero, xp)
        slope = slope / evaluated(term, PROFILE, zero, xp) if hook == LOG else slope
    elif is_tracer(r2):
        slope = _zero_for_a_first_derivative(r2, error)
    elif xp.any(r2 == 0) and not _has_finite_slope(term._map(frozen), hook, frozen(zero), xp):
        raise error
    else:
        return None
    # A root of parameter × r² has no derivative at exactly zero, though its limit is zero.
    level, beside = (frozen(evaluated(term, hook, zero + at, xp)) for at in (0, _BESIDE_ZERO))
    beside = evaluated(term, hook, xp.where(abs(beside - level) > 1e-9, zero, _BESIDE_ZERO), xp)
    return level + (beside - frozen(beside)), slope


def _zero_for_a_first_derivative(r2: Array, error: Exception) -> Array:
    """Which any slope serves, since r² is level where points coincide. A second one raises."""

    def refuse(*unused: Any) -> Any:
        raise error

    once, never = (sys.modules["jax"].custom_jvp(lambda r2: 0 * r2) for _ in range(2))
    once.defjvp(lambda primals, tangents: (never(*primals), 0 * tangents[0]))
    never.defjvp(refuse)
    return once(r2)


def _has_finite_slope(term: Term, hook: str, zero: Array, xp: Namespace) -> bool:
    """By PyTorch, for a profile that may keep 0 out of its root."""
    slope = sys.modules["torch"].func.grad(lambda r2: xp.sum(evaluated(term, hook, r2, xp)))
    return bool(xp.all(xp.isfinite(slope(zero))))


def _takes_root(term: Term, hook: str, like: Array, xp: Namespace) -> bool:
    """Then it has no value left of 0."""
    jax = sys.modules["jax"] if is_tracer(like) else None
    with jax.ensure_compile_time_eval() if jax else contextlib.nullcontext():
        known = term._map(lambda p: np.ones(p.shape, p.dtype) if is_tracer(p) else frozen(p))
        below = xp.full((1, 1), -1e-6, dtype=like.dtype, device=device_of(like))
        return bool(xp.any(xp.isnan(evaluated(known, hook, below, xp))))
