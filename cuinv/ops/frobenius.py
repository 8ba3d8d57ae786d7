"""The Frobenius norm, at any scale. A vector counts as a matrix of one row."""

from cuinv.ops.declaration import Output, eager_only, real_by_policy
from cuinv.ops.methods import Method

FROBENIUS = eager_only(
    "frobenius",
    {"A": "mn"},
    [Output("norm", "", real_by_policy)],
    scalars=["the norm of a matrix that holds infinity, but no NaN"],
    routes={"cpu": [Method("kernel", "SIMD vectors within one matrix")]},
    factorisations=0,
)
