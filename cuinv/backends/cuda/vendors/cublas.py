"""cuBLAS: batched LU, inverses, triangular solves and products. Once warm, it can be captured."""

from ctypes import POINTER, c_int, c_longlong, c_void_p
from functools import cache, partial

import numpy as np

from cuinv import dtypes, options
from cuinv.backends.cuda.vendors import binding, family, staging
from cuinv.backends.cuda.vendors.binding import LETTERS, Library
from cuinv.backends.cuda.vendors.handles import Handles
from cuinv.backends.cuda.vendors.staging import Chunk, Job
from cuinv.backends.cuda.vendors.workbench import Part, Workbench
from cuinv.backends.cuda.workspace import WORD
from cuinv.backends.tasks import Context, Launch, Task

_handle = _stream = _array = _scalar = c_void_p
_matrices = _array, c_int  # pointers to them, and their leading dimension
_strided = _array, c_int, c_longlong  # the first matrix, its leading dimension, and the step
_trsm = _handle, *[c_int] * 6, _scalar, *_matrices, *_matrices  # side, uplo, trans, diag, m, n

_ARGUMENTS = {
    "cublasGetProperty": (c_int, POINTER(c_int)),
    "cublasCreate_v2": (POINTER(_handle),),
    "cublasDestroy_v2": (_handle,),
    "cublasSetStream_v2": (_handle, _stream),
    "cublas?getrfBatched": (_handle, c_int, *_matrices, _array, _array, c_int),
    "cublas?getriBatched": (_handle, c_int, *_matrices, _array, *_matrices, _array, c_int),
    "cublas?trsm_v2": _trsm,
    "cublas?trsmBatched": (*_trsm, c_int),
    "cublas?gemmStridedBatched": (
        _handle,
        *[c_int] * 5,
        _scalar,
        *_strided,
        *_strided,
        _scalar,
        *_strided,
        c_int,
    ),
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
CUBLAS_SIDE_LEFT = 0
CUBLAS_OP_N, CUBLAS_OP_T = 0, 1
CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER = 0, 1
CUBLAS_DIAG_NON_UNIT, CUBLAS_DIAG_UNIT = 0, 1

# To this many, looped trsm is preferred to trsmBatched, as it is in torch.
_FEW = 8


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


def use_stream(stream: int) -> int:
    """Returns this thread's handle."""
    handle = _handles.get(stream)
    library().call("cublasSetStream_v2", handle, stream)
    return handle


def _invert(job: Job) -> None:
    staging.invert(job, partial(_invert_chunk, use_stream(job.context.stream)))


def _invert_chunk(handle: int, chunk: Chunk) -> None:
    n, prefix, call = chunk.n, f"cublas{LETTERS[chunk.dtype.name]}", library().call
    lu, x = chunk.pointers(
        (chunk.factors, chunk.matrix_bytes), (chunk.inverses, chunk.matrix_bytes)
    )
    call(f"{prefix}getrfBatched", handle, n, lu, n, chunk.pivots, chunk.info, chunk.count)
    call(f"{prefix}getriBatched", handle, n, lu, n, chunk.pivots, x, n, chunk.info, chunk.count)


def _call(bench: Workbench, routine: str, *arguments: object) -> None:
    symbol = f"cublas{LETTERS[bench.dtype.name]}{routine}"
    library().call(symbol, _handles.get(bench.stream), *arguments)


def _factor_lu(bench: Workbench, a: Part, pivots: int) -> tuple[int, int]:
    n, info = a.view.shape[-1], bench.allocate("info", bench.capacity * WORD)
    _call(bench, "getrfBatched", n, bench.pointers_to(a), n, pivots, info, bench.count)
    return 4, 4 * n


def substitute(bench: Workbench, a: Part, x: Part, chosen: int) -> None:
    (n, columns), one = x.view.shape[-2:], np.ones(1, dtypes.to_numpy(bench.dtype))
    fixed = (
        CUBLAS_SIDE_LEFT,
        CUBLAS_FILL_MODE_UPPER if chosen & options.UPPER else CUBLAS_FILL_MODE_LOWER,
        CUBLAS_OP_T if chosen & options.TRANSPOSED else CUBLAS_OP_N,
        CUBLAS_DIAG_UNIT if chosen & options.UNIT_DIAGONAL else CUBLAS_DIAG_NON_UNIT,
        n,
        columns,
        one.ctypes.data,
    )
    if bench.count > _FEW:
        _call(
            bench,
            "trsmBatched",
            *fixed,
            bench.pointers_to(a),
            n,
            bench.pointers_to(x),
            n,
            bench.count,
        )
        return
    for i in range(bench.count):
        _call(bench, "trsm_v2", *fixed, Part(a.view, i).address, n, Part(x.view, i).address, n)


def _multiply(bench: Workbench, a: Part, b: Part, c: Part) -> None:
    """C is row-major, so it is B^T A^T to cuBLAS."""
    (rows, depth), columns = a.view.shape[-2:], b.view.shape[-1]
    one, zero = np.array([[1], [0]], dtypes.to_numpy(bench.dtype))
    sizes = CUBLAS_OP_T, CUBLAS_OP_T, columns, rows, depth
    operands = b.address, depth, depth * columns, a.address, rows, rows * depth
    result = c.address, columns, rows * columns
    _call(
        bench,
        "gemmStridedBatched",
        *sizes,
        one.ctypes.data,
        *operands,
        zero.ctypes.data,
        *result,
        bench.count,
    )


def begin(task: Task, context: Context) -> None:
    use_stream(context.stream)


_ROUTINES = family.Routines(begin, begin, _factor_lu, substitute, multiply=_multiply)


def plan(task: Task) -> Launch:
    return staging.plan(_invert, task) if task.primitive == "inv" else family.plan(_ROUTINES, task)
