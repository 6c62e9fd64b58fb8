"""Writes docs/performance.md and the README's figures from the saved results."""

import inspect
import re
from pathlib import Path

from benchmarks import catalogue
from benchmarks.record import Record
from benchmarks.rows import UNMEASURED, WRONG, Row
from gramian._bench import store
from gramian._bench.errors import BenchError

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"
TEMPLATE = ROOT / "benchmarks" / "performance.md.in"
README_BLOCK = re.compile(r"(?<=<!-- figures -->)(.*)(?=<!-- end of figures -->)", re.DOTALL)
COLUMNS = ("case", "measured", "detail", "target", "verdict")


def line(row, *before):
    verdict = f"**{row.verdict}**" if row.fails else row.verdict
    measured = f"**{row.measured}**" if row.lost else row.measured
    cells = (*before, row.title, measured, row.detail, row.target, verdict)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def publish():
    records = {device: Record(RESULTS / device) for device in ("cpu", "gpu")}
    if not records["cpu"].cases:
        raise BenchError(f"{RESULTS} holds no results for a CPU: run with --publish first.")
    sections = {topic: _rows(topic, records) for topic in catalogue.topics()}
    if not records["gpu"].cases:
        sections.pop(catalogue.GPU, None)
    store.write_text(ROOT / "docs" / "performance.md", _page(sections, records))
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    before, _, after = README_BLOCK.split(readme)
    figures = _headlines(sections, records["cpu"].machine)
    store.write_text(ROOT / "README.md", f"{before}\n\n{figures}\n\n{after}")
    if (RESULTS / "cpu" / store.RESULTS).exists():
        store.write_text(ROOT / "docs" / "images" / "crossover.svg", _crossover(RESULTS / "cpu"))


def _rows(topic, records):
    """A case that has not run gets a row too, so that nothing is missing without a word."""
    record = records["gpu" if topic == catalogue.GPU else "cpu"]
    names = catalogue.cases_of(topic)
    return [row for name in names for row in record.rows(name) or [Row(name, verdict=UNMEASURED)]]


def _heading_and_text(topic):
    heading, _, text = inspect.getdoc(catalogue.module_of(topic)).partition("\n")
    return heading.rstrip("."), text.strip()


def _link(topic):
    heading = _heading_and_text(topic)[0]
    anchor = re.sub(r"[^-\w]", "", heading.lower().replace(" ", "-"))
    return f"[{heading}](#{anchor})"


def _table(columns, lines):
    return "\n".join([f"| {' | '.join(columns)} |", "|---" * len(columns) + "|", *lines])


def _page(sections, records):
    losses = [
        line(row, _link(topic))
        for topic, rows in sections.items()
        for row in rows
        if row.lost or row.fails
    ]
    parts = []
    for topic, rows in sections.items():
        heading, text = _heading_and_text(topic)
        parts += [f"## {heading}", text, _table(COLUMNS, map(line, rows))]
    machines = [_machine(device, record) for device, record in records.items() if record.cases]
    if not records["gpu"].cases:
        machines.append("**Nothing was measured [on a GPU](contributing.md#checking-a-gpu).**")
    return TEMPLATE.read_text(encoding="utf-8").format(
        tally=_tally(sections),
        topics=", ".join(map(_link, sections)),
        losses=_table(("topic", *COLUMNS), losses) if losses else "There is none.",
        sections="\n\n".join(filter(None, parts)),
        machines="\n\n".join(machines),
    )


def _tally(sections):
    rows = [row for own in sections.values() for row in own]
    lost, failing = sum(row.lost for row in rows), sum(row.fails for row in rows)
    return (
        f"Of {len(rows)} figures, another library is faster in {lost}, and {failing} miss their "
        "target or could not be measured."
    )


def _machine(device, record):
    machine = record.machine
    days, sources = (
        sorted({case[key] for case in record.cases.values()}) for key in ("day", "source")
    )
    minutes = sum(case["seconds"] for case in record.cases.values()) / 60
    return (
        f"On the {device.upper()}: {machine.name(device)}, with {machine.memory_gb} GB of memory, "
        f"{machine.system} and {machine.software}. The cases ran for {minutes:.0f} minutes on "
        f"{' and '.join(days)}. The digest of gramian's source was {' or '.join(sources)}."
    )


def _headlines(sections, machine):
    chosen = [row for rows in sections.values() for row in rows if row.headline]
    lines = [f"| {row.title} | {row.measured} |" for row in chosen if row.verdict != WRONG]
    table = _table((f"on {machine.name('cpu')}", "gramian"), lines)
    return f"{table}\n\n{_tally(sections)} [Performance](docs/performance.md) has them all."


def _crossover(folder):
    import matplotlib

    from gramian._bench.report import analysis, charts

    (platform,) = analysis.platforms(store.load(folder))
    lines = next(iter(analysis.lines_of(platform.contests()).values()))
    with matplotlib.rc_context(charts.STYLE):
        axes = charts.crossover_axes(lines)
        axes.figure.suptitle(f"The faster way to an RBF matrix on {platform.name}", size=10)
        return charts.to_svg(axes)
