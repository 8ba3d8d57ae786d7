"""The stand-in for MAGMA, in two builds: with 32-bit and with 64-bit `magma_int_t`.

The parameter that MAGMA calls a queue is `handle` here, as in the other libraries.
"""

import collections
import dataclasses
import functools
import os
import threading

import numpy as np

from .. import devices, memory, streams
from ..state import DeviceFault, config
from . import lapack, records
from .call import Call, DeadHandle, live, require_at_least, require_sizes, stream_of
from .library import Library, Statuses
from .operands import Array, Operands, on_host
from .records import Failure, Handle

VERSION = (2, 9, 0)

_LARGEST_SINGLE_KERNEL = 32
_LARGEST_WITHOUT_BANNER = 2048
_LAUNCH_OUT_OF_RESOURCES = 701
_BANNER = b"==== MAGMA stand-in: WARNING, these matrices are large for a batched routine ====\n"

# MAGMA's packages come without headers, so its types are declared here.
_TYPES = """
    struct cuComplex;
    struct cuDoubleComplex;
    using cudaStream_t = struct CUstream_st*;
    using cublasHandle_t = struct cublasContext*;
    using cusparseHandle_t = struct cusparseContext*;
    using magma_queue_t = struct magma_queue*;
    using magma_device_t = magma_int_t;
"""
_INTEGERS = {32: "int", 64: "long long"}

library = Library(
    result="magma_int_t",
    statuses=Statuses(dead_handle=-101, out_of_memory=-113, invalid_value=None, other=-100),
    handles=records.handles["magma queue"],
    letters="sdcz",
)
export = library.export
_cublas_handles = records.handles["cublas"]
_initialisations: collections.Counter[int] = collections.Counter()  # for each build
last_errors: dict[int, int] = {}  # for each thread


@dataclasses.dataclass(kw_only=True)
class _Queue(Handle):
    build: int
    borrowed_cublas: int


@functools.cache
def path(bits: int = 32) -> str:
    """Returns the file of the build whose `magma_int_t` has `bits` bits."""
    return library.build(f"using magma_int_t = {_INTEGERS[bits]};{_TYPES}", bits=bits)._name


def _fail_to_init(failure: Failure, call: Call) -> int:
    """A failed call counts too, so the next one thinks that all is done."""
    init(call)
    return failure.status if failure.count == 1 else 0


@export("magma_init", when_failing=_fail_to_init)
def init(call: Call) -> None:
    _initialisations[call.bits] += 1


@export("magma_finalize")
def finalize(call: Call) -> None:
    if not _initialisations[call.bits]:
        raise DeadHandle("more calls than of magma_init")
    _initialisations[call.bits] -= 1


@export("magma_version", "magma_int_t*, magma_int_t*, magma_int_t*", result="void")
def version(call: Call, major: int, minor: int, micro: int) -> None:
    if major and minor and micro:
        for out, number in zip((major, minor, micro), VERSION, strict=True):
            on_host(out, call.integer)[0] = number


@export(
    "magma_queue_create_from_cuda_internal",
    "magma_device_t, cudaStream_t, cublasHandle_t, cusparseHandle_t, magma_queue_t*, "
    "const char*, const char*, int",
    result="void",
)
def create_queue(
    call: Call,
    device: int,
    stream: int,
    cublas: int,
    cusparse: int,
    out: int,
    function: int,
    file: int,
    line: int,
) -> None:
    _require_init(call)
    streams.forbid_during_capture("queue creation")
    slot = on_host(out, np.uint64)
    devices.make_current(device)  # and it stays so
    stream_of(stream, device)
    if cusparse:
        raise DeadHandle(f"{cusparse:#x} is not a cuSPARSE handle: none is simulated")
    if cublas:
        borrowed = live(_cublas_handles, cublas)
        call.stream(Handle(borrowed.device, stream))
        borrowed.stream = stream
    slot[0] = library.handles.add(_Queue(device, stream, build=call.bits, borrowed_cublas=cublas))


@export(
    "magma_queue_destroy_internal", "magma_queue_t, const char*, const char*, int", result="void"
)
def destroy_queue(call: Call, handle: int, function: int, file: int, line: int) -> None:
    if handle:
        _queue(call, handle)
        library.handles.remove(handle)


@export(
    "magma_queue_get_cublas_handle",
    "magma_queue_t",
    result="cublasHandle_t",
    when_failing=lambda *_, **__: 0,
)
def cublas_of_queue(call: Call, handle: int) -> int:
    return _queue(call, handle).borrowed_cublas or handle


@export("cudaGetLastError", result="int")
def take_last_error(call: Call) -> int:
    """That of the runtime which MAGMA links, and shares with torch."""
    return last_errors.pop(threading.get_ident(), 0)


@export(
    "magma_?getrf_batched",
    "magma_int_t, magma_int_t, T**, magma_int_t, magma_int_t**, magma_int_t*, magma_int_t, "
    "magma_queue_t",
)
def getrf_batched(
    call: Call, m: int, n: int, a: int, lda: int, pivots: int, info: int, batch: int, handle: int
) -> None:
    stream = _begin(call, handle)
    require_sizes(m=m, n=n, batch=batch)
    require_at_least(m, lda=lda)
    is_single_kernel = m == n <= _LARGEST_SINGLE_KERNEL

    def work(operands: Operands) -> None:
        matrices = operands.matrices(a, batch, call.dtype, m, n, lda, written=True)
        swaps = _pivots(call, operands, pivots, batch, min(m, n), written=True)
        infos = operands.vector(info, call.integer, batch, written=True)
        for item, code in enumerate(map(lapack.getrf, matrices, swaps)):
            if code or is_single_kernel:  # some of the other kernels count on the memset
                infos[item] = code

    def clear_info(operands: Operands) -> None:
        operands.vector(info, call.integer, batch, written=True).fill(0)

    if is_single_kernel:
        call.enqueue(stream, work)
        return
    if batch * m > np.iinfo(call.integer).max:
        raise DeviceFault("batch * m overflows magma_int_t")

    last_errors[threading.get_ident()] = _LAUNCH_OUT_OF_RESOURCES  # it tries panels until one fits
    legacy = streams.lookup(0)  # whatever the queue's stream is
    call.enqueue(legacy, clear_info)
    if config.early_memset:
        legacy.flush()
    if max(m, n) > _LARGEST_WITHOUT_BANNER:
        os.write(1, _BANNER)
    scratch = memory.allocate(batch * m * call.integer.itemsize, stream.device)
    try:
        call.enqueue(stream, work)
        stream.synchronize()
    finally:
        memory.free(scratch)
        legacy.flush()  # cudaFree waits for the device, so the memset can land no later


@export(
    "magma_?getri_outofplace_batched",
    "magma_int_t, T**, magma_int_t, magma_int_t**, T**, magma_int_t, magma_int_t*, magma_int_t, "
    "magma_queue_t",
)
def getri_outofplace_batched(
    call: Call,
    n: int,
    a: int,
    lda: int,
    pivots: int,
    c: int,
    ldc: int,
    info: int,  # neither read nor written
    batch: int,
    handle: int,
) -> None:
    stream = _begin(call, handle)
    require_sizes(n=n, batch=batch)
    require_at_least(n, lda=lda, ldc=ldc)

    def work(operands: Operands) -> None:
        factors = operands.matrices(a, batch, call.dtype, n, n, lda)
        swaps = _pivots(call, operands, pivots, batch, n)
        inverses = operands.matrices(c, batch, call.dtype, n, n, ldc, written=True)
        for item in zip(factors, swaps, inverses, strict=True):
            lapack.getri(*item)

    call.enqueue(stream, work)
    stream.synchronize()


def _require_init(call: Call) -> None:
    failure = records.failures.get("magma_init")
    if not _initialisations[call.bits] or (failure and failure.count):
        raise DeadHandle("magma_init has not succeeded")


def _queue(call: Call, handle: int) -> _Queue:
    queue: _Queue = live(library.handles, handle)
    if queue.build != call.bits:
        raise DeadHandle(f"{handle:#x} is a queue of the {queue.build}-bit build")
    return queue


def _begin(call: Call, handle: int) -> streams.Stream:
    _require_init(call)
    streams.forbid_during_capture("MAGMA")
    queue = _queue(call, handle)
    if (
        queue.borrowed_cublas
        and live(_cublas_handles, queue.borrowed_cublas).stream != queue.stream
    ):
        raise DeviceFault("the queue's cuBLAS handle has been set to another stream")
    return call.stream(queue)


def _pivots(
    call: Call, operands: Operands, pointers: int, batch: int, count: int, written: bool = False
) -> list[Array]:
    """Unlike cuBLAS, MAGMA takes a pointer for each item's pivots."""
    starts = operands.pointers(pointers, batch)
    return [operands.vector(start, call.integer, count, written) for start in starts]
