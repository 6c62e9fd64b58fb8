import functools
import shutil
import sys

import numpy as np
import pytest

from gramian._bench import store, user_code
from gramian._bench.cases import Case
from gramian._bench.cli import main
from gramian._bench.data import inputs_for
from gramian._bench.errors import JobError
from gramian._bench.measure import oracle, runner
from gramian._bench.measure.one_case import measure
from gramian._bench.results import Ceiling
from tests.bench import mine
from tests.bench.samples import problem
from tests.engine_fixtures import require_torch

MINE = "tests.bench.mine:"


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())


def kernel_status(name, method="auto", engine="numpy", **fields):
    return measure(Case(problem(kernel=MINE + name, **fields), method, engine), None).status


def function_status(name, **fields):
    return measure(Case(problem(**fields), MINE + name), None).status


def test_the_command_finds_a_module_in_the_current_folder(tmp_path, monkeypatch, capsys):
    shutil.copy(mine.__file__, tmp_path / "local.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    rates = functools.partial(Ceiling, flops=1, exps=1, written=1)
    monkeypatch.setattr(runner, "measure_ceiling", rates)
    line = "bench --quick --sizes 30x20 --dims 3 --dtypes float32 --devices cpu --engines numpy"
    line += " --out out --kernels local:cauchy --baselines local:exiting local:matrix"
    assert main(line.split()) == 0
    (run,) = store.load(tmp_path / "out")
    statuses = {(c.problem.kernel, c.method): o.status for c, o in run.outcomes.items()}
    assert statuses["local:cauchy", "auto"] == statuses["rbf", "local:matrix"] == "ok"
    assert statuses["local:cauchy", "local:matrix"] == "skipped"
    assert statuses["rbf", "local:exiting"] == "failed"
    assert set(run.datasets) == {"local:cauchy", "local:exiting", "local:matrix"}
    for text in (capsys.readouterr().out, (tmp_path / "out" / "report.html").read_text("utf-8")):
        for words in ("local:cauchy matrix", "Against local:matrix", "SystemExit: enough"):
            assert words in " ".join(text.split())

    assert main([*line.split(), "nowhere:f"]) == 2
    assert "Cannot use nowhere:f: ModuleNotFoundError" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("find", "name", "message"),
    [
        (user_code.kernel, MINE + "Cauchy", "Name an instance"),
        (user_code.function, MINE + "cauchy", "goes with --kernels"),
        (user_code.kernel, "tests.bench.mine.py:cauchy", "without its .py"),
    ],
)
def test_a_name_of_the_wrong_kind_gets_a_remedy(find, name, message):
    with pytest.raises(JobError, match=message):
        find(name)


@pytest.mark.parametrize("operation", ["dense", "product", "logsumexp", "gradient"])
@pytest.mark.parametrize(("name", "built_in"), [("gaussian", "rbf"), ("matern", "matern12")])
def test_a_kernels_oracle_agrees_with_the_built_in_one(name, built_in, operation):
    fields = {"operation": operation, "lengthscale": 2, "dtype": "float64", "data": "offset"}
    own, known = (problem(kernel=kernel, **fields) for kernel in (MINE + name, built_in))
    sample, reference = (oracle.sample(chosen, inputs_for(own)) for chosen in (own, known))
    assert sample.error(reference.exact) <= sample.limit < sample.error(reference.exact * 1.00001)


@pytest.mark.parametrize("operation", ["dense", "product"])
@pytest.mark.parametrize("name", ["cauchy", "box", "special", "energy", "mixed"])
def test_kernels_of_any_form_are_right(name, operation):
    assert kernel_status(name, operation=operation) == "ok"


def test_a_row_of_zeros_has_a_logsumexp_too():
    assert kernel_status("box", operation="logsumexp", data="clustered") == "ok"


@pytest.mark.parametrize("engine", ["xla", "torch"])
def test_a_kernels_gradient(engine):
    if engine == "torch":
        require_torch()
    assert kernel_status("cauchy", engine=engine, operation="gradient") == "ok"


def test_a_kernel_can_be_wrong():
    assert kernel_status("cauchy", "expansion", data="clustered") == "wrong"
    assert kernel_status("bad_log", operation="logsumexp") == "wrong"


@pytest.mark.parametrize(
    ("name", "operation", "status"),
    [
        ("matrix", "dense", "ok"),
        ("matrix", "product", "ok"),
        ("product", "product", "ok"),
        ("either", "dense", "ok"),
        ("either", "product", "wrong"),
        ("too_wide", "dense", "wrong"),
    ],
)
def test_functions_are_held_to_the_oracle(name, operation, status):
    assert function_status(name, operation=operation) == status


@pytest.mark.parametrize(
    ("run", "name", "operation", "status", "reason"),
    [
        (function_status, "transposed", "dense", "failed", r"\(30, 40\), not \(40, 30\)"),
        (function_status, "summed", "product", "failed", r"\(\), not \(40,\)"),
        (function_status, "product", "dense", "skipped", "only products"),
        (kernel_status, "short", "dense", "failed", "profile turns shape"),
        (kernel_status, "energy", "logsumexp", "skipped", "never negative"),
    ],
)
def test_what_gives_no_result_says_why(run, name, operation, status, reason):
    with pytest.raises(JobError, match=reason) as caught:
        run(name, operation=operation)
    assert caught.value.status == status


def test_a_function_that_overwrites_its_input_spoils_only_its_own_case():
    before = inputs_for(problem()).x.copy()
    assert function_status("overwriting") == "wrong"
    np.testing.assert_array_equal(inputs_for(problem()).x, before)
