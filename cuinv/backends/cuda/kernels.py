"""The route of cuinv's own kernels."""

from cupy.cuda import nvrtc, runtime

from cuinv.backends.cuda import devices, jobs, launcher, ops
from cuinv.backends.cuda.tiling import WARP
from cuinv.backends.tasks import Launch, Task
from cuinv.dtypes import DType
from cuinv.errors import BackendError
from cuinv.views import Device

_WARP_REGISTERS = WARP * 256  # at most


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


def obstacle(name: str, dtype: DType, n: int, device: Device) -> str | None:
    """Why the device cannot run this operation's kernel, for a size that the kernel takes."""
    if n and (needs := ops.find(f"{name}_needs")):
        warps, shared_bytes = needs(dtype, n)
        needed, offered = (warps * _WARP_REGISTERS, shared_bytes), devices.resources(device.ordinal)
        if needed[0] > offered[0] or needed[1] > offered[1]:
            amount = "{} registers and {} bytes of shared memory".format
            return f"needs {amount(*needed)} for a block, and {device} has {amount(*offered)}"
    return None


def plan(task: Task) -> Launch:
    configure = ops.find(task.op.name)
    return jobs.plan(lambda part: launcher.prepare(configure(part), part.device), task)
