"""cuBLAS: batched LU, and the inverse from it. Once warm, it can be captured in a graph."""

from ctypes import POINTER, c_int, c_void_p
from functools import cache, partial

from cuinv.backends.cuda.vendors import binding, staging
from cuinv.backends.cuda.vendors.binding import LETTERS, Library
from cuinv.backends.cuda.vendors.handles import Handles
from cuinv.backends.cuda.vendors.staging import Chunk, Job

_handle = _stream = _array = c_void_p
_matrices = _array, c_int  # pointers to them, and their leading dimension

_ARGUMENTS = {
    "cublasGetProperty": (c_int, POINTER(c_int)),
    "cublasCreate_v2": (POINTER(_handle),),
    "cublasDestroy_v2": (_handle,),
    "cublasSetStream_v2": (_handle, _stream),
    "cublas?getrfBatched": (_handle, c_int, *_matrices, _array, _array, c_int),
    "cublas?getriBatched": (_handle, c_int, *_matrices, _array, *_matrices, _array, c_int),
}
PROTOTYPES = binding.expand({name: (c_int, arguments) for name, arguments in _ARGUMENTS.items()})
STATUSES = {
    1: "CUBLAS_STATUS_NOT_INITIALIZED",
    3: "CUBLAS_STATUS_ALLOC_FAILED",
    7: "CUBLAS_STATUS_INVALID_VALUE",
    8: "CUBLAS_STATUS_ARCH_MISMATCH",
    13: "CUBLAS_STATUS_EXECUTION_FAILED",
    14: "CUBLAS_STATUS_INTERNAL_ERROR",
    15: "CUBLAS_STATUS_NOT_SUPPORTED",
}


@cache
def library() -> Library:
    return Library("cuBLAS", binding.open_nvidia("cublas"), PROTOTYPES, STATUSES)


def start() -> str:
    version = library().version("cublasGetProperty")
    binding.require_driver(library(), version[0])
    return library().describe(version)


_handles = Handles(
    create=lambda stream: library().create("cublasCreate_v2"),
    destroy=lambda handle: library().call("cublasDestroy_v2", handle),
)


def _invert(job: Job) -> None:
    handle = _handles.get(job.context.stream)
    library().call("cublasSetStream_v2", handle, job.context.stream)
    staging.invert(job, partial(_invert_chunk, handle))


def _invert_chunk(handle: int, chunk: Chunk) -> None:
    n, prefix, call = chunk.n, f"cublas{LETTERS[chunk.dtype.name]}", library().call
    lu, x = chunk.pointers(
        (chunk.factors, chunk.matrix_bytes), (chunk.inverses, chunk.matrix_bytes)
    )
    call(f"{prefix}getrfBatched", handle, n, lu, n, chunk.pivots, chunk.info, chunk.count)
    call(f"{prefix}getriBatched", handle, n, lu, n, chunk.pivots, x, n, chunk.info, chunk.count)


plan = partial(staging.plan, _invert)
