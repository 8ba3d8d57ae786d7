"""Asks which architecture each GPU has, and which release of CUDA the driver supports."""

from importlib import metadata

from cupy.cuda import runtime

from cuinv.backends.cuda import compiler
from cuinv.errors import BackendError

# From CUDA 13 on, NVIDIA's wheels have these plain names. Those of CUDA 12 end in -cu12.
_WHEELS = {"nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "nvidia-cublas", "nvidia-cusolver"}


def architecture(device: int) -> str:
    """Returns the architecture to compile for, such as "sm_90"."""
    properties = runtime.getDeviceProperties(device)
    return compiler.target(10 * properties["major"] + properties["minor"])


def require_driver(library: str, cuda_major: int) -> None:
    """Raises BackendError if the library is too new for the driver.

    cuda-pathfinder loads the newest library that it finds, whatever the driver.
    """
    driver = runtime.driverGetVersion() // 1000
    if cuda_major <= driver:
        return
    wheels = sorted([*_WHEELS, f"cupy-cuda{cuda_major}x"])
    too_new = [name for name in wheels if any(metadata.distributions(name=name))]
    removal = f"run `pip uninstall {' '.join(too_new)}` and " if too_new else ""
    raise BackendError(
        f"{library} is for CUDA {cuda_major}, and the driver only for CUDA {driver}; "
        f"update the driver, or {removal}install cuinv's cuda{driver} extra"
    )
