"""gramian.gpytorch, against GPyTorch's own dense kernels."""

import contextlib
import copy
import importlib
import pickle

import pytest

from tests import oracle
from tests.engine_fixtures import optional

torch, gpytorch = optional("torch"), optional("gpytorch")
ours = importlib.import_module("gramian.gpytorch")

KERNELS = {
    "rbf": ("RBFKernel", {}),
    "matern": ("MaternKernel", {"nu": 1.5}),
    "periodic": ("PeriodicKernel", {}),
}
# The kernel's arguments, and the batch axes of the two sides.
SETTINGS = {
    "plain": ({}, (), ()),
    "ard": ({"ard_num_dims": 2, "active_dims": (2, 0)}, (), ()),
    "batched points": ({"ard_num_dims": 3}, (2, 1), (3,)),
    "batched kernel": ({"batch_shape": torch.Size([2])}, (), ()),
    "batched both": ({"batch_shape": torch.Size([2]), "ard_num_dims": 3}, (3, 2), (2,)),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def twins(name, **arguments):
    """Ours and GPyTorch's, scaled and with the same random parameters."""
    (kind, own), batch = KERNELS[name], arguments.get("batch_shape", torch.Size())
    kernels = [
        gpytorch.kernels.ScaleKernel(getattr(module, kind)(**own, **arguments), batch_shape=batch)
        for module in (ours, gpytorch.kernels)
    ]
    for parameter in kernels[0].parameters():
        torch.nn.init.uniform_(parameter, 0, 2)
    kernels[1].load_state_dict(kernels[0].state_dict())
    return [kernel.double() for kernel in kernels]


def rand(*shape):
    return torch.rand(shape, dtype=torch.float64)


def with_gradients(value, inputs):
    weights = torch.arange(value.numel()).view(value.shape) % 3 + 1
    return value, *torch.autograd.grad((value * weights).sum(), inputs, materialize_grads=True)


def assert_same(function, kernels, *inputs, tolerance=1e-9):
    found = [with_gradients(function(k), [*k.parameters(), *inputs]) for k in kernels]
    torch.testing.assert_close(*found, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", KERNELS)
def test_values_and_gradients(name, setting):
    arguments, first, second = SETTINGS[setting]
    x, y, v = (t.requires_grad_() for t in (rand(*first, 6, 3), rand(*second, 5, 3), rand(5, 2)))
    rows, columns = torch.tensor([0, 3, 3]), torch.tensor([4, 1, 2])
    kernels = twins(name, **arguments)
    for function in [
        lambda k: k(x, y).to_dense(),
        lambda k: k(x, y) @ v,
        lambda k: k(y, x).evaluate_kernel().mT @ v,
        lambda k: k(x, y).evaluate_kernel()[..., rows, columns],
        lambda k: k(x, y).evaluate_kernel()[..., 1:4, columns].to_dense(),
        lambda k: k(x[..., :5, :], y, diag=True),
    ]:
        assert_same(function, kernels, x, y, v)
    for function in [  # GPyTorch's own distance from a point to itself is about 1e-8
        lambda k: k(y) @ v,
        lambda k: k(y).evaluate_kernel()[..., 1:, 1:].to_dense(),
        lambda k: k(y).diagonal(),
    ]:
        assert_same(function, kernels, y, v, tolerance=1e-5)


def test_batch_axes_are_indexed_moved_and_added():
    x, y = rand(3, 2, 4, 3), rand(5, 3)
    kernels = twins("periodic", batch_shape=torch.Size([2]))
    for change in [
        lambda k: k[1],
        lambda k: k[:, torch.tensor([1, 1, 0])],
        lambda k: k.transpose(0, 1),
        lambda k: k.unsqueeze(1),
        lambda k: k.expand(2, 3, 2, 4, 5),
        lambda k: k.sum(0),
    ]:
        assert_same(lambda k, f=change: f(k(x, y).evaluate_kernel()).to_dense(), kernels)


@pytest.mark.filterwarnings("ignore:The last_dim_is_batch")
@pytest.mark.parametrize("name", ["rbf", "periodic"])
def test_each_feature_as_a_batch(name):
    x, y, kernels = rand(4, 3), rand(5, 3), twins(name, ard_num_dims=3)
    assert_same(lambda k: k(x, y, last_dim_is_batch=True).to_dense(), kernels)


class Model(gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood(batch_shape=y.shape[:-1]))
        self.mean, self.kernel = gpytorch.means.ConstantMean(batch_shape=y.shape[:-1]), kernel

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


@contextlib.contextmanager
def iterating():
    settings = gpytorch.settings
    with (
        settings.max_cholesky_size(0),
        settings.min_preconditioning_size(0),
        settings.max_preconditioner_size(5),
        settings.eval_cg_tolerance(1e-3),
    ):
        yield


def trained(kernel, x, y, new):
    torch.manual_seed(1)  # of the probes
    model = Model(x, y, kernel).double()
    likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimiser, losses = torch.optim.SGD(model.parameters(), lr=0.3), []
    for _ in range(2):
        optimiser.zero_grad()
        losses.append(-likelihood(model(x), y).sum())
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0]
    with torch.no_grad():
        posterior = model.eval()(new)
        return model, (losses, list(model.parameters()), posterior.mean, posterior.variance)


@pytest.mark.parametrize("solver", [contextlib.nullcontext, iterating])
@pytest.mark.parametrize(("name", "batch"), [("matern", ()), ("periodic", ()), ("rbf", (2,))])
def test_training_and_prediction(name, batch, solver):
    x, new = 3 * rand(40, 2), 3 * rand(7, 2)
    y = x.sum(1).sin() + 0.1 * rand(*batch, 40)
    kernels = twins(name, ard_num_dims=2, batch_shape=torch.Size(batch))
    with solver():
        found = [trained(kernel, x, y, new)[1] for kernel in kernels]
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)


def test_copies_and_pickles():
    x, kernel = rand(5, 3), twins("matern")[0]
    for twin in (copy.deepcopy(kernel), pickle.loads(pickle.dumps(kernel))):
        assert torch.equal(twin(x).to_dense(), kernel(x).to_dense())


def test_a_product_stores_no_matrix():
    x, v, saved = torch.rand(3000, 2), torch.rand(3000, 1), []
    kernel = gpytorch.kernels.ScaleKernel(ours.RBFKernel())
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        (kernel(x) @ v).sum().backward()
    assert 0 < max(tensor.numel() for tensor in saved) <= x.numel()


@pytest.mark.parametrize(("batch", "spread"), [((), 1e6), ((2,), 0), ((2,), 1e6)])
def test_float32_times_keep_their_digits(batch, spread):
    x = 1e6 + torch.rand(20, 1) + spread * (torch.arange(20)[:, None] % 2)
    kernel = ours.RBFKernel(batch_shape=torch.Size(batch))
    dense = kernel(x).to_dense().detach().reshape(-1, 20, 20)[0]
    solution = kernel(x).evaluate_kernel().add_jitter(1.0).solve(torch.ones(*batch, 20, 1))
    solution.sum().backward()
    assert dense.dtype == solution.dtype == torch.float32
    oracle.assert_entries(dense.numpy(), oracle.rbf(x, x, kernel.lengthscale.flatten()[0].item()))
