"""Moves NumPy test data to and from each array library, layout and all."""

import numpy as np
import scipy

BATCHED_PEERS = ["numpy", *["scipy"] * (np.lib.NumpyVersion(scipy.__version__) >= "1.16.0")]


def _bytes_and_offset(a):
    """The memory that `a` lies in, and where in it `a` starts."""
    owner = a
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    return owner.ravel("K").view(np.uint8), a.ctypes.data - owner.ctypes.data


class NumPy:
    error = np.linalg.LinAlgError

    def put(self, a):
        return a

    def get(self, x):
        assert type(x) is np.ndarray
        return x


class CuPy:
    error = np.linalg.LinAlgError

    def put(self, a):
        import cupy

        memory, offset = _bytes_and_offset(a)
        return cupy.ndarray(a.shape, a.dtype, cupy.asarray(memory).data + offset, a.strides)

    def get(self, x):
        import cupy

        assert type(x) is cupy.ndarray
        return x.get()


class Torch:
    def __init__(self, device):
        import torch

        self.device, self.error = device, torch.linalg.LinAlgError

    def put(self, a):
        import torch

        dtype = getattr(torch, a.dtype.name)
        if not a.size:
            return torch.empty(a.shape, dtype=dtype, device=self.device)
        memory, offset = _bytes_and_offset(a)
        storage = torch.tensor(memory).to(self.device).view(dtype)
        strides = [stride // a.itemsize for stride in a.strides]
        return storage.as_strided(a.shape, strides, offset // a.itemsize)

    def get(self, x):
        import torch

        assert x.device.type == self.device
        x, name = x.detach().cpu(), str(x.dtype).removeprefix("torch.")
        return x.view(torch.int16).numpy().view(name) if name == "bfloat16" else x.numpy(force=True)
