"""Launches cuinv's own kernels."""

from functools import cache, partial

from cupy.cuda import nvrtc, runtime

from cuinv.backends.cuda import jobs, layout, loader, tiling
from cuinv.backends.cuda.jobs import Job
from cuinv.backends.cuda.loader import Kernel
from cuinv.backends.cuda.tiling import Tiling
from cuinv.dtypes import DType
from cuinv.errors import BackendError


def start() -> str:
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise BackendError(f"there is no usable GPU or driver ({error})") from None
    try:
        return "NVRTC {}.{}".format(*nvrtc.getVersion())
    except (OSError, RuntimeError) as error:
        raise BackendError(
            f"NVRTC was not found; install cuinv's cuda12 or cuda13 extra ({error})"
        ) from None


def instance(source: DType, result: DType, n: int) -> tuple[str, str]:
    """The file and the template instance for these matrices."""
    shape = tiling.choose(source, n)
    arguments = ", ".join(f"cuinv::{name}" for name in (source.name, result.name, shape.design))
    return f"{shape.kernel}.cu", f"cuinv::{shape.kernel}<{arguments}>"


def _invert(job: Job) -> None:
    a, result, info, any_failed, context = job
    kernel, shape = _plan(a.dtype, result.dtype, job.n, a.device.ordinal)
    # The grid's limit is out of reach: 2^31 blocks would write more than a terabyte.
    blocks = tiling.ceil_div(job.batch, shape.matrices_per_block)
    arguments = a.address, layout.pack(a), job.batch, result.address, info.address, any_failed
    kernel.launch(blocks, shape.warps * tiling.WARP, context.stream, *arguments)


@cache
def _plan(source: DType, result: DType, n: int, device: int) -> tuple[Kernel, Tiling]:
    return loader.load(*instance(source, result, n), device), tiling.choose(source, n)


inv = partial(jobs.run, _invert)
