"""op(A) X = B, by LU with partial pivoting."""

from functools import partial

from cuinv.ops import torch_routines, vendors
from cuinv.ops.declaration import INFO, Op, Output
from cuinv.ops.failures import Failure, zero_pivot
from cuinv.ops.methods import cpu_kernel, cuda_kernels_to_factor, lapack
from cuinv.ops.systems import SystemDerivative
from cuinv.options import ADJOINT

DERIVATIVE = SystemDerivative("solve", is_masked=True)
DIAGNOSIS = partial(zero_pivot, quiet="cuinv.solve_ex")

SOLVE = Op(
    "solve",
    {"A": "nn", "B": "nr"},
    [Output("result", "nr"), INFO],
    options=ADJOINT,
    failure=Failure(DIAGNOSIS, "cuinv.solve_ex, without check_errors"),
    routes=torch_routines.add(
        torch_routines.solve,
        {
            "cpu": [*cpu_kernel(), lapack("getrf and getrs")],
            "cuda": [*cuda_kernels_to_factor(), *vendors.by_lu(" and cuBLAS's trsm")],
        },
    ),
    derivative=DERIVATIVE,
)
