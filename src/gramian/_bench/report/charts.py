"""The report's charts, each a small SVG so that a page can lay them out at any width."""

import io
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import matplotlib as mpl
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gramian._arrays.memory import format_bytes
from gramian._bench.cases import FORMULATIONS, POLYNOMIAL_DEGREE, Case, Problem
from gramian._bench.report.analysis import (
    LEVEL,
    Contest,
    Platform,
    crossover,
    grouped,
    lines_of,
    setting,
)
from gramian._bench.results import Outcome
from gramian._bench.units import format_count, format_error, format_ratio, format_time

COLOURS = {
    "auto": "#0b5cad",
    "expansion": "#e07b00",
    "cdist": "#00916e",
    "numpy": "#7f7f7f",
    "scipy": "#8c6d31",
    "sklearn": "#b5569d",
    "jax-default": "#56b4e9",
    "jax-highest": "#7b6fd0",
    "torch": "#a8a300",
    "keops": "#222222",
    "faiss": "#e8799f",
    "tolerance": "#b03a2e",
    "finufft": "#3b7d8c",
    "ferreus": "#6b8e23",
}
USERS_COLOURS = ("#5b2a86", "#00a3b4", "#7a3b10", "#4d7000")
WRONG = "#d00000"
FILLS = {"cdist": "#bfe6da", LEVEL: "#ececec", "expansion": "#fddcb0", "": "#f6c9c9"}
STYLE: Any = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 10,
    "svg.fonttype": "none",
    "svg.hashsalt": "gramian",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
}
# Errors, as multiples of what is allowed, are drawn within this range.
SMALLEST_ERROR, LARGEST_ERROR = 1e-4, 1e4
LONGEST_LABEL = 20

# Each kind of chart gives these for a platform: a title, and what was drawn.
Charts = Iterator[tuple[str, Axes]]


def colour(method: str, platform: Platform) -> str:
    if method in COLOURS:
        return COLOURS[method]
    return USERS_COLOURS[platform.users_baselines.index(method) % len(USERS_COLOURS)]


def to_svg(axes: Axes) -> str:
    assert isinstance(axes.figure, Figure)
    text, metadata = io.StringIO(), dict.fromkeys(("Date", "Creator", "Format", "Type"))
    axes.figure.savefig(text, format="svg", metadata=metadata)
    return text.getvalue()


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(4.4, 3.1)).add_axes((0.19, 0.16, 0.75, 0.81))
    axes.set(xlabel=x_label, ylabel=y_label)
    return axes


def _rows(x_label: str, names: Sequence[str], height: float = 3.1, width: float = 4.4) -> Axes:
    """Axes with a row for each name, from the top down."""
    axes = Figure(figsize=(width, height), layout="constrained").add_subplot()
    labels = [name if len(name) <= LONGEST_LABEL else f"…{name[-LONGEST_LABEL:]}" for name in names]
    axes.set_yticks(range(len(names)), labels)
    axes.set(xlabel=x_label, ylim=(len(names) - 0.5, -0.5))
    return axes


def _logarithmic(
    axes: Axes, which: str, label: Callable[[float], str], most_ticks: int = 8
) -> None:
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_data_interval()
    steps = (1, 2, 5) if high < 40 * low else (1,)
    axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=most_ticks))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: label(value))


def _time_lines(part: Platform, label: str, along: Callable[[Case, Outcome], float]) -> Axes:
    axes = _axes(label, "time")
    for line in part.split(lambda case: case.label).values():
        case = next(iter(line.outcomes))
        points = sorted((along(c, o), o.time, o.right) for c, o in line.outcomes.items())
        axes.plot(
            *list(zip(*points, strict=True))[:2],
            color=colour(case.method, part),
            linewidth=1 if case.is_baseline else 2,
            linestyle="--" if case.is_baseline else ":" if part.is_unusual(case) else "-",
            marker="o",
            markersize=2.5 if case.is_baseline else 4,
            zorder=2 if case.is_baseline else 3,
        )
        for x, time, right in points:
            if not right:
                axes.plot(x, time, marker="x", color=WRONG, markersize=7, zorder=4)
    _logarithmic(axes, "y", format_time)
    return axes


def _time_against(field: str, part: Platform) -> Axes:
    axes = _time_lines(part, field, lambda case, _: getattr(case.problem, field))
    _ticks_at(axes, {getattr(problem, field) for problem in part.problems})
    return axes


def _ticks_at(axes: Axes, values: set[int]) -> None:
    _logarithmic(axes, "x", lambda value: f"{value:,.0f}")
    if len(values) <= 7:
        axes.set_xticks(sorted(values))


def _families(platform: Platform) -> dict[str, Platform]:
    return platform.measured().split(lambda c: f"{setting(c.problem)}, {c.problem.dtype}")


def _slices(family: Platform, key: Callable[[Problem], tuple[int, ...]]) -> list[Platform]:
    """Its parts of equal key, ascending, without those that hold a single problem."""
    parts = family.split(lambda case: key(case.problem))
    return [parts[own] for own in sorted(parts) if len(parts[own].problems) > 1]


def overview(platform: Platform) -> Charts:
    """Every method's time as a multiple of auto's, with one mark for each problem."""
    marks = [
        (method, ratio.value, outcome.right)
        for contest in platform.main.contests()
        for method, outcome in contest.outcomes.items()
        if method != "auto" and (ratio := contest.ratio(method, "auto"))
    ]
    by_method = grouped(marks, lambda mark: mark[0])
    medians = {name: statistics.median(mark[1] for mark in own) for name, own in by_method.items()}
    names = sorted(medians, key=lambda name: (name not in FORMULATIONS, medians[name]))
    if not names:
        return
    axes = _rows("time ÷ the time of auto", names, height=0.9 + 0.26 * max(len(names), 4))
    for row, name in enumerate(names):
        for right, style in ((True, "o"), (False, "x")):
            ratios = [ratio for _, ratio, is_right in by_method[name] if is_right == right]
            # Wrong results sit a little lower, so that neither kind hides the other.
            heights = [row if right else row + 0.2] * len(ratios)
            shade, alpha = (colour(name, platform), 0.55) if right else (WRONG, 0.8)
            axes.plot(ratios, heights, style, color=shade, alpha=alpha, markersize=4.5)
    _labels_on_the_right(axes, "median", [format_ratio(medians[name]) for name in names])
    axes.axvline(1, color=COLOURS["auto"], linewidth=1.5)
    axes.update_datalim([(0.5, 0), (2, 0)])
    above = axes.get_xaxis_transform()
    axes.text(1, 1.01, "auto", color=COLOURS["auto"], ha="center", va="bottom", transform=above)
    _logarithmic(axes, "x", lambda value: f"{value:g}×")
    yield "Every method against gramian's default", axes


def crossovers(platform: Platform) -> Charts:
    for (task, engine), lines in lines_of(platform.contests()).items():
        yield f"{task}, {engine} engine", crossover_axes(lines)


def crossover_axes(lines: Sequence[Sequence[Contest]]) -> Axes:
    """A cell for each d, size and dtype, which says what wins there and by how much."""
    dims = sorted({contest.problem.d for line in lines for contest in line})
    names = [f"{p.n}×{p.m}, {p.dtype}" for p in (line[0].problem for line in lines)]
    axes = _rows("features, d", names, 0.8 + 0.45 * len(lines), 3.8 + 0.85 * len(dims))
    for row, line in enumerate(lines):
        for contest in line:
            column = dims.index(contest.problem.d)
            axes.barh(row, 0.96, 0.92, column - 0.48, color=FILLS[contest.choice])
            axes.text(column, row, _cell(contest), ha="center", va="center", fontsize=8.5)
    axes.set_xticks(range(len(dims)), map(str, dims))
    axes.set(xlim=(-0.5, len(dims) - 0.5), frame_on=False)
    axes.grid(False)
    _labels_on_the_right(axes, "crossover", [crossover(line) or "" for line in lines])
    return axes


def _cell(contest: Contest) -> str:
    if (lead := contest.lead) is None:
        return f"{contest.choice}\nalone right" if contest.choice else "both wrong"
    return f"{contest.choice}\n{max(lead, lead.inverse).brief}"


def _labels_on_the_right(axes: Axes, heading: str, labels: Sequence[str]) -> None:
    side = axes.secondary_yaxis("right")
    side.set_yticks(range(len(labels)), labels)
    side.spines["right"].set_visible(False)
    for either in (axes, side):
        either.tick_params(axis="y", length=0)
    if any(labels):
        axes.text(1.01, 1.01, heading, va="bottom", transform=axes.transAxes)


def time_against_n(platform: Platform) -> Charts:
    """At the lowest and the highest d of each family: one line is square, or has one m."""
    for title, family in _families(platform).items():
        slices = _slices(family, lambda p: (p.d, 0 if p.n == p.m else p.m))
        for part in slices[:1] + slices[1:][-1:]:
            problem = part.problems[0]
            m = "" if problem.n == problem.m else f", m = {problem.m}"
            yield f"{title}, d = {problem.d}{m}", _time_against("n", part)


def time_against_d(platform: Platform) -> Charts:
    """At the largest size of each family."""
    for title, family in _families(platform).items():
        for part in _slices(family, lambda p: (p.pairs, p.n))[-1:]:
            yield f"{title}, {part.problems[0].n}×{part.problems[0].m}", _time_against("d", part)


def _drawn_error(outcome: Outcome) -> float:
    if outcome.error is None:
        return LARGEST_ERROR
    return min(max(outcome.error / outcome.limit, SMALLEST_ERROR), LARGEST_ERROR)


def error_against_speed(platform: Platform) -> Charts:
    for dtype, part in platform.measured().split(lambda case: case.problem.dtype).items():
        axes = _axes("pairs a second", "error ÷ what is allowed")
        clouds = part.split(lambda case: (case.method, platform.is_unusual(case)))
        for (method, unusual), same in clouds.items():
            own = method in FORMULATIONS
            axes.scatter(
                [case.problem.pairs / outcome.time for case, outcome in same.outcomes.items()],
                [_drawn_error(outcome) for outcome in same.outcomes.values()],
                s=20 if own else 12,
                marker="^" if unusual else "o",
                edgecolors=colour(method, platform),
                facecolors=colour(method, platform) if own else "none",
                linewidths=0.8,
                zorder=3 if own else 2,
            )
        axes.axhline(1, color=WRONG, linewidth=1)
        axes.text(0.01, 1.4, "wrong above", color=WRONG, transform=axes.get_yaxis_transform())
        _logarithmic(axes, "x", format_count)
        _logarithmic(axes, "y", lambda value: f"{value:g}")
        yield f"every case in {dtype}", axes


def memory(platform: Platform) -> Charts:
    """For the largest problem of each operation that the most methods solved."""
    by_problem = platform.measured().split(lambda case: case.problem)
    for problems in grouped(by_problem, lambda problem: problem.operation).values():
        problem = max(problems, key=lambda p: (p.pairs, len(by_problem[p].outcomes)))
        items = by_problem[problem].outcomes.items()
        on_device = problem.device != "cpu"
        sizes = [(o.device_bytes or 0) if on_device else o.host_bytes for _, o in items]
        names = [platform.label(case) for case, _ in items]
        axes = _rows(f"peak {'device' if on_device else 'host'} memory", names)
        colours = [colour(case.method, platform) for case, _ in items]
        bars = axes.barh(range(len(items)), sizes, color=colours)
        axes.bar_label(bars, [format_bytes(size) for size in sizes], padding=3)
        axes.set(xticks=[], xlim=(0, 1.25 * max(*sizes, 1)))
        axes.grid(False)
        yield str(problem), axes


def trick_against_map(platform: Platform) -> Charts:
    contests = platform.contests("features")
    ratios = [(c.problem, ratio) for c in contests if (ratio := c.ratio("features", "auto"))]
    for dtype, items in grouped(ratios, lambda item: item[0].dtype).items():
        axes = _axes("d", "explicit map ÷ kernel trick")
        for kernel, line in grouped(items, lambda item: item[0].kernel).items():
            points = sorted((problem.d, ratio.value) for problem, ratio in line)
            label = f"degree {POLYNOMIAL_DEGREE.get(kernel)}"
            axes.plot(*zip(*points, strict=True), marker="o", label=label)
        axes.axhline(1, color="#555555", linewidth=1)
        axes.legend()
        _logarithmic(axes, "y", format_ratio)
        _ticks_at(axes, {problem.d for problem, _ in items})
        yield f"time of the dense polynomial kernel in {dtype}", axes


def _plotted_error(outcome: Outcome) -> float:
    """A logarithmic axis has no place for 0, nor for a result that was not finite."""
    return 1.0 if outcome.error is None else max(outcome.error, 1e-17)


def linear_time(platform: Platform) -> Charts:
    """Time against n at each tolerance, and against the error at each size, where they vary."""
    measured = platform.measured("tolerance")
    for (task, _), family in measured.split(lambda c: (c.problem.task, c.problem.dtype)).items():
        for part in _slices(family, lambda p: (p.d,)):
            yield f"{task}, d = {part.problems[0].d}", _time_against("n", part)
    for problem, part in measured.split(lambda case: replace(case.problem, tolerance=0)).items():
        if len(part.problems) > 1:
            axes = _time_lines(part, "error", lambda _, outcome: _plotted_error(outcome))
            _logarithmic(axes, "x", format_error, most_ticks=5)
            yield str(problem), axes


@mpl.rc_context(STYLE)
def side_by_side(
    draw: Callable[[Platform], Charts], platforms: Sequence[Platform]
) -> list[tuple[str, str, str]]:
    """Each platform's charts as title, platform and SVG, with those of one title side by side."""
    charts = [(title, p.name, to_svg(axes)) for p in platforms for title, axes in draw(p)]
    return [chart for same in grouped(charts, lambda chart: chart[0]).values() for chart in same]
