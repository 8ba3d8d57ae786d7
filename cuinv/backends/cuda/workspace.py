"""How much of a batch the vendors' routes take at a time."""

from cuinv.backends.cuda.tiling import ceil_div

# 512 MiB, less room for rounding and for what MAGMA's queue allocates.
WORKSPACE_BYTES = 500 << 20
# Routines that put the batch in a grid's y or z have failed above this.
MOST_MATRICES = 65535
WORD = 8  # a pointer, or any library's integer


def item_sizes(n: int, itemsize: int, is_half: bool) -> list[int]:
    """The bytes that one matrix takes in each array of staging.Chunk."""
    matrix = n * n * itemsize
    # Until the end, the result's own memory can hold the factors, unless it is too narrow.
    return [matrix, matrix if is_half else 0, n * WORD, n * 4, n * 4, 4, WORD, 3 * WORD]


def capacity(batch: int, n: int, itemsize: int, is_half: bool) -> int:
    """The length of the inverse's chunks."""
    each = sum(item_sizes(n, itemsize, is_half)) + (n + 1) * WORD  # with what MAGMA allocates
    return share(batch, each)


def share(batch: int, item_bytes: int, reserved: int = 0) -> int:
    """The length of equal chunks that fit."""
    most = max(1, min(MOST_MATRICES, (WORKSPACE_BYTES - reserved) // item_bytes))
    return ceil_div(batch, ceil_div(batch, most)) if batch else 0
