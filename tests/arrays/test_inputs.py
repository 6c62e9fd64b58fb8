"""Input as people hold it, and what is refused."""

import subprocess
import sys

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gramian as gm
from gramian._core.options import parse_memory
from tests import oracle
from tests.conftest import has_gpu
from tests.engine_fixtures import optional

K = gm.RBF(lengthscale=4)
X = np.random.default_rng(0).integers(0, 9, (150, 3))
FRAME = pd.DataFrame(X, columns=list("abc"))


@pytest.mark.parametrize(
    "hold",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda x: x.astype(np.uint8),
        lambda x: x.astype(">f8"),
        lambda x: x.astype(object),
        lambda x: np.repeat(x, 2, axis=1).astype(float)[:, ::2],
        lambda x: x[::-1].astype(float)[::-1],
        np.ma.masked_array,
        pd.DataFrame,
        lambda x: pd.DataFrame(x).astype({0: "Int64", 1: "float32"}),
        lambda x: optional("polars").DataFrame(x),
        scipy.sparse.lil_matrix,
        gm.Points,
    ],
)
def test_every_container_gives_the_same_result(hold):
    result = K(hold(X), hold(X[:140]))
    assert type(result) is np.ndarray
    assert result.dtype == np.float64
    oracle.assert_entries(result, oracle.rbf(X, X[:140], 4))


@pytest.mark.parametrize(
    ("x", "y", "result"),
    [
        ("f2", "f2", "f4"),
        ("f4", "f4", "f4"),
        ("f4", "f8", "f8"),
        ("?", "?", "f8"),
        ("i2", "f4", "f8"),
    ],
)
def test_the_result_dtype(x, y, result):
    kernel = np.float64(2) * gm.RBF(lengthscale=np.ones(3))
    assert kernel(X.astype(x), X.astype(y)).dtype == result
    assert kernel.lazy(X.astype(x), X.astype(y)).sum().dtype == result


@pytest.mark.parametrize("backend", [None, "numpy", "jax"])
@pytest.mark.parametrize("library", [np, jnp, array_api_strict], ids=lambda xp: xp.__name__)
def test_the_result_comes_back_in_the_library_of_the_input(library, backend):
    x = library.asarray(X[:9].astype(np.float32))
    result = K(x, X[:9].astype(np.float32), backend=backend)
    assert type(result) is type(x)
    oracle.assert_entries(np.from_dlpack(result, device="cpu"), oracle.rbf(X[:9], X[:9], 4))


def spoiled(value, row=77):
    x = X.astype(type(value) if isinstance(value, float) else object)
    x[row, 1] = value
    return x


def test_times_and_queries_of_polars_are_refused():
    pl = optional("polars")

    def timed(dtype):
        return pl.DataFrame({"size": [0.5, 1.5], "when": pl.Series([1, 2]).cast(dtype)})

    for call, message in [
        (lambda: K(timed(pl.Datetime("us"))), "Datetime.* column 'when'; convert the times"),
        (lambda: gm.Points(timed(pl.Date)), "Date in column 'when'"),
        (lambda: K.lazy(X[:2]) @ timed(pl.Duration("ms")), "V must.*column 'when'"),
        (lambda: K(timed(pl.Time).select(pl.struct(pl.all()))), "convert the times"),
        (lambda: K(pl.LazyFrame(X)), "collect"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: K(X, X[:, :2]), "X has 3 features and Y has 2"),
        (lambda: K(FRAME, FRAME[list("acb")]), "column 1 is 'b' in X and 'c' in Y"),
        (lambda: K(FRAME, gm.Points(FRAME.rename(columns={"c": "z"}))), "'c' in X and 'z' in Y"),
        (lambda: K(FRAME.assign(b="text")), "'text'.*column 'b'"),
        (lambda: K([["1", "2"]]), "real numbers"),
        (lambda: K(X * 1j), "real and imaginary"),
        (lambda: K(jnp.ones((2, 2), jnp.complex64)), "real and imaginary"),
        (lambda: K(X.astype("datetime64[s]")), "convert the times"),
        (lambda: K([[np.timedelta64(1, "s"), 0.5]]), "timedelta64"),
        (lambda: K(list(np.ma.masked_invalid(spoiled(np.nan)))), "masked value in row 77"),
        (lambda: gm.RBF(lengthscale=np.ma.masked_equal([1, 2], 2)), "lengthscale has a masked"),
        (lambda: K([[1, 2], [3]]), "rows of equal length"),
        (lambda: K(np.ma.masked_invalid(spoiled(np.nan))), "masked value in row 77"),
        (lambda: K(X, spoiled(np.nan)), "Y must be finite, but row 77 holds nan"),
        (lambda: K(scipy.sparse.csr_array(spoiled(np.inf))), "row 77 holds inf"),
        (lambda: K(spoiled(None)), "None.*row 77"),
        (lambda: K(np.arange(4)), r"t\[:, None\].*t\[None\]"),
        (lambda: gm.Points(X[None]), "no batch axes"),
        (lambda: K(X[:, :0]), "at least one feature"),
        (lambda: gm.RBF(lengthscale=[1, 2])(X), r"shape \(3,\), got shape \(2,\)"),
        (lambda: gm.RBF(lengthscale=1e-50)(X.astype("f4")), "range of float32"),
        (lambda: gm.Chi2()(spoiled(-1.0)), "row 77 holds -1"),
        (lambda: K(jnp.ones((2, 3)), array_api_strict.ones((2, 3))), "jax and array_api_strict"),
        (lambda: K(X, formulaton="auto"), "unknown option 'formulaton'"),
        (lambda: K(X, formulation="fast"), "'auto', 'expansion', 'cdist', got 'fast'"),
        (lambda: K(X, backend="torch"), "backend must be one of"),
        (lambda: K(X, device="cuda"), "device must be one of"),
        (lambda: K(X, backend="numpy", device="gpu"), "leave backend out"),
        (lambda: K(X, max_memory="lots"), "text like '2GB', got 'lots'"),
        (lambda: K(X, max_memory=2), "at least 100000 bytes"),
        (lambda: K(X, out=np.empty((150, 150), "f4")), "dtype float64, got"),
        (lambda: K(X, out=read_only(np.empty((150, 150)))), "read-only"),
        (lambda: K(square := np.eye(3), out=square), "overlaps"),
        (lambda: K.lazy(X, out=np.empty(1)), "dense calls"),
        (lambda: K.lazy(X) @ np.ones(3), r"shape \(150,\) or \(150, r\), got \(3,\)"),
        (lambda: K.lazy(X) @ spoiled(np.nan), "V must be finite, but row 77"),
        (lambda: K.lazy(X, X).sum(skip_diagonal=True), r"use k.lazy\(X\)"),
        (lambda: K.lazy(X).sum(axis=2), "axis must be 0 or 1"),
        (lambda: K.lazy(X).topk(151), "from 1 to the 150"),
        (lambda: K.lazy(X).logsumexp(weights=-np.ones(150)), "not be negative"),
        (lambda: gm.Linear().lazy(X).logsumexp(), "positive kernel"),
        (lambda: np.asarray(K.lazy(X)), "to_dense"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("array", [np.ones(3), jnp.ones((3, 3)), [1, 2]])
def test_an_array_does_not_add_to_a_kernel(array):
    for add in (lambda: K + array, lambda: array + K):
        with pytest.raises(TypeError, match="one number, got shape"):
            add()


TIMES = 1_700_000_000 + np.arange(0, 40, 10)[:, None]


@pytest.mark.parametrize("hold", [np.asarray, jnp.asarray, gm.Points])
@pytest.mark.parametrize("times_are_traced", [False, True])
def test_tracing_keeps_the_digits_of_integers(hold, times_are_traced):
    both = jax.value_and_grad(lambda width, t: gm.RBF(lengthscale=width)(t).sum())
    result = (jax.jit(both) if times_are_traced else both)(10.0, hold(TIMES))
    np.testing.assert_allclose(result, [8.202743, 0.600451], rtol=1e-5)


def test_integers_that_float32_holds_take_the_default_float_of_jax():
    assert K(jnp.asarray(X[:4]), X[:4]).dtype == np.float32
    assert jax.jit(K)(X[:4]).dtype == np.float32


def test_an_index_out_of_range():
    with pytest.raises(IndexError, match="column 150 is out of range"):
        K.lazy(X)[0, [1, 150]]


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_a_result_larger_than_memory_is_refused(backend):
    with pytest.raises(MemoryError, match=r"72.0 TB.*lazy.*out="):
        K(np.zeros((3_000_000, 1)), backend=backend)


def test_a_missing_gpu_is_never_a_quiet_run_on_the_cpu():
    if has_gpu():
        pytest.skip("there is a GPU")
    with pytest.raises((ValueError, RuntimeError), match="cuda1"):
        K(X, device="gpu")


@pytest.mark.parametrize(("text", "size"), [("2GB", 2e9), ("1.5 MiB", 1.5 * 2**20), (3e6, 3e6)])
def test_memory_sizes(text, size):
    assert parse_memory(text) == size


def test_importing_is_light():
    program = (
        "import sys, threading, gramian, gramian.pairwise, gramian.testing\n"
        "gramian.RBF(gamma=1)([[0], [1]])\n"
        "assert not {'jax', 'sklearn', 'torch', 'dask'} & set(sys.modules)\n"
        "assert threading.active_count() == 1"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


@pytest.mark.parametrize("label", ["columns", "column_names"])
def test_labels_that_shadow_attributes(label):
    frame = FRAME.rename(columns={"a": label})
    oracle.assert_entries(K(frame, frame.iloc[0]), oracle.rbf(X, X[:1], 4)[:, 0])


@pytest.mark.parametrize("hold", [pd.DataFrame, scipy.sparse.csr_array])
def test_a_left_operand_that_never_defers_is_shown_the_transpose(hold):
    with pytest.raises(TypeError, match=r"K\.T @ U\.T"):
        hold(X.T) @ K.lazy(X)
