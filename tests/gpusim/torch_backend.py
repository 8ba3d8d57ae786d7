"""Gives a CPU-only build of torch real "cuda" tensors, which live in the simulator's memory.

This module loads native/torch_shim.cpp and serves its requests. It must not import torch before
that: torch looks for its CUDA hooks once and for all.
"""

import atexit
import ctypes
import importlib.metadata
import sys
from collections.abc import Callable

from . import availability, core, memory, streams, toolchain
from .state import config
from .streams import event_handles, stream_handles

_graph_memory: set[int] = set()


def install() -> None:
    shim = _build_shim()
    serve = ctypes.c_void_p.in_dll(shim, "serve")
    serve.value = toolchain.address_of(_serve)
    atexit.register(setattr, serve, "value", None)  # tensors outlive the interpreter
    ctypes.c_void_p.in_dll(shim, "current_device").value = toolchain.address_of(core.current_device)
    ctypes.c_int.in_dll(shim, "device_count").value = config.devices

    from . import torch_cells, torch_cuda, torch_operators

    torch_operators.install()
    torch_cells.install()
    torch_cuda.install()


def pool_memory(address: int) -> None:
    """For timing the host: from now on every tensor lies here, as if a cache had supplied it."""
    ctypes.c_void_p.in_dll(_build_shim(), "pool").value = address


def _build_shim() -> ctypes.CDLL:
    root = availability.package_folder("torch")
    version = importlib.metadata.version("torch")  # in the source, so that the cache follows it
    includes = [f"-I{root}/include", f"-I{sys.prefix}/include"]  # the second is conda's
    libraries = [f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-lc10", "-ltorch_cpu"]
    source = f'// torch {version}\n#include "torch_shim.cpp"'
    return toolchain.build(source, ["-std=c++20", *includes, *libraries])


def _allocate(device: int, stream: int, size: int) -> int:
    """Is legal during capture, like torch's own allocator. The memory then outlives its tensor."""
    pointer = memory.allocate(size, device)
    if streams.lookup(stream, device).is_capturing:
        _graph_memory.add(pointer)
    return pointer


def _free(pointer: int) -> None:
    if pointer not in _graph_memory:
        memory.free(pointer)


def _device_of(pointer: int) -> int:
    allocation = memory.find(pointer)
    if not allocation or allocation.device == core.PINNED:
        raise ValueError(f"{pointer:#x} is not device memory")
    return int(allocation.device)


def _record_event(device: int, stream: int, event: int) -> None:
    streams.lookup(stream, device).record(event_handles[event])


def _wait_for_event(device: int, stream: int, event: int) -> None:
    streams.lookup(stream, device).wait_for(event_handles[event])


def _elapsed_nanoseconds(start: int, end: int) -> int:
    return round((event_handles[end].time - event_handles[start].time) * 1e9)


_SERVICES: dict[bytes, Callable[..., int | None]] = {
    b"allocate": _allocate,
    b"free": _free,
    b"device_of": _device_of,
    b"synchronize_device": streams.synchronize_device,
    b"create_stream": lambda device: stream_handles.add(streams.Stream(device, blocking=False)),
    b"is_capturing": lambda device, stream: streams.lookup(stream, device).is_capturing,
    b"is_idle": lambda device, stream: streams.lookup(stream, device).is_idle,
    b"synchronize_stream": lambda device, stream: streams.lookup(stream, device).synchronize(),
    b"create_event": lambda: event_handles.add(streams.Event()),
    b"destroy_event": event_handles.remove,
    b"record_event": _record_event,
    b"wait_for_event": _wait_for_event,
    b"event_is_done": lambda event: event_handles[event].is_done,
    b"synchronize_event": lambda event: event_handles[event].synchronize(),
    b"elapsed_nanoseconds": _elapsed_nanoseconds,
}


class _Request(ctypes.Structure):
    _fields_ = (
        ("service", ctypes.c_char_p),
        ("arguments", ctypes.c_long * 3),
        ("argument_count", ctypes.c_int),
        ("result", ctypes.c_long),
        ("error", ctypes.c_char * 1024),
    )


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _serve(address: int) -> None:
    request = _Request.from_address(address)
    try:
        arguments = request.arguments[: request.argument_count]
        request.result = _SERVICES[request.service](*arguments) or 0
    except BaseException as error:  # ctypes would swallow it; the shim throws it again
        request.error = f"{type(error).__name__}: {error}".encode()[: _Request.error.size - 1]
