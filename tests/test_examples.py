import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from tests import cities
from tests.engine_fixtures import require_compiler, require_imports

EXAMPLES = Path(__file__).parent.parent / "examples"
EXPECTED = {
    "city_sizes.py": r"400 cities.*noise 0\.0(0[5-9]|1\d).*from 0\.0\d to 0\.\d\d.*sphere: ",
    "co2.py": r"period +(0\.999|1\.000).*forecast: RMSE [01]\.\d ppm",
    "density.py": r"typical: log density -?\d\.\d\n.*in mm: log density -\d{5}\.",
    "density_map.py": r"by 1,000,000 points.*the map holds 1\.000 of them",
    "feature_maps.py": r"Nystroem +256 columns: relative error 0\.00",
    "generator.py": r"after: MMD² -?0\.0[01]\d, radius (1\.[89]|2\.0)\d ± 0\.[1-3]",
    "grid_search.py": r"RBF\(gamma=0\.02\), R² 0\.[45]",
    "kernel_ridge.py": r"test RMSE 0\.1",
    "kernel_trick.py": r"x₁x₂\): a plane gets [4-7]\d%.*x₂²\): a plane gets 100%",
    "large_process.py": r"(8[5-9]|9\d|100)% of the true values.*variance is (0\.9|1\.0)",
    "sinkhorn.py": r"transport cost 0\.27.*mean move \[0\.33 0\.39\]",
    "two_sample_test.py": r"other threes: p = 0\.[1-9].*eights: p = 0\.002",
}
SMALLER = {"large_process.py": ["4000"]}


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_example_reaches_its_conclusion(script, tmp_path, monkeypatch, capsys):
    require_imports(script.read_text(encoding="utf-8"))
    if "tolerance=" in script.read_text(encoding="utf-8"):
        require_compiler()  # or it would run exactly, for minutes
    cities.stand_in(monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(script), *SMALLER.get(script.name, [])])
    runpy.run_path(str(script), run_name="__main__")
    assert re.search(EXPECTED[script.name], capsys.readouterr().out, re.DOTALL)


def test_sinkhorn_agrees_with_a_dense_version_in_logs():
    sinkhorn = runpy.run_path(str(EXAMPLES / "sinkhorn.py"))["sinkhorn"]
    rng, epsilon = np.random.default_rng(0), 1e-4
    x, y = rng.random((40, 2)), rng.random((50, 2)) + 0.4
    logs, g = -cdist(x, y, "sqeuclidean") / epsilon, np.zeros(50)
    for _ in range(200):
        f = np.log(50) - logsumexp(logs + g, axis=1)
        g = np.log(40) - logsumexp(logs.T + f, axis=1)
    assert np.ptp(g) > 1500  # no float holds the ratio of these weights
    cost, destinations = sinkhorn(x, y, epsilon, 200)
    assert cost == pytest.approx(epsilon * (f.mean() + g.mean()), rel=1e-10)
    np.testing.assert_allclose(destinations, softmax(logs + g, axis=1) @ y, atol=1e-7)
