import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest

import gramian as gm
from gramian._core.formula import Formula
from tests import oracle


def test_rbf_reads_back_both_conventions():
    assert gm.RBF(gamma=0.125).lengthscale == 2
    assert gm.RBF(lengthscale=2).gamma == 0.125
    assert gm.RBF(lengthscale=2).replace(gamma=0.5) == gm.RBF(gamma=0.5)


@pytest.mark.parametrize(
    "make", [lambda: gm.RBF(0.5), gm.RBF, lambda: gm.RBF(gamma=1, lengthscale=1)]
)
def test_an_unclear_width_names_both_conventions(make):
    with pytest.raises(TypeError, match=r"lengthscale=.*gamma="):
        make()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gm.RBF(gamma=0), "gamma must be positive and finite, got 0.0"),
        (lambda: gm.RBF(lengthscale=[1, np.nan]), "lengthscale must be positive"),
        (lambda: gm.RBF(lengthscale=[[1.0]]), r"one per feature, got shape \(1, 1\)"),
        (lambda: gm.RBF(gamma="scale"), "real number.*'scale'"),
        (lambda: gm.Matern(nu=0), "one positive number .* got 0"),
        (lambda: gm.Matern(nu=1e7), "at most 1e6, or inf"),
        (lambda: gm.RationalQuadratic(alpha=[1, 2]), "alpha must be one number"),
        (lambda: gm.Periodic(period=-1), "period must be positive"),
        (lambda: gm.Polynomial(degree=2.5), "whole number of at least 1, got 2.5"),
        (lambda: gm.Sigmoid(gamma=1, coef0=np.inf), "coef0 must be finite"),
        (lambda: gm.Matern(1.5), "keywords only"),
        (lambda: -1 * gm.Linear(), "factor must be positive"),
        (lambda: gm.Linear().replace(gamma=1), "gamma"),
        (lambda: (gm.Linear() + gm.Chi2()).replace(gamma=1), "'gamma'; choose from 1__gamma"),
    ],
)
def test_a_bad_parameter_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_kernels_are_immutable():
    widths = np.ones(2)
    kernel = gm.RBF(lengthscale=widths)
    widths[0] = 5
    assert kernel.lengthscale.tolist() == [1, 1]
    with pytest.raises(dataclasses.FrozenInstanceError):
        kernel.gamma = 2
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(kernel)).lengthscale[0] = 5


def test_widths_share_one_pass_over_the_distances():
    kernel = sum(np.float64(i) * gm.RBF(lengthscale=i) for i in range(1, 6))
    x = np.random.default_rng(0).standard_normal((9, 2))
    assert len(Formula(kernel).statistics) == 1
    oracle.assert_entries(kernel(x), sum(i * oracle.rbf(x, x, i) for i in range(1, 6)), peak=15)


def test_pickles_of_the_first_release_open():
    stored = pickle.loads((Path(__file__).parent / "release-0.1.pickle").read_bytes())
    assert len(stored["kernels"]) == 13
    for kernel, matrix in stored["kernels"]:
        np.testing.assert_allclose(kernel(stored["points"]), matrix, rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(stored["lazy"].to_dense(), stored["kernels"][0][1], rtol=1e-12)


A, B, C = gm.RBF(lengthscale=1), gm.Matern(nu=1.5, lengthscale=2), gm.Chi2(gamma=3)


@pytest.mark.parametrize(
    ("kernel", "parameters"),
    [
        (B, {"lengthscale": 2}),
        (gm.RBF(gamma=4), {"gamma": 4}),
        (A + B + C, {"0__lengthscale": 1, "1__lengthscale": 2, "2__gamma": 3}),
        (A + (B + C), {"0__lengthscale": 1, "1__lengthscale": 2, "2__gamma": 3}),
        ((A + B) * C, {"0__0__lengthscale": 1, "0__1__lengthscale": 2, "1__gamma": 3}),
        (5 + A + 6, {"0__value": 5, "1__lengthscale": 1, "2__value": 6}),
        (A.on([0]) ** 2 / 2, {"factor": 0.5, "lengthscale": 1}),
        ((A + C).on([0]) + B, {"0__0__lengthscale": 1, "0__1__gamma": 3, "1__lengthscale": 2}),
        (
            2 * (3 * (4 * C) ** 2),
            {"factor": 2, "kernel__factor": 3, "kernel__kernel__factor": 4, "gamma": 3},
        ),
    ],
)
def test_parameters_are_flat(kernel, parameters):
    assert list(kernel.parameters.items()) == list(parameters.items())
    for name in parameters:
        assert kernel.replace(**{name: 9}).parameters == {**parameters, name: 9}


def test_replace_takes_static_and_released_names():
    changed = (2 * A + B).replace(**{"0__gamma": 5, "1__nu": 2.5})
    assert changed == 2 * gm.RBF(gamma=5) + gm.Matern(nu=2.5, lengthscale=2)
    assert (A * B).replace(left=C, right=A) == C * A
    assert (2 * A).replace(kernel=C, factor=3, gamma=1) == 3 * gm.Chi2()
    with pytest.raises(TypeError, match="both"):
        (2 * A).replace(gamma=1, lengthscale=1)
    with pytest.raises(ValueError, match="must be positive"):
        (A + B).replace(**{"1__lengthscale": -1})


def test_fields_may_be_named_on_and_parameters():
    class Clashing(gm.Radial):
        parameters: float
        on: bool = True

        def profile(self, r2, xp):
            return xp.exp(-self.parameters * r2) if self.on else r2

    with pytest.raises(TypeError, match="parameters"):
        Clashing()
    kernel = Clashing(parameters=2)
    assert (kernel.parameters, kernel.on) == (2, True)
    assert kernel.replace(parameters=3).parameters == 3
    assert (2 * kernel).parameters == {"factor": 2, "lengthscale": 1, "parameters": 2}
    assert (1 * kernel).on([1])([[5, 0]], [[0, 1]]) == pytest.approx(np.exp(-2))


def test_a_part_is_replaced_only_by_a_kernel():
    with pytest.raises(TypeError, match="kernel must be a gramian kernel, got 3"):
        (2 * gm.Linear()).replace(kernel=3)
