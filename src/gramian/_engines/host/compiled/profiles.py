"""A recorded profile that serves other lengthscales, which only multiply a few of its numbers."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from gramian._arrays.cache import Recent
from gramian._core.expression import Recording
from gramian._engines.host.compiled.operations import numbers_on_inputs

_GAIN = 1024.0  # that profiles are recorded with; exact to divide by
_LEAST, _MOST = 1e-30, 1e30  # beyond these, recording may treat a number in another way


class Scalable(NamedTuple):
    recording: Recording
    numbers: list[tuple[int, int, int]]  # a constant's number, an input's, and its gain's power

    def constants(self, gains: Sequence[Any]) -> list[float] | None:
        """None if the profile must be recorded with these very gains."""
        constants = list(self.recording.constants)
        for number, source, power in self.numbers:
            constants[number] *= (gains[source] / _GAIN) ** power
            if not _LEAST < abs(constants[number]) < _MOST:
                return None
        return constants


_kept = Recent[Scalable]()


def scalable(
    key: Hashable, record: Callable[[Sequence[float | None]], Recording], gains: list[float | None]
) -> Scalable:
    """Of record(gains), which first multiplies each input that has a gain by it.

    Functions with equal keys must record the same.
    """
    if (kept := _kept.get(key)) is None:
        recording = record([gain and _GAIN for gain in gains])
        numbers = [use for use in numbers_on_inputs(recording.graph) if gains[use[1]]]
        kept = _kept[key] = Scalable(recording, numbers)
    return kept
