"""A = P L U, as three matrices: LU_FACTOR and its unpacking, in one launch."""

from dataclasses import replace

from cuinv.ops.declaration import Output, eager_only
from cuinv.ops.methods import cpu_kernel_for_lu, cuda_kernels_to_factor

PLU = eager_only(
    "plu",
    {"A": "mn"},
    [Output("P", "mm", is_constant=True), Output("L", "mk"), Output("U", "kn")],
    routes={"cpu": cpu_kernel_for_lu(), "cuda": cuda_kernels_to_factor()},
)

LU_UNPIVOTED = replace(PLU, name="lu_unpivoted", outputs=PLU.outputs[1:])
