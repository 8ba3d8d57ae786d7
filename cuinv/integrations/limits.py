"""Which calls the patch takes: those that torch refuses, and those that cuinv speeds up."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from cuinv.backends import routes, selection
from cuinv.bridges.torch import TORCH
from cuinv.integrations import aten
from cuinv.integrations.recipes import Recipe
from cuinv.ops.inv import INV
from cuinv.ops.solve import SOLVE

# Above these, torch can spread one matrix over threads or a whole GPU.
_USUAL = dict.fromkeys(aten.OPERATIONS, 32) | {"linalg_inv_ex": 128}
LARGEST = {
    "cpu": _USUAL,
    "cuda": _USUAL | {"linalg_solve_triangular": 16, "cholesky_solve": 16},
}
# The fewest matrices that repay a pass through Python.
FEWEST = {"cpu": 256, "cuda": 1024}


def is_ours(name: str, tensors: Sequence[Tensor]) -> bool:
    """By the dtypes and the size of the matrices alone."""
    matrices = tensors[name == "cholesky_solve"]
    dtype = TORCH.floating_dtype(matrices)
    if dtype is None or matrices.ndim < 2 or any(x.device != matrices.device for x in tensors):
        return False
    rows, n = matrices.shape[-2:]
    if name != "linalg_lu_factor_ex" and rows != n:
        return False
    if name == "linalg_lu_solve":  # the factors of half-precision matrices may be single
        sides = TORCH.floating_dtype(tensors[2])
        if sides is None or dtype not in (sides, sides.working) or tensors[1].dtype != torch.int32:
            return False
        dtype = sides
    elif any(tensor.dtype != matrices.dtype for tensor in tensors):
        return False
    if dtype.is_half:  # which torch cannot do at any size
        return True
    if isinstance(n, torch.SymInt):  # comparing it would restrict a dynamic size
        return True
    kind = matrices.device.type
    largest = routes.largest_n(INV if name == "linalg_inv_ex" else SOLVE, kind, "kernel", dtype)
    if not largest or (rows != n and kind != "cpu"):
        return False
    fits = max(rows, n) <= min(largest, LARGEST[kind][name])
    return fits and not selection.why_missing(kind, "kernel")


def repays_python(recipe: Recipe) -> bool:
    """Torch's time for small matrices is mostly a cost for each, whatever their size."""
    count = max(math.prod(view.shape[:-2]) for view in recipe.given)
    return count >= FEWEST[recipe.device.kind]
