"""Equilibration by powers of two, from the array library's arithmetic."""

from cuinv.ops.algebra import Algebra
from cuinv.ops.declaration import Array

_NO_EXPONENT = -(1 << 20)  # zero's exponent, which is below any other and safe to add
_NARROW_SPREAD = 2  # where the symmetric exponents are this close, the units are hardly mixed


def equilibrating_exponents(m: Algebra, a: Array) -> Array:
    """Returns for each entry the exponent of the power of two that equilibrates the matrix.

    The scaling brings the largest entry of each row and of each column into [1, 2). The transposed
    exponents turn the inverse of the scaled matrix into the inverse of `a`.

    If the columns differ in scale, the largest entry of a row is an accident of the largest column.
    Scaling the rows by it would mislead the pivoting. The same holds with rows and columns
    exchanged. So the side whose largest entries have the smaller product is scaled first, since it
    gives the closer bound on the determinant. The columns win a tie, as they change no pivot.

    In a covariance that mixes units, neither side shows the units. So the rows are divided by the
    roots of the diagonal instead, if those are widely spread, and if they bound all the entries.
    A matrix whose columns give much the closer bound is far from symmetric, and is not treated so.
    """
    xp, sizes = m.xp, largest_part(m, a)
    exponents = xp.where(sizes == 0, _NO_EXPONENT, xp.frexp(sizes)[1] - 1)

    def of_lines(exponents: Array, axis: int) -> Array:
        largest = xp.amax(exponents, axis=axis, keepdims=True)
        return largest * (largest > _NO_EXPONENT // 2)  # a line of zeros is left as it is

    rows, columns = of_lines(exponents, -1), of_lines(exponents, -2)
    imbalance = (rows - columns.mT).sum(-2, keepdims=True)
    rows = xp.where(imbalance >= 0, of_lines(exponents - columns, -1), rows)

    diagonal = exponents.diagonal(0, -2, -1)[..., None]
    is_normal = diagonal >= (-1022 if m.arrays.dtype(a).is_double else -126)
    roots = xp.where(is_normal, diagonal // 2, _NO_EXPONENT)
    spread, excess = (
        xp.amax(x, axis=(-2, -1), keepdims=True)
        for x in (roots - roots.mT, exponents - roots - roots.mT)
    )
    by_roots = (spread > _NARROW_SPREAD) & (excess <= 1) & (imbalance <= a.shape[-1])
    rows = xp.where(by_roots, roots, rows)
    return -rows - of_lines(exponents - rows, -2)


def times_power_of_two(m: Algebra, a: Array, exponents: Array) -> Array:
    """Extends ldexp, which takes no complex numbers, and in torch can overflow early."""
    xp, dtype = m.xp, m.arrays.dtype(a)
    bias = 1023 if dtype.is_double else 127
    one = xp.ones_like(exponents, dtype=m.arrays.library_dtype(dtype.real_part))
    for _ in range(3):  # three steps span the whole range of exponents
        step = xp.clip(exponents, 1 - bias, bias)
        a, exponents = a * xp.ldexp(one, step), exponents - step
    return a


def largest_part(m: Algebra, a: Array) -> Array:
    return m.xp.maximum(abs(a.real), abs(a.imag)) if m.arrays.dtype(a).is_complex else abs(a)
