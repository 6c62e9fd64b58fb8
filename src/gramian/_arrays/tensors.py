"""What PyTorch's modes and transformations mean for plain arithmetic. Nothing here imports it."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_transformed(value: Any) -> bool:
    """Whether it is a tensor with a tangent, or one that `torch.func` follows."""
    if not is_tensor(value):
        return False
    torch = sys.modules["torch"]
    try:
        value.untyped_storage().data_ptr()
    except RuntimeError:  # a wrapper has no memory of its own, and nor has a sparse tensor
        return value.layout == torch.strided
    return torch.autograd.forward_ad.unpack_dual(value).tangent is not None


def is_paused(value: Any) -> bool:
    """Whether it is a plain tensor under `no_grad`, where `requires_grad` means nothing."""
    return is_tensor(value) and not (
        sys.modules["torch"].is_grad_enabled() or is_transformed(value)
    )


def detached(value: Any) -> Any:
    return value.detach() if is_tensor(value) else value


def outside_transforms(function: F) -> F:
    """For a function that reads values and has no derivative.

    `torch.func` wraps even what is computed from constants, and a wrapper cannot be read.
    """

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is None or not is_transformed(torch.empty(0)):
            return function(*args, **kwargs)
        results, is_recording = [], torch.is_grad_enabled()

        def run() -> None:
            with torch.set_grad_enabled(is_recording):
                results.append(function(*args, **kwargs))

        _escape().apply(run)
        return results[0]

    return cast(F, call)


@functools.cache
def _escape() -> Any:
    """An `autograd.Function` runs outside every transformation. This one is given no tensor."""

    class Escape(sys.modules["torch"].autograd.Function):  # type: ignore[misc]
        forward = staticmethod(lambda run: run())
        setup_context = vmap = staticmethod(lambda *unused: None)

    return Escape


def require_eager() -> None:
    """A recorded graph would hold this call's values, and the choices made from them, for ever."""
    # No stable function tells that `make_fx` is at work.
    recorder = sys.modules.get("torch.fx.experimental.proxy_tensor")
    mode = getattr(recorder, "get_proxy_mode", lambda: None)()
    if mode is not None or sys.modules["torch"].jit.is_tracing():
        raise RuntimeError(
            "gramian reads the values of tensors, so torch.jit.trace, torch.export, make_fx and "
            "torch.func.linearize cannot record it; call it directly, or use torch.compile or "
            "torch.func.jvp"
        )


def tied_to(result: Any, inputs: Sequence[Any]) -> Any:
    """The same result, with a derivative of zero in each tensor, so that `backward` works."""
    if isinstance(result, tuple):
        return tuple(tied_to(part, inputs) for part in result)
    if is_tensor(result) and result.is_floating_point():
        for tensor in filter(is_tensor, inputs):
            result = result + tensor[None][:0].sum().to(result)
    return result


def array_of(tensor: Any) -> Any:
    """A NumPy array with no gradient, which shares the memory of a CPU tensor."""
    require_eager()
    # NumPy has no bfloat16, and none of the floats of 8 bits.
    is_narrow = tensor.is_floating_point() and tensor.itemsize < 4
    is_odd = is_narrow and tensor.dtype != sys.modules["torch"].float16
    return (tensor.float() if is_odd else tensor).numpy(force=True)


def without_autocast(tensor: Any) -> contextlib.AbstractContextManager[Any]:
    torch, device = sys.modules["torch"], tensor.device.type
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return torch.autocast(device, enabled=False)
    return contextlib.nullcontext()


def full_matmul(a: Any, b: Any) -> Any:
    """`a @ b` in the tensors' own precision, whatever autocast and the global settings say."""
    torch = sys.modules["torch"]
    if a.dtype == torch.float32 and _multiplies_coarsely(torch, a.device.type):
        # Changing a setting would reach every thread, and miss the backward pass.
        return (a.double() @ b.double()).float()
    with without_autocast(a):
        return a @ b


def _multiplies_coarsely(torch: Any, device: str) -> bool:
    if device not in ("cpu", "cuda", "xpu"):
        return False
    if torch.is_autocast_enabled(device):
        return True
    backend = torch.backends.cuda if device == "cuda" else torch.backends.mkldnn
    setting = getattr(getattr(backend, "matmul", None), "fp32_precision", None)
    if setting is None:  # before PyTorch 2.9
        setting = torch.get_float32_matmul_precision()
    return setting not in ("none", "ieee", "highest")


def uncompiled(function: F) -> F:
    """Hides a function from `torch.compile`, which would rewrite its NumPy calls too."""
    hidden = None

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal hidden
        if "torch._dynamo" not in sys.modules:  # hiding imports it, which takes a second
            return function(*args, **kwargs)
        if hidden is None:
            hidden = sys.modules["torch"].compiler.disable(function)
        return hidden(*args, **kwargs)

    return cast(F, call)


def with_uncompiled_methods(cls: C) -> C:
    """The same for each public method and operator of a class."""
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and (name.endswith("__") or not name.startswith("_")):
            setattr(cls, name, uncompiled(member))
    return cls
