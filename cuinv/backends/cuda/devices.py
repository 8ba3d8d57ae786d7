"""What each GPU offers."""

from cupy.cuda import runtime

from cuinv.backends.cuda import compiler
from cuinv.backends.cuda.tiling import Resources


def architecture(device: int) -> str:
    """What to compile for."""
    properties = runtime.getDeviceProperties(device)
    return compiler.target(10 * properties["major"] + properties["minor"])


def resources(device: int) -> Resources:
    return Resources(
        runtime.deviceGetAttribute(runtime.cudaDevAttrMaxRegistersPerBlock, device),
        runtime.deviceGetAttribute(runtime.cudaDevAttrMaxSharedMemoryPerBlock, device),
    )
