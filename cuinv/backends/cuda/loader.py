"""Loads compiled kernels onto devices."""

import tempfile
import threading
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import cupy

from cuinv.backends.cuda import compiler, devices

# Of threads that need one kernel together, all but the first find it in the disk cache.
_locks: dict[str, threading.Lock] = {}


class _Stream(NamedTuple):
    ptr: int  # all that a launch asks of a stream


_stream = lru_cache(_Stream)  # faster than making one


class Kernel(NamedTuple):
    function: Any

    def launch(self, blocks: int, threads: int, stream: int, *arguments: object) -> None:
        """Every Python int among the arguments is passed as 64 bits."""
        self.function((blocks,), (threads,), arguments, stream=_stream(stream))


@cache
def load(file: str, instance: str, device: int) -> Kernel:
    """`device` must be the current one."""
    with _locks.setdefault(instance, threading.Lock()):
        binary = compiler.build(file, instance, devices.architecture(device))
    # RawModule wants a path. A private one cannot be changed or cleaned away as it is being read.
    with tempfile.TemporaryDirectory(prefix="cuinv-") as scratch:
        path = Path(scratch, "kernel.cubin")
        path.write_bytes(binary.image)
        return Kernel(cupy.RawModule(path=str(path)).get_function(binary.symbol).kernel)
