"""Products of matrices and vectors. The array library computes all but those of small matrices."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from cuinv import dtypes
from cuinv.bridges.base import type_name
from cuinv.bridges.shortcuts import with_shortcuts
from cuinv.errors import DTypeError, ShapeError
from cuinv.linalg import axes, chains, direct, integers
from cuinv.linalg.call import Call
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.integers import IntegerCall
from cuinv.linalg.public import MATRICES, public
from cuinv.ops.matmul import MATMUL
from cuinv.wrappers import is_compiling

# Measured on one core, the kernel beats the BLAS of NumPy and of torch up to this size.
_LARGEST_SMALL = 16
# On a CPU it also beats torch's for real matrices up to these limits, unless they have few rows.
_LARGEST_MEDIUM, _MOST_MULTIPLICATIONS = 128, 64**3


def _suit_the_kernel(a: Any, b: Any, folds_batches: bool) -> bool:
    """A library that folds a batch and one matrix into one long product beats the kernel there."""
    if a.ndim < 2 or b.ndim < 2 or (folds_batches and a.ndim > b.ndim == 2):
        return False
    return _suits(a, *b.shape[-2:])


def _suits(a: Any, n: int, p: int) -> bool:
    """Says whether the kernel should multiply these matrices by n x p ones."""
    m = a.shape[-2]
    if m <= _LARGEST_SMALL:
        return bool(n <= _LARGEST_SMALL and p <= _LARGEST_SMALL)
    if not getattr(a, "is_cpu", False) or is_compiling():  # each limit would bind a dynamic size
        return False
    is_medium = m * n * p <= _MOST_MULTIPLICATIONS and max(m, n, p) <= _LARGEST_MEDIUM
    return bool(is_medium and a.is_floating_point() and a.itemsize >= 4)


def _is_small(a: Any) -> bool:
    return bool(a.ndim > 1 and _suits(a, a.shape[-1], a.shape[-1]))


@public(MATMUL, when=_is_small, keeps_integers=True, input=MATRICES, other=MATRICES)
def matmul(input: Operand[Array], other: Operand[Array], *, out: Array | None = None) -> Array:
    """Compute the matrix product `input @ other`.

    cuinv's kernel multiplies floating matrices of up to 16 rows and columns, and real CPU tensors
    up to about 64. The array's own library computes all other products, and also the product of a
    batch of tensors with one matrix.

    Args:
        input: Matrices of shape `(*, m, n)`, or one vector of length n.
        other: Matrices of shape `(*, n, p)`, or one vector of length n. The two batches broadcast.
        out: An array to write the result into.

    Returns:
        An array of shape `(*, m, p)`. It lacks the axis m if `input` is a vector, and the axis p if
        `other` is a vector. Integer operands give an integer result.

    Raises:
        ShapeError, DTypeError: An argument has the wrong shape or type.

    Example:
        >>> cuinv.matmul(np.array([[1, 2], [3, 4]]), np.array([1, 1]))
        array([3, 7])
    """
    if out is None and (found := _plain_matmul(input, other)) is not None:
        return cast(Array, found)
    with integers.call_of("matmul", input=input, other=other) as call:
        a, b = call.operands
        _check_sides(call, "input and other", a, b)
        return call.finish(_product(call, a, b, last=True), out)


@public(MATMUL, when=_is_small, keeps_integers=True)
def multi_dot(tensors: Sequence[Operand[Array]], *, out: Array | None = None) -> Array:
    """Multiply a chain of matrices, in the order that takes the fewest multiplications.

    Args:
        tensors: A list or tuple of two or more matrices, with no batch axes. The first and the last
            may be vectors.
        out: An array to write the result into.

    Returns:
        The product of the whole chain.

    Raises:
        ShapeError, DTypeError: An argument has the wrong shape or type.

    Example:
        >>> cuinv.multi_dot([np.ones(2), np.ones((2, 3)), np.ones((3, 2))])
        array([6., 6.])
    """
    label = "cuinv.multi_dot: tensors"
    if not isinstance(tensors, (list, tuple)):
        raise DTypeError(f"{label} must be a list or tuple of arrays, got {type_name(tensors)}")
    if len(tensors) < 2:
        raise ShapeError(f"{label} must hold at least 2 arrays, got {len(tensors)}")
    is_torchs = out is None and direct.is_plain(*tensors) and not all(map(_is_small, tensors))
    if is_torchs and (found := direct.call("multi_dot", tensors)) is not None:
        return cast(Array, found)
    return cast(Array, _multi_dot(*tensors, out=out))


@with_shortcuts
def _multi_dot(*tensors: Any, out: Any) -> Any:
    """A shortcut does not look inside a list, so here each array is an argument."""
    label = "cuinv.multi_dot: tensors"
    operands = {f"tensors[{i}]": tensor for i, tensor in enumerate(tensors)}
    with integers.call_of("multi_dot", **operands) as call:
        chain = call.operands
        for i, a in enumerate(chain):
            if a.ndim != 2 and not (a.ndim == 1 and i in (0, len(chain) - 1)):
                raise ShapeError(f"{label}[{i}] must be one matrix, got shape {tuple(a.shape)}")
            if i:
                _check_sides(call, f"tensors[{i - 1}] and tensors[{i}]", chain[i - 1], a)
        widened = [call.widened(a) for a in chain]
        return call.finish(chains.product(widened, partial(_product, call)), out)


@public(None)
def vecdot(
    x: Operand[Array], y: Operand[Array], *, dim: int = -1, out: Array | None = None
) -> Array:
    """Compute the dot products of vectors, as the sum of `conj(x) * y` along one axis.

    Args:
        x: The first vectors, which are conjugated.
        y: The second vectors. `x` and `y` broadcast with each other.
        dim: The axis of the broadcast shape to sum along.
        out: An array to write the result into.

    Returns:
        An array of the broadcast shape, without the axis `dim`.

    Raises:
        ShapeError, DTypeError: An argument has the wrong shape or type.

    Example:
        >>> cuinv.vecdot(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1.0, 1.0]))
        array([3., 7.])
    """
    if out is None and (found := _plain_pair("vecdot", x, y, dim)) is not None:
        return cast(Array, found)
    with integers.call_of("vecdot", x=x, y=y) as call:
        xp, (a, b) = call.xp, [call.widened(a) for a in call.operands]
        shape = axes.broadcast(call.label("x and y"), a.shape, b.shape) or (1,)
        (axis,) = axes.named(call.label("dim"), dim, len(shape), 1)
        a, b = [v if v.shape == shape else xp.broadcast_to(v, shape) for v in (a, b)]
        if isinstance(call, IntegerCall) or not hasattr(xp.linalg, "vecdot"):  # CuPy has none
            return call.finish((a.conj() * b).sum(axis), out)
        with call.bridge.library_scope(a):
            return call.finish(xp.linalg.vecdot(a, b, axis=axis), out)


@public(None)
def cross(
    input: Operand[Array], other: Operand[Array], *, dim: int = -1, out: Array | None = None
) -> Array:
    """Compute the cross products of vectors of length 3.

    Args:
        input: The first vectors.
        other: The second vectors, in an array with as many axes as `input`.
        dim: The axis along which the vectors lie. Its length must be 3. The other axes broadcast.
        out: An array to write the result into.

    Returns:
        An array of the broadcast shape.

    Raises:
        ShapeError, DTypeError: An argument has the wrong shape or type.

    Example:
        >>> cuinv.cross(np.array([1, 0, 0]), np.array([0, 1, 0]))
        array([0, 0, 1])
    """
    if out is None and (found := _plain_pair("cross", input, other, dim)) is not None:
        return cast(Array, found)
    with integers.call_of("cross", input=input, other=other) as call:
        label, (a, b) = call.label("input and other"), [call.widened(a) for a in call.operands]
        (axis,) = axes.named(call.label("dim"), dim, a.ndim, 1)
        if a.ndim != b.ndim or a.shape[axis] != 3 or b.shape[axis] != 3:
            raise ShapeError(
                f"{label} must have as many dimensions, and length 3 along dim {dim}, got shapes "
                f"{tuple(a.shape)} and {tuple(b.shape)}"
            )
        axes.broadcast(label, a.shape, b.shape)
        return call.finish(call.xp.linalg.cross(a, b, axis=axis), out)


def _plain_matmul(a: Any, b: Any) -> Any:
    """Returns the library's own product, or None if the call needs the checks or the kernel."""
    if direct.are_ndarrays(a, b) and not _suit_the_kernel(a, b, folds_batches=False):
        return direct.call_numpy(np.matmul, a, b)
    if direct.is_plain(a, b) and not _suit_the_kernel(a, b, folds_batches=True):
        return direct.call("matmul", a, b)
    return None


def _plain_pair(name: str, a: Any, b: Any, dim: object) -> Any:
    """Returns the library's own `vecdot` or `cross`, or None if the call needs the checks."""
    # NumPy counts an axis in each operand, which is torch's meaning only if they have equal ranks.
    if direct.are_ndarrays(a, b) and a.ndim == b.ndim and type(dim) is int:
        return direct.call_numpy(getattr(np.linalg, name), a, b, axis=dim)
    return direct.call(name, a, b, dim=dim) if direct.is_plain(a, b) else None


def _check_sides(call: Call, names: str, a: Any, b: Any) -> None:
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ShapeError(
            f"{call.label(names)} must have as many columns in the first as rows in the second, "
            f"got shapes {tuple(a.shape)} and {tuple(b.shape)}"
        )


def _product(call: Call, a: Any, b: Any, last: bool = False) -> Any:
    batch = axes.broadcast(call.label("input and other"), a.shape[:-2], b.shape[:-2], "batches")
    bridge, is_floating = call.bridge, not isinstance(call, IntegerCall)
    if is_floating and _suit_the_kernel(a, b, bridge.folds_batches):
        a, b = call.widened(a), call.widened(b)
        if a.shape[:-2] != b.shape[:-2]:
            a, b = [call.xp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b)]
        return call.product(a, b)
    # A library that sums half precision in single is far faster without a wider copy.
    may_stay_half = last and is_floating and bridge.sums_half_in_single
    if not (may_stay_half and call.dtype in (dtypes.float16, dtypes.bfloat16)):
        a, b = call.widened(a), call.widened(b)
    with bridge.library_scope(a):
        return call.xp.matmul(a, b)
