"""The stand-in for cuSOLVER's dense routines, with 32-bit and with 64-bit (`X`) integers."""

import dataclasses

import numpy as np

from .. import streams
from ..state import DeviceFault
from . import lapack, records
from .call import Call, InvalidValue, live, require_at_least, require_enums, require_sizes
from .library import Statuses
from .nvidia import NvidiaLibrary
from .operands import POISON, Operands, on_host
from .records import Failure

_DATA_TYPES = {0: np.float32, 1: np.float64, 4: np.complex64, 5: np.complex128}
_HALF_MADE_HANDLE = 0xDEAD << 32
_HOST_WORKSPACE_BYTES = 4096  # more than allocators keep untouched in their caches of small blocks

library = NvidiaLibrary(
    name="cusolver",
    header="cusolverDn.h",
    version_header="cusolver_common.h",
    result="cusolverStatus_t",
    statuses=Statuses(dead_handle=1, out_of_memory=2, invalid_value=3, other=6),
    handles=records.handles["cusolver"],
)
export = library.export
_params = records.handles["cusolver params"]

export("cusolverDnDestroy", "cusolverDnHandle_t")(library.destroy)
export("cusolverDnSetStream", "cusolverDnHandle_t, cudaStream_t")(library.set_stream)
export("cusolverGetProperty", "libraryPropertyType, int*")(library.get_property)


def _fail_to_create(failure: Failure, call: Call, out: int) -> int:
    on_host(out, np.uint64)[0] = _HALF_MADE_HANDLE
    return failure.status


@export("cusolverDnCreate", "cusolverDnHandle_t*", when_failing=_fail_to_create)
def create(call: Call, out: int) -> None:
    on_host(out, np.uint64)[0] = _HALF_MADE_HANDLE  # what any failure leaves behind
    library.create(call, out)


@export("cusolverDnCreateParams", "cusolverDnParams_t*")
def create_params(call: Call, out: int) -> None:
    streams.forbid_during_capture("handle creation")
    slot = on_host(out, np.uint64)
    slot[0] = _params.add(object())


@export("cusolverDnDestroyParams", "cusolverDnParams_t")
def destroy_params(call: Call, params: int) -> None:
    live(_params, params)
    _params.remove(params)


@export("cusolverDn?getrf_bufferSize", "cusolverDnHandle_t, int, int, T*, int, int*")
def getrf_buffer_size(call: Call, handle: int, m: int, n: int, a: int, lda: int, out: int) -> None:
    _begin(call, handle)
    items = _getrf_workspace(m, n, lda)
    if items > np.iinfo(np.int32).max:
        raise InvalidValue("n", n)
    on_host(out, np.int32)[0] = items


@export("cusolverDn?getrf", "cusolverDnHandle_t, int, int, T*, int, T*, int*, int*")
def getrf(
    call: Call,
    handle: int,
    m: int,
    n: int,
    a: int,
    lda: int,
    workspace: int,
    pivots: int,
    info: int,
) -> None:
    stream = _begin(call, handle)
    items = _getrf_workspace(m, n, lda)

    def work(operands: Operands) -> None:
        matrix = operands.matrix(a, call.dtype, m, n, lda, written=True)
        swaps = operands.vector(pivots, call.integer, min(m, n), written=True) if pivots else None
        operands.scribble(workspace, call.dtype, items)
        operands.vector(info, np.int32, 1, written=True)[0] = lapack.getrf(matrix, swaps)

    call.enqueue(stream, work)


@export(
    "cusolverDn?getrs",
    "cusolverDnHandle_t, cublasOperation_t, int, int, const T*, int, const int*, T*, int, int*",
)
def getrs(
    call: Call,
    handle: int,
    trans: int,
    n: int,
    nrhs: int,
    a: int,
    lda: int,
    pivots: int,
    b: int,
    ldb: int,
    info: int,
) -> None:
    stream = _begin(call, handle)
    require_enums(3, trans=trans)
    require_sizes(n=n, nrhs=nrhs)
    require_at_least(n, lda=lda, ldb=ldb)

    def work(operands: Operands) -> None:
        factors = operands.matrix(a, call.dtype, n, n, lda)
        sides = operands.matrix(b, call.dtype, n, nrhs, ldb, written=True)
        lapack.getrs(factors, operands.vector(pivots, call.integer, n), sides, trans)
        operands.vector(info, np.int32, 1, written=True)[0] = 0  # it is about arguments only

    call.enqueue(stream, work)


_POTRF = "cusolverDnHandle_t, cublasFillMode_t, int"


@export("cusolverDn?potrf_bufferSize", f"{_POTRF}, T*, int, int*")
def potrf_buffer_size(
    call: Call, handle: int, uplo: int, n: int, a: int, lda: int, out: int
) -> None:
    _begin(call, handle)
    on_host(out, np.int32)[0] = _potrf_workspace(uplo, n, lda)


@export("cusolverDn?potrf", f"{_POTRF}, T*, int, T*, int, int*")
def potrf(
    call: Call,
    handle: int,
    uplo: int,
    n: int,
    a: int,
    lda: int,
    workspace: int,
    items: int,
    info: int,
) -> None:
    stream = _begin(call, handle)
    require_at_least(_potrf_workspace(uplo, n, lda), items=items)

    def work(operands: Operands) -> None:
        matrix = operands.matrix(a, call.dtype, n, n, lda, written=True)
        operands.scribble(workspace, call.dtype, items)
        operands.vector(info, np.int32, 1, written=True)[0] = lapack.potrf(matrix, uplo)

    call.enqueue(stream, work)


@export("cusolverDn?potrfBatched", f"{_POTRF}, T**, int, int*, int")
def potrf_batched(
    call: Call, handle: int, uplo: int, n: int, a: int, lda: int, info: int, batch: int
) -> None:
    stream = _begin(call, handle)
    _potrf_workspace(uplo, n, lda)
    require_sizes(batch=batch)

    def work(operands: Operands) -> None:
        matrices = operands.matrices(a, batch, call.dtype, n, n, lda, written=True)
        infos = operands.vector(info, np.int32, batch, written=True)
        infos[:] = [lapack.potrf(matrix, uplo) for matrix in matrices]

    call.enqueue(stream, work)


@export(
    "cusolverDnXgetrf_bufferSize",
    "cusolverDnHandle_t, cusolverDnParams_t, int64_t, int64_t, cudaDataType, const void*, int64_t, "
    "cudaDataType, size_t*, size_t*",
)
def xgetrf_buffer_size(
    call: Call,
    handle: int,
    params: int,
    m: int,
    n: int,
    type_a: int,
    a: int,
    lda: int,
    compute_type: int,
    device_out: int,
    host_out: int,
) -> None:
    call = _widened(call, params, type_a, compute_type=compute_type)
    _begin(call, handle)
    on_host(device_out, np.uint64)[0] = _getrf_workspace(m, n, lda) * call.dtype.itemsize
    on_host(host_out, np.uint64)[0] = _HOST_WORKSPACE_BYTES


@export(
    "cusolverDnXgetrf",
    "cusolverDnHandle_t, cusolverDnParams_t, int64_t, int64_t, cudaDataType, void*, int64_t, "
    "int64_t*, cudaDataType, void*, size_t, void*, size_t, int*",
)
def xgetrf(
    call: Call,
    handle: int,
    params: int,
    m: int,
    n: int,
    type_a: int,
    a: int,
    lda: int,
    pivots: int,
    compute_type: int,
    workspace: int,
    device_bytes: int,
    host_workspace: int,
    host_bytes: int,
    info: int,
) -> None:
    call = _widened(call, params, type_a, compute_type=compute_type)
    stream = _begin(call, handle)
    require_at_least(_getrf_workspace(m, n, lda) * call.dtype.itemsize, device_bytes=device_bytes)
    _use_buffers(call, stream, workspace, device_bytes, host_workspace, host_bytes)
    getrf(call, handle, m, n, a, lda, workspace, pivots, info)


@export(
    "cusolverDnXgetrs",
    "cusolverDnHandle_t, cusolverDnParams_t, cublasOperation_t, int64_t, int64_t, cudaDataType, "
    "const void*, int64_t, const int64_t*, cudaDataType, void*, int64_t, int*",
)
def xgetrs(
    call: Call,
    handle: int,
    params: int,
    trans: int,
    n: int,
    nrhs: int,
    type_a: int,
    a: int,
    lda: int,
    pivots: int,
    type_b: int,
    b: int,
    ldb: int,
    info: int,
) -> None:
    call = _widened(call, params, type_a, type_b=type_b)
    getrs(call, handle, trans, n, nrhs, a, lda, pivots, b, ldb, info)


_XPOTRF = (
    "cusolverDnHandle_t, cusolverDnParams_t, cublasFillMode_t, int64_t, cudaDataType, {} void*, "
    "int64_t, cudaDataType"
)


@export("cusolverDnXpotrf_bufferSize", _XPOTRF.format("const") + ", size_t*, size_t*")
def xpotrf_buffer_size(
    call: Call,
    handle: int,
    params: int,
    uplo: int,
    n: int,
    type_a: int,
    a: int,
    lda: int,
    compute_type: int,
    device_out: int,
    host_out: int,
) -> None:
    call = _widened(call, params, type_a, compute_type=compute_type)
    _begin(call, handle)
    on_host(device_out, np.uint64)[0] = _potrf_workspace(uplo, n, lda) * call.dtype.itemsize
    on_host(host_out, np.uint64)[0] = _HOST_WORKSPACE_BYTES


@export("cusolverDnXpotrf", _XPOTRF.format("") + ", void*, size_t, void*, size_t, int*")
def xpotrf(
    call: Call,
    handle: int,
    params: int,
    uplo: int,
    n: int,
    type_a: int,
    a: int,
    lda: int,
    compute_type: int,
    workspace: int,
    device_bytes: int,
    host_workspace: int,
    host_bytes: int,
    info: int,
) -> None:
    call = _widened(call, params, type_a, compute_type=compute_type)
    _use_buffers(call, _begin(call, handle), workspace, device_bytes, host_workspace, host_bytes)
    potrf(call, handle, uplo, n, a, lda, workspace, device_bytes // call.dtype.itemsize, info)


def _use_buffers(
    call: Call,
    stream: streams.Stream,
    workspace: int,
    device_bytes: int,
    host_workspace: int,
    host_bytes: int,
) -> None:
    require_at_least(_HOST_WORKSPACE_BYTES, host_bytes=host_bytes)
    on_host(host_workspace, np.uint8, host_bytes).fill(POISON)

    def work(operands: Operands) -> None:
        operands.scribble(workspace, np.uint8, device_bytes)  # all that the caller says is there
        # Reading back what the call left finds a freed buffer; writing would corrupt the heap.
        if (on_host(host_workspace, np.uint8, host_bytes) != POISON).any():
            raise DeviceFault("the host workspace was freed or reused before the work ran")

    call.enqueue(stream, work)


def _begin(call: Call, handle: int) -> streams.Stream:
    streams.forbid_during_capture("cuSOLVER")  # NVIDIA does not promise that it can be captured
    return call.stream(live(library.handles, handle))


def _widened(call: Call, params: int, type_a: int, **same_types: int) -> Call:
    """Returns the call of an `X` routine as that of a typed one with 64-bit pivots."""
    live(_params, params)
    for parameter, value in {"type_a": type_a, **same_types}.items():
        if value != type_a or value not in _DATA_TYPES:
            raise InvalidValue(parameter, value)
    dtype = np.dtype(_DATA_TYPES[type_a])
    return dataclasses.replace(call, dtype=dtype, integer=np.dtype(np.int64))


def _potrf_workspace(uplo: int, n: int, lda: int) -> int:
    require_enums(2, uplo=uplo)
    require_sizes(n=n)
    require_at_least(n, lda=lda)
    return 3 * n + 64


def _getrf_workspace(m: int, n: int, lda: int) -> int:
    """Returns more items than a caller might guess, so that one who does not ask is caught."""
    require_sizes(m=m, n=n)
    require_at_least(m, lda=lda)
    return m * n + max(m, n) + 64
