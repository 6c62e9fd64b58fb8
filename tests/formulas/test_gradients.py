"""Derivatives of pair formulas, and higher ones of any kernel, against central differences."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gramian as gm
from gramian._core.options import overridden
from gramian._engines.drivers import backward
from tests.engine_fixtures import require_compiler, require_torch
from tests.formulas.zoo import NUMBERS, VECTORS, Case, Gibbs, Gravity, Rough, entries, off_diagonal

CASES = NUMBERS | VECTORS
# Each use of a lazy matrix with two vectors and some weights, and the same of a stored one.
USES = {
    "product": (lambda K, v, w: K @ v, lambda K, v, w: K @ v),
    "sums": (lambda K, v, w: K.sum(axis=-1), lambda K, v, w: K.sum(axis=1)),
    "column sums": (lambda K, v, w: K.sum(axis=-2), lambda K, v, w: K.sum(axis=0)),
    "skipping": (
        lambda K, v, w: K.sum(axis=1, skip_diagonal=True),
        lambda K, v, w: off_diagonal(K).sum(axis=1),
    ),
    "logsumexp": (lambda K, v, w: K.logsumexp(weights=w), lambda K, v, w: np.log(K @ w)),
    "average": (
        lambda K, v, w: K.average(v, log_weights=w),
        lambda K, v, w: K * np.exp(w) @ v / (K @ np.exp(w))[:, None],
    ),
    "dense": (lambda K, v, w: K.to_dense(), lambda K, v, w: K),
    "topk": (lambda K, v, w: K.topk(2)[0], lambda K, v, w: -np.sort(-K)[:, :2]),
}


class Problem:
    """A scalar function of named arrays: the points, the operands and the parameters."""

    def __init__(self, case, use, one_sided=False, stored=entries, **options):
        (x, y), self.kernel, self.stored = case.points(5, 7), case.kernel, stored
        self.use, self.exact_use, self.options = *USES[use], options
        rng = np.random.default_rng(0)
        self.arrays = {"x": y} if one_sided else {"x": x, "y": y}
        self.arrays |= {"v": rng.normal(size=(7, 2)), "w": rng.uniform(0.5, 2, 7)}
        self.names = [name for name in self.kernel.parameters if name not in ("order", "softening")]
        self.arrays |= {name: np.asarray(self.kernel.parameters[name]) for name in self.names}
        self.factors = rng.normal(size=self._exact(self.arrays).shape)

    def _parts(self, arrays):
        kernel = self.kernel.replace(**{name: arrays[name] for name in self.names})
        return kernel, arrays["x"], arrays.get("y")

    def _exact(self, arrays):
        return self.exact_use(self.stored(*self._parts(arrays)), arrays["v"], arrays["w"])

    def __call__(self, arrays, convert):
        kernel, x, y = self._parts(arrays)
        result = self.use(kernel.lazy(x, y, **self.options), arrays["v"], arrays["w"])
        return (result * convert(self.factors)).sum()

    def direction(self, seed, names=None):
        rng = np.random.default_rng(seed)
        moves = {name: rng.normal(size=array.shape) for name, array in self.arrays.items()}
        return {name: move * (names is None or name in names) for name, move in moves.items()}

    def slope(self, *directions, step=1e-6):
        """The derivative in each direction in turn."""
        total = 0
        for signs in np.ndindex((2,) * len(directions)):
            moves = list(zip(step * (1 - 2 * np.array(signs)), directions, strict=True))
            moved = {n: a + sum(s * d[n] for s, d in moves) for n, a in self.arrays.items()}
            total += (-1) ** sum(signs) * np.vdot(self._exact(moved), self.factors)
        return total / (2 * step) ** len(directions)

    def check_gradients(self, gradients):
        for name, gradient in gradients.items():
            direction = self.direction(1, [name])
            assert_allclose(np.vdot(gradient, direction[name]), self.slope(direction), 1e-6, 1e-7)


def in_torch(problem, *directions):
    """The gradient of the derivative in those directions."""
    torch = require_torch()
    given = {
        name: torch.tensor(array, requires_grad=True) for name, array in problem.arrays.items()
    }
    value, inputs = problem(given, torch.tensor), list(given.values())
    for direction in directions:
        slopes = torch.autograd.grad(value, inputs, create_graph=True, materialize_grads=True)
        value = sum(
            (s * torch.tensor(direction[n])).sum() for n, s in zip(given, slopes, strict=True)
        )
    slopes = torch.autograd.grad(value, inputs, materialize_grads=True)
    return {name: slope.numpy() for name, slope in zip(given, slopes, strict=True)}


def in_jax(problem, *directions):
    import jax

    def along(function, direction):
        return lambda at: sum((s * direction[n]).sum() for n, s in jax.grad(function)(at).items())

    def function(arrays):
        return problem(arrays, jax.numpy.asarray)

    for direction in directions:
        function = along(function, direction)
    with jax.enable_x64(True):
        return jax.tree.map(np.asarray, jax.jit(jax.grad(function))(problem.arrays))


def check_second(problem, derive, rtol=2e-5):
    first, second = problem.direction(1), problem.direction(2)
    found = sum(np.vdot(slope, second[name]) for name, slope in derive(problem, first).items())
    assert_allclose(found, problem.slope(first, second, step=1e-4), rtol)


@pytest.fixture
def no_sweeps(monkeypatch):
    """PyTorch's own arithmetic would give the same numbers, only slowly."""
    require_torch()
    require_compiler()
    from gramian._engines import array_api

    monkeypatch.delattr(array_api, "tile")
    monkeypatch.setattr(backward, "_FEWEST_PAIRS", 0)


FIRST = [
    *((case, "product", False) for case in NUMBERS),
    *((case, "sums", False) for case in VECTORS),
    ("gravity", "column sums", False),
    ("mixture", "logsumexp", False),
    ("mixture", "average", False),
    ("gibbs", "product", True),
    ("gibbs", "logsumexp", True),
    ("rough", "product", True),
    ("drift", "skipping", True),
]


@pytest.mark.parametrize(("case", "use", "one_sided"), FIRST)
def test_compiled_gradients_of_tensors(case, use, one_sided, no_sweeps):
    problem = Problem(CASES[case], use, one_sided)
    problem.check_gradients(in_torch(problem))


@pytest.mark.parametrize(
    ("case", "use", "one_sided"),
    [("drift", "dense", True), ("mixture", "topk", False), ("long", "product", False)],
)
def test_gradients_by_torch_itself(case, use, one_sided):
    problem = Problem(CASES[case], use, one_sided, backend="numpy")
    problem.check_gradients(in_torch(problem))


@pytest.mark.parametrize(
    ("case", "use", "one_sided"),
    [("drift", "product", True), ("mixture", "logsumexp", False)],
)
def test_gradients_on_xla(case, use, one_sided):
    problem = Problem(CASES[case], use, one_sided, backend="jax")
    problem.check_gradients(in_jax(problem))


class Coulomb(gm.Pairwise):
    power: float = 1.5

    def pair(self, x, y, xp):
        return (x - y) / xp.sum((x - y) ** 2) ** self.power


@pytest.mark.parametrize(
    ("derive", "backend"), [(in_torch, "compiled"), (in_torch, "numpy"), (in_jax, "jax")]
)
def test_a_skipped_pair_spoils_no_derivative(derive, backend):
    problem = Problem(Case(Coulomb(), (3, 3)), "skipping", one_sided=True, backend=backend)
    problem.check_gradients(derive(problem))
    if derive is in_torch:
        check_second(problem, derive)


class Guarded(gm.Pairwise):
    def pair(self, x, y, xp):
        r2 = xp.sum((x - y) ** 2)
        return xp.where(r2 > 0, x[0] * y[1] / r2, 0.0)


def test_what_where_leaves_out_spoils_no_gradient_of_tensors(no_sweeps):
    problem = Problem(Case(Guarded(), (2, 2)), "product", one_sided=True)
    problem.check_gradients(in_torch(problem))


def stored(kernel, x, y):
    return kernel(x, x if y is None else y, backend="numpy")


@pytest.mark.parametrize(
    ("case", "use", "one_sided"),
    [
        (CASES["gibbs"], "product", True),
        (CASES["mixture"], "logsumexp", False),
        (CASES["gravity"], "sums", False),
        (CASES["shift"], "sums", False),
        (Case(gm.RBF(lengthscale=np.linspace(2, 3, 14)), (14, 14)), "product", False),
        (Case(gm.Matern(nu=2.5) + 0.5 * gm.Linear().on([0, 2]), (3, 3)), "product", True),
        (Case(gm.RationalQuadratic(alpha=2) * Gibbs(), (3, 3)), "sums", False),
        (Case(gm.RBF(lengthscale=1), (1, 1)), "average", False),
    ],
    ids=lambda value: type(value.kernel).__name__ if isinstance(value, Case) else None,
)
def test_second_derivatives_of_tensors_are_compiled(case, use, one_sided, no_sweeps):
    oracle = entries if isinstance(case.kernel, gm.Pairwise) else stored
    check_second(Problem(case, use, one_sided, oracle), in_torch)


def test_a_third_derivative_of_tensors(no_sweeps):
    problem = Problem(Case(gm.RBF(lengthscale=1), (2, 2)), "product", True, stored)
    *first, last = (problem.direction(seed) for seed in range(3))
    found = sum(np.vdot(slope, last[name]) for name, slope in in_torch(problem, *first).items())
    assert_allclose(found, problem.slope(*first, last, step=5e-4), 1e-4)


class OneByOne(gm.Pairwise):
    def pair(self, x, y, xp):
        gaps = 3**0.5 * abs(x - y)
        return xp.prod((1 + gaps) * xp.exp(-gaps))


@pytest.mark.parametrize("backend", ["compiled", "numpy"])
@pytest.mark.parametrize("kernel", [gm.Matern(nu=1.5), Rough(), OneByOne()], ids=repr)
def test_curvature_of_tensors_where_points_coincide(kernel, backend):
    torch, point = require_torch(), np.array([[0.5, 2.0]])
    hessian = torch.autograd.functional.hessian(
        lambda x: kernel.lazy(x[None], point, backend=backend).sum(), torch.tensor(point[0])
    )
    assert_allclose(hessian, -3 * np.eye(2), atol=1e-12)


def matern(r, again, xp):
    return (1 + r) * xp.exp(-again)


def by_logs(gaps, xp):
    return xp.exp(xp.sum(xp.log1p(gaps)) - xp.sum(gaps))


def guarded_root(r2, xp):
    return xp.sqrt(xp.where(r2 > 0, r2, 1.0)) * (r2 > 0)


def sinc(t, xp):
    return xp.where(t == 0, 1.0, xp.sin(t) / t)


def sinc_unless(same, x, y, xp):
    r = xp.sqrt(xp.where(same, 1.0, 3 * xp.sum((x - y) ** 2)))
    return xp.where(same, 1.0, xp.sin(r) / r)


# Each is 1 − |x − y|²/2 beside x = y. With each, a width.
SPELLINGS = {
    "two roots": (
        2,
        lambda x, y, xp: matern(
            xp.sqrt(xp.sum((x - y) ** 2) * 9) / 3, 2 * xp.linalg.vector_norm(y / 2 - x / 2), xp
        ),
    ),
    "two long roots": (
        13,
        lambda x, y, xp: matern(
            xp.sqrt(xp.sum((x / 2 - y / 2) ** 2) * 4), xp.linalg.vector_norm(y - x), xp
        ),
    ),
    "hypot": (2, lambda x, y, xp: matern(*[xp.hypot(*(x - y))] * 2, xp)),
    "nested": (2, lambda x, y, xp: matern(*[2 * xp.linalg.vector_norm(abs(x - y) / 2)] * 2, xp)),
    "guarded": (2, lambda x, y, xp: matern(*[xp.sqrt(abs(xp.sum((x - y) ** 2)))] * 2, xp)),
    "guarded root": (2, lambda x, y, xp: matern(*[guarded_root(xp.sum((x - y) ** 2), xp)] * 2, xp)),
    "sinc": (2, lambda x, y, xp: sinc(3**0.5 * xp.linalg.vector_norm(x - y), xp)),
    "long sinc": (13, lambda x, y, xp: sinc(3**0.5 * xp.linalg.vector_norm(x - y), xp)),
    "sinc of hypot": (2, lambda x, y, xp: sinc(3**0.5 * xp.hypot(*(x - y)), xp)),
    "signed sincs": (13, lambda x, y, xp: xp.exp(xp.sum(sinc(3**0.5 * (x - y), xp) - 1))),
    "all equal": (2, lambda x, y, xp: sinc_unless(xp.all(x == y), x, y, xp)),
    "none of many differs": (13, lambda x, y, xp: sinc_unless(~xp.any(x != y), x, y, xp)),
    "equal labels": (
        2,
        lambda x, y, xp: xp.where(x[1] == y[1], 1 - xp.sum((x - y) ** 2) / 2, xp.cos(x[1] - y[1])),
    ),
    "long abs": (13, lambda x, y, xp: by_logs(abs(x - y), xp)),
    "many roots": (60, lambda x, y, xp: xp.prod(matern(abs(x - y), abs(x - y), xp))),
}


@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, "numpy") for name in SPELLINGS] + [("long abs", "compiled"), ("sinc", "compiled")],
)
def test_curvature_of_tensors_does_not_depend_on_the_spelling(name, backend):
    torch, (width, formula) = require_torch(), SPELLINGS[name]

    class Spelled(gm.Pairwise):
        def pair(self, x, y, xp):
            return formula(x, y, xp)

    point, direction = torch.tensor(np.random.default_rng(0).normal(size=(2, 1, width)))
    _, bend = torch.autograd.functional.vhp(
        lambda x: Spelled().lazy(x, point, backend=backend).sum(), point.clone(), direction
    )
    assert_allclose(bend, -direction, atol=1e-12)


@pytest.mark.parametrize(
    "exponent",
    [
        lambda gaps, p, xp: xp.sum(abs(gaps) ** p) / 2,
        lambda gaps, p, xp: xp.sqrt(xp.sum(gaps**2)) ** p / 2,
        lambda gaps, p, xp: (r := xp.sum(gaps**2) ** (1 / p)) - xp.log1p(r),
        lambda gaps, p, xp: abs(xp.sum(gaps**2) / -p),
        lambda gaps, p, xp: (r := xp.sqrt(abs(xp.sum(gaps**2 * 2 / p)))) - xp.log1p(r),
    ],
)
def test_curvature_with_a_parameter_that_is_differentiated(exponent):
    class Powered(gm.Pairwise):
        p: float

        def pair(self, x, y, xp):
            return xp.exp(-exponent(x - y, self.p, xp))

    torch = require_torch()
    hessian = torch.autograd.functional.hessian(
        lambda at: Powered(p=at[2]).lazy(at[None, :2], np.zeros((1, 2))).sum(),
        torch.tensor([0.0, 0.0, 2.0]),
    )
    assert_allclose(hessian, np.diag([-1, -1, 0]), atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "slope"),
    [
        (lambda t, xp: xp.where(t != 0, xp.expm1(t) / t, 1.0), 0.5),
        (lambda t, xp: xp.where((r := xp.sqrt(t * t)) > 0, t / r * xp.tanh(r), 0.0), 1),
        (lambda t, xp: xp.where(t != 0, xp.expm1(abs(t)) / abs(t), 1.0), 0),  # a cusp
        (lambda t, xp: xp.where(t != 0, xp.exp(t), 0.0), 0),  # no limit
    ],
)
def test_the_gradient_of_a_limit_that_is_filled_in(formula, slope, no_sweeps):
    class Filled(gm.Pairwise):
        def pair(self, x, y, xp):
            return formula(x[0] - y[0], xp)

    x = require_torch().zeros((1, 1), requires_grad=True)
    Filled().lazy(x, np.zeros((1, 1))).sum().backward()
    assert x.grad.item() == pytest.approx(slope)


@pytest.mark.parametrize(
    ("formula", "slopes"),
    [
        (lambda x, y, a, xp: xp.where((x - y) ** 2 == 0, a, xp.exp(-((x - y) ** 2))), [0, 1]),
        (lambda x, y, a, xp: xp.where(x == y, x, y * xp.expm1(x - y) / (x - y)), [0.5, 0]),
    ],
    ids=["a parameter that equals the limit", "a limit in the other point"],
)
def test_the_gradient_follows_what_is_written_for_coinciding_points(formula, slopes):
    class Filled(gm.Pairwise):
        a: float

        def pair(self, x, y, xp):
            return formula(x[0], y[0], self.a, xp)

    at = require_torch().ones(2, requires_grad=True)
    Filled(a=at[1]).lazy(at[None, :1], np.ones((1, 1))).sum().backward()
    assert_allclose(at.grad, slopes)


def test_the_curvature_of_a_limit_at_a_long_dot_product():
    class Filled(gm.Pairwise):
        def pair(self, x, y, xp):
            return sinc(x @ y, xp)

    torch, (x, y) = require_torch(), np.eye(2, 13)[:, None]
    _, bend = torch.autograd.functional.vhp(
        lambda x: Filled().lazy(x, y).sum(), torch.tensor(x), torch.tensor(y)
    )
    assert_allclose(bend, -y / 3, atol=1e-12)


def test_tensors_in_a_batch_and_in_blocks(no_sweeps):
    torch, (x, y) = require_torch(), CASES["gravity"].points(2400, 30)
    kernel = Gravity(softening=0.1)

    def gradients(x, y, **options):
        given = [torch.tensor(side, requires_grad=True) for side in (x, y)]
        forces = kernel.lazy(*given, **options).sum(axis=-1)
        return [slope.numpy() for slope in torch.autograd.grad(forces.square().sum(), given)]

    for cut, whole in zip(gradients(x, y, max_memory="1MiB"), gradients(x, y), strict=True):
        assert_allclose(cut, whole, 1e-10)
    x, y = x[:15].reshape(3, 5, 3), y.reshape(3, 10, 4)
    members = zip(*map(gradients, x, y), strict=True)
    for together, each in zip(gradients(x, y), members, strict=True):
        assert_allclose(together, each, 1e-10)


def test_the_gradient_of_tensors_far_from_every_column(no_sweeps):
    """The logs are about −10⁷, so float32 rounds them by about 1."""
    torch, (x, y) = require_torch(), CASES["mixture"].points(40, 9)
    x, y = torch.tensor(x + 3000).float().requires_grad_(), torch.tensor(y).float().requires_grad_()
    CASES["mixture"].kernel.lazy(x, y).logsumexp().sum().backward()
    assert_allclose((y.grad[:, 6] * y[:, 6]).sum().item(), len(x), 1e-5)  # the shares add up to 1


@pytest.mark.parametrize(("dtype", "weight"), [(np.float32, 1e-36), (np.float64, 1e-306)])
def test_a_tiny_weight_may_carry_a_whole_row(dtype, weight, no_sweeps):
    class Bell(gm.Pairwise):
        def pair(self, x, y, xp):
            return xp.exp(-((x[0] - y[0]) ** 2) / 2)

    torch, y = require_torch(), dtype([[1], [60], [0]])
    x, w = (torch.tensor(dtype(a), requires_grad=True) for a in ([[0]], [weight, 1, 0]))
    Bell().lazy(x, y).logsumexp(weights=w).backward()
    assert_allclose([x.grad.item(), w.grad[0].item() * weight], 1, 1e-4)


def test_forward_mode_of_tensors_far_from_every_column():
    require_compiler()
    torch, kernel = require_torch(), gm.RBF(lengthscale=0.3)
    x, y = torch.tensor([[123456.7]]), torch.tensor([[0.0], [1.0]])
    tangent = torch.func.jvp(
        lambda x: kernel.lazy(x, y, backend="compiled").logsumexp(), (x,), (torch.ones(1, 1),)
    )[1]
    assert_allclose(tangent, -123455.7 / 0.09, 1e-5)


def test_gradients_of_tensors_take_linear_memory(no_sweeps):
    torch, n = require_torch(), 2000
    places = torch.tensor(CASES["gravity"].points(1, n)[1], requires_grad=True)

    def differentiate():
        with overridden(threads=1):
            Gravity().lazy(places).sum(axis=1, skip_diagonal=True).square().sum().backward()

    differentiate()
    tracemalloc.start()
    differentiate()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * n  # an eighth of one matrix


def test_a_formula_lowers_for_cuda_with_its_gradient():
    import jax

    def loss(kernel, x):
        return (kernel.lazy(x).sum(axis=1, skip_diagonal=True) ** 2).sum()

    with overridden(gpu_forms=True):
        points = jax.ShapeDtypeStruct((4096, 3), np.float32)
        traced = jax.jit(jax.value_and_grad(loss, (0, 1))).trace(Coulomb(), points)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "custom_call" not in text
    assert "stablehlo.power" in text


@pytest.mark.parametrize(
    ("case", "use", "one_sided"),
    [(CASES["gravity"], "sums", False), (Case(gm.Matern(nu=2.5), (2, 2)), "product", True)],
)
def test_jax_hands_both_orders_to_the_host(case, use, one_sided, monkeypatch):
    require_compiler()
    from gramian._engines.bridges import jax_on_host
    from gramian._engines.host import totals

    calls, run = [], totals.Gradient.__call__
    monkeypatch.setattr(totals.Gradient, "__call__", lambda *given: calls.append(0) or run(*given))
    monkeypatch.setattr(jax_on_host, "_FEWEST_PAIRS", 0)
    monkeypatch.setattr(backward, "_FEWEST_PAIRS", 0)
    oracle = entries if isinstance(case.kernel, gm.Pairwise) else stored
    check_second(Problem(case, use, one_sided, oracle), in_jax)
    assert calls
