import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gramian
from gramian._bench import store
from gramian._bench.cli import main
from gramian._engines.host.compiled import jit
from tests.bench.samples import needs_compiler

TINY = ["--quick", "--sizes", "30x20", "--dtypes", "float32"]


@needs_compiler
def test_bench_of_both_cpu_engines_on_a_file_then_report(tmp_path, capsys):
    file, out, merged = tmp_path / "pixels.npy", tmp_path / "out", tmp_path / "merged"
    np.save(file, np.random.default_rng(0).integers(256, size=(60, 5), dtype=np.uint8))
    flags = ["--data", str(file), "--lengthscale", "150", "--baselines", "scipy"]
    flags += ["--devices", "cpu", "--engines", "compiled", "numpy"]
    assert main(["bench", *TINY, *flags, "--out", str(out)]) == 0
    table = capsys.readouterr().out
    assert "RBF matrix on pixels.npy data (lengthscale 150), float32" in table
    assert "auto kept the accuracy promise in 2 of 2 cases." in table
    assert {path.name for path in out.iterdir()} == {"results.json", "results.csv", "report.html"}

    (run,) = store.load(out)
    assert [case.method for case in run.outcomes] == 2 * ["expansion", "cdist", "auto"] + ["scipy"]
    assert [case.engine for case in run.outcomes] == 3 * ["compiled"] + 3 * ["numpy"] + [""]
    assert all(o.right and (o.plan or "").startswith(c.engine) for c, o in run.outcomes.items())
    assert all(len(outcome.turns) >= 3 for outcome in run.outcomes.values())
    assert "llvmlite" in run.machine.versions
    assert run.ceiling("cpu", "float32").written_to_cache
    assert all(run.share_of_limit(case) > 0 for case in run.outcomes)
    text = (out / "results.json").read_text()
    assert json.loads(text)["version"] == 1
    for private in (
        tmp_path,
        Path(gramian.__file__).parent,
        sys.prefix,
        f'"{socket.gethostname()}"',
    ):
        assert str(private) not in text

    assert main(["report", str(out), "--out", str(merged)]) == 0
    assert (merged / "report.html").read_bytes() == (out / "report.html").read_bytes()


def test_the_command_without_llvmlite(tmp_path):
    # A module that shadows it, since the harness' own processes must miss it too.
    (tmp_path / "llvmlite.py").write_text("raise ImportError('hidden')")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "COLUMNS": "300"}

    def command(*arguments):
        line = [sys.executable, "-m", "gramian", *arguments]
        return subprocess.run(line, env=environment, capture_output=True, encoding="utf-8")

    info = command("info")
    assert info.returncode == 0
    assert "not usable: llvmlite cannot be imported (hidden)" in info.stdout
    bench = ["bench", *TINY, "--dims", "3", "--devices", "cpu", "--baselines"]
    assert command(*bench, "--out", tmp_path / "out").returncode == 0
    (run,) = store.load(tmp_path / "out")
    assert {(case.engine, o.status) for case, o in run.outcomes.items()} == {("numpy", "ok")}
    assert run.ceiling("cpu", "float32")


def test_out_without_the_extra_is_refused_before_measuring(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["bench", *TINY, "--out", str(tmp_path / "out")]) == 2
    assert "needs matplotlib. Install gramian's bench extra" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_command_imports_no_optional_package():
    optional = {"jax", "matplotlib", "jinja2", "msgspec", "sklearn", "torch", "llvmlite"}
    script = f"import sys, gramian.__main__; print(sorted({optional} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bench --data points.xls", "a .npy or .npz file"),
        ("bench --data points.csv", "numpy.save('points.npy', pandas.read_csv('points.csv')"),
        ("bench --data points.parquet", "pandas.read_parquet('points.parquet')"),
        ("compare old new", "results.json: No such file"),
        ("bench --data missing.npy", "Cannot read missing.npy: No such file"),
        ("bench --data missing.npy --dims 3", "--dims applies to synthetic data"),
        ("bench --standardise", "apply to a file"),
        ("bench --no-sweep --studies", "nothing to run"),
        ("bench --no-sweep --sizes 100", "--sizes applies to the sweep"),
        ("report missing --out merged", "results.json: No such file"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    "flag",
    [
        "--sizes 0",
        "--sizes 10x",
        "--dims 2.5",
        "--lengthscale nan",
        "--dtypes float16",
        "--kernels rfb",
        "--baselines a/b.py:f",
    ],
)
def test_bad_values_name_their_flag(flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", *flag.split()])
    assert f"argument {flag.split()[0]}:" in capsys.readouterr().err


def test_info(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    assert f"numpy {np.__version__}" in text
    assert "usable on" in text


@needs_compiler
def test_info_names_the_instruction_set(capsys):
    assert main(["info"]) == 0
    words = " ".join(capsys.readouterr().out.split())
    assert f"compiled engine usable with {jit.host().instruction_set}" in words


def test_info_without_jax(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    assert main(["info"]) == 0
    assert "not usable: JAX is not installed" in capsys.readouterr().out
