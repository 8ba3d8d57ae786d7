"""cuSOLVER: LU and a solve against the identity, one matrix at a time.

The solve is transposed. That leaves the inverse row-major, and keeps XA - I small, as LAPACK does.
"""

from ctypes import POINTER, byref, c_int, c_int64, c_size_t, c_void_p, create_string_buffer
from functools import cache, partial

from cupy.cuda import runtime

from cuinv.backends.cuda import jobs
from cuinv.backends.cuda.vendors import binding, staging
from cuinv.backends.cuda.vendors.binding import LETTERS, Library
from cuinv.backends.cuda.vendors.handles import Handles
from cuinv.backends.cuda.vendors.staging import Chunk, Job

_handle = _params = _stream = _array = c_void_p
_enum = c_int
_matrix = _array, c_int  # with its leading dimension
_matrix_64 = _enum, _array, c_int64  # with its data type too
_buffer = c_void_p, c_size_t
_getrf_64 = _handle, _params, c_int64, c_int64, *_matrix_64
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
    "cusolverDnXgetrf_bufferSize": (*_getrf_64, _enum, POINTER(c_size_t), POINTER(c_size_t)),
    "cusolverDnXgetrf": (*_getrf_64, _array, _enum, *_buffer, *_buffer, _array),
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
CUBLAS_OP_T = 1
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


class _Routines32:
    def __init__(self, handle: int, job: Job) -> None:
        dtype, elements = job.a.dtype.working, c_int()
        self._handle, self._n = handle, job.n
        self._prefix = f"cusolverDn{LETTERS[dtype.name]}"
        self._call("getrf_bufferSize", job.n, job.n, job.result.address, job.n, byref(elements))
        self.scratch_bytes = elements.value * dtype.itemsize

    def factor(self, lu: int, pivots: int, scratch: int, info: int) -> None:
        self._call("getrf", self._n, self._n, lu, self._n, scratch, pivots, info)

    def solve(self, lu: int, pivots: int, x: int, info: int) -> None:
        self._call("getrs", CUBLAS_OP_T, self._n, self._n, lu, self._n, pivots, x, self._n, info)

    def _call(self, routine: str, *arguments: object) -> None:
        library().call(self._prefix + routine, self._handle, *arguments)


class _Routines64:
    def __init__(self, handle: int, job: Job) -> None:
        self._stream, self._n = job.context.stream, job.n
        self._handles = handle, _params_handles.get(self._stream)
        self._type, on_device, on_host = (
            DATA_TYPES[job.a.dtype.working.name],
            c_size_t(),
            c_size_t(),
        )
        matrix, sizes = self._matrix(job.result.address), (byref(on_device), byref(on_host))
        self._call("getrf_bufferSize", job.n, job.n, *matrix, self._type, *sizes)
        self.scratch_bytes, self._host_bytes = on_device.value, on_host.value

    def factor(self, lu: int, pivots: int, scratch: int, info: int) -> None:
        on_host = create_string_buffer(self._host_bytes)
        buffers = scratch, self.scratch_bytes, on_host, self._host_bytes
        self._call("getrf", self._n, self._n, *self._matrix(lu), pivots, self._type, *buffers, info)
        if self._host_bytes:  # it must outlive the work
            runtime.streamSynchronize(self._stream)

    def solve(self, lu: int, pivots: int, x: int, info: int) -> None:
        operands = *self._matrix(lu), pivots, *self._matrix(x)
        self._call("getrs", CUBLAS_OP_T, self._n, self._n, *operands, info)

    def _matrix(self, address: int) -> tuple[int, int, int]:
        return self._type, address, self._n

    def _call(self, routine: str, *arguments: object) -> None:
        library().call(f"cusolverDnX{routine}", *self._handles, *arguments)


def _invert(job: Job) -> None:
    stream = job.context.stream
    jobs.refuse_capture(stream, "cuSOLVER", 'Warm up and capture under cuinv.backend("cublas")')
    handle = _handles.get(stream)
    library().call("cusolverDnSetStream", handle, stream)
    routines = (_Routines32 if job.n <= LARGEST_32_BIT_N else _Routines64)(handle, job)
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


plan = partial(staging.plan, _invert)
