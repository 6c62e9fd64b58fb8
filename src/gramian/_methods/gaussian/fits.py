"""A model's deviance, in whichever library its arrays are."""

from typing import Protocol

import numpy as np

from gramian._arrays.libraries import Array, is_tracer, library_of
from gramian._arrays.tensors import is_tensor
from gramian._methods.gaussian.model import Model, Settings
from gramian._methods.gaussian.on_host import HostFit
from gramian._methods.solver.system import System


class Fit(Protocol):
    """It factorises or preconditions once, when it is made."""

    def deviance(self) -> tuple[Array, Array]:
        """With its derivatives, where the library has them; and its standard error."""

    def on_host(self) -> tuple[System, np.ndarray]:
        """The system, and A⁻¹ times the model's columns."""


def fit_of(model: Model, settings: Settings) -> Fit:
    if is_tensor(model.targets):
        from gramian._methods.gaussian.on_torch import TorchFit

        return TorchFit(model, settings)
    leaves_jax = model.matrix.options.asks_for_host and not any(map(is_tracer, model.arrays))
    if library_of(model.targets) == "jax" and not leaves_jax:
        from gramian._methods.gaussian.on_jax import JaxFit

        return JaxFit(model, settings)
    return HostFit(model, settings)
