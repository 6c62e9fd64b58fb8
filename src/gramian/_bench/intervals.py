"""The ratio of two times, with an interval that decides which is the shorter."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from gramian._bench.units import format_ratio

CONFIDENCE = 0.99
# Of the rounds, at each end: a burst of other work spoils a few of them entirely.
TRIMMED_SHARE = 0.2
# Where a process's code and arrays happen to lie moves a time by this share, in every round alike.
LUCK = 0.05
# To stop at the first round that decides would favour flukes, so stopping takes this many widths.
CAUTION = 1.5


class Ratio(NamedTuple):
    """The interval runs from `value / e^width` to `value * e^width`."""

    value: float
    width: float

    @classmethod
    def paired(cls, over: Sequence[float], under: Sequence[float]) -> "Ratio":
        """From the rounds that both played: the trimmed mean of the logs, by Tukey–McLaughlin."""
        count = min(len(over), len(under))
        logs = np.sort(np.log(np.divide(over[:count], under[:count])))
        if count == 1:
            return cls(math.exp(logs[0]), math.inf)
        cut = int(TRIMMED_SHARE * count)
        kept = logs[cut : count - cut]
        squares = count * np.clip(logs, kept[0], kept[-1]).var()
        error = math.sqrt(squares / (len(kept) * (len(kept) - 1)))
        scatter = stdtrit(len(kept) - 1, (1 + CONFIDENCE) / 2) * error
        return cls(math.exp(kept.mean()), math.hypot(scatter, LUCK))

    @property
    def low(self) -> float:
        return self.value * math.exp(-self.width)

    @property
    def high(self) -> float:
        return self.value * math.exp(self.width)

    @property
    def inverse(self) -> "Ratio":
        return Ratio(1 / self.value, self.width)

    def side(self, line: float = 1.0) -> int:
        """1 if the whole interval is above the line, -1 if it is below, and 0 if they are level."""
        return (self.low > line) - (self.high < line)

    def is_open(self, line: float = 1.0) -> bool:
        """Whether it is near the line, and more rounds could still narrow it much."""
        near = not Ratio(self.value, CAUTION * self.width).side(line)
        return near and self.width > math.sqrt(2) * LUCK

    @property
    def brief(self) -> str:
        return f"{format_ratio(self.value)} ±{math.expm1(self.width):.0%}"

    def __str__(self) -> str:
        if math.isinf(self.width):
            return f"{format_ratio(self.value)} (one run)"
        ends = (format_ratio(end).removesuffix("×") for end in (self.low, self.high))
        return f"{format_ratio(self.value)} ({'–'.join(ends)})"
