"""Writes docs/performance.md and the README's figures from the saved results."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"


def line(row, *before):
    verdict = f"**{row.verdict}**" if row.fails else row.verdict
    measured = f"**{row.measured}**" if row.lost else row.measured
    cells = (*before, row.title, measured, row.detail, row.target, verdict)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def publish():
    raise NotImplementedError
