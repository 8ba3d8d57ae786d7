"""Loads compiled kernels onto devices."""

import tempfile
import threading
from pathlib import Path
from typing import Any

import cupy
from cupy.cuda import runtime

from cuinv.backends.cuda import compiler

_lock = threading.Lock()  # of threads that start cold together, all but one find the cache filled


def function(file: str, kernel: str) -> Any:
    """The kernel, loaded on the current device."""
    with _lock:
        return _load(compiler.build(file, kernel, architecture(runtime.getDevice())))


def architecture(device: int) -> str:
    """What to compile for."""
    properties = runtime.getDeviceProperties(device)
    return compiler.target(10 * properties["major"] + properties["minor"])


def _load(binary: compiler.Binary) -> Any:
    # RawModule wants a path. A private one cannot be changed or cleaned away as it is being read.
    with tempfile.TemporaryDirectory(prefix="cuinv-") as scratch:
        path = Path(scratch, "kernel.cubin")
        path.write_bytes(binary.image)
        return cupy.RawModule(path=str(path)).get_function(binary.symbol).kernel
