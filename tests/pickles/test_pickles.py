"""release-0.1.pickle is `kinds.py` run by that release. classes.pickle names the classes' homes."""

import copy
import copyreg
import functools
import inspect
import io
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gramian as gm
from tests.pickles import kinds
from tests.pickles.kinds import TARGETS, X, Y

RELEASED = Path(__file__).parent / "release-0.1.pickle"


def rbf(x, y, lengthscale=2.0):
    return np.exp(-(((x[:, None] - y) / lengthscale) ** 2).sum(axis=2) / 2)


@pytest.fixture(scope="module")
def fresh():
    return kinds.instances()


@pytest.fixture(scope="module", params=["released", "new", "protocol 0", "copy", "deepcopy"])
def opened(request, fresh):
    if request.param == "released":
        return pickle.loads(RELEASED.read_bytes())
    if "copy" in request.param:
        return {name: getattr(copy, request.param)(item) for name, item in fresh.items()}
    return pickle.loads(pickle.dumps(fresh, 5 if request.param == "new" else 0))


def test_kernels(opened, fresh):
    x, y = np.abs(X), np.abs(Y)
    gaps, dot = x[:, None] - y, x @ y.T
    r = np.linalg.norm(gaps, axis=2)
    smooth, rough = rbf(x, y), (1 + 12**0.5 * r) * np.exp(-(12**0.5) * r)
    chi2 = (gaps**2 / (x[:, None] + y)).sum(axis=2)
    expected = {
        "rbf": smooth,
        "per feature": rbf(x, y, np.array([1, 2, 3])),
        "matern": rough,
        "laplacian": np.exp(-0.3 * np.abs(gaps).sum(axis=2)),
        "rational quadratic": (1 + r**2 / 24) ** -3,
        "periodic": np.exp(-(np.sin(np.pi * gaps / 3) ** 2).sum(axis=2) / 2),
        "linear": dot,
        "polynomial": (dot / 2 + 2) ** 3,
        "sigmoid": np.tanh(dot / 2 + 0.25),
        "cosine": dot / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1)),
        "chi2": np.exp(-chi2 / 2),
        "additive chi2": -chi2,
        "sum": smooth + rough,
        "product": smooth * rough,
        "multiple": 3 * smooth,
        "nested": 6 * (smooth + rough) * dot + smooth,
    }
    for name, values in expected.items():
        assert opened[name] == fresh[name]
        assert_allclose(opened[name](x, y, backend="numpy"), values, rtol=1e-11, err_msg=name)


def test_points_keep_their_columns(opened):
    assert_allclose(gm.Linear()(opened["points"], Y), X @ Y.T)
    with pytest.raises(ValueError, match="same columns"):
        gm.Linear()(opened["points"], pd.DataFrame(Y, columns=kinds.COLUMNS[::-1]))


def test_matrices_keep_their_options(opened, fresh):
    assert_allclose(opened["symmetric matrix"].sum(1, skip_diagonal=True), rbf(X, X).sum(1) - 1)
    assert_allclose(opened["matrix"].to_dense(), rbf(X, Y))
    assert_allclose(opened["method"](Y[:, 0]), rbf(X, Y) @ Y[:, 0])
    assert opened["matrix"].options == fresh["matrix"].options
    for plan in (opened["plan"], opened["matrix"].plan):
        assert type(plan) is type(fresh["plan"])
        assert (plan.engine, plan.formulation) == ("numpy", "cdist")
        assert "numpy on cpu" in str(plan)


def test_random_features_are_the_same_draw(opened):
    phases = Y @ np.random.RandomState(np.random.MT19937(3)).standard_normal((4, 3)).T / 2
    assert_allclose(opened["fourier"](Y), np.c_[np.cos(phases), np.sin(phases)] / 2**0.5)


def test_nystroem_maps(opened):
    plain, estimator = opened["nystroem"], opened["nystroem estimator"]
    for phi, rows in ((plain, plain.pivots), (estimator.transform, estimator.component_indices_)):
        root = np.linalg.cholesky(rbf(X[rows], X[rows]))
        assert_allclose(phi(Y), np.linalg.solve(root, rbf(X[rows], Y)).T, atol=1e-9)
    assert len(estimator.get_feature_names_out()) == 5
    assert opened["unfitted estimator"].kernel == opened["rbf"]


def test_kernel_ridge(opened):
    coefficients = np.linalg.solve(rbf(X, X) + 0.1 * np.eye(12), TARGETS)
    assert_allclose(opened["ridge estimator"].predict(Y), rbf(Y, X) @ coefficients)


def test_results(opened, fresh):
    assert all(type(opened[name]) is type(fresh[name]) for name in ("info", "error", "test"))
    assert opened["info"].iterations == 0
    assert opened["info"].residual < 1e-12
    error = opened["error"]
    left = TARGETS - rbf(X, X) @ error.solution - 0.1 * error.solution
    assert error.info == pytest.approx((1, np.linalg.norm(left) / np.linalg.norm(TARGETS)))
    assert str(error).startswith("solve reached")
    own = sum((rbf(z, z).sum() - len(z)) / (len(z) * (len(z) - 1)) for z in (X, Y))
    assert opened["test"].statistic == pytest.approx(own - 2 * rbf(X, Y + 5).mean())
    assert opened["test"].pvalue == 0.1


def test_stored_classes_and_functions_are_found():
    homes = pickle.loads(RELEASED.with_name("classes.pickle").read_bytes())
    for name, item in [*homes.items(), *pickle.loads(RELEASED.read_bytes())["globals"].items()]:
        assert item is functools.reduce(getattr, name.split("."), gm)


def test_a_moved_class_opens_before_gramian_is_imported():
    program = "import pickle; print(pickle.loads(b'cgramian._plan\\nPlan\\n.').__name__)"
    assert subprocess.check_output([sys.executable, "-c", program], timeout=120).strip() == b"Plan"


def private_names(item):
    """The globals of gramian that are not exported, and the strings that begin with "_"."""
    stored, found = pickle.dumps(item), []

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("gramian") and name not in vars(sys.modules[module]).get(
                "__all__", ()
            ):
                found.append(f"{module}.{name}")
            return super().find_class(module, name)

    Watching(io.BytesIO(stored)).load()
    strings = {text for _, text, _ in pickletools.genops(stored) if isinstance(text, str)}
    others = {"_operator", "_reconstruct", "_frombuffer"}  # Python's and NumPy's own
    return found + [text for text in strings - others if text.startswith(("_", "gramian._"))]


def test_new_pickles_name_only_public_things(fresh):
    functions = {name: item for name, item in vars(gm).items() if inspect.isfunction(item)}
    for name, item in (fresh | functions).items():
        assert private_names(item) == [], name


def test_an_error_stays_public_under_the_pickler_that_dask_installs(fresh, monkeypatch):
    from tblib.pickling_support import pickle_exception

    monkeypatch.setitem(copyreg.dispatch_table, gm.ConvergenceError, pickle_exception)
    assert private_names(fresh["error"]) == []


class Wider(gm.RBF):
    pass


def test_a_subclass_stays_itself():
    kernel = Wider(lengthscale=3.0)
    assert pickle.loads(pickle.dumps(kernel)) == copy.copy(kernel) == kernel


def test_a_class_from_a_later_version_is_named():
    with pytest.raises(ValueError, match="'Novel', which this version of gramian lacks"):
        pickle.loads(b"cgramian\nrestore\n(VNovel\ntR.")


def test_source_is_found():
    for module in (gm, gm.pairwise, gm.sklearn):
        for name in module.__all__:
            item = getattr(module, name)
            assert f"{'class' if inspect.isclass(item) else 'def'} {name}" in inspect.getsource(
                item
            )
