"""What one of the product's kernels does for each matrix of a dense, random batch."""

import ctypes
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cuinv import dtypes
from cuinv.backends.cuda import layout, tiling
from cuinv.dtypes import DType
from cuinv.views import Device, View, dense_strides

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
    shape: tiling.Tiling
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


def profile(dtype: DType, n: int, primitive: str = "inv") -> Profile:
    from cupy.cuda import nvrtc

    from cuinv.backends.cuda import compiler, kernels

    file, instance = kernels.instance(dtype, dtype, n, primitive)
    with compiler.compiled(file, instance, "sm_90", "-lineinfo", "--ptxas-options=-v") as program:
        ptx, cubin = nvrtc.getPTX(program), nvrtc.getCUBIN(program) + b"\0"
        symbol, log = nvrtc.getLoweredName(program, instance), nvrtc.getProgramLog(program)

    shape = tiling.choose(dtype, n)
    batch = _BLOCKS * shape.matrices_per_block
    launch = _simulate(ptx, symbol, dtype, n, shape.warps, batch, primitive)
    counts, stalls = sass.executions(sass.disassemble(cubin), launch["line_visits"])
    _confirm(counts, launch["line_visits"], ptx.decode())
    return Profile(
        dtype,
        n,
        shape,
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
    ptx: bytes, symbol: str, dtype: DType, n: int, warps: int, batch: int, primitive: str
) -> Any:
    """Needs no `gpusim.install`, and so works beside a real GPU too."""
    gpusim = simulator()
    from gpusim import kernels, memory

    shape = batch, n, n
    parts = np.random.default_rng(0).standard_normal((*shape, 1 + dtype.is_complex))
    a = parts.astype(dtypes.to_numpy(dtype.real_part))
    is_safe = primitive == "safe_inv"
    sizes = a.nbytes, a.nbytes, *[8 * batch] * (1 + is_safe)
    addresses = [memory.allocate(size, 0) for size in sizes]
    ctypes.memmove(memory.host_address(addresses[0], a.nbytes), a.ctypes.data, a.nbytes)
    view = View(addresses[0], shape, dense_strides(shape, dtype.itemsize), dtype, Device("cuda"))
    arguments = [layout.pack(view), *(np.array(x, np.int64) for x in (batch, *addresses))]
    arguments.append(np.zeros(5))  # a null any_failed, or Terms that reject nothing
    pointers = np.array([argument.ctypes.data for argument in arguments])

    with gpusim.configured(count_lines=True, check_races=False):
        function = kernels.Module(ptx).function(symbol)
        function.launch((_BLOCKS, 1, 1), (warps * tiling.WARP, 1, 1), 0, 0, pointers.ctypes.data)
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
