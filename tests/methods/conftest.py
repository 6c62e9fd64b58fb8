import dask.array as da
import jax
import pytest


def _row_sharded(array):
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    return jax.device_put(array, jax.NamedSharding(mesh, jax.P("rows")))


@pytest.fixture(params=["dask", "sharded"])
def spread(request):
    """Splits the rows of a float32 array, whose length is a multiple of 8."""
    if request.param == "dask":
        return lambda array: da.from_array(array, chunks=(len(array) // 2, -1)[: array.ndim])
    return _row_sharded
