"""Writes results.json, results.csv and a report.html that needs no network."""

import base64
import importlib.resources
from collections.abc import Sequence
from pathlib import Path

import jinja2

from gramian._arrays.memory import format_bytes
from gramian._bench import store, units
from gramian._bench.baselines import BUILT_IN
from gramian._bench.cases import is_users
from gramian._bench.measure.memory import feature_count
from gramian._bench.report import analysis, charts, findings
from gramian._bench.results import Run


def write_report(runs: Sequence[Run], folder: Path) -> Path:
    store.save(runs, folder)
    store.save_csv(runs, folder)
    path = folder / "report.html"
    store.write_text(path, render(runs))
    return path


def render(runs: Sequence[Run]) -> str:
    runs = analysis.told_apart(runs)
    platforms = analysis.platforms(runs)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        time=units.format_time,
        bytes=format_bytes,
        si=units.format_count,
        error=units.format_error,
        base64=lambda text: base64.b64encode(text.encode()).decode(),
    )
    environment.tests.update(users=is_users)
    template = importlib.resources.files(__package__) / "report.html.jinja"
    return environment.from_string(template.read_text(encoding="utf-8")).render(
        runs=runs,
        platforms=platforms,
        findings=findings,
        swept=any(platform.contests() for platform in platforms),
        colours_in=lambda study: {
            c.method: charts.colour(c.method, p)
            for p in platforms
            for c in p.measured(study).outcomes
        },
        baselines=BUILT_IN,
        feature_count=feature_count,
        charts=charts,
        drawn=lambda draw, chosen=platforms: charts.side_by_side(draw, chosen),
    )
