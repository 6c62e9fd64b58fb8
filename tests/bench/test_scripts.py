"""The scripts in benchmarks/, at a trial size."""

import pytest

from benchmarks import headline, targets
from gramian._bench import machine
from tests.bench.samples import MACHINE, VERSION_1


def test_the_headline_chart_shows_the_measured_times(tmp_path):
    headline.main([str(VERSION_1), str(tmp_path / "chart.svg")])
    svg = (tmp_path / "chart.svg").read_text()
    for text in ("1000 × 1000 float32 RBF matrix on Example GPU", "scikit-learn", "d = 64", "8 ms"):
        assert text in svg


def test_the_status_says_whether_every_target_was_met(capsys):
    status = targets.main(["dense", "peak", "--shrink", "200", "--rounds", "1"])
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| RBF")]
    assert len(rows) == 7
    assert not any("WRONG" in row for row in rows)
    assert status == any(row.endswith("**no** |") for row in rows)


def test_gpu_targets_fail_without_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(machine, "describe", lambda look_for_gpu: MACHINE)
    with pytest.raises(SystemExit, match="2"):
        targets.main(["--gpu"])
    assert "JAX finds none" in capsys.readouterr().err
