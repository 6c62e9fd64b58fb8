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

    def peers(*arguments, **axes):
        return " ".join(name for name, engine in methods(*arguments, **axes) if not engine)

    assert peers("cpu", None) == "numpy scipy jax-highest torch"
    assert peers("gpu", None, operations=["product"]) == "jax-default jax-highest torch keops"
    assert peers("cpu", None, operations=["knn"]) == "scipy torch keops faiss"
    assert peers("cpu", None, operations=["knn"], dtypes=["float64"]) == "scipy torch keops"
    assert methods(baselines=None, kernels=["laplacian"], engines=["numpy"]) == [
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
    assert {c.problem.n for c in Sweep(quick=True).cases(["gpu"], True)} == {1200, 9600}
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


def test_a_files_y_caps_its_own_side(tmp_path):
    np.savez(tmp_path / "a.npz", X=np.eye(4), Y=np.ones((15, 4)))
    problem = (
        Sweep(axes=ONE | {"data": [DataFile(tmp_path / "a.npz")]}).cases(["cpu"], True)[0].problem
    )
    assert (problem.n, problem.m) == (4, 15)


def test_knn_is_one_problem_whatever_the_kernels_and_columns():
    axes = {"kernels": ["laplacian", "my:kernel"], "columns": [1, 5], "engines": ["numpy"]}
    found = methods(operations=["knn"], **axes)
    assert [method for method, _ in found] == ["expansion", "cdist", "auto"]


def test_gradients_go_to_pytorch_when_it_is_named_or_alone():
    assert {e for _, e in methods(operations=["gradient"], engines=["torch"])} == {"torch"}
    sweep = Sweep(axes=ONE | {"operations": ["gradient"]}, baselines=())
    assert {case.engine for case in sweep.cases(["cpu"], False, has_torch=True)} == {"torch"}


def test_studies_join_the_preset_or_run_alone():
    def studies(**fields):
        cases = Sweep(studies=["points"], **fields).cases(["cpu"], has_jax=False)
        return {case.problem.study for case in cases}

    assert studies() == {"sweep", "points"}
    assert studies(only_studies=True) == {"points"}


def test_the_quick_preset_gives_lazy_problems_their_share_and_keops_one_formula(monkeypatch):
    monkeypatch.setattr(Baseline, "installed", True)
    cases = Sweep(quick=True).cases(["cpu"], has_jax=True)
    dense = [problem.operation == "dense" for problem in {case.problem for case in cases}]
    assert 0.4 < np.mean(dense) < 0.6
    formulas = {(c.problem.operation, c.problem.d) for c in cases if c.method == "keops"}
    assert formulas == {("product", 3)}
