"""The table of elementary functions, and the Array API's own list."""

import inspect

import array_api_strict
import numpy as np
import pytest

import gramian as gm
from gramian._core.expression import record
from gramian._core.functions import FUNCTIONS
from gramian._engines.host.compiled.operations import lowered
from tests import oracle

ELEMENTWISE = {
    name: function
    for name, function in vars(array_api_strict).items()
    if getattr(function, "__module__", "").endswith("elementwise_functions")
    and not name.startswith("bitwise")
}


def test_every_real_elementwise_function_of_the_array_api_has_vector_code():
    assert len(ELEMENTWISE) > 55
    for name, function in ELEMENTWISE.items():
        count = sum(
            p.kind is p.POSITIONAL_ONLY for p in inspect.signature(function).parameters.values()
        )
        call, dtype = getattr(np, name), np.dtype(float)
        recording = record(lambda inputs, call=call: call(*inputs), count, dtype)
        assert lowered(recording, [False] * count, dtype).graph, name


@pytest.mark.parametrize(
    "function", [f for f in FUNCTIONS.values() if not f.chooses], ids=lambda f: f.name
)
@np.errstate(invalid="ignore")
def test_partial_derivatives_and_signs(function):
    sizes = np.array([-2.3, -0.61, 0.37, 1.7])
    arguments = [grid.ravel() for grid in np.meshgrid(sizes, 1.1 * sizes[::-1] + 0.02)]
    arguments = np.array(arguments[: function.call.nin])
    arguments = arguments[:, np.isfinite(function.call(*arguments))]
    result = function.call(*arguments)
    assert function.call is getattr(np, function.name.replace("round", "rint"))
    for place, step in enumerate(1e-6 * np.eye(len(arguments))[..., None]):
        slopes = (function.call(*(arguments + step)) - function.call(*(arguments - step))) / 2e-6
        partial = function.partials[place](result, *arguments) if function.partials[place:] else 0
        np.testing.assert_allclose(partial + 0 * slopes, slopes, rtol=1e-7, atol=1e-8)
    if function.nonnegative:
        given = (arguments >= 0).all(axis=0) | (function.nonnegative == "always")
        assert (result[given] >= 0).all()


class OnSphere(gm.DotProduct):
    def profile(self, dot, xp):
        return xp.exp(-xp.acos(xp.clip(dot, -1.0, 1.0)))


def test_a_kernel_on_a_sphere(engine):
    angles = np.linspace(0, 3, 30)
    x, y = (np.c_[np.cos(a), np.sin(a)] for a in (angles, angles + 0.05))
    exact = np.exp(-np.abs(angles[:, None] - angles - 0.05))
    oracle.assert_entries(engine.dense(OnSphere(), x, y), exact)


class Stairs(gm.DotProduct):
    def profile(self, dot, xp):
        return xp.floor(dot / 49)


def test_a_quotient_is_not_made_a_product_before_a_step(host_backend):
    x = np.full((30, 1), 7.0)
    assert 49 * (1 / 49) < 1
    assert (Stairs()(x) == 1).all()
