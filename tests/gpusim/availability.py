"""Finds out whether the simulator can run here, without importing CuPy or torch."""

import importlib.util
import platform
from pathlib import Path

from . import headers, toolchain

# What the stand-ins for cuBLAS and cuSOLVER include, and the wheel that has it.
_HEADERS = {
    "cublas_v2.h": "nvidia-cublas",
    "cusolverDn.h": "nvidia-cusolver",
    "driver_types.h": "nvidia-cuda-runtime",
    "crt/host_defines.h": "nvidia-cuda-crt",
    "nv/target": "nvidia-cuda-cccl",
}


def why_unavailable(torch: bool = False) -> str | None:
    """Says why `install(torch)` cannot work here, or returns None if it can."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "the simulator needs x86-64 Linux"
    if "__FLT16_MAX__" not in toolchain.predefined_macros():  # _Float16 came with g++ 12
        return "the simulator needs g++ 12 or later"
    if not package_folder("cupy"):
        return "CuPy is not installed"
    if not _has_nvrtc():
        return "NVRTC is not installed"
    for header, wheel in _HEADERS.items():
        if not headers.find(header):
            return f"NVIDIA's header {header} is missing: install {wheel}"
    if torch:
        if not package_folder("torch"):
            return "torch is not installed"
        if torch_is_built_for_a_gpu():
            return "the simulator needs a CPU-only build of torch"
    return None


def torch_is_built_for_a_gpu() -> bool:
    folder = package_folder("torch")
    libraries = [folder / "lib" / f"libtorch_{gpu}.so" for gpu in ("cuda", "hip") if folder]
    return any(library.exists() for library in libraries)


def package_folder(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def _has_nvrtc() -> bool:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib  # how CuPy itself finds it

        load_nvidia_dynamic_lib("nvrtc")
    except (ImportError, OSError, RuntimeError):
        return False
    return True
