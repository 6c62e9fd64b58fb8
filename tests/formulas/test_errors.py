"""What a user hears of a mistake in a pair formula, or of a use that it does not have."""

import inspect
import math
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import gramian as gm
from tests.engine_fixtures import require_compiler
from tests.formulas.zoo import NUMBERS, TURN, VECTORS, Drift, Gibbs, Gravity, Mixture

X = NUMBERS["gibbs"].points()[0]


def kernel_of(function, **fields):
    return type("Mine", (gm.Pairwise,), {"pair": function, **fields})()


def assigns(self, x, y, xp):
    x[0] = y[0]


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda self, x, y, xp: x[0] if x[0] > y[0] else y[0], TypeError, "xp.where"),
        (lambda self, x, y, xp: max(x[0], y[0]), TypeError, "xp.where"),
        (lambda self, x, y, xp: xp.sum(x[x > y]), TypeError, "indexes by a value"),
        (lambda self, x, y, xp: math.exp(x[0]), TypeError, "xp's functions"),
        (lambda self, x, y, xp: xp.sort(x)[0], TypeError, "uses sort"),
        (lambda self, x, y, xp: x[3] * y[0], ValueError, "x of 3 columns and y of 3"),
        (lambda self, x, y, xp: x[:2] @ y, ValueError, "equal lengths, got 2 and 3"),
        (lambda self, x, y, xp: x[0] * 1j, TypeError, "not a real number"),
        (lambda self, x, y, xp: (x * y).sum(dim=-1), TypeError, "Array API's arguments"),
        (lambda self, x, y, xp: jnp.sum(x * y), TypeError, "not those of jnp"),
        (assigns, TypeError, "xp.stack"),
    ],
)
def test_a_mistake_points_at_its_line(function, error, words):
    lines, first = inspect.getsourcelines(function)
    with pytest.raises(error, match=words) as caught:
        kernel_of(function).lazy(X)
    assert f"{__file__}, line {first + len(lines) - 1}" in str(caught.value)
    assert str(caught.value).startswith("Mine.pair ")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda self, x, y, xp: None, "returned None"),
        (lambda self, x, y, xp: x[:, None] * y, r"a number or a vector, got shape \(3, 3\)"),
        (gm.Pairwise.pair, "must define pair"),
    ],
)
def test_a_formula_must_give_a_number_or_a_vector(function, words):
    with pytest.raises(TypeError, match=words):
        kernel_of(function).lazy(X)


def test_a_formula_has_a_limit_that_slices_never_reach():
    def looped(self, x, y, xp):
        return sum((x[k] - y[k]) ** 3 for k in range(len(x)))

    wide = np.ones((2, 700))
    with pytest.raises(ValueError, match=r"more than the 2,000 steps.*xp\.sum"):
        kernel_of(looped).lazy(wide)
    sliced = kernel_of(lambda self, x, y, xp: xp.sum((x - y) ** 3))
    graphs = [sliced.lazy(wide[:, :d]).bound()._binding.program.graph for d in (13, 700)]
    assert len(graphs[0]) == len(graphs[1])


def test_a_formula_that_is_slow_to_compile_runs_on_numpy():
    require_compiler()
    waves = kernel_of(lambda self, x, y, xp: sum(xp.sin(k * (x[0] - y[0])) for k in range(200)))
    plan = waves.lazy(X).plan
    assert plan.engine == "numpy"
    assert any("too slow to compile" in note for note in plan.notes)


@pytest.mark.parametrize(
    "use",
    [
        lambda K: K.to_dense(),
        lambda K: K @ np.ones(37),
        lambda K: np.ones(19) @ K,
        lambda K: K.sum(),
        lambda K: K.logsumexp(),
        lambda K: K.topk(1),
        lambda K: K.diagonal(),
        lambda K: K[0],
    ],
)
def test_a_vector_has_only_its_sums(use):
    with pytest.raises(TypeError, match=r"gives a vector for each pair.*sum\(axis=1\)"):
        use(Gravity().lazy(*VECTORS["gravity"].points()))


def test_a_vector_combines_with_no_other_term():
    with pytest.raises(TypeError, match="all of it in one pair method"):
        (Gravity() * gm.RBF(gamma=1)).lazy(np.ones((2, 4)))


def test_a_built_in_term_needs_the_same_features_of_both_sides():
    with pytest.raises(ValueError, match=r"X has 2 features and Y has 7, but RBF.*on\("):
        (Mixture() * gm.RBF(gamma=1)).lazy(*NUMBERS["mixture"].points())


def test_frames_may_name_different_columns_but_not_shuffle_the_same():
    frame = pd.DataFrame(X, columns=list("abc"))
    np.testing.assert_array_equal(
        Gibbs()(frame, frame.set_axis(list("abd"), axis=1)), Gibbs()(X, X)
    )
    with pytest.raises(ValueError, match="same order"):
        Gibbs()(frame, frame[list("bac")])


@pytest.mark.parametrize(
    "use",
    [
        lambda k, x: gm.solve(k.lazy(x), x[:, 0], ridge=1),
        lambda k, x: gm.logdet(k.lazy(x), ridge=1),
        lambda k, x: gm.GaussianProcess(k, x, x[:, 0], noise=1),
        lambda k, x: gm.Nystroem(k, x, rank=3),
        lambda k, x: gm.mmd2(2 * k + 1, x, x),
        lambda k, x: gm.mmd_test(k, x, x),
    ],
)
def test_methods_need_the_claim_of_symmetry(use):
    with pytest.raises(ValueError, match="say symmetric = True in the class Drift"):
        use(Drift(turn=TURN), X[:, :2])


@pytest.mark.parametrize(
    "function",
    [
        lambda self, x, y, xp: xp.exp(-xp.sum((x - y) ** 2) / y[2]),
        lambda self, x, y, xp: xp.exp(-1e9 * xp.sum((x - y) ** 2) / y[2]),  # 0 off the diagonal
    ],
)
def test_a_false_claim_is_caught(function):
    with pytest.raises(ValueError, match=r"says symmetric = True, but (log )?k\(x, y\) is"):
        (kernel_of(function, symmetric=True) + 1).lazy(X)


def test_a_false_claim_is_caught_under_jit():
    import jax

    kernel = kernel_of(lambda self, x, y, xp: x[0] * y[1], symmetric=True)
    with pytest.raises(ValueError, match="says symmetric = True"):
        jax.make_jaxpr(kernel)(X)


def test_a_claim_is_not_inherited_by_another_formula():
    class Skewed(Gibbs):
        def pair(self, x, y, xp):
            return super().pair(x, y, xp) * x[2]

    np.testing.assert_allclose(Skewed()(X), Gibbs()(X) * X[:, 2:])


def test_parameters_are_checked_replaced_and_pickled():
    with pytest.raises(ValueError, match="Drift's turn must be finite"):
        Drift(turn=TURN * np.nan)
    kernel = Gibbs().replace(width=2)
    assert kernel.parameters == {"width": 2.0}
    assert pickle.loads(pickle.dumps(kernel)) == kernel
