"""Checks shared by the feature maps and the methods."""

from collections.abc import Iterable
from typing import Any

from gramian._arrays.libraries import must_stay
from gramian._core.formula import require_symmetric
from gramian._kernels.base import Kernel


def require_kernel(kernel: Any) -> None:
    """A symmetric one, as every method and feature map needs."""
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"the kernel must be a gramian kernel, such as gramian.RBF(gamma=0.1), "
            f"got {kernel!r:.60}"
        )
    require_symmetric(kernel, "this method")


def require_untracked(values: Iterable[Any], caller: str, remedy: str) -> None:
    if any(map(must_stay, values)):
        raise TypeError(
            f"{caller} needs plain values, but one is traced or records gradients; {remedy}"
        )
