"""`check_kernel` and the harness take pair formulas."""

import numpy as np
import pytest

import gramian as gm
from gramian._bench.data import inputs_for
from gramian._bench.measure import oracle
from gramian.testing import check_kernel
from tests.bench.samples import problem
from tests.formulas.zoo import NUMBERS, VECTORS, Gibbs, Mixture


@pytest.mark.parametrize(
    "kernel",
    [
        Gibbs(),
        Mixture(),
        VECTORS["gravity"].kernel,
        NUMBERS["drift"].kernel.on([2, 0]) * Gibbs() + 1,
    ],
    ids=["symmetric", "two widths", "vector", "composed"],
)
def test_sound_formulas_pass(kernel):
    check_kernel(kernel, backends=(None,))


def test_a_vector_passes_on_xla():
    check_kernel(VECTORS["gravity"].kernel, backends=("jax",))


def test_a_formula_that_is_not_its_own_reference_fails():
    class TwoFaced(gm.Pairwise):
        def pair(self, x, y, xp):
            return x[0] * y[0] + (xp is np)

    with pytest.raises(AssertionError, match=r"is off by 1 for K\.sum"):
        check_kernel(TwoFaced(), backends=("numpy",))


def test_a_formula_with_a_domain_takes_points():
    class Angle(gm.Pairwise):
        def pair(self, x, y, xp):
            return xp.acosh(x[0] * y[0])

    with pytest.raises(AssertionError, match="is not finite; give points"):
        check_kernel(Angle(), backends=("numpy",))
    x = np.linspace(2, 3, 9)[:, None]
    check_kernel(Angle(), backends=("numpy",), points=(x, x))


GIBBS = Gibbs(width=4)


@pytest.mark.parametrize("operation", ["dense", "product"])
def test_the_harness_tells_right_from_wrong(operation):
    chosen = problem(kernel=f"{__name__}:GIBBS", operation=operation, d=3, dtype="float32")
    inputs = inputs_for(chosen)
    sample, matrix = oracle.sample(chosen, inputs), GIBBS(inputs.x, inputs.y)
    result = (matrix if operation == "dense" else matrix @ inputs.v)[sample.index]
    assert sample.error(result) <= sample.limit < sample.error(1.01 * result)
