"""Given a row of as many pivots as A has rows, order[i] is the row of A that became row i."""

from cuinv.ops.declaration import Op, Output, int32
from cuinv.ops.methods import Method, cuda_kernel

ROW_ORDER = Op(
    "row_order",
    {"pivots": "mn"},
    [Output("order", "n", int32)],
    routes={
        "cpu": [Method("kernel", "a list at a time"), Method("lapack", "NumPy's indexing")],
        "cuda": [cuda_kernel(largest=None)],
    },
    derivative=None,
    can_be_forced=False,
)
