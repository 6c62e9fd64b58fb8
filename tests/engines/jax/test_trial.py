"""The self-check. Without a GPU the CPU stands in, and the fused kernels are interpreted."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gramian as gm
from gramian._bench.cli import main
from gramian._core.options import Options, overridden
from gramian._engines.jax import fused, fusion, trial
from gramian._engines.jax.fused import halves
from tests import datasets, oracle
from tests.engine_fixtures import FORMS
from tests.engines.jax.fused import jobs

KERNEL = gm.RBF(lengthscale=1)


@pytest.fixture(autouse=True)
def first_use(monkeypatch):
    if jobs.FUSION == "interpreted":
        interpreted = functools.partial(trial._fused, options=Options(fusion="interpreted"))
        monkeypatch.setattr(trial, "_fused", interpreted)
        monkeypatch.setattr(fused.support, "device_obstacle", lambda device: None)
    monkeypatch.setattr(trial, "_verdicts", {})
    fusion._plan.cache_clear()
    yield
    fusion._plan.cache_clear()


def uncompilable(*arguments):
    raise NotImplementedError("no such layout\nand a long dump")


def without_low_halves(values, dtype):
    return values.astype(dtype), jnp.zeros_like(values, dtype)


FAULTS = pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (uncompilable, "NotImplementedError: no such layout"),
        (without_low_halves, "times what is allowed"),
    ],
)


def first_call_under_jit(name, cause):
    """The plan, once the result is seen to be right and the warning to come just once."""
    x, plans = datasets.points("normal", 70, 1, 12, np.float32)[0], []

    def sums(x):
        plans.append(KERNEL.lazy(x).plan)
        return KERNEL.lazy(x).sum(axis=1)

    with pytest.warns(RuntimeWarning, match=f"{name} failed their self-check.*{cause}") as caught:
        result = jax.jit(sums)(x)
    assert sum(name in str(warning.message) for warning in caught) == 1
    oracle.assert_product(result, oracle.rbf(x, x), np.ones(70))
    assert any(name in note and cause in note for note in plans[0].notes)
    return plans[0]


@jobs.needs_mosaic
@FAULTS
def test_fused_kernels_that_fail_give_way_to_xla(monkeypatch, capsys, fault, cause):
    monkeypatch.setattr(halves, "high_and_low", fault)
    assert first_call_under_jit("fused kernels", cause).engine == "xla"
    monkeypatch.setenv("COLUMNS", "400")
    main(["info"])
    assert cause in next(
        line for line in capsys.readouterr().out.splitlines() if "fused eng" in line
    )


@FAULTS
def test_float16_products_that_fail_give_way_to_float32(monkeypatch, fault, cause):
    monkeypatch.setattr(halves, "high_and_low", fault)
    with overridden(**FORMS["xla-gpu"]):
        plan = first_call_under_jit("float16 products", cause)
    assert "float16 halves on tensor cores" not in plan.notes


@pytest.mark.parametrize("check", [pytest.param("fused", marks=jobs.needs_mosaic), "halves"])
def test_sound_routes_pass_whatever_the_caller_has_open(check):
    obstacle, found = getattr(trial, f"{check}_obstacle"), []
    with jax.enable_x64(True), jax.transfer_guard("disallow"):
        jax.eval_shape(lambda: found.append(obstacle(jobs.DEVICE)))
    assert found == [None]
    assert list(trial._verdicts.values()) == [None]
