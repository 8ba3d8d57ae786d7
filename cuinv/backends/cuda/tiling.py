"""How matrices are shared out among lanes, warps and blocks. It depends on dtype and n alone.

The limits come from a throughput model of the H100, not from measurements.
"""

from typing import NamedTuple

from cuinv.dtypes import DType

WARP = 32
LARGEST_N = 32

# Above this the unrolled kernel's code and registers outgrow their use: 8 x 8 in float32.
_THREAD_BYTES = 288
# Each shuffle of the pivot row feeds one FMA per row that a lane holds, so more rows are better,
# until the selects that pick the pivot row bind, or the lane's registers run out.
_MOST_ROWS = 5
_LANE_BYTES = 576
# An SM holds only 16 to 32 blocks, so warps with small tiles must share one to fill it.
_BLOCK_BYTES = 16 << 10
_MOST_WARPS = 4


class Tiling(NamedTuple):
    design: str  # the template in cuda_src
    warps: int
    matrices_per_block: int


def lanes_per_matrix(dtype: DType, n: int) -> int:
    row_bytes = n * dtype.working.itemsize
    if n * row_bytes <= _THREAD_BYTES:
        return 1
    rows = min(_MOST_ROWS, _LANE_BYTES // row_bytes)
    return next(lanes for lanes in (2, 4, 8, 16, 32) if lanes * rows >= n)


def choose(dtype: DType, n: int) -> Tiling:
    lanes = lanes_per_matrix(dtype, n)
    design = f"ThreadPerMatrix<{n}>" if lanes == 1 else f"SubwarpPerMatrix<{n}, {lanes}>"
    per_warp = WARP // lanes
    tile_bytes = per_warp * n * n * dtype.working.itemsize
    warps = max(1, min(_MOST_WARPS, _BLOCK_BYTES // tile_bytes))
    return Tiling(design, warps, warps * per_warp)
