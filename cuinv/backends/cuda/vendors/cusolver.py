"""cuSOLVER: LU, one matrix at a time, and Cholesky.

The inverse is a transposed solve against the identity. That leaves it row-major, and keeps XA - I
small, as LAPACK does.
"""

from ctypes import POINTER, byref, c_int, c_int64, c_size_t, c_void_p, create_string_buffer
from functools import cache, partial
from typing import NamedTuple

from cupy.cuda import runtime

from cuinv.backends.cuda import jobs
from cuinv.backends.cuda.vendors import binding, cublas, family, staging
from cuinv.backends.cuda.vendors.binding import LETTERS, Library
from cuinv.backends.cuda.vendors.cublas import CUBLAS_OP_T
from cuinv.backends.cuda.vendors.handles import Handles
from cuinv.backends.cuda.vendors.staging import Chunk, Job
from cuinv.backends.cuda.vendors.workbench import Part, Workbench
from cuinv.backends.cuda.workspace import WORD
from cuinv.backends.tasks import Context, Launch, Task
from cuinv.dtypes import DType

_handle = _params = _stream = _array = c_void_p
_enum = c_int
_matrix = _array, c_int  # with its leading dimension
_matrix_64 = _enum, _array, c_int64  # with its data type too
_buffer = c_void_p, c_size_t
_getrf_64 = _handle, _params, c_int64, c_int64, *_matrix_64
_potrf_64 = _handle, _params, _enum, c_int64, *_matrix_64, _enum
_getrs_64 = _handle, _params, _enum, c_int64, c_int64, *_matrix_64

_ARGUMENTS = {
    "cusolverGetProperty": (_enum, POINTER(c_int)),
    "cusolverDnCreate": (POINTER(_handle),),
    "cusolverDnDestroy": (_handle,),
    "cusolverDnSetStream": (_handle, _stream),
    "cusolverDnCreateParams": (POINTER(_params),),
    "cusolverDnDestroyParams": (_params,),
    "cusolverDn?getrf_bufferSize": (_handle, c_int, c_int, *_matrix, POINTER(c_int)),
    "cusolverDn?getrf": (_handle, c_int, c_int, *_matrix, _array, _array, _array),
    "cusolverDn?getrs": (_handle, _enum, c_int, c_int, *_matrix, _array, *_matrix, _array),
    "cusolverDn?potrf_bufferSize": (_handle, _enum, c_int, *_matrix, POINTER(c_int)),
    "cusolverDn?potrf": (_handle, _enum, c_int, *_matrix, _array, c_int, _array),
    "cusolverDn?potrfBatched": (_handle, _enum, c_int, *_matrix, _array, c_int),
    "cusolverDnXgetrf_bufferSize": (*_getrf_64, _enum, POINTER(c_size_t), POINTER(c_size_t)),
    "cusolverDnXgetrf": (*_getrf_64, _array, _enum, *_buffer, *_buffer, _array),
    "cusolverDnXpotrf_bufferSize": (*_potrf_64, POINTER(c_size_t), POINTER(c_size_t)),
    "cusolverDnXpotrf": (*_potrf_64, *_buffer, *_buffer, _array),
    "cusolverDnXgetrs": (*_getrs_64, _array, *_matrix_64, _array),
}
PROTOTYPES = binding.expand({name: (c_int, arguments) for name, arguments in _ARGUMENTS.items()})
STATUSES = {
    1: "CUSOLVER_STATUS_NOT_INITIALIZED",
    2: "CUSOLVER_STATUS_ALLOC_FAILED",
    3: "CUSOLVER_STATUS_INVALID_VALUE",
    4: "CUSOLVER_STATUS_ARCH_MISMATCH",
    6: "CUSOLVER_STATUS_EXECUTION_FAILED",
    7: "CUSOLVER_STATUS_INTERNAL_ERROR",
    9: "CUSOLVER_STATUS_NOT_SUPPORTED",
}
DATA_TYPES = {"float32": 0, "float64": 1, "complex64": 4, "complex128": 5}

# The 32-bit routines count their workspace in an int, and may want more than a matrix of it.
LARGEST_32_BIT_N = 1 << 15


@cache
def library() -> Library:
    return Library("cuSOLVER", binding.open_nvidia("cusolver"), PROTOTYPES, STATUSES)


def start() -> str:
    version = library().version("cusolverGetProperty")
    binding.require_driver(library(), version[0] + 1)  # CUDA 13 has cuSOLVER 12
    return library().describe(version)


_handles = Handles(
    create=lambda stream: library().create("cusolverDnCreate"),
    destroy=lambda handle: library().call("cusolverDnDestroy", handle),
)
_params_handles = Handles(
    create=lambda stream: library().create("cusolverDnCreateParams"),
    destroy=lambda params: library().call("cusolverDnDestroyParams", params),
)


class _Problem(NamedTuple):
    handle: int
    stream: int
    dtype: DType
    rows: int
    n: int
    address: int  # of any such matrix


class _Routines32:
    pivot_bytes = 4

    def __init__(self, problem: _Problem) -> None:
        self._handle, _, dtype, self._rows, self._n, address = problem
        self._prefix, elements = f"cusolverDn{LETTERS[dtype.name]}", c_int()
        self._call("getrf_bufferSize", self._rows, self._n, address, self._rows, byref(elements))
        self.scratch_bytes = elements.value * dtype.itemsize

    def factor(self, lu: int, pivots: int, scratch: int, info: int) -> None:
        self._call("getrf", self._rows, self._n, lu, self._rows, scratch, pivots, info)

    def solve(self, lu: int, pivots: int, x: int, info: int) -> None:
        self._call("getrs", CUBLAS_OP_T, self._n, self._n, lu, self._n, pivots, x, self._n, info)

    def _call(self, routine: str, *arguments: object) -> None:
        library().call(self._prefix + routine, self._handle, *arguments)


class _Routines64:
    pivot_bytes = 8

    def __init__(self, problem: _Problem) -> None:
        handle, self._stream, dtype, self._rows, self._n, address = problem
        self._handles = handle, _params_handles.get(self._stream)
        self._type, on_device, on_host = DATA_TYPES[dtype.name], c_size_t(), c_size_t()
        sizes = byref(on_device), byref(on_host)
        self._call(
            "getrf_bufferSize", self._rows, self._n, *self._matrix(address), self._type, *sizes
        )
        self.scratch_bytes, self._host_bytes = on_device.value, on_host.value

    def factor(self, lu: int, pivots: int, scratch: int, info: int) -> None:
        on_host = create_string_buffer(self._host_bytes)
        buffers = scratch, self.scratch_bytes, on_host, self._host_bytes
        self._call(
            "getrf", self._rows, self._n, *self._matrix(lu), pivots, self._type, *buffers, info
        )
        if self._host_bytes:  # it must outlive the work
            runtime.streamSynchronize(self._stream)

    def solve(self, lu: int, pivots: int, x: int, info: int) -> None:
        operands = *self._matrix(lu), pivots, *self._matrix(x)
        self._call("getrs", CUBLAS_OP_T, self._n, self._n, *operands, info)

    def _matrix(self, address: int) -> tuple[int, int, int]:
        return self._type, address, self._rows

    def _call(self, routine: str, *arguments: object) -> None:
        library().call(f"cusolverDnX{routine}", *self._handles, *arguments)


def _use_stream(stream: int) -> int:
    remedy = 'For a square LU, use cuinv.backend("cublas"); other work must stay outside it'
    jobs.refuse_capture(stream, "cuSOLVER", remedy)
    handle = _handles.get(stream)
    library().call("cusolverDnSetStream", handle, stream)
    return handle


def _routines_for(problem: _Problem) -> _Routines32 | _Routines64:
    fits = problem.rows * problem.n <= LARGEST_32_BIT_N**2
    return (_Routines32 if fits else _Routines64)(problem)


def _invert(job: Job) -> None:
    stream, dtype = job.context.stream, job.a.dtype.working
    routines = _routines_for(
        _Problem(_use_stream(stream), stream, dtype, job.n, job.n, job.result.address)
    )
    routine = partial(_invert_chunk, routines)
    staging.invert(job, routine, by_rows=True, scratch_bytes=routines.scratch_bytes)


def _invert_chunk(routines: _Routines32 | _Routines64, chunk: Chunk) -> None:
    items = [
        (chunk.factors + i * chunk.matrix_bytes, chunk.pivots + i * chunk.pivot_bytes)
        for i in range(chunk.count)
    ]
    for lu, pivots in items:
        routines.factor(lu, pivots, scratch=chunk.inverses, info=chunk.info)
    chunk.set_identities()
    for i, (lu, pivots) in enumerate(items):
        routines.solve(lu, pivots, chunk.inverses + i * chunk.matrix_bytes, chunk.info)


def _begin(task: Task, context: Context) -> None:
    _use_stream(context.stream)


def _factor_lu(bench: Workbench, a: Part, pivots: int) -> tuple[int, int]:
    (rows, n), handle = a.view.shape[-2:], _handles.get(bench.stream)
    routines = _routines_for(_Problem(handle, bench.stream, bench.dtype, rows, n, a.address))
    scratch = bench.allocate("scratch", routines.scratch_bytes)
    info, pitch = bench.allocate("info", bench.capacity * WORD), min(rows, n) * WORD
    for i in range(bench.count):
        routines.factor(Part(a.view, i).address, pivots and pivots + i * pitch, scratch, info)
    return routines.pivot_bytes, pitch


def _factor_cholesky(bench: Workbench, a: Part, info: int) -> None:
    symbol, n, call = (
        f"cusolverDn{LETTERS[bench.dtype.name]}potrf",
        a.view.shape[-1],
        library().call,
    )
    fixed = _handles.get(bench.stream), cublas.CUBLAS_FILL_MODE_LOWER, n
    if n > LARGEST_32_BIT_N:
        _factor_large_cholesky(bench, a, info)
        return
    if bench.count > 1:
        call(f"{symbol}Batched", *fixed, bench.pointers_to(a), n, info, bench.count)
        return
    elements = c_int()
    call(f"{symbol}_bufferSize", *fixed, a.address, n, byref(elements))
    scratch = bench.allocate("scratch", elements.value * bench.dtype.itemsize)
    call(symbol, *fixed, a.address, n, scratch, elements.value, info)


def _factor_large_cholesky(bench: Workbench, a: Part, info: int) -> None:
    n, kind, call = a.view.shape[-1], DATA_TYPES[bench.dtype.name], library().call
    handles, on_device, on_host = (
        (_handles.get(bench.stream), _params_handles.get(bench.stream)),
        c_size_t(),
        c_size_t(),
    )
    for i in range(bench.count):
        fixed = *handles, cublas.CUBLAS_FILL_MODE_LOWER, n, kind, Part(a.view, i).address, n, kind
        call("cusolverDnXpotrf_bufferSize", *fixed, byref(on_device), byref(on_host))
        scratch, kept = (
            bench.allocate("scratch", on_device.value),
            create_string_buffer(on_host.value),
        )
        call(
            "cusolverDnXpotrf", *fixed, scratch, on_device.value, kept, on_host.value, info + 4 * i
        )
        if on_host.value:  # it must outlive the work
            runtime.streamSynchronize(bench.stream)


_ROUTINES = family.Routines(_begin, cublas.begin, _factor_lu, cublas.substitute, _factor_cholesky)


def plan(task: Task) -> Launch:
    return staging.plan(_invert, task) if task.primitive == "inv" else family.plan(_ROUTINES, task)
