"""Puts the simulator in place of the CUDA runtime and driver that CuPy calls.

`_Runtime` and `_Driver` mirror CuPy's modules of those names, down to the spelling of the calls.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cupy_backends.cuda.api import driver, runtime
from cupy_backends.cuda.libs import nvrtc

from . import capsules, core, devices, kernels, memory, streams
from .handles import HandleTable
from .state import config
from .streams import event_handles, stream_handles

# Values of CUDA's enums for which CuPy has no Python name.
_SUCCESS = 0
_INVALID_VALUE = 1
_OUT_OF_MEMORY = 2
_INVALID_DEVICE = 101
_NOT_READY = 600
_NO_DEVICE = -2
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76
_UNKNOWN_ATTRIBUTE = -1

_graphs = HandleTable[streams.Graph]("graph")
_modules = HandleTable[kernels.Module]("module")
_functions = HandleTable[kernels.Function]("function")


def install() -> None:
    os.environ["CUPY_COMPILE_WITH_PTX"] = "1"  # spares CuPy's own kernels a run of ptxas
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB bypasses the capsules and fails silently
    capsules.redirect(runtime, _calls(_Runtime()), keep={"check_status"})
    capsules.redirect(driver, _calls(_Driver()), keep={"get_build_version"})
    capsules.bind(runtime, "getDevice", core.get_device)
    runtime.getDevice = core.get_device

    # A cubin is really built, so that ptxas has its say, but it carries the PTX that will run.
    get_cubin = nvrtc.getCUBIN

    def get_cubin_with_ptx(program: int) -> bytes:
        cubin: bytes = get_cubin(program)
        return cubin and cubin + kernels.PTX_SEPARATOR + nvrtc.getPTX(program)

    nvrtc.getCUBIN = get_cubin_with_ptx

    import cupy  # only now, because its modules copy the pointers out of the capsules

    cupy.cuda.set_allocator(None)  # the pool would hide overruns inside its own blocks


def _calls(api: object) -> dict[str, Callable[..., Any]]:
    return {name: getattr(api, name) for name in vars(type(api)) if not name.startswith("__")}


def _do_nothing(*args: object) -> None:
    pass


def _finaliser(release: Callable[[int], None]) -> Callable[[object, int], None]:
    """Makes a method for CuPy's destructors, which still run once modules have been emptied."""
    is_finalizing = sys.is_finalizing
    return lambda self, handle: None if is_finalizing() else release(handle)


def _allocate(size: int, device: int) -> int:
    try:
        return memory.allocate(size, device)
    except MemoryError:
        raise runtime.CUDARuntimeError(_OUT_OF_MEMORY) from None


def _device_attributes() -> dict[str, int]:
    architecture = devices.architecture()
    return {
        **{f"MaxBlockDim{axis}": size for axis, size in zip("XYZ", devices.MAX_BLOCK, strict=True)},
        **{f"MaxGridDim{axis}": size for axis, size in zip("XYZ", devices.MAX_GRID, strict=True)},
        "MaxThreadsPerBlock": devices.MAX_THREADS_PER_BLOCK,
        "MaxThreadsPerMultiProcessor": architecture.threads_per_multiprocessor,
        "MaxSharedMemoryPerBlock": devices.DEFAULT_SHARED_BYTES,
        "MaxSharedMemoryPerBlockOptin": architecture.shared_bytes_per_block,
        "MaxSharedMemoryPerMultiprocessor": architecture.shared_bytes_per_multiprocessor,
        "MaxRegistersPerBlock": 65536,
        "MaxRegistersPerMultiprocessor": 65536,
        "MultiProcessorCount": devices.MULTIPROCESSORS,
        "WarpSize": 32,
        "CanMapHostMemory": 1,
        "UnifiedAddressing": 1,
        "MemoryPoolsSupported": 0,
        "PageableMemoryAccess": 0,
    }


class _Runtime:
    _ensure_context = graphUpload = _do_nothing

    # Versions and devices

    def runtimeGetVersion(self) -> int:
        return int(driver.get_build_version())

    driverGetVersion = runtimeGetVersion

    def _getCUDAMajorVersion(self) -> int:
        return self.runtimeGetVersion() // 1000

    def getDeviceCount(self) -> int:
        return config.devices

    def setDevice(self, device: int) -> None:
        try:
            devices.make_current(device)
        except ValueError:
            raise runtime.CUDARuntimeError(_INVALID_DEVICE) from None

    def deviceGetAttribute(self, attribute: int, device: int) -> int:
        values = {
            _CAPABILITY_MAJOR: config.capability[0],
            _CAPABILITY_MINOR: config.capability[1],
        }
        for name, value in _device_attributes().items():
            values[getattr(runtime, f"cudaDevAttr{name}")] = value
        if attribute not in values:
            raise runtime.CUDARuntimeError(_INVALID_VALUE)  # Device.attributes skips these
        return values[attribute]

    def getDeviceProperties(self, device: int) -> dict[str, object]:
        architecture = devices.architecture()
        return {
            "name": devices.NAME.encode(),
            "major": config.capability[0],
            "minor": config.capability[1],
            "totalGlobalMem": devices.MEMORY_BYTES,
            "multiProcessorCount": devices.MULTIPROCESSORS,
            "warpSize": 32,
            "maxGridSize": devices.MAX_GRID,
            "maxThreadsDim": devices.MAX_BLOCK,
            "maxThreadsPerBlock": devices.MAX_THREADS_PER_BLOCK,
            "maxThreadsPerMultiProcessor": architecture.threads_per_multiprocessor,
            "sharedMemPerBlock": devices.DEFAULT_SHARED_BYTES,
            "sharedMemPerBlockOptin": architecture.shared_bytes_per_block,
            "sharedMemPerMultiprocessor": architecture.shared_bytes_per_multiprocessor,
        }

    def deviceCanAccessPeer(self, device: int, peer: int) -> int:
        return 0

    def deviceSynchronize(self) -> None:
        streams.synchronize_device(devices.current())

    # Memory

    def malloc(self, size: int) -> int:
        streams.forbid_during_capture("cudaMalloc")
        return _allocate(size, devices.current())

    def hostAlloc(self, size: int, flags: int) -> int:
        streams.forbid_during_capture("cudaHostAlloc")
        return _allocate(size, core.PINNED)

    free = freeHost = _finaliser(memory.free)

    def memGetInfo(self) -> tuple[int, int]:
        return devices.MEMORY_BYTES, devices.MEMORY_BYTES

    def pointerGetAttributes(self, pointer: int) -> runtime.PointerAttributes:
        allocation = memory.find(pointer)
        if not allocation:
            return runtime.PointerAttributes(_NO_DEVICE, 0, pointer, runtime.memoryTypeUnregistered)
        if allocation.device == core.PINNED:
            return runtime.PointerAttributes(0, pointer, pointer, runtime.memoryTypeHost)
        return runtime.PointerAttributes(allocation.device, pointer, 0, runtime.memoryTypeDevice)

    def pointerGetMemoryType(self, pointer: int) -> int:
        return int(self.pointerGetAttributes(pointer).type)

    def memcpyAsync(self, dst: int, src: int, size: int, kind: int, stream: int) -> None:
        memory.copy(dst, src, size, streams.lookup(stream))

    def memcpy(self, dst: int, src: int, size: int, kind: int) -> None:
        streams.forbid_during_capture("cudaMemcpy")
        self.memcpyAsync(dst, src, size, kind, stream=0)
        self.streamSynchronize(0)

    def memcpyPeerAsync(
        self, dst: int, dst_device: int, src: int, src_device: int, size: int, stream: int
    ) -> None:
        self.memcpyAsync(dst, src, size, runtime.memcpyDefault, stream)

    def memcpyPeer(self, dst: int, dst_device: int, src: int, src_device: int, size: int) -> None:
        for device in dst_device, src_device:
            streams.lookup(0, device).synchronize()
        self.memcpy(dst, src, size, runtime.memcpyDefault)

    def memsetAsync(self, pointer: int, value: int, size: int, stream: int) -> None:
        memory.fill(pointer, value, size, streams.lookup(stream))

    def memset(self, pointer: int, value: int, size: int) -> None:
        self.memsetAsync(pointer, value, size, stream=0)

    # Streams

    def streamCreateWithFlags(self, flags: int = 0, priority: int = 0) -> int:
        blocking = not flags & runtime.streamNonBlocking
        return stream_handles.add(streams.Stream(devices.current(), blocking))

    streamCreate = streamCreateWithPriority = streamCreateWithFlags

    streamDestroy = _finaliser(stream_handles.remove)

    def streamGetFlags(self, stream: int) -> int:
        return 0 if streams.lookup(stream).blocking else int(runtime.streamNonBlocking)

    def streamQuery(self, stream: int) -> int:
        return _SUCCESS if streams.lookup(stream).is_idle else _NOT_READY

    def streamSynchronize(self, stream: int) -> None:
        streams.lookup(stream).synchronize()

    def streamWaitEvent(self, stream: int, event: int, flags: int = 0) -> None:
        streams.lookup(stream).wait_for(event_handles[event])

    def launchHostFunc(self, stream: int, callback: Callable[[Any], object], argument: Any) -> None:
        streams.lookup(stream).enqueue(lambda: callback(argument))

    # Events

    def eventCreateWithFlags(self, flags: int = 0) -> int:
        return event_handles.add(streams.Event())

    eventCreate = eventCreateWithFlags

    eventDestroy = _finaliser(event_handles.remove)

    def eventRecord(self, event: int, stream: int) -> None:
        streams.lookup(stream).record(event_handles[event])

    def eventQuery(self, event: int) -> int:
        return _SUCCESS if event_handles[event].is_done else _NOT_READY

    def eventSynchronize(self, event: int) -> None:
        event_handles[event].synchronize()

    def eventElapsedTime(self, start: int, end: int) -> float:
        return (event_handles[end].time - event_handles[start].time) * 1e3

    # Graphs

    def streamBeginCapture(self, stream: int, mode: int = 0) -> None:
        streams.lookup(stream).begin_capture()

    def streamEndCapture(self, stream: int) -> int:
        return _graphs.add(streams.lookup(stream).end_capture())

    def streamIsCapturing(self, stream: int) -> bool:
        return streams.lookup(stream).is_capturing

    def graphInstantiate(self, graph: int) -> int:
        return _graphs.add(_graphs[graph])

    def graphLaunch(self, graph: int, stream: int) -> None:
        _graphs[graph].launch(streams.lookup(stream))

    graphDestroy = graphExecDestroy = _finaliser(_graphs.remove)


class _Driver:
    def ctxGetDevice(self) -> int:
        return devices.current()

    def moduleLoadData(self, image: bytes) -> int:
        return _modules.add(kernels.Module(image))

    def moduleLoad(self, path: str) -> int:
        return self.moduleLoadData(Path(path).read_bytes())

    moduleUnload = _finaliser(_modules.remove)

    def moduleGetFunction(self, module: int, name: str) -> int:
        return _functions.add(_modules[module].function(name))

    def moduleGetGlobal(self, module: int, name: str) -> int:
        return _modules[module].global_addresses[name]

    def funcGetAttribute(self, attribute: int, handle: int) -> int:
        function = _functions[handle]
        return {
            driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: function.max_threads,
            driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: function.kernel.shared_bytes,
            driver.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: function.kernel.local_bytes,
            driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: (
                function.max_dynamic_shared_bytes
            ),
        }.get(attribute, _UNKNOWN_ATTRIBUTE)  # the count of registers, for one, is up to ptxas

    def funcSetAttribute(self, handle: int, attribute: int, value: int) -> None:
        if attribute == driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
            _functions[handle].allow_dynamic_shared(value)

    def launchKernel(
        self,
        handle: int,
        grid_x: int,
        grid_y: int,
        grid_z: int,
        block_x: int,
        block_y: int,
        block_z: int,
        shared_bytes: int,
        stream: int,
        arguments: int,
        extra: int,
    ) -> None:
        grid, block = (grid_x, grid_y, grid_z), (block_x, block_y, block_z)
        _functions[handle].launch(grid, block, shared_bytes, stream, arguments)
