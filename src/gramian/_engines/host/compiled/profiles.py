"""Keeps a recorded profile for other lengthscales, which only multiply a few of its numbers."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from gramian._core.expression import Recording
from gramian._engines.host.compiled.operations import numbers_on_inputs

_MOST_KEPT = 64
_GAIN = 1024.0  # that profiles are recorded with; exact to divide by
_LEAST, _MOST = 1e-30, 1e30  # beyond these, recording may treat a number in another way


class _Kept(NamedTuple):
    recording: Recording
    numbers: list[tuple[int, int, int]]  # a constant's number, an input's, and its gain's power


_kept: dict[Hashable, _Kept] = {}


def rescaled(
    key: Hashable, record: Callable[[Sequence[float | None]], Recording], gains: list[float | None]
) -> Recording:
    """record(gains), which first multiplies each input that has a gain by it.

    Functions with equal keys must record the same.
    """
    if (kept := _kept.get(key)) is None:
        recording = record([gain and _GAIN for gain in gains])
        numbers = [use for use in numbers_on_inputs(recording.graph) if gains[use[1]]]
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        kept = _kept[key] = _Kept(recording, numbers)
    constants = list(kept.recording.constants)
    for number, source, power in kept.numbers:
        constants[number] *= (gains[source] / _GAIN) ** power  # type: ignore[operator]
        if not _LEAST < abs(constants[number]) < _MOST:
            return record(gains)
    return Recording(kept.recording.graph, tuple(constants))
