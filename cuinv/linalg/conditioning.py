"""Condition numbers, ranks and pseudo-inverses."""

import math
import numbers
from typing import Any, Literal, cast

from cuinv import options
from cuinv.bridges import shortcuts
from cuinv.dtypes import DType
from cuinv.errors import ArgumentError, DTypeError
from cuinv.imported import modules
from cuinv.linalg import arguments, axes, direct, out_rules, p_norms
from cuinv.linalg.call import Call
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.public import MATRICES, NUMBERS, public
from cuinv.ops import spectral
from cuinv.ops.cond import COND
from cuinv.ops.inv import INV
from cuinv.ops.pinv import PINV, PINV_BY_NUMBERS
from cuinv.ops.svd import SVD
from cuinv.ops.svdvals import MATRIX_RANK, SPECTRAL_COND, SVDVALS, count_above

_OF_ANY_SHAPE: tuple[object, ...] = None, 2, -2
_BY_SINGULAR_VALUES = *_OF_ANY_SHAPE, "nuc"
_NORMS = *_BY_SINGULAR_VALUES, 1, -1, math.inf, -math.inf, "fro"
_MATRIX = -2, -1
_NOT_AN_ARRAY = type(None), numbers.Real
_Named = tuple[str, object]  # an argument, with its name for errors
_LARGEST_SINGLE = 2.0**128 - 2.0**104

# Entries are scaled to below this, which leaves room for a norm's sums. A lower ceiling would lose
# small entries. The key is whether the precision is double.
_CEILINGS = {False: 2.0**100, True: 2.0**996}


@public(SVDVALS, input=MATRICES)
def cond(
    input: Operand[Array],
    p: float | Literal["fro", "nuc"] | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Compute the condition number of each matrix, which is its norm times its inverse's norm.

    Args:
        input: Matrices of shape `(*, m, n)`. They must be square unless `p` is None, 2 or -2.
        p: The norm, as `matrix_norm` defines it. It is one of 2, -2, 1, -1, inf, -inf, `"fro"` and
            `"nuc"`. None means 2.
        out: An array to write the result into.

    Returns:
        A real array of shape `(*)`, with the precision of `input`. As in NumPy, a matrix that is
        found to be singular gives infinity, and a matrix that holds NaN gives NaN. A matrix with no
        entries gives 0.

    Raises:
        ValueError: `p` is not one of the norms above.
        ShapeError, DTypeError: An argument has the wrong shape or type.

    Example:
        >>> cuinv.cond(np.array([[[2.0, 0.0], [0.0, 8.0]], [[0.0, 0.0], [0.0, 0.0]]]), 1)
        array([ 4., inf])
    """
    if not isinstance(p, (type(None), str, numbers.Real)) or p not in _NORMS:
        raise ArgumentError(f"cuinv.cond: p must be None, ±1, ±2, ±inf, 'fro' or 'nuc', got {p!r}")
    if out is None and direct.is_plain(input) and (plain := _unguarded(input, p)) is not None:
        return cast(Array, plain)
    with Call("cond", input=input) as call:
        a, by_svd = call.matrices(square=p not in _OF_ANY_SHAPE), p in _BY_SINGULAR_VALUES
        if call.fuses(fused := SPECTRAL_COND if by_svd else COND, a):
            norm = 2.0 if p is None else 0.0 if isinstance(p, str) else float(p)
            (result,) = call.run(fused, a, scalars=(norm,), last=True)
            return call.finish(result, out, out_rules.LENIENT)
        a, xp = call.widened(a), call.xp
        if 0 in a.shape:
            return call.finish(xp.sum(abs(a), axis=_MATRIX), out, out_rules.LENIENT)

        finite = _each(xp, xp.isfinite(a))
        sound = call.bridge.row_major(xp.where(finite, a, call.identity(a)))  # for the sums' order
        sound = sound * spectral.scale_of(call, sound, _CEILINGS[call.dtype.is_double])
        method = _by_singular_values if by_svd else _by_inverse
        result, found = method(call, sound, p)
        result = xp.where(found & finite[..., 0, 0], result, math.inf)
        result = xp.where(_each(xp, a == a)[..., 0, 0], result, math.nan)
        return call.finish(result, out, out_rules.LENIENT)


def _unguarded(x: Any, p: Any) -> Any:
    """Serves a plain tensor that needs a gradient, unless a matrix needs a mask or a scale."""
    torch = modules.torch
    is_tracked = x.requires_grad and torch.is_grad_enabled()
    if not (is_tracked and x.numel() and direct.is_readable(x)):
        return None
    shortcuts.forgo()
    found = _values_or_inverse(x, p)
    if p in _BY_SINGULAR_VALUES:
        return _from_values(found, p) if p_norms.needs_no_scale(found) else None
    own, other = _sums(torch, x.contiguous(), p), _sums(torch, found, p)
    # A matrix has no tiny sum unless its inverse has a huge one.
    if not p_norms.needs_no_scale(own.detach() + other.detach()):
        return None
    return own * other if p == "fro" else _extreme(torch, own, p) * _extreme(torch, other, p)


@shortcuts.with_shortcuts
def _values_or_inverse(x: Any, p: object) -> Any:
    """Finds the singular vectors too, since the backward pass needs them."""
    with Call("cond", input=x) as call:
        a = call.matrices(square=p not in _OF_ANY_SHAPE)
        return call.run(SVD, a)[1] if p in _BY_SINGULAR_VALUES else call.run(INV, a)[0]


def _by_singular_values(call: Call, a: Any, p: object) -> tuple[Any, Any]:
    (values,) = call.run(SVDVALS, a)
    found = values[..., 0 if p == -2 else -1] > 0
    return _from_values(call.xp.where(found[..., None], values, 1), p), found


def _from_values(values: Any, p: object) -> Any:
    if p == "nuc":  # The gradient of a lone reciprocal would underflow at a large scale.
        return (values[..., None] / values[..., None, :]).sum(_MATRIX)
    largest, least = values[..., 0], values[..., -1]
    return least / largest if p == -2 else largest / least


def _by_inverse(call: Call, a: Any, p: object) -> tuple[Any, Any]:
    xp, (inverse, _) = call.xp, call.run(INV, a)
    found = _each(xp, xp.isfinite(inverse))
    a, inverse = (xp.where(found, m, call.identity(m)) for m in (a, inverse))
    return _norm(call, a, p) * _norm(call, inverse, p), found[..., 0, 0]


def _norm(call: Call, a: Any, p: Any) -> Any:
    if p != "fro":
        return _extreme(call.xp, _sums(call.xp, a, p), p)
    scale = spectral.scale_of(call, a, 1)
    return _sums(call.xp, a * scale, p) / scale[..., 0, 0]


def _sums(xp: Any, a: Any, p: Any) -> Any:
    """Returns the sums of magnitudes in each column or row, or else the Frobenius norm."""
    if p == "fro":
        return xp.sqrt((a * a.conj()).real.sum(_MATRIX))
    return abs(a).sum(-2 if abs(p) == 1 else -1)


def _extreme(xp: Any, sums: Any, p: float) -> Any:
    return xp.amax(sums, -1) if p > 0 else xp.amin(sums, -1)


def _each(xp: Any, mask: Any) -> Any:
    """Says for each matrix whether the mask is true at all its entries."""
    return xp.all(mask, axis=_MATRIX, keepdims=True)


@public(PINV, input=MATRICES, rcond=NUMBERS, atol=NUMBERS, rtol=NUMBERS)
def pinv(
    input: Operand[Array],
    rcond: float | Operand[Array] | None = None,
    hermitian: bool = False,
    *,
    atol: float | Operand[Array] | None = None,
    rtol: float | Operand[Array] | None = None,
    out: Array | None = None,
) -> Array:
    """Compute the Moore-Penrose pseudo-inverse of each matrix.

    A singular value counts as zero if it is at most `max(atol, rtol * s)`, where `s` is the
    matrix's largest singular value. Each tolerance is a number, or a real array that broadcasts to
    the batch shape. Derivatives assume that the rank stays constant, and the tolerances get no
    gradient.

    Args:
        input: Matrices of shape `(*, m, n)`.
        rcond: An older name for `rtol`. It cannot be given together with `atol` or `rtol`.
        hermitian: Whether to treat the matrices as Hermitian, and read only their lower triangle.
        atol: The absolute tolerance. The default is 0.
        rtol: The relative tolerance. The default is 0 where `atol` is positive, and otherwise
            `max(m, n)` times the machine epsilon of the working precision. Half-precision input is
            computed in single precision, but holds far larger rounding errors than that default
            allows for, so pass a tolerance with it.
        out: An array to write the result into.

    Returns:
        Matrices of shape `(*, n, m)`, with the dtype of `input`. A matrix that holds NaN or
        infinity gives NaN, and so does a tolerance of NaN.

    Raises:
        ShapeError, DTypeError: An argument has the wrong shape or type.

    Example:
        >>> cuinv.pinv(np.array([[2.0, 0.0, 0.0], [0.0, 0.0, 0.0]]))
        array([[0.5, 0. ],
               [0. , 0. ],
               [0. , 0. ]])
    """
    if rcond is not None and not (atol is None and rtol is None):
        raise DTypeError("cuinv.pinv: rcond must not be given together with atol or rtol")
    with Call("pinv", input=input) as call:
        relative = ("rtol", rtol) if rcond is None else ("rcond", rcond)
        a, flags = _read(call, hermitian)
        if scalars := _as_numbers(call, a, ("atol", atol), relative):
            (x,) = call.run(PINV_BY_NUMBERS, a, options=flags, scalars=scalars, last=True)
        else:
            tolerances = _as_arrays(call, a, ("atol", atol), relative)
            (x,) = call.run(PINV, a, *tolerances, options=flags, last=True)
        return call.finish(x, out)


@public(MATRIX_RANK, input=MATRICES, tol=NUMBERS, atol=NUMBERS, rtol=NUMBERS)
def matrix_rank(
    input: Operand[Array],
    tol: float | Operand[Array] | None = None,
    hermitian: bool = False,
    *,
    atol: float | Operand[Array] | None = None,
    rtol: float | Operand[Array] | None = None,
    out: Array | None = None,
) -> Array:
    """Compute the numerical rank of each matrix.

    The rank is the number of singular values above `max(atol, rtol * s)`, where `s` is the matrix's
    largest singular value.

    Args:
        input: Matrices of shape `(*, m, n)`.
        tol: An older name for `atol`, which also sets `rtol` to 0. It cannot be given together with
            `atol` or `rtol`.
        hermitian: Whether to treat the matrices as Hermitian, and read only their lower triangle.
        atol: The absolute tolerance, as for `pinv`.
        rtol: The relative tolerance, as for `pinv`.
        out: An array to write the result into.

    Returns:
        An int64 array of shape `(*)`. A matrix that holds NaN or infinity gives -1, and so does a
        tolerance of NaN.

    Raises:
        ShapeError, DTypeError: An argument has the wrong shape or type.

    Example:
        >>> cuinv.matrix_rank(np.array([[[1.0, 2.0], [2.0, 4.0]], [[1.0, 0.0], [0.0, 1.0]]]))
        array([1, 2])
    """
    if tol is not None and not (atol is None and rtol is None):
        raise DTypeError("cuinv.matrix_rank: tol must not be given together with atol or rtol")
    with Call("matrix_rank", input=input) as call:
        given = (("atol", atol), ("rtol", rtol)) if tol is None else (("tol", tol), ("rtol", 0.0))
        a, flags = _read(call, hermitian)
        a = call.bridge.detach(a) if call.bridge.is_tracked(a) else a
        scalars = _as_numbers(call, a, *given)
        tolerances: tuple[Any, ...] = () if scalars else _as_arrays(call, a, *given)
        if scalars or 0 in a.shape:
            (rank,) = call.run(MATRIX_RANK, a, options=flags, scalars=scalars or (0.0, 0.0))
            return call.finish(rank, out, out_rules.LENIENT)
        a = call.hermitian_from_lower(call.widened(a)) if flags else call.widened(a)
        (absolute, relative), scale = tolerances, spectral.scale_of(call, a)
        (values,) = call.run(SVDVALS, a * scale)
        _, rank = count_above(
            call, values, absolute[..., None] * scale[..., 0], relative[..., None]
        )
        return call.finish(rank, out, out_rules.LENIENT)


def _read(call: Call, hermitian: object) -> tuple[Any, int]:
    """Returns the matrices and the options. A gradient reaches only the triangle that is read."""
    flags = options.HERMITIAN * call.flag("hermitian", hermitian)
    a = call.matrices(square=bool(flags))
    return call.hermitian_from_lower(a) if flags and call.bridge.is_tracked(a) else a, flags


def _as_numbers(call: Call, a: Any, atol: _Named, rtol: _Named) -> tuple[float, ...]:
    """Returns the two tolerances as floats, or an empty tuple if either is an array."""
    if not (isinstance(atol[1], _NOT_AN_ARRAY) and isinstance(rtol[1], _NOT_AN_ARRAY)):
        return ()
    absolute = 0.0 if atol[1] is None else _number(call, *atol)
    default = 0.0 if absolute > 0 else default_rtol(a, call.dtype)
    return absolute, default if rtol[1] is None else _number(call, *rtol)


def _as_arrays(call: Call, a: Any, atol: _Named, rtol: _Named) -> tuple[Any, Any]:
    absolute = _tolerance(call, atol[0], 0.0 if atol[1] is None else atol[1], a)
    if rtol[1] is not None:
        return absolute, _tolerance(call, *rtol, a)
    default = _tolerance(call, "rtol", default_rtol(a, call.dtype), a)
    return absolute, call.xp.where(absolute > 0, 0, default)


def default_rtol(a: Any, dtype: DType) -> float:
    return int(max(a.shape[-2:])) * dtype.epsilon


def _number(call: Call, name: str, value: object) -> float:
    number = arguments.real(call.label(name), value)
    is_too_large = not call.dtype.is_double and abs(number) > _LARGEST_SINGLE
    return number * math.inf if is_too_large else number  # torch would refuse to round it


def _tolerance(call: Call, name: str, value: object, a: Any) -> Any:
    """Returns the tolerance as a real array with the batch shape of `a`."""
    batch, real = tuple(a.shape[:-2]), call.dtype.working.real_part
    if isinstance(value, numbers.Real):
        return call.xp.full_like(call.bridge.empty(batch, real, a), _number(call, name, value))
    bridge, array, label = call.bridge, call.accept(name, value), call.label(name)
    if bridge.dtype(array).is_complex:
        raise DTypeError(f"{label} must be real, got {array.dtype}")
    axes.require_within_batch(label, array.shape, batch)
    return call.xp.broadcast_to(bridge.as_dtype(bridge.detach(array), real), batch)
