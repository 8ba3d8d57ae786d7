"""The stand-in for cuBLAS. Its routines are asynchronous, and can be captured in a graph."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from . import lapack, records
from .call import Call, live, require_at_least, require_enums, require_sizes
from .library import Statuses
from .nvidia import NvidiaLibrary
from .operands import Array, Operands, on_host

library = NvidiaLibrary(
    name="cublas",
    header="cublas_v2.h",
    version_header="cublas_api.h",
    result="cublasStatus_t",
    statuses=Statuses(dead_handle=1, out_of_memory=3, invalid_value=7, other=13),
    handles=records.handles["cublas"],
)
export = library.export
_MOST_BATCHED_SIDES = 524280  # pytorch#97211
_TRSM = (
    "cublasHandle_t, cublasSideMode_t, cublasFillMode_t, cublasOperation_t, "
    "cublasDiagType_t, int, int"
)

export("cublasCreate_v2", "cublasHandle_t*")(library.create)
export("cublasDestroy_v2", "cublasHandle_t")(library.destroy)
export("cublasSetStream_v2", "cublasHandle_t, cudaStream_t")(library.set_stream)
export("cublasGetProperty", "libraryPropertyType, int*")(library.get_property)


@export("cublas?getrfBatched", "cublasHandle_t, int, T* const*, int, int*, int*, int")
def getrf_batched(
    call: Call, handle: int, n: int, a: int, lda: int, pivots: int, info: int, batch: int
) -> None:
    stream = call.stream(live(library.handles, handle))
    require_sizes(n=n, batch=batch)
    require_at_least(n, lda=lda)

    def work(operands: Operands) -> None:
        matrices = operands.matrices(a, batch, call.dtype, n, n, lda, written=True)
        swaps = [None] * batch
        if pivots:
            swaps = operands.vector(pivots, np.int32, batch * n, written=True).reshape(batch, n)
        infos = operands.vector(info, np.int32, batch, written=True)
        infos[:] = list(map(partial(lapack.getrf, stops_at_zero=True), matrices, swaps))

    call.enqueue(stream, work)


@export(
    "cublas?getriBatched",
    "cublasHandle_t, int, const T* const*, int, const int*, T* const*, int, int*, int",
)
def getri_batched(
    call: Call,
    handle: int,
    n: int,
    a: int,
    lda: int,
    pivots: int,
    c: int,
    ldc: int,
    info: int,
    batch: int,
) -> None:
    stream = call.stream(live(library.handles, handle))
    require_sizes(n=n, batch=batch)
    require_at_least(n, lda=lda, ldc=ldc)

    def work(operands: Operands) -> None:
        factors = operands.matrices(a, batch, call.dtype, n, n, lda)
        swaps = operands.vector(pivots, np.int32, batch * n).reshape(batch, n)
        inverses = operands.matrices(c, batch, call.dtype, n, n, ldc, written=True)
        infos = operands.vector(info, np.int32, batch, written=True)
        infos[:] = list(map(lapack.getri, factors, swaps, inverses))

    call.enqueue(stream, work)


@export("cublas?trsm_v2", f"{_TRSM}, const T*, const T*, int, T*, int")
def trsm(
    call: Call,
    handle: int,
    side: int,
    uplo: int,
    trans: int,
    diag: int,
    m: int,
    n: int,
    alpha: int,
    a: int,
    lda: int,
    b: int,
    ldb: int,
) -> None:
    _trsm(call, handle, (side, uplo, trans, diag), m, n, alpha, lda, ldb, lambda operands: [(a, b)])


@export("cublas?trsmBatched", f"{_TRSM}, const T*, const T* const*, int, T* const*, int, int")
def trsm_batched(
    call: Call,
    handle: int,
    side: int,
    uplo: int,
    trans: int,
    diag: int,
    m: int,
    n: int,
    alpha: int,
    a: int,
    lda: int,
    b: int,
    ldb: int,
    batch: int,
) -> None:
    require_sizes(batch=batch)
    require_enums(_MOST_BATCHED_SIDES + 1, n=n)

    def pairs(operands: Operands) -> Iterable[tuple[int, int]]:
        return zip(operands.pointers(a, batch), operands.pointers(b, batch), strict=True)

    _trsm(call, handle, (side, uplo, trans, diag), m, n, alpha, lda, ldb, pairs)


def _trsm(
    call: Call,
    handle: int,
    modes: tuple[int, ...],
    m: int,
    n: int,
    alpha: int,
    lda: int,
    ldb: int,
    pairs: Callable[[Operands], Iterable[tuple[int, int]]],
) -> None:
    stream, (side, uplo, trans, diag) = call.stream(live(library.handles, handle)), modes
    require_enums(1, side=side)  # the right is not simulated
    require_enums(2, uplo=uplo, diag=diag)
    require_enums(3, trans=trans)
    require_sizes(m=m, n=n)
    require_at_least(m, lda=lda, ldb=ldb)
    scale = on_host(alpha, call.dtype)[0]

    def work(operands: Operands) -> None:
        for a, b in pairs(operands):
            sides = operands.matrix(b, call.dtype, m, n, ldb, written=True)
            lapack.trsm(operands.matrix(a, call.dtype, m, m, lda), sides, uplo, trans, diag, scale)

    call.enqueue(stream, work)


@export(
    "cublas?gemmStridedBatched",
    "cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const T*, const T*, int, "
    "long long, const T*, int, long long, const T*, T*, int, long long, int",
)
def gemm_strided_batched(
    call: Call,
    handle: int,
    trans_a: int,
    trans_b: int,
    m: int,
    n: int,
    k: int,
    alpha: int,
    a: int,
    lda: int,
    stride_a: int,
    b: int,
    ldb: int,
    stride_b: int,
    beta: int,
    c: int,
    ldc: int,
    stride_c: int,
    batch: int,
) -> None:
    stream, size = call.stream(live(library.handles, handle)), call.dtype.itemsize
    require_enums(3, trans_a=trans_a, trans_b=trans_b)
    require_sizes(m=m, n=n, k=k, batch=batch)
    require_at_least(k if trans_a else m, lda=lda)
    require_at_least(n if trans_b else k, ldb=ldb)
    require_at_least(m, ldc=ldc)
    scale, kept = on_host(alpha, call.dtype)[0], on_host(beta, call.dtype)[0]

    def work(operands: Operands) -> None:
        def op(pointer: int, trans: int, rows: int, columns: int, ld: int) -> Array:
            if not trans:
                return operands.matrix(pointer, call.dtype, rows, columns, ld)
            matrix = operands.matrix(pointer, call.dtype, columns, rows, ld).T
            return matrix.conj() if trans == 2 else matrix

        for i in range(batch):
            left = op(a + i * stride_a * size, trans_a, m, k, lda)
            right = op(b + i * stride_b * size, trans_b, k, n, ldb)
            result = operands.matrix(c + i * stride_c * size, call.dtype, m, n, ldc, written=True)
            with np.errstate(all="ignore"):
                result[:] = scale * (left @ right) + (kept * result if kept else 0)

    call.enqueue(stream, work)
