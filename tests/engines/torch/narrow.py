"""A stand-in for a device with no float64, such as Apple's. Its tensors wrap the CPU's."""

import contextlib
from unittest import mock

from tests.engine_fixtures import require_torch

torch = require_torch()
DEVICE = torch.device("meta")


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        if inner.dtype == torch.float64:
            raise TypeError("this device has no float64")
        layout = inner.shape, inner.stride(), inner.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=inner.dtype, device=DEVICE)
        tensor.inner = inner
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args, kwargs=None):
        return _run(function, args, kwargs or {})

    def numpy(self, force):
        return self.detach().cpu().numpy()


def _run(function, args, kwargs):
    tree = torch.utils._pytree
    tensors = [leaf for leaf in tree.tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    is_there = any(isinstance(tensor, OnDevice) for tensor in tensors)
    is_mixed = is_there and any(t.ndim and not isinstance(t, OnDevice) for t in tensors)
    if is_mixed and function is not torch.ops.aten.copy_.default:
        raise RuntimeError(f"{function} got tensors on two devices")
    if kwargs.get("device") is not None:
        is_there, kwargs = kwargs["device"].type == DEVICE.type, {**kwargs, "device": "cpu"}
    args, kwargs = tree.tree_map_only(OnDevice, lambda tensor: tensor.inner, (args, kwargs))
    result = function(*args, **kwargs)
    return tree.tree_map_only(torch.Tensor, OnDevice, result) if is_there else result


class _Operations(torch.utils._python_dispatch.TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args, kwargs=None):
        return _run(function, args, kwargs or {})


def _by_way_of_the_cpu(make):
    """These fill a tensor where `_Operations` does not see it."""
    return lambda *args, device=None, **kwargs: make(*args, **kwargs).to(device=device)


@contextlib.contextmanager
def attached():
    names = "asarray", "as_tensor", "tensor"
    makers = {name: _by_way_of_the_cpu(getattr(torch, name)) for name in names}
    with mock.patch.multiple(torch, **makers), _Operations():
        yield DEVICE
