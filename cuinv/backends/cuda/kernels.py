"""The route of cuinv's own kernels."""

from cupy.cuda import nvrtc, runtime

from cuinv.backends.cuda import devices, jobs, launcher, ops, shortcut
from cuinv.backends.tasks import Launch, Task
from cuinv.errors import BackendError
from cuinv.views import View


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
    devices.require_driver(f"NVRTC {major}.{minor}", major)
    return f"NVRTC {major}.{minor}"


def plan(task: Task) -> Launch:
    configure, merged = ops.find(task.op.name), task.map_views(View.merge_batch_axes)
    launch = jobs.plan(lambda part: launcher.prepare(configure(part), part.device), task)
    if jobs.fits(merged) and not (configuration := configure(merged)).workspace_bytes:
        return shortcut.shorten(launch, task, configuration)
    return launch
