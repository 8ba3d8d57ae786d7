"""What every route does around its launches: choosing the device, and learning of failures."""

import ctypes
import math
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cupy
from cupy.cuda import runtime

from cuinv.backends.cuda import layout
from cuinv.errors import BackendError
from cuinv.views import Context, Dense, View


class Job(NamedTuple):
    a: View  # with its batch axes merged, and few enough for a Layout
    result: Dense
    info: Dense
    any_failed: int  # the address of an int to set on a failure, or null
    context: Context

    @property
    def n(self) -> int:
        return self.a.shape[-1]

    @property
    def batch(self) -> int:
        return math.prod(self.a.shape[:-2])


def run(
    queue: Callable[[Job], None], a: View, result: Dense, info: Dense, context: Context
) -> bool:
    """Has `queue` put the work on the stream. Returns whether any matrix failed, if asked to."""
    with cupy.cuda.Device(a.device.ordinal):
        flag = _cleared_flag(context.stream) if context.check else None
        address = 0 if flag is None else ctypes.addressof(flag)
        for job in _split(Job(a.merge_batch_axes(), result, info, address, context)):
            queue(job)
        if flag is None:
            return False
        runtime.streamSynchronize(context.stream)
        return bool(flag.value)


def refuse_capture(stream: int, what: str, remedy: str) -> None:
    if runtime.streamIsCapturing(stream):
        raise BackendError(f"cuinv: a CUDA graph cannot capture {what}. {remedy}.")


def _split(job: Job) -> Iterator[Job]:
    a = job.a
    if len(a.shape) - 2 <= layout.MAX_BATCH_RANK:
        yield job
        return
    for i in range(a.shape[0]):
        first = i * job.batch // a.shape[0]
        yield from _split(
            job._replace(
                a=View(a.address + i * a.strides[0], a.shape[1:], a.strides[1:], *a[3:]),
                result=job.result.advanced(first * job.n**2),
                info=job.info.advanced(first),
            )
        )


_per_thread = threading.local()


def _cleared_flag(stream: int) -> ctypes.c_int:
    """An int in pinned host memory. Kernels set it directly, so a check needs no copy or launch."""
    refuse_capture(
        stream,
        "the wait for the device that raising on a singular matrix takes",
        "Use cuinv.inv_ex, without check_errors",
    )
    if not hasattr(_per_thread, "flag"):
        _per_thread.memory = cupy.cuda.alloc_pinned_memory(ctypes.sizeof(ctypes.c_int))
        _per_thread.flag = ctypes.c_int.from_address(_per_thread.memory.ptr)
    flag: ctypes.c_int = _per_thread.flag
    flag.value = 0
    return flag
