"""Launches cuinv's own kernels."""

from functools import partial

import numpy as np
from cupy.cuda import nvrtc, runtime

from cuinv.backends.cuda import driver, jobs, layout, loader, teams, tiling
from cuinv.backends.cuda.jobs import Queue
from cuinv.backends.tasks import Context, Task
from cuinv.dtypes import DType
from cuinv.errors import BackendError
from cuinv.options import EQUILIBRATED


def start() -> str:
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise BackendError(f"there is no usable GPU or driver ({error})") from None
    try:
        major, minor = nvrtc.getVersion()
    except (OSError, RuntimeError) as error:
        raise BackendError(
            f"NVRTC was not found; install cuinv's cuda12 or cuda13 extra ({error})"
        ) from None
    driver.require(f"NVRTC {major}.{minor}", major)
    return f"NVRTC {major}.{minor}"


def instance(
    source: DType, result: DType, n: int, primitive: str = "inv", options: int = 0
) -> tuple[str, str]:
    """The file and the template instance, given the dtypes of the first operand and result."""
    shape = tiling.choose(source, n, primitive)
    arguments = f"cuinv::{source.name}, cuinv::{result.name}, cuinv::{shape.design}"
    prefix = ""
    if primitive == "safe_inv":
        prefix = "safe_"
        arguments += ", true" if options & EQUILIBRATED else ", false"
    return f"{shape.kernel}.cu", f"cuinv::{prefix}{shape.kernel}<{arguments}>"


def _prepare(task: Task) -> Queue:
    """The inverse's kernels take the operands' Layouts, the batch, and addresses.

    Last come the safe inverse's Terms, or else `any_failed`.
    """
    if task.primitive in teams.PREPARE:
        return teams.PREPARE[task.primitive](task)
    source, result = task.operands[0].dtype, task.results[0].dtype
    name = instance(source, result, task.n, task.primitive, task.options)
    kernel = loader.load(*name, task.device.ordinal)
    shape = tiling.choose(source, task.n, task.primitive)
    # The grid's limit is out of reach: 2^31 blocks would write more than a terabyte.
    blocks = tiling.ceil_div(task.batch, shape.matrices_per_block)
    threads, fixed = shape.warps * tiling.WARP, (*map(layout.pack, task.operands), task.batch)

    def queue(addresses: list[int], any_failed: int, context: Context) -> None:
        last = layout.as_struct(np.array(context.scalars)) if context.scalars else any_failed
        kernel.launch(blocks, threads, context.stream, *fixed, *addresses, last)

    return queue


plan = partial(jobs.plan, _prepare)
