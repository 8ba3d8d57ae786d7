"""The stand-in for cuBLAS. Its routines are asynchronous, and can be captured in a graph."""

import numpy as np

from . import lapack, records
from .call import Call, live, require_at_least, require_sizes
from .library import Statuses
from .nvidia import NvidiaLibrary
from .operands import Operands

library = NvidiaLibrary(
    name="cublas",
    header="cublas_v2.h",
    version_header="cublas_api.h",
    result="cublasStatus_t",
    statuses=Statuses(dead_handle=1, out_of_memory=3, invalid_value=7, other=13),
    handles=records.handles["cublas"],
)
export = library.export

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
        swaps = operands.vector(pivots, np.int32, batch * n, written=True).reshape(batch, n)
        infos = operands.vector(info, np.int32, batch, written=True)
        infos[:] = list(map(lapack.getrf, matrices, swaps))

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
