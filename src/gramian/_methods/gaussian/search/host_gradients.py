"""A deviance's gradient in the kernel's parameters and the noise, with neither JAX nor PyTorch."""

import dataclasses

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


def log_gradients(fit: HostFit) -> tuple[list[np.ndarray], float]:
    """In the logarithm of each of the kernel's leaves, and of a factor on the noise."""
    system, entries = fit.system, entries_within(fit.system.strategy.workspace, _MOST_ENTRIES)
    solved, _, probed = ingredients(system, fit.evidence, entries)
    slope = slope_of(solved, fit.regression, probed, entries)
    totals = [np.zeros(np.shape(leaf)) for leaf in system.matrix.kernel._leaves()]
    for block in slope.blocks if totals else ():
        for total, part in zip(totals, by_leaves(block, system.working), strict=True):
            total += part
    return totals, float(slope.by_noise @ system.ridge)


def by_leaves(block: Block, matrix: KernelMatrix) -> list[np.ndarray]:
    """The slope of the block's sum in the logarithm of each."""
    leaves, reduction = matrix.kernel._leaves(), Dense() if block.operand is None else Product()
    if not leaves:
        return []
    wanted = tuple(range(len(leaves)))
    with block.within(matrix).job(reduction, operand=block.operand) as job:
        job = dataclasses.replace(job, options=dataclasses.replace(job.options, device=None))
        backward = route.prepare_backward(job, wanted)
        if isinstance(backward, Refusal):
            return [_by_differences(block, matrix, place) for place in wanted]
        found = backward.run(block.weights)
    return [leaf * found[place] for place, leaf in enumerate(leaves)]


def _by_differences(block: Block, matrix: KernelMatrix, place: int) -> np.ndarray:
    """Where the kernel cannot be compiled."""
    leaf = matrix.kernel._leaves()[place]

    def values(index: tuple[int, ...], nudge: float) -> np.ndarray:
        moved = np.array(leaf)
        moved[index] *= np.exp(nudge)
        kernel = with_leaves(matrix.kernel, {place: moved if moved.ndim else float(moved)})
        return to_host(block.values(matrix.with_kernel(kernel)))

    sums = [
        np.vdot(block.weights, values(index, _NUDGE) - values(index, -_NUDGE))
        for index in np.ndindex(np.shape(leaf))
    ]
    return np.reshape(sums, np.shape(leaf)) / (2 * _NUDGE)
