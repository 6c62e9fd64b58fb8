"""Draw the README's chart from a results folder.

    python benchmarks/headline.py benchmarks/results/cpu docs/images/headline.svg

It shows the dense float32 RBF matrix of normal data at the largest size, at a low, a middle and a
high dimension: gramian's default against every baseline that was measured, wins and losses alike.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

from gramian._bench import store
from gramian._bench.cases import usual_engine
from gramian._bench.errors import BenchError
from gramian._bench.report import charts
from gramian._bench.report.analysis import platforms, setting
from gramian._bench.units import format_time

NAMES = {
    "auto": "gramian",
    "numpy": "NumPy formula",
    "scipy": "SciPy cdist",
    "sklearn": "scikit-learn",
    "jax-default": "JAX, default precision",
    "jax-highest": "JAX, highest precision",
    "torch": "torch.cdist",
}


def chosen_contests(platform):
    contests = [
        contest
        for contest in platform.contests()
        if setting(contest.problem) == "RBF matrix on normal data"
        and contest.problem.dtype == "float32"
        and contest.auto
    ]
    engine = usual_engine(platform.device, {contest.engine for contest in contests})
    contests = [contest for contest in contests if contest.engine == engine]
    if not contests:
        raise BenchError(f"{platform.name} has no dense float32 RBF case on normal data.")
    size = max(contests, key=lambda contest: contest.problem.pairs).problem.size
    line = sorted((c for c in contests if c.problem.size == size), key=lambda c: c.problem.d)
    return [line[index] for index in sorted({0, len(line) // 2, len(line) - 1})]


def draw_panel(axes, contest, methods):
    outcomes = [contest.measured(method) for method in methods]
    times = [outcome.time if outcome else 0 for outcome in outcomes]
    labels = [
        f"{format_time(o.time)}{'' if o.right else ', wrong'}" if o else "not measured"
        for o in outcomes
    ]
    colours = [charts.COLOURS["auto"] if method == "auto" else "#b4bcc6" for method in methods]
    bars = axes.barh([NAMES[method] for method in methods], times, color=colours)
    axes.bar_label(bars, labels, padding=3)
    axes.set(xticks=[], xlim=(0, 1.5 * max(times)), ylim=(len(methods) - 0.5, -0.5))
    axes.set_title(f"d = {contest.problem.d}", loc="left", fontsize=10, fontweight="bold")
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(length=0)
    axes.grid(False)


def draw(runs):
    found = platforms(runs)
    if not found:
        raise BenchError("The results hold no case.")
    with charts.styled():
        figure = Figure(figsize=(9, 2.7 * len(found)), layout="constrained")
        rows = figure.subfigures(len(found), squeeze=False)[:, 0]
        for row, platform in zip(rows, found, strict=True):
            contests = chosen_contests(platform)
            methods = [name for name in NAMES if any(c.measured(name) for c in contests)]
            problem = contests[0].problem
            row.suptitle(
                f"Time for a {problem.n} × {problem.m} float32 RBF matrix on {platform.name}"
            )
            panels = row.subplots(1, len(contests), sharey=True, squeeze=False)[0]
            for axes, contest in zip(panels, contests, strict=True):
                draw_panel(axes, contest, methods)
        return charts.to_svg(figure)


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path, help="a folder from gramian bench or gramian report")
    parser.add_argument("svg", type=Path, help="the file to write")
    arguments = parser.parse_args(argv)
    try:
        store.write_text(arguments.svg, draw(store.load(arguments.results)))
    except BenchError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
