"""When the compiled engine runs, what it compiles, and what the plan says when it does not."""

import math
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.drivers import remembering
from gramian._engines.host.compiled import jit, recipe
from gramian._engines.host.compiled.packed import Packed
from gramian.pairwise import rbf_kernel
from tests import datasets, oracle

X, Y = datasets.points("normal", 70, 90, 3, np.float64)


class Wendland(gm.Radial):
    smoothness: float = 4.0

    def profile(self, r2, xp):
        r = xp.sqrt(r2)
        return xp.where(
            r < 1, (1 - r) ** self.smoothness * (math.sqrt(self.smoothness) * r + 1), 0.0
        )


class Bessel(gm.Radial):
    def profile(self, r2, xp):
        return scipy.special.j0(r2)


class Masked(gm.Radial):
    def profile(self, r2, xp):
        values = np.zeros(r2.shape)
        values[r2 < 1] = 1
        return values


def test_a_users_kernel_compiles():
    matrix, r = (2 * Wendland(lengthscale=2)).lazy(X, Y), np.sqrt(oracle.sqdist(X, Y, 2))
    assert matrix.plan.engine == "compiled"
    assert jit.host().instruction_set in str(matrix.plan)
    oracle.assert_entries(matrix.to_dense(), 2 * np.maximum(1 - r, 0) ** 4 * (2 * r + 1))


@pytest.mark.parametrize(
    ("kernel", "reason", "exact"),
    [
        (Bessel(), "uses j0", scipy.special.j0),
        (Masked(), "reads its statistic's shape", lambda r2: r2 < 1),
    ],
)
def test_a_profile_that_cannot_compile_runs_on_numpy(kernel, reason, exact):
    matrix = kernel.lazy(X, Y)
    assert matrix.plan.engine == "numpy"
    assert f"not compiled: the profile {reason}" in matrix.plan.notes
    oracle.assert_entries(matrix.to_dense(), exact(oracle.sqdist(X, Y).astype(float)))
    with pytest.raises(ValueError, match=f"cannot run: the profile {reason}. Leave backend out"):
        kernel(X, Y, backend="compiled")


def test_too_little_memory_for_a_panel_is_a_reason():
    x = np.ones((50, 400))
    assert "max_memory" in gm.RBF(gamma=1).lazy(x, max_memory="100kB").plan.notes[-1]
    assert (gm.RBF(gamma=1)(x, max_memory="100kB") == 1).all()


def test_backends_keep_their_meaning():
    assert gm.RBF(gamma=1).lazy(X, backend="numpy").plan.engine == "numpy"
    assert gm.Linear().lazy(np.ones((9000, 2)), backend="compiled").plan.engine == "factored"
    with pytest.raises(ValueError, match="'compiled' cannot run on device='gpu'"):
        gm.RBF(gamma=1)(X, backend="compiled", device="gpu")


def test_parameters_and_sizes_compile_nothing(compilations):
    def use(n, m, width, other):
        x, y = datasets.points("normal", n, m, 64, np.float32)
        kernel = other * gm.RBF(lengthscale=width) + gm.RationalQuadratic(
            alpha=other, lengthscale=width * other
        )
        matrix = kernel.lazy(x, y)
        matrix.to_dense(), matrix.sum(), matrix.logsumexp(), matrix.topk(min(n, 50))
        kernel(y), kernel.lazy(y).sum(), Wendland(lengthscale=width, smoothness=other)(x, y)

    use(30, 40, 1.0, 2.0)
    first = len(compilations)
    for arguments in (7, 90, 1e-9, 0.3), (1500, 1600, 3e9, 3.5), (33, 65, 0.01, 7.0):
        use(*arguments)
    assert first == len(compilations) > 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_new_lengthscale_records_nothing_and_is_right(dtype, monkeypatch):
    x, y, recordings, record = X.astype(dtype), Y.astype(dtype), [], recipe.record
    monkeypatch.setattr(recipe, "record", lambda *given: recordings.append(1) or record(*given))
    for width in (1.0, 0.013, 0.7, 41.0, np.array([0.5, 1, 2])):
        kernel = 3 * gm.Matern(nu=2.5, lengthscale=width) + gm.Laplacian(gamma=2 / width)
        exact = 3 * oracle.matern(x, y, 2.5, width) + oracle.laplacian(x, y, 2 / width)
        oracle.assert_entries((kernel * gm.Cosine())(x, y), exact * oracle.cosine(x, y), peak=4)
        if np.all(width == 1):
            recordings.clear()
    assert not recordings


@pytest.mark.parametrize("features", [3, 64])
@pytest.mark.parametrize("tile", [None, (30, 200), (30, 50)])
def test_listed_calls_give_the_schedulers_bits(tile, features, monkeypatch):
    x, y = datasets.points("normal", 110, 130, features, np.float32)

    def results():
        with overridden(tile=tile):
            matrices = (gm.RBF(lengthscale=3).lazy(*sides) for sides in ((x[::-1], y), (y,)))
            return [part for K in matrices for part in (K.to_dense(), K @ y[:, :2], K @ y[:, 0])]

    listed = results()
    monkeypatch.setattr(Packed, "suits", lambda job, layout: False)
    remembering._known.clear()
    assert all((a == b).all() for a, b in zip(listed, results(), strict=True))


def test_a_profile_sees_changes_to_what_it_reads():
    height = [1.0]

    class Reading(gm.Radial):
        def profile(self, r2, xp):
            return height[0] * xp.exp(-r2)

    kernel = Reading()
    before, height[0] = kernel(X, Y), 2.0
    assert (kernel(X, Y) == 2 * before).all()


def test_the_cache_is_bounded_and_outlived_by_its_users(compilations, monkeypatch):
    monkeypatch.setattr(jit, "MOST_KEPT", 2)
    for _ in range(2):
        for degree in range(1, 5):
            result = gm.Polynomial(degree=degree)(X, Y)
            np.testing.assert_allclose(result, (X @ Y.T + 1) ** degree, atol=1e-12)
    assert len(jit._kept) == 2


@pytest.mark.parametrize("features", [3, 40])
@pytest.mark.parametrize("size", [4, 100, 700])
def test_a_repeated_call_checks_its_input_and_gives_the_first_calls_bits(size, features):
    x, y = datasets.points("normal", size, size + 1, features, np.float32)
    kernel = gm.Matern(nu=1.5) + gm.Linear()
    for other in (y, None, y[::-1], np.asfortranarray(y), y.astype(int), y.astype(object)):
        for _ in range(2):
            assert (kernel(x, other) == kernel.lazy(x, other).to_dense()).all()
    y[2, 1] = np.inf
    with pytest.raises(ValueError, match="Y must be finite, but row 2"):
        kernel(x, y)
    gm.Chi2()(np.abs(x))
    with pytest.raises(ValueError, match="must not be negative"):
        gm.Chi2()(x)


def _skipping():
    with overridden(skipping="always", tile=(16, 16)):
        return gm.RBF(gamma=9).lazy(X).sum()


def _dask():
    import dask.array

    return gm.RBF(gamma=1).lazy(dask.array.from_array(X, (30, 3))).sum().compute(scheduler="sync")


@pytest.mark.parametrize(
    "use",
    [
        _skipping,
        _dask,
        lambda: rbf_kernel(scipy.sparse.eye_array(50, 5000)),
        lambda: gm.Nystroem(gm.RBF(gamma=1), X, 30)(Y),
        lambda: gm.solve(gm.RBF(gamma=1).lazy(X), X[:, 0], ridge=0.1),
        lambda: gm.mmd2(gm.RBF(gamma=1), X, Y),
        lambda: gm.kde_logpdf(X, Y, bandwidth=1.0),
    ],
)
def test_drivers_and_methods_use_it(use, monkeypatch):
    calls, run = [], jit.Routine.run
    monkeypatch.setattr(jit.Routine, "run", lambda *given: calls.append(1) or run(*given))
    use()
    assert calls


def python(program):
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True, timeout=120)


def test_llvmlite_is_imported_on_first_use():
    python(
        "import sys, numpy as np, gramian as gm\n"
        "gm.RBF(gamma=1)(np.ones((3, 2))), gm.RBF(gamma=1)(np.ones((99, 2)), backend='numpy')\n"
        "assert 'llvmlite' not in sys.modules\n"
        "gm.RBF(gamma=1)(np.ones((99, 2)))\n"
        "assert 'llvmlite' in sys.modules"
    )


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ("sys.modules['llvmlite'] = None", "pip install llvmlite"),
        ("import llvmlite.binding as b; b.llvm_version_info = 15, 0", "older than 0.45"),
        (
            "import llvmlite.binding as b; b.check_jit_execution = lambda: open('')",
            "forbids executable memory",
        ),
    ],
)
def test_a_machine_that_cannot_compile_says_why(setup, reason):
    python(
        f"import sys, numpy as np, gramian as gm\n{setup}\n"
        "K = gm.RBF(gamma=1).lazy(np.ones((99, 2)))\n"
        f"assert K.plan.engine == 'numpy' and {reason!r} in K.plan.notes[-1] and K.sum() == 99**2\n"
        f"with np.testing.assert_raises_regex(ValueError, {reason!r}):\n"
        "    gm.sqdist([[1]], backend='compiled')"
    )


def test_arithmetic_on_masks_and_a_cut_off_mean_what_they_do_in_numpy():
    class Steps(gm.Radial):
        def profile(self, r2, xp):
            either = (r2 < 10) * (r2 > 1) + xp.minimum(r2 < 20, r2 > 2)
            return either + xp.where(xp.sqrt(r2) / 49 < 1, 2.0, 0.0)  # 49 × (1/49) is below 1

    grid = np.arange(60.0)[:, None]
    gaps = np.abs(grid - grid.T)
    assert (Steps()(grid, backend="compiled") == ((gaps > 1) & (gaps < 5)) + 2 * (gaps < 49)).all()


@pytest.mark.parametrize(("size", "lengthscale"), [(1, 1e25), (1e-23, 1)])
def test_topk_ranks_points_whose_distances_underflow(size, lengthscale):
    x = (size * X).astype(np.float32)
    columns = gm.RBF(lengthscale=lengthscale).lazy(x).topk(2)[1]
    assert (columns == np.argsort(oracle.sqdist(x, x), axis=1)[:, :2]).all()


def test_every_width_of_v_is_laid_out_under_a_tight_budget():
    matrix = gm.RBF(gamma=1).lazy(X, Y, max_memory="200kB")
    for width in range(60, 90):
        oracle.assert_product(
            matrix @ np.ones((90, width)), oracle.rbf(X, Y, 0.5**0.5), np.ones((90, width))
        )


@pytest.mark.parametrize("columns", [1, 3])
def test_many_rows_against_few_columns(columns):
    x, y = datasets.points("normal", 4001, columns, 3, np.float32)
    result = gm.Matern(nu=0.5)(x, y, backend="compiled")
    oracle.assert_entries(result, oracle.matern(x, y, 0.5))
    assert result.flags.c_contiguous
