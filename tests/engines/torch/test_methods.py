"""The public functions beyond the reductions, in each of PyTorch's modes.

Values are held to those on NumPy arrays, and derivatives to finite differences.
"""

import sys

import numpy as np
import pytest

import gramian as gm
from gramian.pairwise import euclidean_distances
from tests.engines.torch.cases import coarse_products, value_and_gradients

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*:DeprecationWarning")
UNIT = gm.RBF(lengthscale=1)
LANDMARKS = np.random.default_rng(0).random((6, 2), np.float32)


def kernel(scale):
    return scale * gm.Matern(nu=2.5, lengthscale=scale)


# Of two samples, weights for the second, and a positive number.
CALLS = {
    "entries": lambda x, y, w, s: kernel(s).lazy(x, y)[[0, 2], 1:3] * kernel(s).diag(y)[:2],
    "distances": lambda x, y, w, s: gm.sqdist(x, y) + euclidean_distances(x, y),
    "knn": lambda x, y, w, s: gm.knn(x, y, k=2)[0],
    "solve": lambda x, y, w, s: gm.solve(kernel(s).lazy(y), w, ridge=s)[0],
    "mmd2": lambda x, y, w, s: gm.mmd2(kernel(s), x, y, weights=(None, w)),
    "centred mmd2": lambda x, y, w, s: gm.mmd2(gm.Polynomial(degree=2, gamma=s), x + 99, y + 99),
    "kde_logpdf": lambda x, y, w, s: gm.kde_logpdf(x, y, s, w),
    "median_distance": lambda x, y, w, s: gm.median_distance(x) + gm.median_distance(x, y),
    "RandomFourier": lambda x, y, w, s: gm.RandomFourier(kernel(s), 7)(x),
    "Nystroem": lambda x, y, w, s: gm.Nystroem(UNIT, LANDMARKS, rank=3)(x),
    "features": lambda x, y, w, s: gm.Polynomial(degree=2, gamma=s, coef0=s).features(x),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture
def inputs(torch):
    shapes = (4, 2), (7, 2), (7,), ()
    return [(torch.rand(shape, dtype=torch.float64) + 0.3).requires_grad_() for shape in shapes]


@each_call
def test_gradcheck_and_gradgradcheck(torch, inputs, call):
    options = {"fast_mode": True, "check_undefined_grad": False}
    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(call, inputs, **options)


@each_call
def test_with_gradients_off(torch, inputs, call):
    expected = call(*(tensor.detach().numpy() for tensor in inputs))
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            np.testing.assert_allclose(call(*inputs), expected, rtol=1e-8)


@each_call
def test_autocast_and_coarse_products_change_nothing(torch, inputs, call):
    inputs = [tensor.float() for tensor in inputs]
    expected = value_and_gradients(torch, call, inputs)
    for mode in (coarse_products(torch), torch.autocast("cpu", dtype=torch.bfloat16)):
        with mode:
            found = value_and_gradients(torch, call, inputs)
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5)


@each_call
def test_transformations_in_one_argument_while_the_others_stay(torch, inputs, call):
    fixed = [tensor.detach() for tensor in inputs]
    for place, given in enumerate(fixed):

        def total(moving, place=place):
            return call(*fixed[:place], moving, *fixed[place + 1 :]).square().sum() + moving.sum()

        slices = torch.stack([given, 1.1 * given])
        expected = [value_and_gradients(torch, total, [one])[1] for one in slices]
        found = torch.func.vmap(torch.func.grad(total))(slices)
        torch.testing.assert_close(list(found), expected)


def test_constants_can_be_read_under_a_transformation(torch, inputs):
    x, y = (tensor.detach() for tensor in inputs[:2])

    def total(factor):
        entry = UNIT.lazy(x, y)[torch.tensor([1]), 0]
        statistic = gm.mmd_test(UNIT, x, y, permutations=3).statistic
        return factor * (entry[0] + statistic + gm.Nystroem(UNIT, y, rank=3)(x).sum())

    one = torch.ones((), dtype=torch.float64)
    torch.testing.assert_close(torch.func.grad(total)(one), total(one))


def test_fitting_and_testing_on_points_that_require_gradients(torch, inputs):
    x, y, _, scale = inputs
    plain = gm.RBF(lengthscale=scale.item()), x.detach().numpy(), y.detach().numpy()
    learnt = gm.RBF(lengthscale=scale)
    assert gm.mmd_test(learnt, x, y) == pytest.approx(gm.mmd_test(*plain))
    with pytest.raises(TypeError, match="under no_grad"):
        gm.Nystroem(learnt, x)
    with torch.no_grad():
        assert gm.mmd_test(learnt, x, y) == pytest.approx(gm.mmd_test(*plain))
        features = gm.Nystroem(learnt, x)(x)
    np.testing.assert_allclose(features @ features.T, plain[0](plain[1]), atol=1e-9)


@pytest.mark.filterwarnings("ignore:The .grad attribute:UserWarning")  # at any break in a graph
def test_under_the_compiler(torch, inputs):
    def loss(x, y, w, s):
        k = s * gm.RBF(lengthscale=s)
        return (
            gm.mmd2(k, x, y)
            + gm.kde_logpdf(x, y, weights=w).sum()
            + gm.RandomFourier(k, 4)(x).sum()
            + gm.solve(k.lazy(y), w, ridge=s)[0].sum()
        )

    found = value_and_gradients(torch, torch.compile(loss, backend="eager"), inputs)
    torch.testing.assert_close(found, value_and_gradients(torch, loss, inputs))


@pytest.mark.filterwarnings("ignore")  # to name the tracer's class, pytest would import PyTorch
@each_call
def test_a_recorded_graph_is_right_on_new_values_or_is_refused(torch, inputs, call):
    from torch.fx.experimental.proxy_tensor import make_fx

    *first, scale = (tensor.detach() for tensor in inputs)
    second = [tensor.flip(0) ** 2 for tensor in first]
    expected = call(*(tensor.numpy() for tensor in second), float(scale))

    def function(*given):
        return call(*given, float(scale))

    for record in (lambda: make_fx(function)(*first), lambda: torch.jit.trace(function, first)):
        try:
            graph = record()
        except (RuntimeError, TypeError):  # jit.trace makes a tensor of each length
            continue
        np.testing.assert_allclose(graph(*second), expected, rtol=1e-8)


def test_the_two_modules_that_are_looked_up_by_name_are_still_there(torch):
    torch.compiler.disable(len)
    assert "torch._dynamo" in sys.modules
    assert torch.fx.experimental.proxy_tensor.get_proxy_mode() is None


def test_linearize_is_refused(torch, inputs):
    x, y = (tensor.detach() for tensor in inputs[:2])
    with pytest.raises(RuntimeError, match="cannot record it"):
        torch.func.linearize(lambda x: UNIT.lazy(x, y).logsumexp(), x)


def test_a_list_of_tensors_never_loses_a_tangent(torch):
    forward, one = torch.autograd.forward_ad, torch.tensor(1.0)
    with forward.dual_level():
        dual = forward.make_dual(one, one)
        for call in (lambda: gm.RBF(lengthscale=[dual, 2.0]), lambda: UNIT([[0.0], [dual]])):
            with pytest.raises(TypeError, match=r"torch\.stack"):
                call()
    assert gm.RBF(lengthscale=[one, 2.0]) == gm.RBF(lengthscale=[1, 2])
