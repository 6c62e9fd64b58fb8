"""Sharing a GPU between JAX and PyTorch, with stand-ins for both."""

import os
import pickle
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import gramian as gm
from gramian._arrays import devices
from gramian._engines.jax.devices import require_room
from gramian._methods.solver.costs import Costs
from tests.engine_fixtures import require_torch
from tests.engines.jax.fused.jobs import job

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
K, X, GB = gm.RBF(lengthscale=1.0), np.ones((3, 2), np.float32), 10**9


@pytest.mark.parametrize("users", [None, "true"])
@pytest.mark.parametrize("way", ["device", "backend", "pickle"])
def test_jax_is_started_without_preallocation(way, users, monkeypatch):
    stored, settings = pickle.dumps(K.lazy(X, device=jax.devices()[0])), []
    cpus = jax.local_devices(backend="cpu")
    monkeypatch.setattr(
        jax, "local_devices", lambda **_: settings.append(os.environ.get(PREALLOCATE)) or cpus
    )
    monkeypatch.setenv(PREALLOCATE, users) if users else monkeypatch.delenv(PREALLOCATE)
    devices._started_jax.cache_clear()
    if way == "pickle":
        pickle.loads(stored)
    else:
        K.lazy(X, **{way: "gpu" if way == "device" else "jax"})
    assert (settings[0], os.environ.get(PREALLOCATE)) == (users or "false", users)


class Card:
    """Of 80 GB, as JAX's device and as `torch.cuda`. PyTorch holds 78, and uses 50 of them."""

    platform, local_hardware_id, reserved = "gpu", 0, 78 * GB

    def memory_stats(self):
        return {"bytes_limit": 60 * GB, "bytes_in_use": 0, "pool_bytes": 0}

    def is_initialized(self):
        return True

    def mem_get_info(self, card):
        return 80 * GB - self.reserved, 80 * GB

    def memory_reserved(self, card):
        return self.reserved

    def memory_allocated(self, card):
        return 50 * GB

    def empty_cache(self):
        self.reserved = 50 * GB


def test_pytorch_gives_back_its_cache_when_jax_needs_it(monkeypatch):
    card = Card()
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=card))
    for rows, reserved in ((1000, 78), (80_000, 50)):
        require_room(job(K, np.zeros((rows, 1), np.float32)), card)
        assert card.reserved == reserved * GB
    with pytest.raises(MemoryError, match=r"takes 40\.0 GB, but 30\.0 GB is available"):
        require_room(job(K, np.zeros((100_000, 1), np.float32)), card)


def on_cuda(torch, array):
    return torch.asarray(array).as_subclass(type("OnCuda", (torch.Tensor,), {"is_cuda": True}))


def test_pytorchs_cache_counts_as_free_for_tensors(monkeypatch):
    torch = require_torch()
    monkeypatch.setattr(torch, "cuda", Card())
    assert devices.free_beside(on_cuda(torch, X)) == 30 * GB


def test_the_solver_prices_products_of_cuda_tensors_as_a_gpus():
    torch, x = require_torch(), np.zeros((5000, 2), np.float32)

    def step(points, **options):
        return Costs(K.lazy(points, **options), 1).step(0)

    on_gpu = step(on_cuda(torch, x))
    assert on_gpu == step(x, device=jax.devices()[0]) < step(x) / 10
    assert step(on_cuda(torch, x), device="cpu") == step(torch.asarray(x)) == step(x)
