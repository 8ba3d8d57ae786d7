"""Fills in what `torch.cuda` lacks in a CPU-only build.

Streams and events are built on torch's device-neutral classes, which go through the shim.
"""

import dataclasses
from typing import Any, Self

import torch
from cupy_backends.cuda.api import runtime

from . import devices, streams
from .state import config

_CUDA = int(torch._C._autograd.DeviceType.CUDA)
_CURRENT_DEVICE = -1
_new_storage = torch.UntypedStorage.__new__


def install() -> None:
    torch.version.cuda = f"{runtime.runtimeGetVersion() // 1000}.0"
    torch.UntypedStorage.__new__ = _new_storage_on_any_device
    vars(torch._C).update(
        _cuda_getDeviceCount=lambda: config.devices,
        _cuda_getDevice=devices.current,
        _cuda_setDevice=devices.make_current,
        _cuda_synchronize=lambda: streams.synchronize_device(devices.current()),
        _cuda_getCurrentRawStream=_current_handle,
        _cuda_getCurrentStream=lambda index: (_current_handle(index), index, _CUDA),
        _cuda_getDefaultStream=lambda index: (0, index, _CUDA),
        _cuda_setStream=lambda **ids: torch._C._accelerator_setStream(torch.Stream(**ids)),
        _cuda_emptyCache=lambda: None,
        _host_emptyCache=lambda: None,
    )
    vars(torch.cuda).update(
        _initialized=True,
        _exchange_device=_exchange_device,
        _maybe_exchange_device=lambda index: _exchange_device(index),  # Dynamo wants two functions
        _get_device_properties=lambda index: DeviceProperties(*config.capability),
        default_generators=(torch.default_generator,) * config.devices,
        Stream=Stream,
        ExternalStream=ExternalStream,
        Event=Event,
        CUDAGraph=CUDAGraph,
    )
    torch.cuda.graphs._cuda_isCurrentStreamCapturing = lambda: current_stream().is_capturing
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False


def current_stream(index: int = _CURRENT_DEVICE) -> streams.Stream:
    """Returns the simulator's stream behind torch's current one."""
    stream = torch._C._accelerator_getStream(index)
    return streams.lookup(stream.stream_id, stream.device_index)


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    major: int
    minor: int
    name: str = devices.NAME
    total_memory: int = devices.MEMORY_BYTES
    multi_processor_count: int = devices.MULTIPROCESSORS


class Stream(torch.Stream):
    def __new__(cls, device: Any = None, priority: int = 0, **ids: int) -> Self:
        if ids:  # of a stream that exists
            return super().__new__(cls, **ids)
        return super().__new__(cls, device=torch.device("cuda", _device_index(device)))

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    def __cuda_stream__(self) -> tuple[int, int]:
        protocol_version = 0
        return protocol_version, self.stream_id


class ExternalStream(Stream):
    def __new__(cls, stream_ptr: int, device: Any = None) -> Self:
        index = _device_index(device)
        return super().__new__(cls, stream_id=stream_ptr, device_index=index, device_type=_CUDA)


class Event(torch.Event):
    def __new__(cls, enable_timing: bool = False, **ignored: bool) -> Any:
        return torch.Event("cuda", enable_timing=enable_timing)  # elapsed_time refuses a subclass


class CUDAGraph:
    def capture_begin(self, *pool: object, **ignored: object) -> None:
        current_stream().begin_capture()

    def capture_end(self) -> None:
        self._graph = current_stream().end_capture()

    def replay(self) -> None:
        self._graph.launch(current_stream())


def _current_handle(index: int) -> int:
    return torch._C._accelerator_getStream(index).stream_id


def _device_index(device: Any) -> int:
    return torch.cuda._get_device_index(device, optional=True)


def _exchange_device(index: int) -> int:
    if index == _CURRENT_DEVICE:
        return index
    previous = devices.current()
    devices.make_current(index)
    return previous


def _new_storage_on_any_device(cls: type, *args: Any, **kwargs: Any) -> torch.UntypedStorage:
    """For torch.load and deepcopy. A CPU-only build's constructor knows no CUDA allocator."""
    device = torch.device(kwargs.get("device") or "cpu")
    if device.type != "cuda":
        return _new_storage(cls, *args, **kwargs)
    return torch.empty(args or 0, dtype=torch.uint8, device=device).untyped_storage()
