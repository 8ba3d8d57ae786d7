"""Loads compiled kernels onto devices."""

import tempfile
import threading
from pathlib import Path
from typing import Any

import cupy

from cuinv.backends.cuda import compiler

_lock = threading.Lock()  # threads that start cold together compile each kernel once
_loaded: dict[tuple[str, int], Any] = {}


def function(file: str, kernel: str) -> Any:
    """The kernel, loaded on the current device."""
    device = cupy.cuda.Device()
    with _lock:
        if (kernel, device.id) not in _loaded:
            architecture = compiler.target(int(device.compute_capability))
            _loaded[kernel, device.id] = _load(compiler.build(file, kernel, architecture))
        return _loaded[kernel, device.id]


def _load(binary: compiler.Binary) -> Any:
    # RawModule wants a path. A private one cannot be changed or cleaned away as it is being read.
    with tempfile.TemporaryDirectory(prefix="cuinv-") as scratch:
        path = Path(scratch, "kernel.cubin")
        path.write_bytes(binary.image)
        return cupy.RawModule(path=str(path)).get_function(binary.symbol).kernel
