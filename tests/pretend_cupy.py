"""A stand-in for CuPy, with just enough for the real `spacy.require_gpu` and thinc's `CupyOps` to run."""

import sys
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np
import thinc.backends
import thinc.compat
import thinc.util
import torch
from thinc.api import CupyOps


class DeviceArray:
    """Like CuPy's array, it is no NumPy array, and refuses to become one except through `get`."""

    def __init__(self, values, dtype=None):
        self._values = np.array(values.get() if isinstance(values, DeviceArray) else values, dtype)
        self.shape, self.size, self.ndim, self.dtype = (
            getattr(self._values, name) for name in ("shape", "size", "ndim", "dtype")
        )

    def get(self):
        return self._values.copy()

    def astype(self, dtype, copy=True):
        return DeviceArray(self, dtype)

    def __len__(self):
        return len(self._values)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")


class Device(nullcontext):
    def use(self):
        pass


def install_cupy(patch):
    """Make thinc and PyTorch report two CUDA devices, until the `patch` is undone."""
    cupy = ModuleType("cupy")
    cupy.ndarray = cupy.array = cupy.asarray = DeviceArray
    cupy.zeros = lambda shape, dtype=None: DeviceArray(np.zeros(shape, dtype))
    cupy.load = lambda path: DeviceArray(np.load(path))
    cupy.save = np.save
    cupy.random = SimpleNamespace(seed=lambda seed: None)
    cupy.cuda = SimpleNamespace(
        device=SimpleNamespace(Device=Device),
        MemoryPool=lambda allocator: SimpleNamespace(malloc=None),
        set_allocator=lambda allocator: None,
    )
    for name, module in {"cupy": cupy, "cupy.cuda": cupy.cuda, "cupy.cuda.device": cupy.cuda.device}.items():
        patch.setitem(sys.modules, name, module)
    for module in thinc.compat, thinc.util, thinc.backends:
        for name, value in {"cupy": cupy, "has_cupy": True, "has_cupy_gpu": True, "has_gpu": True}.items():
            patch.setattr(module, name, value, raising=False)
    patch.setattr(CupyOps, "xp", cupy)
    for name, value in {"is_available": True, "device_count": 2, "current_device": 0}.items():
        patch.setattr(torch.cuda, name, lambda value=value: value)
