"""A deviance's gradient in the kernel's parameters and the noise, with neither JAX nor PyTorch."""

from collections.abc import Iterator

import numpy as np

from gramian._arrays.moving import to_host
from gramian._core.reductions import Dense, Product
from gramian._core.slots import with_leaves
from gramian._engines import route
from gramian._engines.interface import Refusal
from gramian._matrix.matrix import KernelMatrix
from gramian._methods.gaussian.fits import HostFit
from gramian._methods.gaussian.slopes import Block, entries_within, ingredients, slope_of

_MOST_ENTRIES = 1 << 20
_NUDGE = 1e-5  # near the cube root of ε, where a central difference is at its best


def log_gradients(fit: HostFit) -> np.ndarray:
    """In the logarithm of each entry of the kernel's leaves, and last of a factor on the noise."""
    system, entries = fit.system, entries_within(fit.system.strategy.workspace, _MOST_ENTRIES)
    solved, _, probed = ingredients(system, fit.evidence, entries)
    slope = slope_of(solved, fit.regression, probed, entries)
    blocks = slope.blocks if system.matrix.kernel._leaves() else ()
    parts = [by_leaves(block, system.working) for block in blocks]
    return np.append(sum(parts) if parts else [], slope.by_noise @ system.ridge)


def by_leaves(block: Block, matrix: KernelMatrix) -> np.ndarray:
    """The slope of the block's sum in the logarithm of each of their entries."""
    leaves, reduction = matrix.kernel._leaves(), Dense() if block.operand is None else Product()
    if not leaves:
        return np.empty(0)
    with block.within(matrix).job(reduction, operand=block.operand) as job:
        job = job.with_options(device=None)
        backward = route.prepare_backward(job, tuple(range(len(leaves))))
        if isinstance(backward, Refusal):
            return np.fromiter(_by_differences(block, matrix), float)
        found = backward.run(block.weights)
    return np.concat([np.ravel(leaf * found[place]) for place, leaf in enumerate(leaves)])


def _by_differences(block: Block, matrix: KernelMatrix) -> Iterator[float]:
    """Where the kernel cannot be compiled."""

    leaves = matrix.kernel._leaves()

    def values(place: int, index: tuple[int, ...], nudge: float) -> np.ndarray:
        moved = np.array(leaves[place])
        moved[index] *= np.exp(nudge)
        kernel = with_leaves(matrix.kernel, {place: moved if moved.ndim else float(moved)})
        return to_host(block.values(matrix.with_kernel(kernel)))

    for place, leaf in enumerate(leaves):
        for index in np.ndindex(np.shape(leaf)):
            change = values(place, index, _NUDGE) - values(place, index, -_NUDGE)
            yield np.vdot(block.weights, change) / (2 * _NUDGE)
