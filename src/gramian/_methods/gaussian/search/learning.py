"""The kernel's parameters and the noise that make host arrays most likely.

On few rows, every start is followed to its end. On many, a sample does that. The best end is then
followed on the sparse factor's likelihood, where that is close, and last on the exact one.
"""

import itertools
import math
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gramian._engines.blas import serial_blas
from gramian._methods.gaussian.fits import HostFit
from gramian._methods.gaussian.model import Model
from gramian._methods.gaussian.search.coordinates import Coordinates
from gramian._methods.gaussian.search.descent import MOST_STEPS, NEGLIGIBLE, Descent, descended
from gramian._methods.gaussian.search.guide import Guided
from gramian._methods.gaussian.search.objectives import Differenced, Exact, Likelihood, Sounding
from gramian._methods.gaussian.search.starts import Scales, sample_of
from gramian._methods.gaussian.trend import Regression, detrended

# Rows. BLAS threads gain little on so few, and on a busy machine wait for each other at each block.
FEW_ROWS = 1000
_SAME_PEAK = 0.1  # in the sample's log likelihood
_PLAUSIBLE = 30  # the most by which a given start may trail there
_EXPLAINED = 1.0  # what a kernel must gain over noise alone
_ROUNDINGS = 64
_PATIENCE = 10.0  # seconds of silence

Report = Callable[[Sounding], None]


class Search(NamedTuple):
    trend: str | None
    bounds: Any
    restarts: int | None
    is_kernel_given: bool  # or even the first start comes from the data
    is_per_row: bool
    seed: int
    progress: bool | None


class Lead(NamedTuple):
    position: np.ndarray
    inverse: np.ndarray | None  # of the Hessian there, if it is known


def learnt(given: Model, search: Search) -> tuple[Model, HostFit | None, list[str]]:
    """The model with its new kernel and noise, its fit if that is at hand, and any doubts.

    Raises if no start has a likelihood.
    """
    model, trend = detrended(given, search.trend, np.zeros(()))
    rows, count = model.targets.shape
    coordinates = Coordinates(model, search.is_per_row, search.bounds, search.is_kernel_given)
    if np.abs(model.targets).max() <= _ROUNDINGS * np.spacing(np.abs(given.targets).max()):
        start = _starts(given, coordinates, search._replace(restarts=0))[0]
        doubt = "has nothing to learn from, since y does not vary about its mean or trend"
        return coordinates.final(given, start), None, [f"{doubt}; it keeps its start"]
    whole, starts = Exact(model, coordinates, search.seed), _starts(model, coordinates, search)
    report = _reporter(search.progress, -count / 2 * trend.constant(rows))
    best = (_on_few if rows <= FEW_ROWS else _on_many)(whole, starts, report)
    position = best.end.position
    return coordinates.final(given, position), whole.fit_at(position), [*_doubts(whole, best)]


def _starts(model: Model, coordinates: Coordinates, search: Search) -> list[np.ndarray]:
    if (search.is_kernel_given and search.restarts == 0) or not len(coordinates.free):
        return [coordinates.origin]
    with serial_blas(), np.errstate(all="ignore"):
        scales = Scales(model, coordinates)
        first = coordinates.origin if search.is_kernel_given else scales.plain()
        return [first] if search.restarts == 0 else [first, *scales.starts(search.restarts)]


@serial_blas()
def _on_few(whole: Exact, starts: list[np.ndarray], report: Report) -> Descent:
    if Differenced.suits(whole.model, whole.coordinates):
        best = _best(Differenced(whole.model, whole.coordinates, whole.seed), starts, report)
        if not best.slope:  # which may be only the differences' error
            return best
        starts = [best.end.position]
    return _best(whole, starts, report)


def _on_many(whole: Exact, starts: list[np.ndarray], report: Report) -> Descent:
    leads = _screened(whole, starts) if len(starts) > 1 else [Lead(starts[0], None)]
    guided = Guided.near(whole.model, whole.coordinates, leads[-1].position)
    if guided and (first := _from_likeliest(guided, leads, report)):
        descent = _from_likeliest(whole, [Lead(first.end.position, first.inverse)], report)
        if descent:
            return descent
    if descent := _from_likeliest(whole, leads, report):
        return descent
    raise whole.failures[0][1]


def _descents(objective: Likelihood, starts: list[np.ndarray], report: Report) -> list[Descent]:
    begun = (objective.begun(start) for start in starts)
    return [descended(objective, here, None, report) for here in begun if here is not None]


def _best(objective: Likelihood, starts: list[np.ndarray], report: Report) -> Descent:
    """A later start must gain something, and an end on a slope more."""
    if not (descents := _descents(objective, starts, report)):
        raise objective.failures[0][1]
    ranks = [d.end.value + NEGLIGIBLE * (at + 10 * bool(d.slope)) for at, d in enumerate(descents)]
    return descents[np.argmin(ranks)]


@serial_blas()
def _screened(whole: Exact, starts: list[np.ndarray]) -> list[Lead]:
    """A sample's peaks, the best last. The first start stays too, if it may be better still."""
    sample = Exact(sample_of(whole.model), whole.coordinates, whole.seed)
    descents = sorted(_descents(sample, starts, lambda here: None), key=lambda d: d.end.value)
    share, leads, last = sample.size / whole.size, [], -math.inf
    for end, inverse, _ in descents:
        if end.value > last + _SAME_PEAK:
            leads.append(Lead(end.position, None if inverse is None else inverse * share))
            last = end.value
    first = sample.at(starts[0])
    if not descents or (first is not None and first.value < descents[0].end.value + _PLAUSIBLE):
        leads.append(Lead(starts[0], leads[0].inverse if leads else None))
    return leads[::-1]


def _from_likeliest(objective: Likelihood, leads: list[Lead], report: Report) -> Descent | None:
    begun = [(here, inverse) for at, inverse in leads if (here := objective.begun(at))]
    if not begun:
        return None
    here, inverse = min(begun, key=lambda pair: pair[0].value)
    return descended(objective, objective.settled(here), inverse, report)


def _doubts(objective: Likelihood, descent: Descent) -> Iterator[str]:
    coordinates, position = objective.coordinates, descent.end.position
    if descent.slope:
        cause = f"it takes at most {MOST_STEPS} steps, and stops where rounding hides the slope"
        if (failure := objective.failure_near(position)) is not None:
            cause = f"just beyond, {failure}"
        yield (
            f"has not converged: the log likelihood still has a slope of {descent.slope:.2g} in "
            f"the logarithm of a parameter; {cause}. If y lies far from 0, give it a trend"
        )
    if names := coordinates.on_bounds(position):
        yield f"ended on the bounds of {', '.join(names)}; wider ones may give a likelier fit"
    if _white(objective.model, coordinates.fits_noise) - descent.end.value < _EXPLAINED:
        yield (
            "found a kernel that explains nothing: y is about as likely as noise alone. Give "
            "it a factor or a lengthscale for each feature, or try another, or more restarts"
        )


def _white(model: Model, fits_noise: bool) -> float:
    """The objective's value for rows that are independent, with the variance that they show."""
    rows, count = model.targets.shape
    known = np.zeros(rows) if fits_noise else model.noise
    shown = np.sum(model.targets**2) / count / (rows - model.basis.shape[1])
    variances = known + max(0, shown - known.mean()) + np.spacing(shown)
    regression = Regression.of(model.basis, model.columns / variances[:, None])
    return float(count / 2 * (np.log(variances).sum() + regression.misfit(model.targets)))


def _reporter(progress: bool | None, constant: float) -> Report:
    """Lines and not a bar, since nobody knows how many steps there will be."""
    began = last = time.monotonic()
    steps = itertools.count(1)

    def report(here: Sounding) -> None:
        nonlocal last
        now, step = time.monotonic(), next(steps)
        if progress or (progress is None and now - last >= _PATIENCE):
            last = now
            print(
                f"step {step}, {now - began:.0f} s: log likelihood {constant - here.value:.2f}, "
                f"steepest slope {np.abs(here.gradient).max():.2g}",
                file=sys.stderr,
            )

    return report
