"""Launches the kernels in cuda_src."""

import ctypes
import math
import threading
from functools import cache
from typing import Any, NamedTuple

import cupy
from cupy.cuda import nvrtc, runtime

from cuinv.backends.cuda import layout, loader, tiling
from cuinv.backends.cuda.tiling import Tiling
from cuinv.dtypes import DType
from cuinv.errors import BackendError
from cuinv.views import Context, Dense, View


def why_unavailable() -> str | None:
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        return f"there is no usable GPU or driver ({error})"
    try:
        nvrtc.getVersion()
    except (OSError, RuntimeError) as error:
        return f"NVRTC was not found; install cuinv's cuda12 or cuda13 extra ({error})"
    return None


def inv(a: View, result: Dense, info: Dense, context: Context) -> bool:
    with cupy.cuda.Device(a.device.ordinal):
        if not context.check:
            _launch(a.merge_batch_axes(), result, info, 0, context.stream)
            return False
        if runtime.streamIsCapturing(context.stream):
            raise BackendError(
                "cuinv: raising on a singular matrix means waiting for the device, which a CUDA "
                "graph cannot capture. Use cuinv.inv_ex, without check_errors."
            )
        flag = _failure_flag()
        flag.value = 0
        _launch(a.merge_batch_axes(), result, info, ctypes.addressof(flag), context.stream)
        runtime.streamSynchronize(context.stream)
        return bool(flag.value)


def instance(source: DType, result: DType, n: int) -> str:
    """The name of the template instance for these matrices."""
    design, warps, _ = tiling.choose(source, n)
    return f"cuinv::inverse<cuinv::{source.name}, cuinv::{result.name}, cuinv::{design}, {warps}>"


class _Stream(NamedTuple):
    ptr: int  # all that a launch asks of a stream


def _launch(a: View, result: Dense, info: Dense, flag: int, stream: int) -> None:
    n, count = a.shape[-1], math.prod(a.shape[:-2])
    if len(a.shape) - 2 > layout.MAX_BATCH_RANK:
        for i in range(a.shape[0]):
            first = i * count // a.shape[0]
            _launch(
                View(a.address + i * a.strides[0], a.shape[1:], a.strides[1:], a.dtype, a.device),
                Dense(result.address + first * n * n * result.dtype.itemsize, result.dtype),
                Dense(info.address + first * info.dtype.itemsize, info.dtype),
                flag,
                stream,
            )
        return
    function, shape = _plan(a.dtype, result.dtype, n, a.device.ordinal)
    # The grid's limit is out of reach: 2^31 blocks would write more than a terabyte.
    blocks = -(-count // shape.matrices_per_block)
    packed = layout.pack(a.shape, a.strides, a.dtype.itemsize)
    arguments = a.address, packed, count, result.address, info.address, flag
    function((blocks,), (shape.warps * tiling.WARP,), arguments, stream=_Stream(stream))


@cache
def _plan(source: DType, result: DType, n: int, device: int) -> tuple[Any, Tiling]:
    return loader.function("inverse.cu", instance(source, result, n)), tiling.choose(source, n)


_per_thread = threading.local()


def _failure_flag() -> ctypes.c_int:
    """An int in pinned host memory. Kernels set it directly, so a check needs no copy or launch."""
    if not hasattr(_per_thread, "flag"):
        _per_thread.memory = cupy.cuda.alloc_pinned_memory(ctypes.sizeof(ctypes.c_int))
        _per_thread.flag = ctypes.c_int.from_address(_per_thread.memory.ptr)
    flag: ctypes.c_int = _per_thread.flag
    return flag
