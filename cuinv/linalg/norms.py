"""Norms of vectors and of matrices."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, Literal, cast

import numpy as np

from cuinv import dtypes
from cuinv.bridges.shortcuts import with_shortcuts
from cuinv.errors import ArgumentError, DTypeError, ShapeError
from cuinv.linalg import arguments, axes, direct, p_norms
from cuinv.linalg.call import Call
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.p_norms import Axes
from cuinv.linalg.public import MATRICES, public
from cuinv.ops.frobenius import FROBENIUS
from cuinv.ops.svd import SVD
from cuinv.ops.svdvals import SVDVALS

_BY_SINGULAR_VALUES = "nuc", 2, -2
_OF_MATRICES = *_BY_SINGULAR_VALUES, "fro", 1, -1, math.inf, -math.inf
# Beyond this many entries the checks cost little, and a quick try that failed would cost more.
_MOST_ENTRIES = 1 << 14


def _matrices_take_kernel(x: Any) -> bool:
    """A vector counts too, so that `explain` goes on to refuse it."""
    return x.ndim < 2 or p_norms.takes_kernel(x, (-2, -1))


@public(FROBENIUS, when=p_norms.takes_kernel)
def vector_norm(
    input: Operand[Array],
    ord: float = 2,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """Compute the p-norm of each vector.

    If the norm fits in the dtype, neither it nor its gradient overflows or underflows on the way.
    The gradient at a vector of zeros is zero.

    Args:
        input: An array of any shape.
        ord: The order p, which may be any real number. inf gives the largest magnitude, -inf gives
            the smallest, and 0 counts the entries that are not zero.
        dim: The axis, or the axes that together make one vector. The default is all axes.
        keepdim: Whether the axes in `dim` stay in the result, with length 1.
        dtype: The dtype to compute in, from the array's own library. It must be able to hold every
            value of `input`.
        out: An array to write the result into.

    Returns:
        A real array with one norm for each vector.

    Raises:
        ShapeError: `dim` does not name different axes of `input`, or the vectors are empty and
            `ord` is negative or inf.
        DTypeError: An argument has the wrong type.

    Example:
        >>> cuinv.vector_norm(np.array([[3.0, 4.0], [3e200, 4e200]]), dim=1)
        array([5.e+000, 5.e+200])
    """
    if (
        dtype is out is None
        and (found := _of_plain("vector_norm", input, ord, dim, keepdim)) is not None
    ):
        return cast(Array, found)
    with Call("vector_norm", input=input) as call:
        return call.finish(_of_vectors(call, _in_dtype(call, dtype), ord, dim, keepdim), out)


@public(FROBENIUS, when=_matrices_take_kernel, input=MATRICES)
def matrix_norm(
    input: Operand[Array],
    ord: float | Literal["fro", "nuc"] = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """Compute a norm of each matrix.

    Args:
        input: An array with at least two axes.
        ord: Which norm to compute. `"fro"` is the 2-norm of all the entries, and is correct at any
            scale. `"nuc"` is the sum of the singular values. 2 is the largest singular value. 1 is
            the largest sum of magnitudes in a column, and inf is the largest in a row. -2, -1 and
            -inf take the smallest in place of the largest.
        dim: The axis of the rows and the axis of the columns.
        keepdim: Whether the axes in `dim` stay in the result, with length 1.
        dtype: The dtype to compute in, as for `vector_norm`.
        out: An array to write the result into.

    Returns:
        A real array with one norm for each matrix. A matrix that holds NaN or infinity gives NaN,
        unless `ord` is ±1 or ±inf.

    Raises:
        ShapeError: `dim` does not name two different axes of `input`, or `ord` is negative and
            there are no values to take the smallest of.
        DTypeError, ValueError: Another argument has the wrong type or value.

    Example:
        >>> cuinv.matrix_norm(np.array([[[3.0, 0.0], [0.0, -4.0]]]), "nuc")
        array([7.])
    """
    if (
        dtype is out is None
        and (found := _of_plain("matrix_norm", input, ord, dim, keepdim)) is not None
    ):
        return cast(Array, found)
    with Call("matrix_norm", input=input) as call:
        return call.finish(_of_matrices(call, _in_dtype(call, dtype), ord, dim, keepdim), out)


@public(FROBENIUS, when=p_norms.takes_kernel)
def norm(
    input: Operand[Array],
    ord: float | Literal["fro", "nuc"] | None = None,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """Compute `vector_norm` over one axis, or `matrix_norm` over two axes.

    Args:
        input: An array of any shape.
        ord: Which norm to compute, as for those functions. The default is the 2-norm of the
            entries.
        dim: One axis, or two axes. The default is all axes. With that default, `input` must have
            one or two axes if `ord` is given.
        keepdim: Whether the axes in `dim` stay in the result, with length 1.
        dtype: The dtype to compute in, as for `vector_norm`.
        out: An array to write the result into.

    Returns:
        A real array with one norm for each vector or matrix.

    Example:
        >>> cuinv.norm(np.array([[3.0, 0.0], [0.0, -4.0]]), 2), cuinv.norm(np.array([3.0, -4.0]))
        (array(4.), array(5.))
    """
    if dtype is out is None and (found := _of_plain("norm", input, ord, dim, keepdim)) is not None:
        return cast(Array, found)
    with Call("norm", input=input) as call:
        a = _in_dtype(call, dtype)
        count = a.ndim if dim is None else len(dim) if isinstance(dim, (tuple, list)) else 1
        if count not in (1, 2) and not (ord is None and dim is None):
            raise ShapeError(f"cuinv.norm: the norm must be over 1 or 2 dimensions, got {count}")
        if ord is None or (count == 1 and not isinstance(ord, str)):
            result = _of_vectors(call, a, 2 if ord is None else ord, dim, keepdim)
        else:
            result = _of_matrices(call, a, ord, (0, 1) if dim is None else dim, keepdim)
        return call.finish(result, out)


def _of_plain(function: str, x: Any, ord: Any, dim: Any, keepdim: Any) -> Any:
    """Returns the library's own norms, or None if the call needs checks, rescaling or a kernel."""
    if type(ord) not in (int, float, str, type(None)):
        return None
    if direct.are_ndarrays(x) and 0 < x.size <= _MOST_ENTRIES:
        return _of_ndarray(function, x, ord, dim, keepdim)
    return _of_tensor(function, x, ord, dim, keepdim) if direct.is_plain(x) and x.numel() else None


def _of_ndarray(function: str, x: Any, ord: Any, dim: Any, keepdim: Any) -> Any:
    """Each function's default is the 2-norm of the entries, as it is for NumPy's `norm`."""
    if function == "matrix_norm":
        is_default = ord == "fro" and type(dim) is tuple and [*map(type, dim)] == [int, int]
    else:
        is_default = ord == (None if function == "norm" else 2) and type(dim) in (int, type(None))
    if not (is_default and type(keepdim) is bool) or p_norms.takes_kernel(x, dim):
        return None
    norms = direct.call_numpy(np.linalg.norm, x, None, dim, keepdim)
    return norms if norms is not None and p_norms.needs_no_scale(norms) else None


def _of_tensor(function: str, x: Any, ord: Any, dim: Any, keepdim: Any) -> Any:
    is_of_matrices = function == "matrix_norm"
    if function == "norm":
        dim = (0, 1) if dim is None and x.ndim == 2 else dim
        is_of_matrices = isinstance(dim, (tuple, list)) and len(dim) == 2
    if is_of_matrices and ord in _BY_SINGULAR_VALUES:
        if keepdim is not False:
            return None
        values = _singular_values_of_tensor(function, x, dim)
        return values.sum(-1) if ord == "nuc" else values.amax(-1) if ord > 0 else values.amin(-1)
    if not x.is_cpu:
        return None
    if ord in (1, math.inf, -math.inf) or (is_of_matrices and ord == -1):
        return direct.call(function, x, ord, dim, keepdim)
    # torch's second derivative of a complex 2-norm fails at an entry of zero.
    if ord not in (None, "fro", 2) or (x.requires_grad and x.is_complex()):
        return None
    if not direct.is_readable(x) or p_norms.takes_kernel(x, dim):
        return None
    norms = direct.call(function, x, ord, dim, keepdim)
    return norms if norms is not None and p_norms.needs_no_scale(norms) else None


@with_shortcuts
def _singular_values_of_tensor(function: str, x: Any, dim: object) -> Any:
    """This part of a norm only checks and launches, so it can have a shortcut."""
    with Call(function, input=x) as call:
        return _singular_values(call, x, _axes_of_matrices(call, x, dim))


def _in_dtype(call: Call, dtype: Any) -> Any:
    """Returns the operand in working precision. A `dtype` overrules the precision policy."""
    (a,) = call.operands
    if dtype is not None:
        name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype)
        own, wanted = call.bridge.dtype(a), dtypes.FLOATING.get(name.removeprefix("torch."))
        is_alike = wanted is not None and wanted.is_complex == own.is_complex
        if wanted is None or not is_alike or dtypes.promote([own, wanted]) is not wanted:
            raise DTypeError(
                f"{call.label('dtype')} must be {own.name} or a wider one of its kind, got {dtype}"
            )
        call.dtype = wanted
    return call.widened(a)


def _of_vectors(call: Call, x: Any, ord: object, dim: object, keepdim: object) -> Any:
    p, shape = arguments.real(call.label("ord"), ord), x.shape
    x = x if x.ndim else x[None]
    over = () if dim is None else axes.named(call.label("dim"), dim, x.ndim)
    over = over or tuple(range(x.ndim))
    if p < 0 or p == math.inf:
        _require_entries(call, ord, x, over)
    return _shaped(call, p_norms.norm(call, x, p, over), shape, over, keepdim)


def _of_matrices(call: Call, a: Any, ord: Any, dim: object, keepdim: object) -> Any:
    if not isinstance(ord, (str, numbers.Real)) or ord not in _OF_MATRICES:
        raise ArgumentError(
            f"{call.label('ord')} must be ±1, ±2, ±inf, 'fro' or 'nuc', got {ord!r}"
        )
    over = _axes_of_matrices(call, a, dim)
    if ord == "fro":
        return _shaped(call, p_norms.norm(call, a, 2, over, math.nan), a.shape, over, keepdim)
    if ord in _BY_SINGULAR_VALUES:
        values, axis, needed = _singular_values(call, a, over), -1, over
    else:
        summed, axis = over if ord in (1, -1) else over[::-1]
        values, needed = p_norms.norm(call, a, 1, (summed,)), (axis,)
    if ord in (-1, -2, -math.inf):
        _require_entries(call, ord, a, needed)
        result = call.xp.amin(values, axis)
    else:
        is_sum = ord == "nuc" or not values.shape[axis]
        result = values.sum(axis) if is_sum else call.xp.amax(values, axis)
    return _shaped(call, result, a.shape, over, keepdim)


def _axes_of_matrices(call: Call, a: Any, dim: object) -> Axes:
    arguments.require_matrices(call.label("input"), a)
    return axes.named(call.label("dim"), dim, a.ndim, 2)


def _singular_values(call: Call, a: Any, over: Axes) -> Any:
    """Finds the singular vectors too if a backward pass may come, since it needs them."""
    if over != (a.ndim - 2, a.ndim - 1):
        a = call.xp.moveaxis(a, over, (-2, -1))
    return call.run(SVD, a)[1] if call.bridge.needs_gradient(a) else call.run(SVDVALS, a)[0]


def _require_entries(call: Call, ord: object, a: Any, over: Axes) -> None:
    if any(a.shape[axis] == 0 for axis in over):
        raise ShapeError(
            f"{call.label('input')} must not be empty along dim for ord={ord}, "
            f"got shape {tuple(a.shape)}"
        )


def _shaped(call: Call, norms: Any, shape: Sequence[int], over: Axes, keepdim: object) -> Any:
    if call.flag("keepdim", keepdim):
        return norms.reshape([1 if axis in over else size for axis, size in enumerate(shape)])
    return norms.reshape([size for axis, size in enumerate(shape) if axis not in over])
