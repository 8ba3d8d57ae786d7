"""L L^H X = B, or U^H U X = B: two of SOLVE_TRIANGULAR in one launch, with the same bits."""

from cuinv.ops.declaration import eager_only
from cuinv.ops.methods import cpu_kernel_to_substitute, fused
from cuinv.ops.solve_triangular import SOLVE_TRIANGULAR
from cuinv.options import UPPER

CHOLESKY_SOLVE = eager_only(
    "cholesky_solve",
    {"L": "nn", "B": "nr"},
    SOLVE_TRIANGULAR.outputs,
    options=UPPER,
    factorisations=0,
    routes=fused() | {"cpu": cpu_kernel_to_substitute()},
)
