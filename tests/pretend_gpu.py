"""A stand-in for a CUDA device. The numbers stay on the CPU, but tensors follow a GPU's rules about where they are.

It finds a tensor that is left on the wrong device, and lists the calls that would wait for one. It says nothing of
what cuDNN or Triton compute.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cuda", 0)
CPU = torch.device("cpu")
# As on a GPU, these take indices or sizes from the host.
TAKE_HOST_ARGUMENTS = {"__getitem__", "__setitem__", "gru", "lstm"}
# These need a number from the device before they can return.
WAITING = {"__bool__", "__float__", "__int__", "item", "tolist", "coalesce", "nonzero", "unique", "masked_select"}
CROSS_DEVICES = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}


def _home(tensor):
    """Views share a storage, and so its mark."""
    return tensor._values().untyped_storage() if tensor.is_sparse else tensor.untyped_storage()


def is_on_device(tensor):
    return getattr(_home(tensor), "is_on_device", False)


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _marked(result):
    for tensor in _tensors(result):
        _home(tensor).is_on_device = True
    return result


def _named_device(arguments):
    named = (one for one in arguments if isinstance(one, torch.device | str))
    return next(map(torch.device, named), None)


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = function.__name__
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu"):
            return self._move(name, *args, **kwargs)
        given = _tensors((args, kwargs))
        there = any(map(is_on_device, given))
        if there and name in ("numpy", "__array__"):
            raise TypeError("A tensor on the device was read as an array, with no .cpu().")
        if name in CROSS_DEVICES or name == "_parse_to":
            return function(*args, **kwargs)
        if there:
            self._check(name, given)
            self.waits += [name] * (name in WAITING)
        if kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]).type == "cuda"
            kwargs = kwargs | {"device": CPU if there else kwargs["device"]}
        result = function(*args, **kwargs)
        return _marked(result) if there else result

    def _check(self, name, given):
        on_host = [one for one in given if one.ndim and not is_on_device(one)]
        if name in TAKE_HOST_ARGUMENTS:
            on_host = [one for one in on_host if one.is_floating_point() or one is given[0]]
        if on_host:
            raise RuntimeError(f"{name} was given tensors on two devices.")
        if name == "scaled_dot_product_attention" and torch.is_grad_enabled():
            needs_gradient = [tensor.requires_grad for tensor in given]
            if any(needs_gradient[3:]) and not any(needs_gradient[:3]):  # PyTorch bug 148476.
                raise RuntimeError("LSE is not correctly aligned (strideH)")

    def _attribute(self, getter, tensor):
        name = getter.__self__.__name__
        if name in ("device", "is_cuda", "is_cpu") and is_on_device(tensor):
            return {"device": DEVICE, "is_cuda": True, "is_cpu": False}[name]
        return _marked(getter(tensor)) if name == "grad" and is_on_device(tensor) else getter(tensor)

    def _move(self, name, tensor, *args, **kwargs):
        options = [*args, *kwargs.values()]
        like = next(iter(_tensors(options)), None)
        wanted = CPU if name == "cpu" else _named_device(options)
        there = is_on_device(tensor if like is None else like) if wanted is None else wanted.type == "cuda"
        dtype = next((one for one in options if isinstance(one, torch.dtype)), (tensor if like is None else like).dtype)
        moves = there != is_on_device(tensor)
        self.waits += [name] * (moves and not there)
        result = tensor.to(dtype=dtype, copy=moves or kwargs.get("copy", False))
        return _marked(result) if there else result
