"""Keeps cuinv's rules for decompositions when the caller's own library does the work.

A matrix that is not finite where it is read, or that does not converge, gives NaN throughout. The
sign rule says that the largest entry of each eigenvector and right singular vector is real and
positive. Among entries that are equally large but for rounding, it takes the first.
"""

import cmath
import math
from collections.abc import Callable

from cuinv import dtypes
from cuinv.ops.algebra import Algebra
from cuinv.ops.declaration import Array, Values
from cuinv.ops.equilibration import largest_part

# Squared magnitudes within this many epsilons of the largest count as equal to it.
_SIGN_EPSILONS = 32
# A GPU's libraries square the entries, so the largest is kept under these.
_FOR_SQUARES = {False: 2.0**40, True: 2.0**450}
_LARGEST_SCALES = {False: 2.0**124, True: 2.0**1020}

Routine = Callable[[Array], Values]


def scale_of(m: Algebra, a: Array, ceiling: float | None = None) -> Array:
    """Returns for each matrix a power of two that brings its largest entry into [1, ceiling].

    The scale is NaN for a matrix that is not finite.
    """
    xp, is_double = m.xp, m.arrays.dtype(a).is_double
    limit = _LARGEST_SCALES[is_double]
    largest = xp.amax(largest_part(m, m.arrays.detach(a)), axis=(-2, -1), keepdims=True)
    largest = xp.clip(largest / 2, 1 / limit, limit) + largest * 0
    wanted = xp.clip(largest, 1, ceiling or _FOR_SQUARES[is_double])
    return xp.frexp(largest)[0] / largest / (xp.frexp(wanted)[0] / wanted)


def unit_scale(m: Algebra, a: Array) -> Array:
    """Returns for each matrix a power of two that brings its largest entry near 1.

    A matrix of zeros gets 1. The scale has a derivative of zero without being detached, since a
    batched gradient cannot be detached.
    """
    xp, limit = m.xp, math.log2(_LARGEST_SCALES[m.arrays.dtype(a).is_double])
    largest = xp.amax(largest_part(m, a), axis=(-2, -1), keepdims=True)
    return xp.exp2(-xp.clip(xp.floor(xp.log2(xp.where(largest > 0, largest, 1))), -limit, limit))


def guarded(
    m: Algebra, routine: Routine, a: Array, ceiling: float | None = None
) -> tuple[Values, Array]:
    """Scales the matrices, runs the routine, and returns its results and the scales.

    The results are in working precision. A scale is NaN where the results mean nothing.
    """
    xp, a = m.xp, m.arrays.as_dtype(a, m.arrays.dtype(a).working)
    scale = scale_of(m, a, ceiling)
    results, converged = _attempt(m, routine, xp.where(scale > 0, a * scale, 0))
    return results, scale if converged is None else xp.where(converged, scale, math.nan)


def unless_invalid(matrices: Array, scale: Array) -> Array:
    return matrices * (scale / scale)


def _attempt(m: Algebra, routine: Routine, a: Array) -> tuple[Values, Array | None]:
    """Returns the routine's results, and a mask of the matrices that converged or None for all.

    A library fails a whole batch for one matrix, so a failed batch is halved. CuPy also has a surer
    method for a single matrix. A matrix that fails in single precision is tried again in double.
    """
    xp, arrays, dtype = m.xp, m.arrays, m.arrays.dtype(a)
    if (results := _try(m, routine, a)) is not None:
        return results, None
    if a.ndim > 2:
        flat = a.reshape(-1, *a.shape[-2:])
        middle = len(flat) // 2
        parts = [flat[:middle], flat[middle:]] if middle else [flat[0]]
        found = []
        for part in parts:
            results, mask = _attempt(m, routine, part)
            own = [*results, xp.ones_like(part[..., :1, :1], dtype=bool) if mask is None else mask]
            found.append(own if middle else [x[None] for x in own])
        whole = [xp.concatenate(xs) for xs in zip(*found, strict=True)]
        *results, mask = (x.reshape(*a.shape[:-2], *x.shape[1:]) for x in whole)
        return results, mask
    wide = dtypes.promote([dtype, dtypes.float64])
    if wide is not dtype and (results := _try(m, routine, arrays.cast(a, wide))) is not None:
        types = [dtype.complex if arrays.dtype(x).is_complex else dtype.real_part for x in results]
        return [*map(arrays.cast, results, types)], None
    return routine(xp.zeros_like(a)), xp.zeros_like(a[:1, :1], dtype=bool)


def _try(m: Algebra, routine: Routine, a: Array) -> Values | None:
    try:
        results = tuple(routine(a))
    except m.xp.linalg.LinAlgError:
        return None
    return results if all(cmath.isfinite(x.sum().item()) for x in results) else None


def phases(m: Algebra, vectors: Array) -> tuple[Array, Array]:
    """Returns a mask of each column's entry that the sign rule picks, and that entry's phase."""
    xp, sizes = m.xp, abs(vectors)
    least = 1 - _SIGN_EPSILONS / 2 * m.arrays.dtype(vectors).epsilon
    rows = m.arrays.arange(vectors.shape[-2], vectors)[:, None]
    is_large = sizes >= least * xp.amax(sizes, axis=-2, keepdims=True)
    chosen = rows == xp.amin(xp.where(is_large, rows, len(rows)), axis=-2, keepdims=True)
    entries = xp.where(chosen, vectors, 0).sum(-2, keepdims=True)
    return chosen, entries / abs(entries)


def by_the_sign_rule(m: Algebra, vectors: Array) -> tuple[Array, Array]:
    """Returns the columns as the sign rule wants them, and the phase that each was divided by."""
    chosen, phase = phases(m, vectors)
    turned = vectors * m.conjugate(phase)
    if m.arrays.dtype(vectors).is_complex:
        turned = m.xp.where(chosen, turned.real, turned)
    return turned, phase
