"""Equilibration by powers of two, from the array library's arithmetic."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cuinv.bridges.base import Bridge

_NO_EXPONENT = -(1 << 20)  # of zero: below any other, and safe to add


def equilibrating_exponents(bridge: "Bridge", a: Any) -> Any:
    """For each entry, the power that brings the largest in each row, then column, into [1, 2).

    Their transpose turns the inverse of the scaled matrix into that of `a`.
    """
    xp, sizes = bridge.namespace, largest_part(bridge, a)
    exponents = xp.where(sizes == 0, _NO_EXPONENT, xp.frexp(sizes)[1] - 1)

    def shifts(exponents: Any, axis: int) -> Any:
        largest = xp.amax(exponents, axis=axis, keepdims=True)
        return largest * (largest > _NO_EXPONENT // 2)  # a line of zeros is left as it is

    rows = shifts(exponents, -1)
    return -rows - shifts(exponents - rows, -2)


def times_power_of_two(bridge: "Bridge", a: Any, exponents: Any) -> Any:
    """As ldexp, which takes no complex numbers, and in torch can overflow where `a` would not."""
    xp, dtype = bridge.namespace, bridge.dtype(a)
    integer, bias, digits = (xp.int64, 1023, 52) if dtype.is_double else (xp.int32, 127, 23)
    for _ in range(3):  # these span the whole range
        step = xp.clip(exponents, 1 - bias, bias)
        bits = (step + xp.full_like(step, bias, dtype=integer)) << digits
        a, exponents = a * bits.view(bridge.library_dtype(dtype.real_part)), exponents - step
    return a


def largest_part(bridge: "Bridge", a: Any) -> Any:
    if bridge.dtype(a).is_complex:
        return bridge.namespace.maximum(abs(a.real), abs(a.imag))
    return abs(a)
