"""What a case yields: a measurement beside its target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gramian._bench.intervals import Ratio

MET, LEVEL, MISSED, WRONG, UNMEASURED = "met", "level", "missed", "wrong", "not measured"


class Target(NamedTuple):
    """How many times as fast as the fastest peer gramian is to be."""

    speedup: float
    text: str

    def verdict(self, speedup: Ratio) -> str:
        # One run has no interval to decide by.
        side = speedup.side(self.speedup) if speedup.width < float("inf") else None
        return {1: MET, 0: LEVEL, -1: MISSED}.get(side) or _met(speedup.value >= self.speedup)


def faster(factor):
    return Target(factor, f"{factor:g}× as fast" if factor != 1 else "no slower")


def within(factor):
    return Target(1 / factor, f"within {factor:g}× the time")


@dataclass(frozen=True)
class Row:
    """`lost` says that another library was faster, and `headline` puts the row in the README."""

    title: str
    measured: str = ""
    detail: str = ""
    target: str = ""
    verdict: str = ""
    lost: bool = False
    headline: bool = False

    @property
    def fails(self):
        return self.verdict in (MISSED, WRONG, UNMEASURED)


def figure(title, value, show: Callable = "{:.3g}".format, most=None, detail="", headline=False):
    """A row for what is no race, such as a peak of memory. Its target is to be at `most` that."""
    if most is None:
        return Row(title, show(value), detail, headline=headline)
    target = f"at most {show(most)}"
    return Row(title, show(value), detail, target, _met(value <= most), headline=headline)


def _met(met):
    return MET if met else MISSED
