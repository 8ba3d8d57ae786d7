"""Matrices to invert, and the error of an inverse against one of higher precision."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from cuinv import dtypes

Array = NDArray[Any]


class Mismatch(Exception):
    """cuinv gave a wrong answer."""


def expect(holds: object, otherwise: str) -> None:
    if not holds:  # an assert would vanish under python -O
        raise Mismatch(otherwise)


def gaussian(count: int, n: int, dtype: str) -> Array:
    real, imaginary = np.random.default_rng(n).standard_normal((2, count, n, n))
    return np.asarray(real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def well_conditioned(count: int, n: int, dtype: str) -> Array:
    """Each needs its own order of pivots."""
    a = gaussian(count, n, in_double(dtype)) / (4 * np.sqrt(n)) + 3 * np.eye(n)
    order = np.random.default_rng(n).random((count, n, 1)).argsort(axis=1)
    return np.take_along_axis(a, order, axis=1).astype(dtype)


def verify(a: Array, x: Array, conditioned: bool = True) -> float:
    """The worst error as a fraction of that allowed, which must not be exceeded.

    A well-conditioned matrix is allowed a few roundings, and a half-precision one only the last.
    Any other is held to LAPACK's acceptance test.
    """
    n, case = a.shape[-1], f"{a.dtype} of shape {a.shape}"
    expect((x.shape, x.dtype) == (a.shape, a.dtype), f"{case} gave {x.dtype} of shape {x.shape}")
    wide = a.astype(in_double(a.dtype.name))
    inverse, correction = _precise_inverse(wide)
    errors = _norm(x.astype(wide.dtype) - inverse - correction) / _norm(inverse)
    if not conditioned:
        roundings = 15 * n * _norm(wide) * _norm(inverse)
    else:
        roundings = 0.55 if dtypes.FLOATING[a.dtype.name].is_half else 8 + 2 * np.sqrt(n)
    worst = float(np.max(errors / (roundings * float(ml_dtypes.finfo(a.dtype).eps))))
    expect(worst <= 1, f"{case} has {worst:.3g} times the error allowed")
    return worst


def _precise_inverse(a: Array) -> tuple[Array, Array]:
    """Two terms whose sum has some 20 bits more than float64, on any platform.

    The second is a step of Newton's method. In its residual the leading bits multiply exactly.
    """
    x = np.linalg.inv(a)
    x_high, a_high = _leading_bits(x), _leading_bits(a)
    residual = np.eye(a.shape[-1]) - x_high @ a_high - x_high @ (a - a_high) - (x - x_high) @ a
    return x, residual @ x


def _leading_bits(a: Array) -> Array:
    unit = np.exp2(np.ceil(np.log2(abs(a).max(axis=(-2, -1), keepdims=True))) - 20)
    return np.asarray(np.round(a / unit) * unit)


def _norm(a: Array) -> Array:
    return np.asarray(abs(a).sum(axis=-2).max(axis=-1))


def in_double(dtype: str) -> str:
    return "complex128" if "complex" in dtype else "float64"
