"""Accepts the arrays that cuinv serves better than NumPy, in the precision that NumPy would use."""

from typing import Any

import numpy as np

from cuinv.backends import selection
from cuinv.imported import class_in, modules

# NumPy's results for these are plain arrays. Any other type may want its own.
PLAIN = frozenset({np.ndarray, np.memmap, list, tuple})

# The limits on a matrix's shorter side on the CPU: for LU and Cholesky, and for the other
# decompositions. The kernels that factor go on to 512, but they give a matrix one thread, and NumPy
# may have many.
FACTORS, SPECTRA = 256, 128
_LONGEST = 4096

_OUR_BACKENDS = () if selection.why_missing("cpu", "kernel") else (None, "kernel")
_FLOAT64, _COMPLEX128 = np.dtype("d"), np.dtype("D")
_DOUBLE: dict[str, Any] = dict.fromkeys("fd?" + np.typecodes["AllInteger"], _FLOAT64)
_DOUBLE |= dict.fromkeys("FD", _COMPLEX128)
_SINGLE = {"d": np.dtype("f"), "D": np.dtype("F")}


class Declined(ValueError):
    """The call is not one of the plain cases."""


def is_on_gpu(value: object) -> bool:
    return isinstance(value, class_in(modules.cupy, "ndarray"))


def as_array(a: Any) -> Any:
    """Returns `a` as a plain NumPy array or a CuPy array, and declines any other kind of array."""
    if type(a) is np.ndarray or is_on_gpu(a):
        return a
    if type(a) not in PLAIN:
        raise Declined(f"cuinv.numpy cannot take a {type(a).__name__} here")
    return np.asarray(a)


def operand(a: Any, largest: int | None = None) -> tuple[Any, bool]:
    """Returns the array to compute with, and whether to round its results to single precision.

    On the CPU it is declined if the shorter side of its matrices is above `largest`.
    """
    if type(a) is not np.ndarray and is_on_gpu(a := as_array(a)):
        if a.dtype.char not in _DOUBLE:
            raise Declined(f"cuinv.numpy cannot take {a.dtype}")
        return a, False
    if largest and not is_ours(a, largest):
        raise Declined
    if (dtype := a.dtype) is _FLOAT64 or dtype is _COMPLEX128:
        return a, False
    if (letter := dtype.char) not in _DOUBLE:
        raise Declined(f"cuinv.numpy cannot take {dtype}")
    return a.astype(_DOUBLE[letter], copy=False), letter in "fF"


def is_ours(a: Any, largest: int) -> bool:
    """Returns whether a NumPy array should go to cuinv's kernels."""
    shape = a.shape
    if len(shape) < 2 or 0 in shape or selection.forced.value not in _OUR_BACKENDS:
        return False
    m, n = shape[-2], shape[-1]
    return bool((m <= largest and n <= _LONGEST) or (n <= largest and m <= _LONGEST))


def as_matrices(b: Any, a: Any) -> Any:
    """Reshapes `b` so that cuinv reads it as matrices.

    NumPy takes `b` for a vector only if it has one axis. cuinv follows torch, which also takes `b`
    for vectors if it has one axis fewer than `a`.
    """
    if b.ndim == 0:
        raise Declined("b must have at least one axis")
    b = b[:, None] if b.ndim == 1 else b
    return b[None] if b.ndim == a.ndim - 1 else b


def rounded(result: Any, is_single: bool) -> Any:
    return result.astype(_SINGLE[result.dtype.char]) if is_single else result


def number(result: Any, is_single: bool) -> Any:
    """Rounds as `rounded` does, and turns a NumPy array with no axes into a scalar.

    A CuPy array stays on its device.
    """
    return (rounded(result, True) if is_single else result)[()]
