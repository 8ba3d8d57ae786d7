"""How matrices are shared out among lanes, warps and blocks. It depends on dtype and n alone.

The limits come from the throughput model of the H100 in asv_benchmarks/model,
not from measurements.
"""

from typing import NamedTuple

from cuinv.dtypes import DType

WARP = 32
# The primitives that `choose` serves. For the others, see teams.py.
IN_REGISTERS = "inv", "inv_backward"

# Above this the unrolled kernel's code and registers outgrow their use: 8 x 8 in float32.
_THREAD_BYTES = 288
# Each shuffle of the pivot row feeds one FMA per row that a lane holds, so more rows are better,
# until the selects that pick the pivot row bind, or the lane's registers run out.
_MOST_ROWS = 5
_LANE_BYTES = 672
# An SM holds only 16 to 32 blocks, so warps with small tiles must share one to fill it.
_BLOCK_BYTES = 16 << 10
_MOST_WARPS = 4
# Half of a lane's registers hold its part of a block's matrix; a step needs many of the rest.
_BLOCK_LANE_BYTES = 512
_LANE_REGISTERS = 256
# A product reads its operands from shared memory, so small tiles, for many warps, matter most.
_PRODUCT_LANE_BYTES = 128


class Resources(NamedTuple):
    """What a block needs at most, or what a device can give it."""

    registers: int
    shared_bytes: int

    def __str__(self) -> str:
        return f"{self.registers} registers and {self.shared_bytes} bytes of shared memory"

    def covers(self, needed: "Resources") -> bool:
        return self.registers >= needed.registers and self.shared_bytes >= needed.shared_bytes


class Tiling(NamedTuple):
    kernel: str  # the template in cuda_src, and the name of its file
    design: str  # its arguments after the two dtypes
    warps: int
    matrices_per_block: int
    summary: str
    shared_bytes: int  # at most

    @property
    def resources(self) -> Resources:
        return Resources(self.warps * WARP * _LANE_REGISTERS, self.shared_bytes)


def largest_n(dtype: DType, primitive: str = "inv") -> int:
    if primitive != "inv":
        return WARP
    # A complex128 matrix of 128 x 128 would take every register of an SM.
    return 64 if dtype.working.itemsize == 16 else 128


def choose(dtype: DType, n: int, primitive: str = "inv") -> Tiling:
    size = dtype.working.itemsize
    if primitive == "inv_backward":
        return _for_products(size, n)
    # With one row to a lane, shuffles would bind: that is complex128 from n = 22.
    if n <= WARP and _LANE_BYTES // (n * size) >= 2:
        return _within_warps(size, n)
    return _across_a_block(size, n)


def _within_warps(size: int, n: int) -> Tiling:
    if n * n * size <= _THREAD_BYTES:
        lanes, design, summary = 1, f"ThreadPerMatrix<{n}>", "a thread"
    else:
        rows = min(_MOST_ROWS, _LANE_BYTES // (n * size))
        lanes = max(2, _lanes_for(n, rows))
        design, summary = f"SubwarpPerMatrix<{n}, {lanes}>", f"{lanes} lanes"
    per_warp = WARP // lanes
    tile_bytes = per_warp * n * n * size
    warps = max(1, min(_MOST_WARPS, _BLOCK_BYTES // tile_bytes))
    shared_bytes = warps * (tile_bytes * 5 // 4 + 1024)  # with padding, and the record of the steps
    return Tiling("inverse", f"{design}, {warps}", warps, warps * per_warp, summary, shared_bytes)


def _across_a_block(size: int, n: int) -> Tiling:
    row_lanes = 8 if n * size <= _BLOCK_LANE_BYTES and n <= 64 else 16
    columns = _BLOCK_LANE_BYTES // (ceil_div(n, row_lanes) * size)
    warps = ceil_div(n, WARP // row_lanes * columns)
    summary = f"a block of {warps * WARP} threads"
    shared_bytes = (row_lanes + 6) * (n + WARP) * size + 2048  # a strip, and the record
    design = f"BlockPerMatrix<{n}, {row_lanes}, {warps}>"
    return Tiling("inverse_block", design, warps, 1, summary, shared_bytes)


def _for_products(size: int, n: int) -> Tiling:
    lanes = _lanes_for(n, max(1, _PRODUCT_LANE_BYTES // (n * size)))
    per_warp = WARP // lanes
    tiles_bytes = 2 * per_warp * n * n * size
    warps = max(1, min(_MOST_WARPS, _BLOCK_BYTES // tiles_bytes))
    design, summary = f"RowsPerLane<{n}, {lanes}>, {warps}", f"{lanes} lanes"
    shared_bytes = warps * (tiles_bytes * 5 // 4 + 1024)
    return Tiling("inverse_backward", design, warps, warps * per_warp, summary, shared_bytes)


def _lanes_for(n: int, rows: int) -> int:
    """The least power of two that holds n rows, at so many each."""
    return 1 << (ceil_div(n, rows) - 1).bit_length()


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
