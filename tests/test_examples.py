import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
EXPECTED = {
    "density.py": r"typical: log density -?\d\.\d\n.*in mm: log density -\d{5}\.",
    "feature_maps.py": r"Nystroem +256 columns: relative error 0\.00",
    "grid_search.py": r"RBF\(gamma=0\.02\), R² 0\.[45]",
    "kernel_ridge.py": r"test RMSE 0\.1",
    "kernel_trick.py": r"x₁x₂\): a plane gets [4-7]\d%.*x₂²\): a plane gets 100%",
    "two_sample_test.py": r"other threes: p = 0\.[1-9].*eights: p = 0\.002",
}


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_example_reaches_its_conclusion(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert re.search(EXPECTED[script.name], capsys.readouterr().out, re.DOTALL)
