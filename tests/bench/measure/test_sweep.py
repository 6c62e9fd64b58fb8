import numpy as np
import pytest

from gramian._bench.baselines import Baseline
from gramian._bench.cases import STUDIES
from gramian._bench.data import DataFile
from gramian._bench.errors import BenchError
from gramian._bench.measure.sweep import Sweep
from tests.bench.samples import needs_compiler

ONE = {"sizes": [(10, 20)], "dims": [4], "dtypes": ["float32"]}


def methods(device="cpu", baselines=(), **axes):
    cases = Sweep(axes=ONE | axes, baselines=baselines).cases([device], has_jax=True)
    return [(case.method, case.engine) for case in cases]


def test_given_axes_make_one_grid():
    cases = Sweep(axes=ONE | {"dims": [2, 8, 2]}, baselines=["numpy"]).cases(["cpu"], True)
    assert [(c.problem.d, c.method) for c in cases] == [
        (d, method) for d in (2, 8) for method in ("expansion", "cdist", "auto", "numpy")
    ]
    assert {(c.problem.n, c.problem.m, c.problem.gamma * c.problem.d) for c in cases} == {
        (10, 20, 1)
    }


def test_only_methods_that_apply_are_listed(monkeypatch):
    monkeypatch.setattr(Baseline, "installed", property(lambda self: self.module != "sklearn"))
    every = ["numpy", "sklearn", "torch", "keops"]
    assert methods(baselines=every)[3:] == [("numpy", ""), ("torch", "")]
    assert methods("gpu", every, operations=["product"])[2:] == [
        ("auto", "jax"),
        ("torch", ""),
        ("keops", ""),
    ]
    assert methods(baselines=every, kernels=["laplacian"], engines=["numpy"]) == [
        ("cdist", "numpy"),
        ("auto", "numpy"),
    ]
    assert {engine for _, engine in methods(operations=["gradient"])} == {"jax"}


@needs_compiler
def test_the_sweep_and_the_studies_default_to_the_compiled_engine():
    cases = Sweep(quick=True, baselines=(), studies=STUDIES).cases(["cpu"], has_jax=True)
    assert {case.engine for case in cases} == {"compiled"}


def test_both_cpu_engines_get_cases_and_share_their_gradients():
    both = ["compiled", "numpy"]
    assert [engine for _, engine in methods(engines=both)] == 3 * ["compiled"] + 3 * ["numpy"]
    assert [engine for _, engine in methods(engines=both, operations=["gradient"])] == 3 * ["jax"]


def test_the_full_preset_leaves_out_what_is_absent(no_compiler):
    sweep = Sweep(baselines=(), studies=STUDIES)
    assert {case.engine for case in sweep.cases(["cpu"], has_jax=True)} == {"numpy", "jax"}
    assert {case.engine for case in sweep.cases(["cpu"], has_jax=False)} == {"numpy"}


def test_a_preset_grows_on_a_gpu_but_given_sizes_do_not():
    assert {c.problem.n for c in Sweep(quick=True).cases(["gpu"], True)} == {500, 1500, 12000}
    assert {c.problem.n for c in Sweep(axes=ONE).cases(["gpu"], True)} == {10}


def test_a_file_caps_the_sizes_and_sets_the_lengthscale(tmp_path):
    np.save(tmp_path / "a.npy", [[0, 0], [4, 4]] * 8)
    axes = ONE | {"data": [DataFile(tmp_path / "a.npy")]}
    problem = Sweep(axes=axes).cases(["cpu"], True)[0].problem
    assert (problem.data, problem.n, problem.m, problem.d) == ("a.npy", 10, 16, 2)
    assert problem.gamma == 1 / 8
    assert Sweep(axes=axes, lengthscale=7).cases(["cpu"], True)[0].problem.lengthscale == 7


def test_files_of_one_name_are_refused(tmp_path):
    files = [DataFile(tmp_path / folder / "X.npy") for folder in "ab"]
    with pytest.raises(BenchError, match="same name"):
        _ = Sweep(axes={"data": files}).files
