import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from gramian._core.formula import Formula
from gramian._engines.jax.fused.elementwise import Program

SIZES = np.geomspace(1e-9, 20, 400, dtype=np.float32)
SIGNED = np.concatenate([-SIZES, SIZES])


def program_of(function, **options):
    return Program(lambda tiles: [function(tiles[0], jnp)], 1, **options)


def operations(program):
    tile = jax.ShapeDtypeStruct((4, 4), np.float32)
    traced = jax.make_jaxpr(program)([tile], program.scalars())
    names = [equation.primitive.name for equation in traced.eqns]
    return [name for name in names if name not in ("broadcast_in_dim", "convert_element_type")]


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda t, xp: xp.log1p(t), np.concatenate([SIZES, -SIZES[SIZES < 0.9]])),
        (lambda t, xp: xp.expm1(t), SIGNED),
        (lambda t, xp: (1 + t) ** -0.7, SIZES),
        (lambda t, xp: (t / 7 - 4) ** 3.0, SIGNED),
        (lambda t, xp: (t - 30) ** 2.0, SIGNED),
        (lambda t, xp: (t - 30) ** 0.5, SIZES),
        (lambda t, xp: (0 * t) ** 0.0 + (0 * t) ** 1.5, SIZES),
        (lambda t, xp: (1 + t) ** -3 + t**5 + t**0, SIZES),
        (lambda t, xp: xp.logaddexp(-t, 2 * t), SIGNED),
        (lambda t, xp: xp.sign(t) * (t < 2) * xp.isfinite(t) + ~(t < 3), SIGNED),
    ],
)
def test_substitutes_keep_relative_accuracy(function, values):
    program = program_of(function)
    assert program.obstacle is None
    (result,) = jax.jit(lambda tile: program([tile], program.scalars()))(values)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(result, function(np.float64(values), np), rtol=2e-6)


def test_an_rbf_costs_one_product_and_one_exponential():
    formula = Formula(gm.RBF(lengthscale=jnp.float32(2)))
    program = program_of(lambda t, xp: formula.values([t * jnp.float32(1.5)], xp))
    assert operations(program) == ["mul", "exp2"]


def test_a_value_and_its_slope_share_their_work():
    rate = jnp.float32(3)
    program = Program(lambda t: [-rate * jnp.exp(-rate * t[0]), jnp.exp(-rate * t[0])], 1, True)
    assert operations(program) == ["mul", "exp2"]
    assert program.factors() == [-3, 1]


def test_parameters_may_use_any_operation():
    weights = jnp.float32([3, 5])
    program = program_of(lambda t, xp: t * jax.scipy.special.gamma(weights).sum())
    assert program.obstacle is None
    np.testing.assert_allclose(program([SIZES], program.scalars())[0], 26 * SIZES, rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda t, xp: xp.atan(t), "uses atan"),
        (lambda t, xp: xp.exp(-t[..., None] * xp.arange(3.0)).sum(-1), "more than one number"),
        (lambda t, xp: t.astype(xp.int32) * 1.0, "convert_element_type"),
    ],
)
def test_what_cannot_run_is_named(function, reason):
    assert reason in program_of(function).obstacle


def test_functions_with_poor_hardware_versions_turn_approximation_off():
    assert program_of(lambda t, xp: xp.exp(-xp.sqrt(t))).may_approximate
    assert not program_of(lambda t, xp: xp.tanh(t)).may_approximate
    assert not program_of(lambda t, xp: xp.cos(t)).may_approximate
