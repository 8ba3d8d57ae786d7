"""Hands a kernel's launch to the extension, which spares CuPy's packing of every argument."""

import numpy as np
from cupy.cuda import driver, runtime

from cuinv.arrays import Context
from cuinv.backends.cuda import jobs, launcher
from cuinv.backends.cuda.configuration import Configuration
from cuinv.backends.tasks import Launch, Task


def shorten(launch: Launch, task: Task, configuration: Configuration) -> Launch:
    """`launch` must do nothing but launch that configuration, with no workspace."""
    try:
        from cuinv.backends.cpu._kernels import DeviceLaunch
    except ImportError:
        return launch
    file, instance, blocks, threads, arguments, absent, _ = configuration
    ordinal = task.device.ordinal
    kernel = launcher.load(file, instance, ordinal)
    grid = ordinal, kernel.ptr, blocks, threads

    # The handle dies with its kernel. If threads load one together, the cache keeps only the last.
    def usual(addresses: list[int], context: Context, _kept: object = kernel) -> bool:
        return launch(addresses, context)

    fixed = [
        (x if isinstance(x, np.ndarray) else np.array(x, np.int64)).tobytes() for x in arguments
    ]
    bindings = (
        runtime.getDevice,
        runtime.streamIsCapturing,
        driver.launchKernel,
        runtime.streamSynchronize,
    )
    return DeviceLaunch(usual, bindings, grid, fixed, absent, task.check, jobs.this_thread)
