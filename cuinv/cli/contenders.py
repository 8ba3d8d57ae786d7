"""cuinv and its peers, each as a call that inverts a batch already on the device, and waits."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cuinv

Call = Callable[[], object]
Contender = Callable[[NDArray[Any], bool], Call]  # from the matrices, and whether to use the GPU


def ours(matrices: NDArray[Any], on_gpu: bool) -> Call:
    a = to_device(matrices, on_gpu)
    if on_gpu:
        return lambda: (cuinv.inv_ex(a), a.device.synchronize())
    return lambda: cuinv.inv_ex(a)


def to_device(matrices: NDArray[Any], on_gpu: bool) -> Any:
    if not on_gpu:
        return matrices
    import cupy

    return cupy.asarray(matrices)


def installed_peers(on_gpu: bool) -> dict[str, Contender]:
    peers = {"cupy": _cupy} if on_gpu else {"numpy": _numpy, "scipy": _scipy}
    return peers | {
        name: peer for name, peer in (("torch", _torch), ("jax", _jax)) if find_spec(name)
    }


# No peer takes half precision, so each gets the two casts that its users would write.
def _via_single(invert: Callable[[Any], Any], a: Any) -> Any:
    return invert(a.astype("float32")).astype("float16") if a.dtype == "float16" else invert(a)


def _numpy(matrices: NDArray[Any], on_gpu: bool) -> Call:
    return lambda: _via_single(np.linalg.inv, matrices)


def _scipy(matrices: NDArray[Any], on_gpu: bool) -> Call:
    import scipy.linalg

    return lambda: _via_single(lambda a: scipy.linalg.inv(a, check_finite=False), matrices)


def _cupy(matrices: NDArray[Any], on_gpu: bool) -> Call:
    import cupy

    a = cupy.asarray(matrices)
    return lambda: (_via_single(cupy.linalg.inv, a), a.device.synchronize())


def _torch(matrices: NDArray[Any], on_gpu: bool) -> Call:
    import torch

    if on_gpu and not torch.cuda.is_available():
        raise RuntimeError("this build cannot use the GPU")
    a = torch.from_numpy(matrices).to("cuda" if on_gpu else "cpu")
    working = torch.promote_types(a.dtype, torch.float32)

    def call() -> None:
        torch.linalg.inv_ex(a.to(working)).inverse.to(a.dtype)
        if on_gpu:
            torch.cuda.synchronize()

    return call


def _jax(matrices: NDArray[Any], on_gpu: bool) -> Call:
    # Otherwise it takes most of the GPU's memory from the others.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)
    a = jax.device_put(matrices, jax.devices("gpu" if on_gpu else "cpu")[0])
    compiled = jax.jit(lambda a: _via_single(jax.numpy.linalg.inv, a)).lower(a).compile()
    return lambda: compiled(a).block_until_ready()
