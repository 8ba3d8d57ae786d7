"""Which backend serves a call: a pure function, and the evidence for its thresholds.

The batch size plays no part, so that a matrix gives the same bits alone and in any batch.
"""

from collections.abc import Mapping
from typing import NamedTuple

from cuinv.backends.cuda import tiling
from cuinv.dtypes import DType
from cuinv.errors import BackendError

# The backends of each kind of device.
BACKENDS = {"cpu": ("kernel", "lapack"), "cuda": ("kernel",)}

# LargestForLanes in kernels.cpp.
CPU_LANES_LIMIT = 16
# Measured on one Ice Lake core against OpenBLAS: at n = 256 the kernel is 1.4 (complex128) to 3.1
# (float32) times as fast. By 384 complex128 has outgrown the L2 cache, and it is 0.7 times.
CPU_KERNEL_LIMIT = 256


class Route(NamedTuple):
    backend: str
    reason: str

    def __str__(self) -> str:
        return f"{self.backend}: {self.reason}"


def choose(
    kind: str, dtype: DType, n: int, forced: str | None, missing: Mapping[str, str]
) -> Route:
    """The route for n x n matrices. `missing` says why each absent backend of the device is."""
    if kind not in BACKENDS:
        raise BackendError(f"nothing runs on a {kind} device")
    if forced is not None and forced not in BACKENDS[kind]:
        raise BackendError(
            f"backend {forced!r} does not run on {kind} arrays, and nothing is moved between "
            f"devices; theirs are {', '.join(map(repr, BACKENDS[kind]))}"
        )
    route = _on_cuda(dtype, n) if kind == "cuda" else _on_cpu(n, forced, missing)
    if route.backend in missing:
        raise BackendError(f"backend {route.backend!r} is unavailable: {missing[route.backend]}")
    return route._replace(reason=f"{route.reason} (forced by cuinv.backend)") if forced else route


def _on_cuda(dtype: DType, n: int) -> Route:
    if n > tiling.LARGEST_N:
        raise BackendError(
            f"the CUDA kernels take matrices up to {tiling.LARGEST_N} x {tiling.LARGEST_N}, "
            f"got {n} x {n}; larger ones run on the CPU"
        )
    lanes = tiling.lanes_per_matrix(dtype, n)
    design = "a thread" if lanes == 1 else f"{lanes} lanes"
    return Route("kernel", f"{design} per matrix, which holds {dtype.name} {n} x {n} in registers")


def _on_cpu(n: int, forced: str | None, missing: Mapping[str, str]) -> Route:
    if forced == "lapack":
        return Route("lapack", "getrf and getri, a matrix at a time")
    if forced is None and n > CPU_KERNEL_LIMIT:
        return Route("lapack", f"getrf and getri, for n > {CPU_KERNEL_LIMIT}")
    if forced is None and "kernel" in missing:
        return Route("lapack", f"getrf and getri, because {missing['kernel']}")
    if n <= CPU_LANES_LIMIT:
        return Route("kernel", f"a matrix per SIMD lane, for n <= {CPU_LANES_LIMIT}")
    if n <= CPU_KERNEL_LIMIT:
        return Route("kernel", f"SIMD vectors along rows, for n <= {CPU_KERNEL_LIMIT}")
    raise BackendError(f"the CPU kernels take n <= {CPU_KERNEL_LIMIT}, got {n}; use 'lapack'")
