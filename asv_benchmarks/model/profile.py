"""Counts what one of cuinv's CUDA kernels does for each matrix of a dense, random batch."""

import ctypes
import math
import re
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cuinv.backends.cuda.configuration import Configuration
from cuinv.backends.tasks import Task
from cuinv.cli import rehearsal
from cuinv.cli.rehearsal import Job, Kernel
from cuinv.testing.table import Case

from . import sass
from .gpus import GPUS, Gpu

TESTS = str(Path(__file__).parents[2] / "tests")  # where the simulator lives
_SECTOR_BYTES = 32
_BLOCKS = 4  # several are simulated, since their traffic and bank conflicts differ a little


class Profile(NamedTuple):
    gpu: Gpu
    task: Task
    launch: Configuration
    # As compiled:
    registers: int
    shared_bytes: int
    spilled_bytes: int  # this includes any array that could not be kept in registers
    compile_seconds: float  # measured, on this processor
    # As simulated, for the whole launch:
    work: sass.Work
    bank_conflicts: int
    global_bytes: int

    @property
    def resident_warps(self) -> int:
        return self.gpu.resident_warps(self.launch.threads, self.registers, self.shared_bytes)


def simulator() -> Any:
    if TESTS not in sys.path:
        sys.path.append(TESTS)
    import gpusim

    return gpusim


def profiles(job: Job, gpu: Gpu = GPUS["H100"]) -> list[Profile]:
    """Profiles each kernel of the call. With gradients, only the kernels that they add count."""
    return [profile(job, name, gpu) for name in rehearsal.own_kernels(job)]


def profile(job: Job, instance: str, gpu: Gpu, case: Case | None = None) -> Profile:
    batch = _filling_batch(rehearsal.kernels(job, case=case)[instance].task)
    return _profile(rehearsal.kernels(job, batch, case)[instance], gpu)


def _filling_batch(task: Task) -> int:
    huge = task.map_views(lambda view: view._replace(shape=(1 << 20, *view.shape[1:])))
    return math.ceil(_BLOCKS * (1 << 20) / rehearsal.configure(huge).blocks)


def _profile(kernel: Kernel, gpu: Gpu) -> Profile:
    from cupy.cuda import nvrtc

    from cuinv.backends.cuda import compiler

    file, instance, *_ = launch = rehearsal.configure(kernel.task)
    options, start = ("-lineinfo", "--ptxas-options=-v"), time.thread_time()
    with compiler.compiled(file, instance, gpu.architecture, *options) as program:
        seconds = time.thread_time() - start
        ptx, cubin = nvrtc.getPTX(program), nvrtc.getCUBIN(program) + b"\0"
        symbol, log = nvrtc.getLoweredName(program, instance), nvrtc.getProgramLog(program)

    counters = _simulate(ptx, symbol, launch, kernel)
    return Profile(
        gpu,
        kernel.task,
        launch,
        registers=_reported(r"Used (\d+) registers", log),
        shared_bytes=_reported(r"(\d+) bytes smem", log),
        spilled_bytes=_reported(r"(\d+) bytes stack frame", log),
        compile_seconds=seconds,
        work=sass.work(sass.disassemble(cubin), ptx.decode(), counters["line_visits"]),
        bank_conflicts=counters["bank_conflicts"],
        global_bytes=(counters["load_sectors"] + counters["store_sectors"]) * _SECTOR_BYTES,
    )


def _reported(pattern: str, log: str) -> int:
    return max(map(int, re.findall(pattern, log)), default=0)


def _simulate(ptx: bytes, symbol: str, launch: Configuration, kernel: Kernel) -> Any:
    """Runs the kernel on the simulator without `gpusim.install`, so a real GPU stays usable."""
    gpusim = simulator()
    from gpusim import kernels, memory

    sizes = [*map(len, kernel.memory), *[x.shape[0] * x.strides[0] for x in kernel.task.results]]
    sizes += [launch.workspace_bytes] * bool(launch.workspace_bytes)
    addresses = [memory.allocate(max(size, 1), 0) for size in sizes]
    for address, contents in zip(addresses, kernel.memory, strict=False):
        ctypes.memmove(memory.host_address(address, len(contents)), contents, len(contents))
    arrays = [*addresses]
    for place in launch.absent:
        arrays.insert(place, 0)
    any_failed = 0
    arguments = [np.asarray(x) for x in (*launch.arguments, *arrays, any_failed, kernel.scalars)]
    pointers = np.array([argument.ctypes.data for argument in arguments])

    with gpusim.configured(count_lines=True, check_races=False):
        function = kernels.Module(ptx).function(symbol)
        function.launch((launch.blocks, 1, 1), (launch.threads, 1, 1), 0, 0, pointers.ctypes.data)
    for address in addresses:
        memory.free(address)
    return gpusim.launches[-1]
