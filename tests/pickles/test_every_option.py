"""Public objects pickle, copy and clone with every option set."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.base import clone

import gramian as gm
import gramian.sklearn
from gramian._core.options import LazyOptions
from tests.engine_fixtures import require_torch
from tests.pickles.kinds import TARGETS, X, Y
from tests.pickles.test_pickles import private_names, rbf

KERNEL = gm.RBF(lengthscale=2.0)


@pytest.fixture(params=[lambda item: pickle.loads(pickle.dumps(item)), copy.copy, copy.deepcopy])
def duplicate(request):
    return request.param


@pytest.fixture
def device():
    import jax

    return jax.devices("cpu")[-1]


def test_a_matrix_on_a_jax_device(duplicate, device):
    options = {"formulation": "cdist", "backend": "jax", "max_memory": "3MB", "progress": True}
    options["tolerance"] = 1e-6
    assert {*options, "device"} == set(LazyOptions.__annotations__)
    matrix = KERNEL.lazy(X, gm.Points(Y), device=device, **options)
    assert private_names(matrix) == []
    assert duplicate(matrix).options == duplicate(matrix.options) == matrix.options
    assert duplicate(matrix).plan == duplicate(matrix.plan)
    assert duplicate(matrix).plan.device == str(device)


def test_a_jax_device_that_is_missing_is_refused_at_the_first_use(device):
    stored = pickle.dumps(KERNEL.lazy(X, device=device))
    matrix = pickle.loads(stored.replace(f"cpu:{device.id}".encode(), b"xpu:7"))
    with pytest.raises(ValueError, match="device='xpu:7' was asked for, but JAX finds none"):
        matrix.sum()


def test_a_linear_operator(duplicate):
    operator = KERNEL.lazy(X, Y, max_memory="1MB").as_linear_operator()
    assert private_names(operator) == []
    assert_allclose(duplicate(operator) @ Y, rbf(X, Y) @ Y)
    assert_allclose(duplicate(operator.T) @ TARGETS, rbf(Y, X) @ TARGETS)


def test_every_kind_of_kernel_algebra(duplicate):
    kernel = (KERNEL.on([0, 2]) ** 2 + 1.0) / 2 * gm.Periodic(period=[3.0]).on(slice(1, 2))
    kernel += gm.Energy() + gm.Constant(value=2.0) + gm.RBF(gamma=[1.0, 2.0, 3.0])
    assert private_names(kernel) == []
    assert duplicate(kernel) == kernel
    assert duplicate(kernel).parameters.keys() == kernel.parameters.keys()


@pytest.mark.parametrize("library", ["jax", "torch", "dask", "sparse"])
def test_other_libraries_arrays(duplicate, library):
    import dask.array as da
    import jax.numpy as jnp

    makers = {"jax": jnp.asarray, "dask": da.asarray, "sparse": scipy.sparse.csr_array}
    convert = makers.get(library) or require_torch().asarray
    kernel = KERNEL if library in ("dask", "sparse") else gm.RBF(lengthscale=convert(2.0))
    points = gm.Points(convert(X))
    for matrix in duplicate(kernel.lazy(points)), duplicate(kernel).lazy(duplicate(points)):
        assert type(matrix.x) is type(points._array)
        assert_allclose(np.asarray(matrix.to_dense()), rbf(X, X), rtol=1e-5)


def test_feature_maps_fitted_on_a_jax_device(duplicate, device):
    fitted = gm.Nystroem(KERNEL, X, 3, seed=1, device=device, max_memory="1MB", formulation="cdist")
    assert_allclose(duplicate(fitted)(X[fitted.pivots])[0], [1, 0, 0], atol=1e-12)


@pytest.mark.parametrize("name", gramian.sklearn.__all__)
def test_estimators_on_a_jax_device(duplicate, device, name):
    given = {"alpha": [0.1], "rtol": 1e-9, "max_memory": "9MB", "n_components": 3}
    given |= {"kernel": KERNEL, "random_state": 1, "device": device, "tolerance": 1e-6}
    given |= {"noise": 0.2, "normalize_y": True, "optimize": True, "progress": False}
    given |= {"trend": "constant", "bounds": {"noise": "fixed"}, "restarts": 1}
    kind = getattr(gramian.sklearn, name)
    parameters = {key: given[key] for key in inspect.signature(kind).parameters}
    fitted = kind(**parameters).fit(X, TARGETS)
    assert private_names(fitted) == []
    for other in duplicate(fitted), clone(fitted), duplicate(clone(fitted)):
        assert other.get_params(deep=False) == parameters
    assert vars(clone(fitted)).keys() == parameters.keys()
    use = "predict" if hasattr(kind, "predict") else "transform"
    assert (getattr(duplicate(fitted), use)(Y) == getattr(fitted, use)(Y)).all()
