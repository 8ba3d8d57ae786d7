"""What every kernel of the inverse is held to, in single and double precision."""

from cuinv.dtypes import DType

SPILLED_BYTES = 64


def ratio(dtype: DType, n: int) -> float:
    """The most modelled time, over the limit."""
    if n > 32:
        return 3.5 if n % 32 else 2.1
    if dtype.is_complex:
        return 1.4 if n <= 16 else 2.0
    return 1.2 if n <= 16 else 1.5
