"""Loaded modules, and the launches of their kernels."""

import ctypes
import math
import operator

from . import calls, core, decoder, devices, memory, ptx, streams
from .state import DeviceFault, Dim3, config, launches

# Separates a cubin from the PTX that is appended to it, and that runs in its place.
PTX_SEPARATOR = b"\0gpusim PTX\0"


class Module:
    """A module, loaded on the current device from PTX or from a cubin that carries its PTX."""

    def __init__(self, image: bytes) -> None:
        text = image.rpartition(PTX_SEPARATOR)[2].decode("latin-1")
        if text.startswith("\x7fELF") or ".version" not in text:
            raise NotImplementedError("this binary has no PTX: it was not compiled under gpusim")
        self.device = devices.current()
        self.global_addresses: dict[str, int] = {}
        self._source = ptx.Module(text)
        self._functions: dict[str, Function] = {}
        for variable in self._source.globals:
            if contents := variable.initial_bytes():
                pointer = memory.allocate(len(contents), self.device)
                ctypes.memmove(memory.host_address(pointer, len(contents)), contents, len(contents))
                self.global_addresses[variable.name] = pointer

    def function(self, name: str) -> "Function":
        if name not in self._source:
            raise DeviceFault(f"the module has no kernel named {name}")
        if name not in self._functions:
            kernel = decoder.decode(calls.inlined(self._source, name), self.global_addresses)
            self._functions.setdefault(name, Function(kernel, self.device))  # the first thread wins
        return self._functions[name]


class Function:
    """A kernel on one device."""

    def __init__(self, kernel: decoder.Kernel, device: int) -> None:
        self.kernel = kernel
        self.device = device
        self.max_threads = kernel.max_threads or devices.MAX_THREADS_PER_BLOCK
        self.max_dynamic_shared_bytes = devices.DEFAULT_SHARED_BYTES - kernel.shared_bytes

    def allow_dynamic_shared(self, size: int) -> None:
        self._check_shared_fits(size)
        self.max_dynamic_shared_bytes = size

    def launch(
        self, grid: Dim3, block: Dim3, dynamic_shared_bytes: int, stream_handle: int, arguments: int
    ) -> None:
        """`arguments` is the address of an array of pointers, as for cuLaunchKernel."""
        stream = streams.lookup(stream_handle)
        self._check_devices(stream)
        self._check_configuration(grid, block, dynamic_shared_bytes)
        visits = (ctypes.c_uint64 * len(self.kernel.lines))() if config.count_lines else None
        launch = core.Launch(
            program=self.kernel.program,
            grid=grid,
            block=block,
            params=self._copy_arguments(arguments),
            param_bytes=self.kernel.param_bytes,
            shared_bytes=self.kernel.shared_bytes + dynamic_shared_bytes,
            local_bytes=self.kernel.local_bytes,
            device=self.device,
            reverse=config.reverse,
            check_races=config.check_races,
            budget=config.budget,
            visits=visits,
        )

        def run() -> None:
            counters = self._run(launch).as_dict()
            where = {"grid": grid, "block": block, "device": self.device, "stream": stream_handle}
            launches.append({"kernel": self.kernel.name, **where, **counters})
            if visits:
                totals = launches[-1]["line_visits"] = dict.fromkeys(self.kernel.lines, 0)
                for line, count in zip(self.kernel.lines, visits, strict=True):
                    totals[line] += count  # a function has a copy for each call

        stream.enqueue(run)

    def _run(self, launch: core.Launch) -> core.Counters:
        counters, fault = core.Counters(), core.Fault()
        if not core.run_kernel(launch, counters, fault):
            raise self._fault(
                f"block {fault.block} thread {fault.thread}: {fault.message.decode()}, "
                f"at `{self.kernel.statements[fault.pc]}`"
            )
        return counters

    def _copy_arguments(self, arguments: int) -> ctypes.Array[ctypes.c_char]:
        pointers = ctypes.cast(arguments, ctypes.POINTER(ctypes.c_void_p))
        params = ctypes.create_string_buffer(self.kernel.param_bytes)
        for index, place in enumerate(self.kernel.parameters):
            params[place] = ctypes.string_at(pointers[index], place.stop - place.start)
        return params

    def _check_devices(self, stream: streams.Stream) -> None:
        current = devices.current()
        if self.device != current:
            raise self._fault(f"loaded on device {self.device} but launched on device {current}")
        if stream.device != current:
            raise self._fault(f"launched on device {current} in a stream of device {stream.device}")

    def _check_configuration(self, grid: Dim3, block: Dim3, dynamic_shared_bytes: int) -> None:
        if 0 in grid or any(map(operator.gt, grid, devices.MAX_GRID)):
            raise self._fault(f"invalid grid {grid}")
        if not 0 < math.prod(block) <= self.max_threads or any(
            map(operator.gt, block, devices.MAX_BLOCK)
        ):
            raise self._fault(f"invalid block {block}; at most {self.max_threads} threads fit")
        self._check_shared_fits(dynamic_shared_bytes)
        if dynamic_shared_bytes > self.max_dynamic_shared_bytes:
            raise self._fault(
                f"{dynamic_shared_bytes} bytes of dynamic shared memory, "
                f"but the kernel allows {self.max_dynamic_shared_bytes}"
            )

    def _check_shared_fits(self, dynamic_bytes: int) -> None:
        needed = self.kernel.shared_bytes + dynamic_bytes
        available = devices.architecture().shared_bytes_per_block
        if needed > available:
            raise self._fault(f"{needed} bytes of shared memory, but the device has {available}")

    def _fault(self, message: str) -> DeviceFault:
        return DeviceFault(f"{self.kernel.name}: {message}")
