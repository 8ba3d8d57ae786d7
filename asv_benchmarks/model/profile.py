"""What one of the product's kernels does for each matrix of a dense, random batch."""

import ctypes
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cuinv import dtypes
from cuinv.backends import routes
from cuinv.backends.cuda import ops
from cuinv.backends.cuda.configuration import Configuration
from cuinv.backends.tasks import Task
from cuinv.dtypes import DType
from cuinv.ops.declaration import OPS
from cuinv.views import Device, Shape, View, dense_strides

from . import sass

TESTS = str(Path(__file__).parents[2] / "tests")  # where the simulator lives
_SECTOR_BYTES = 32
# What the assembler makes of some statements, and the least share of their words that it keeps. It
# drops the unused part of a vector load.
_KEPT = {
    "shfl.": (("SHFL",), 0.98),
    "fma.": (("FFMA", "DFMA"), 0.98),
    "st.shared": (("STS",), 0.98),
    "ld.shared": (("LDS",), 0.75),
}
_BLOCKS = 4  # their traffic and their bank conflicts differ a little


class Profile(NamedTuple):
    dtype: DType
    n: int
    launch: Configuration
    # As compiled:
    registers: int
    shared_bytes: int
    spilled_bytes: int  # with any array that could not be kept in registers
    # As simulated, per matrix:
    instructions: dict[str, float]  # of whole warps, by SASS opcode
    stalls: float  # the clocks for which the assembler holds those warps back
    bank_conflicts: float
    global_bytes: float


def simulator() -> Any:
    if TESTS not in sys.path:
        sys.path.append(TESTS)
    import gpusim

    return gpusim


def largest_n(dtype: DType) -> int:
    return routes.largest_n(OPS["inv"], "cuda", "kernel", dtype) or 0


def configure(name: str, dtype: DType, n: int, batch: int = 1) -> Configuration:
    """For dense matrices, and a result of their own dtype."""
    a = View(0, (batch, n, n), dense_strides((batch, n, n), dtype.itemsize), dtype, Device("cuda"))
    configuration: Configuration = ops.find(name)(Task(OPS[name], (a,), (a,), check=False))
    return configuration


def profile(dtype: DType, n: int, name: str = "inv") -> Profile:
    from cupy.cuda import nvrtc

    from cuinv.backends.cuda import compiler

    batch = _BLOCKS * round(2**20 / configure(name, dtype, n, 2**20).blocks)
    file, instance, *_ = configuration = configure(name, dtype, n, batch)
    with compiler.compiled(file, instance, "sm_90", "-lineinfo", "--ptxas-options=-v") as program:
        ptx, cubin = nvrtc.getPTX(program), nvrtc.getCUBIN(program) + b"\0"
        symbol, log = nvrtc.getLoweredName(program, instance), nvrtc.getProgramLog(program)

    launch = _simulate(ptx, symbol, configuration, dtype, (batch, n, n), 1 + (name == "safe_inv"))
    counts, stalls = sass.executions(sass.disassemble(cubin), launch["line_visits"])
    _confirm(counts, launch["line_visits"], ptx.decode())
    return Profile(
        dtype,
        n,
        configuration,
        registers=_reported(r"Used (\d+) registers", log),
        shared_bytes=_reported(r"(\d+) bytes smem", log),
        spilled_bytes=_reported(r"(\d+) bytes stack frame", log),
        instructions={opcode: count / batch for opcode, count in counts.items()},
        stalls=stalls / batch,
        bank_conflicts=launch["bank_conflicts"] / batch,
        global_bytes=(launch["load_sectors"] + launch["store_sectors"]) * _SECTOR_BYTES / batch,
    )


def _reported(pattern: str, log: str) -> int:
    return max(map(int, re.findall(pattern, log)))


def _simulate(
    ptx: bytes, symbol: str, launch: Configuration, dtype: DType, shape: Shape, numbers: int
) -> Any:
    """`numbers` outputs follow the inverse. It needs no `gpusim.install`, so works beside a GPU."""
    gpusim = simulator()
    from gpusim import kernels, memory

    parts = np.random.default_rng(0).standard_normal((*shape, 1 + dtype.is_complex))
    a = parts.astype(dtypes.to_numpy(dtype.real_part))
    sizes = a.nbytes, a.nbytes, *[8 * len(a)] * numbers
    addresses = [memory.allocate(size, 0) for size in sizes]
    ctypes.memmove(memory.host_address(addresses[0], a.nbytes), a.ctypes.data, a.nbytes)
    # At the end are a null any_failed, and Terms that reject nothing.
    arguments = [np.asarray(x) for x in (*launch.arguments, *addresses, 0, np.zeros(5))]
    pointers = np.array([argument.ctypes.data for argument in arguments])

    with gpusim.configured(count_lines=True, check_races=False):
        function = kernels.Module(ptx).function(symbol)
        function.launch((_BLOCKS, 1, 1), (launch.threads, 1, 1), 0, 0, pointers.ctypes.data)
    for address in addresses:
        memory.free(address)
    return gpusim.launches[-1]


def _confirm(counts: Counter[str], visits: dict[int, int], ptx: str) -> None:
    """Raises if the blocks' counts leave out work that the simulator saw."""
    lines = ptx.splitlines()
    for statement, (names, share) in _KEPT.items():
        simulated = sum(
            times * _words(lines[line - 1])
            for line, times in visits.items()
            if statement in lines[line - 1]
        )
        carried = sum(
            times * sass.words(opcode)
            for opcode, times in counts.items()
            if opcode.startswith(names)
        )
        if carried < share * simulated:
            raise RuntimeError(f"{simulated} of {statement} ran, but the SASS shows {carried}")


def _words(statement: str) -> int:
    """As `sass.words`. The assembler may join neighbouring accesses into a wider one."""
    if access := re.search(r"\.shared(?:\.v(\d))?\.[a-z](\d+)", statement):
        return max(1, int(access[1] or 1) * int(access[2]) // 32)
    return 1
