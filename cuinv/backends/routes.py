"""Which backend serves a call: a pure function, and the evidence for its thresholds.

Among own kernels the batch plays no part, so a matrix gives the same bits alone and in any batch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from cuinv import options
from cuinv.backends.cuda import workspace
from cuinv.dtypes import DType
from cuinv.errors import BackendError
from cuinv.views import Device, Shape

# The backends of each kind of device.
BACKENDS = {"cpu": ("kernel", "lapack"), "cuda": ("kernel", "cusolver", "cublas", "magma")}

# LargestInverseInLanes in inverters.hpp.
CPU_LANES_LIMIT = 16
# Measured on one Zen 5 core against OpenBLAS: at n = 512 the inverse is 1.8 to 2.8 times as fast
# with AVX-512, and 1.1 to 1.9 times with AVX2. Above, LAPACK gains most from threads on one matrix.
CPU_INVERSE_LIMIT = 512
# For the other primitives, whose lead is 1.0 to 1.7 at n = 64 and 128, and shrinks with n.
CPU_KERNEL_LIMIT = 256
# LargestFactorsInLanes in factors.hpp. Measured on one EPYC core: at n = 32 the fused backward is
# 1.4 to 2.4 times as fast as torch's two products. Its lead shrinks as groups outgrow the cache.
CPU_OTHER_LANES_LIMIT = 32
_ONLY_IN_LANES = "inv_backward", "cofactor", "matmul"

# Pivots and info are 32-bit integers, and so are the sizes that SciPy gives LAPACK.
INTEGER_LIMIT = 2**31 - 1
# cuBLAS's batched routines have no 64-bit form, so n^2 must stay well inside an int.
CUBLAS_LIMIT = 1 << 15
# Above this MAGMA's batched LU prints a warning on every call, that it is the wrong tool.
MAGMA_LIMIT = 2048
# Published times for float32 LU on an H100, cuBLAS/cuSOLVER against MAGMA, in ms
# (nikitaved/custom_lu_batched_kernel_bench):
#
#   batch x n    64 x 256    1024 x 256    64 x 1024    1024 x 512
#   batch n^3    2^30        2^34          2^36         2^37
#   times        1.3, 2.0    10.6, 6.8     81.7, 17.5   72.3, 26.9
#
# The threshold lies halfway between MAGMA's loss and its least win. No figure is for a batch under
# 64, or for another dtype; the least batch is a judgement.
MAGMA_LEAST_WORK = 1 << 32
MAGMA_LEAST_BATCH = 16

_LU = {
    "lapack": "getrf, a matrix at a time",
    "cusolver": "getrf, a matrix at a time",
    "cublas": "getrfBatched",
    "magma": "getrf_batched",
}
# cuSOLVER and MAGMA both leave triangular solves to cuBLAS.
_SOLVE = {name: f"{method}, and cuBLAS's trsm" for name, method in _LU.items()}
_SUBSTITUTION = dict.fromkeys(_LU, "cuBLAS's trsm")
# The backends that have each primitive, besides the kernels.
_METHODS = {
    "inv": {
        "lapack": "getrf and getri, a matrix at a time",
        "cusolver": "getrf and getrs, a matrix at a time",
        "cublas": "getrfBatched and getriBatched",
        "magma": "getrf_batched and getri_outofplace_batched",
    },
    "lu_factor": _LU,
    "det": _LU,
    "slogdet": _LU,
    "solve": _SOLVE | {"lapack": "getrf and getrs, a matrix at a time"},
    "lu_solve": _SUBSTITUTION | {"lapack": "getrs, a matrix at a time"},
    "solve_triangular": _SUBSTITUTION | {"lapack": "trsm, a matrix at a time"},
    "cholesky": {"lapack": "potrf, a matrix at a time", "cusolver": "potrf or potrfBatched"},
    "cofactor": {"lapack": "getrf and getri, or complete pivoting"},
    "matmul": {"lapack": "NumPy's matmul", "cublas": "gemmStridedBatched"},
    "row_order": {"lapack": "NumPy's indexing"},
    "inv_backward": {},
}
_ROUTED_AS = {"safe_inv": "inv", "solve_slogdet": "solve"}


class Work(NamedTuple):
    device: Device
    dtype: DType
    n: int
    batch: int
    primitive: str = "inv"
    is_square: bool = True
    is_pivoted: bool = True

    @classmethod
    def of(
        cls,
        primitive: str,
        device: Device,
        dtype: DType,
        shapes: Sequence[Shape],
        batch: int,
        flags: int = 0,
    ) -> "Work":
        """Given the shapes of the operands, and the options."""
        primitive = _ROUTED_AS.get(primitive, primitive)
        rows, columns = shapes[0][-2:]
        n = max(rows, columns, shapes[1][-1] if primitive == "matmul" else 0)
        is_square = primitive != "lu_factor" or rows == columns
        return cls(device, dtype, n, batch, primitive, is_square, not flags & options.UNPIVOTED)


class Machine(NamedTuple):
    why_missing: Callable[[str], str | None]  # of a backend; asking may load its library
    obstacle: Callable[[str, DType, int, Device], str | None]  # to one of the GPU's kernels


class Route(NamedTuple):
    backend: str
    reason: str

    def __str__(self) -> str:
        return f"{self.backend}: {self.reason}"


def choose(work: Work, forced: str | None, machine: Machine) -> Route:
    kind = work.device.kind
    if kind not in BACKENDS:
        raise BackendError(f"nothing runs on a {kind} device")
    if forced is not None and forced not in BACKENDS[kind]:
        raise BackendError(
            f"backend {forced!r} does not run on {kind} arrays, and nothing is moved between "
            f"devices; theirs are {', '.join(map(repr, BACKENDS[kind]))}"
        )
    if work.n > INTEGER_LIMIT:
        raise BackendError(f"a matrix may have {INTEGER_LIMIT} rows or columns, got {work.n}")
    if kind == "cuda" and (reason := machine.why_missing("kernel")):  # vendors' routes use some too
        raise BackendError(f"the GPU cannot be used: {reason}")

    obstacles: list[str] = []
    for name, occasion in [(forced, "forced by cuinv.backend")] if forced else _preferences(work):
        if obstacle := _obstacle(name, work, machine):
            obstacles.append(f"backend {name!r} {obstacle}")
        else:
            reason = ", ".join(filter(None, [_method(name, work), occasion]))
            return Route(name, "; ".join([reason, *obstacles]))
    raise BackendError("; ".join(obstacles))


def provides(name: str, primitive: str) -> bool:
    return name == "kernel" or name in _METHODS[primitive]


def largest_n(kind: str, name: str, dtype: DType, primitive: str = "inv") -> int | None:
    if name == "kernel":
        return largest_for_kernel(kind, dtype, primitive)
    if primitive in ("lu_solve", "solve_triangular", "matmul"):  # no batched LU is involved
        return None
    return {"cublas": CUBLAS_LIMIT, "magma": MAGMA_LIMIT}.get(name)


def largest_for_kernel(kind: str, dtype: DType, primitive: str) -> int | None:
    if primitive == "row_order" or (kind, primitive) == ("cuda", "cofactor"):
        return None
    if kind == "cuda":  # a complex128 matrix of 128 x 128 would take every register of an SM
        return 32 if primitive != "inv" else 64 if dtype.working.itemsize == 16 else 128
    if primitive == "inv":
        return CPU_INVERSE_LIMIT
    return CPU_OTHER_LANES_LIMIT if primitive in _ONLY_IN_LANES else CPU_KERNEL_LIMIT


def _preferences(work: Work) -> Iterator[tuple[str, str]]:
    """The backends from best to worst, each with the occasion on which it is."""
    dtype, n, batch = work.dtype, work.n, work.batch
    yield "kernel", ""
    if work.device.kind == "cpu":
        yield "lapack", ""
        return
    if work.primitive == "cholesky" or not work.is_square:
        yield "cusolver", ""
        return
    if work.primitive in ("lu_solve", "solve_triangular", "matmul"):
        yield "cublas", ""
        return
    batch = workspace.inverse_capacity(batch, dtype, n)  # a vendor gets one chunk at a time
    if batch >= MAGMA_LEAST_BATCH and batch * n**3 >= MAGMA_LEAST_WORK:
        yield "magma", "for a large batch"
    if _is_few(dtype, n, batch):
        yield "cusolver", "for few matrices"
        yield "cublas", ""
    else:
        yield "cublas", "for many matrices"
        yield "cusolver", ""


def _is_few(dtype: DType, n: int, batch: int) -> bool:
    """Whether looped cuSOLVER beats cuBLAS.

    The crossovers are those that torch fitted for LU on an A100, H100, L40 and RTX 5090 (pytorch
    pull request 185344).
    """
    single = not dtype.is_double
    if batch <= 1:
        return True
    if batch == 2:
        return n * n > batch * (8400 if single else 2200)
    if single:
        return n * n > batch * 18600
    return n * n > batch * math.isqrt(batch) * (5200 if dtype.is_complex else 16600)


def _obstacle(name: str, work: Work, machine: Machine) -> str | None:
    device, dtype, n, _, primitive, is_square, is_pivoted = work
    if not provides(name, primitive):
        return f"has no {primitive}"
    if not is_square and name not in ("lapack", "cusolver"):
        return "takes only square matrices"
    if not is_pivoted and name == "magma":
        return "always pivots"
    limit = largest_n(device.kind, name, dtype, primitive)
    if limit is not None and n > limit:
        return f"takes {dtype.name} up to n = {limit}, got {n}"
    if reason := machine.why_missing(name):
        return f"is unavailable: {reason}"
    if (device.kind, name) == ("cuda", "kernel"):
        return machine.obstacle(primitive, dtype, n, device)
    return None


def _method(name: str, work: Work) -> str:
    dtype, n, primitive = work.dtype, work.n, work.primitive
    if name != "kernel":
        return _METHODS[primitive][name]
    if work.device.kind == "cuda":
        return "a team of threads per matrix"
    in_lanes = CPU_LANES_LIMIT if primitive == "inv" else CPU_OTHER_LANES_LIMIT
    if n <= in_lanes:
        return f"a matrix per SIMD lane, for n <= {in_lanes}"
    return f"SIMD vectors along columns, for n <= {largest_for_kernel('cpu', dtype, primitive)}"
