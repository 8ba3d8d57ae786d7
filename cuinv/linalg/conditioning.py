"""Condition numbers and pseudo-inverses. Their SVD or `eigh` is that of the operand's library."""

import math
import numbers
from typing import Any, NamedTuple

from cuinv import options
from cuinv.errors import ArgumentError, DTypeError, ShapeError
from cuinv.linalg import arguments, out_rules
from cuinv.linalg.arguments import Array
from cuinv.linalg.call import Call
from cuinv.linalg.public import MATRICES, NUMBERS, public
from cuinv.ops.cond import COND
from cuinv.ops.inv import INV
from cuinv.ops.pinv import PINV
from cuinv.ops.svdvals import SVDVALS

_OF_ANY_SHAPE: tuple[object, ...] = None, 2, -2
_BY_SINGULAR_VALUES = *_OF_ANY_SHAPE, "nuc"
_NORMS = *_BY_SINGULAR_VALUES, 1, -1, math.inf, -math.inf, "fro"
_MATRIX = -2, -1
_LARGEST_SINGLE = 2.0**128 - 2.0**104


class _Range(NamedTuple):
    """The largest entries that are safe. Scaling down any further would lose small ones."""

    of_a_scale: float
    of_sums: float
    of_squares: float


_RANGES = {False: _Range(2.0**124, 2.0**100, 2.0**40), True: _Range(2.0**1020, 2.0**996, 2.0**450)}


@public(SVDVALS, input=MATRICES)
def cond(input: Array, p: float | str | None = None, *, out: Array | None = None) -> Array:
    """The condition number of each matrix: its norm times its inverse's.

    Args:
        input: Matrices of shape `(*, m, n)`. They must be square unless `p` is None, 2 or -2.
        p: The norm: None (the same as 2), 2, -2 or `"nuc"`, which take the singular values from the
            library of `input`; or 1, -1, inf, -inf or `"fro"`.

    Returns:
        An array of shape `(*)`, in the real dtype of `input`. As in NumPy, a matrix that is found
        singular gives infinity, and one that holds NaN gives NaN. An empty one gives 0.

    Raises:
        ValueError: `p` is none of those.
        ShapeError, DTypeError: `input` or `out` does not fit.

    Example:
        >>> cuinv.cond(np.array([[[2.0, 0.0], [0.0, 8.0]], [[0.0, 0.0], [0.0, 0.0]]]), 1)
        array([ 4., inf])
    """
    if not isinstance(p, (type(None), str, numbers.Real)) or p not in _NORMS:
        raise ArgumentError(f"cuinv.cond: p must be None, ±1, ±2, ±inf, 'fro' or 'nuc', got {p!r}")
    with Call("cond", input=input) as call:
        a, by_svd = call.matrices(square=p not in _OF_ANY_SHAPE), p in _BY_SINGULAR_VALUES
        if not by_svd and call.fuses(COND, a):
            norm = 0.0 if isinstance(p, str | None) else float(p)
            (result,) = call.run(COND, a, scalars=(norm,), last=True)
            return call.finish(result, out, out_rules.LENIENT)
        a, xp = call.widened(a), call.xp
        if 0 in a.shape:
            return call.finish(xp.sum(abs(a), axis=_MATRIX), out, out_rules.LENIENT)

        finite = _each(xp, xp.isfinite(a))
        sound = call.bridge.row_major(xp.where(finite, a, call.identity(a)))  # for the sums' order
        sound = sound * _scale(call, sound, _ceiling(call, a, by_svd))
        method = _by_singular_values if by_svd else _by_inverse
        result, found = method(call, sound, p)
        result = xp.where(found & finite[..., 0, 0], result, math.inf)
        result = xp.where(_each(xp, a == a)[..., 0, 0], result, math.nan)
        return call.finish(result, out, out_rules.LENIENT)


def _by_singular_values(call: Call, a: Any, p: object) -> tuple[Any, Any]:
    xp, (values,) = call.xp, call.run(SVDVALS, a)
    found = values[..., 0 if p == -2 else -1] > 0
    values = xp.where(found[..., None], values, 1)
    if p == "nuc":
        return xp.sum(values, axis=-1) * xp.sum(1 / values, axis=-1), found
    largest, least = values[..., 0], values[..., -1]
    return least / largest if p == -2 else largest / least, found


def _by_inverse(call: Call, a: Any, p: object) -> tuple[Any, Any]:
    xp, (inverse, _) = call.xp, call.run(INV, a)
    found = _each(xp, xp.isfinite(inverse))
    a, inverse = (xp.where(found, m, call.identity(m)) for m in (a, inverse))
    return _norm(call, a, p) * _norm(call, inverse, p), found[..., 0, 0]


def _norm(call: Call, a: Any, p: Any) -> Any:
    xp = call.xp
    if p == "fro":
        a = a * (scale := _scale(call, a))
        return xp.sqrt(xp.sum((a * call.bridge.conjugate(a)).real, axis=_MATRIX)) / scale[..., 0, 0]
    sums = xp.sum(abs(a), axis=-2 if abs(p) == 1 else -1)
    return xp.amax(sums, axis=-1) if p > 0 else xp.amin(sums, axis=-1)


def _ceiling(call: Call, a: Any, by_svd: bool) -> float:
    """LAPACK's SVD scales for itself. A GPU's is not known to, and it squares the entries."""
    safe = _RANGES[call.dtype.is_double]
    return safe.of_squares if by_svd and call.bridge.device(a).kind == "cuda" else safe.of_sums


def _scale(call: Call, a: Any, ceiling: float = 1) -> Any:
    """For each matrix, a power of two that brings its largest entry between 1 and the ceiling."""
    xp, limit = call.xp, _RANGES[call.dtype.is_double].of_a_scale
    largest = xp.amax(abs(call.bridge.detach(a) / 2), axis=_MATRIX, keepdims=True)
    largest = xp.clip(largest, 1 / limit, limit)
    wanted = xp.clip(largest, 1, ceiling)
    return xp.frexp(largest)[0] / largest / (xp.frexp(wanted)[0] / wanted)


def _each(xp: Any, mask: Any) -> Any:
    """Whether it holds throughout each matrix."""
    return xp.all(mask, axis=_MATRIX, keepdims=True)


@public(PINV, input=MATRICES, rcond=NUMBERS, atol=NUMBERS, rtol=NUMBERS)
def pinv(
    input: Array,
    rcond: float | Array | None = None,
    hermitian: bool = False,
    *,
    atol: float | Array | None = None,
    rtol: float | Array | None = None,
    out: Array | None = None,
) -> Array:
    """The Moore-Penrose pseudo-inverse of each matrix, from the SVD of its own library.

    Singular values up to `max(atol, rtol * the largest)` count as zero. Each tolerance is a number,
    or a real array that broadcasts to the batch. Derivatives are those at constant rank.

    Args:
        input: Matrices of shape `(*, m, n)`.
        rcond: An older name for `rtol`.
        hermitian: Whether to read only the lower triangle, and use `eigh` instead.
        atol: By default 0.
        rtol: By default 0 where `atol` is positive, and otherwise `max(m, n)` times the epsilon of
            the working precision. Half input has far more noise than that, so give it your own.

    Returns:
        Matrices of shape `(*, n, m)`, in the dtype of `input`. One that is not finite gives NaN, as
        does a tolerance of NaN.

    Raises:
        ShapeError, DTypeError: An argument does not fit.

    Example:
        >>> cuinv.pinv(np.array([[2.0, 0.0, 0.0], [0.0, 0.0, 0.0]]))
        array([[0.5, 0. ],
               [0. , 0. ],
               [0. , 0. ]])
    """
    if rcond is not None and not (atol is None and rtol is None):
        raise DTypeError("cuinv.pinv: rcond must not be given together with atol or rtol")
    with Call("pinv", input=input) as call:
        flags = options.HERMITIAN * call.flag("hermitian", hermitian)
        a, xp = call.widened(call.matrices(square=bool(flags))), call.xp
        absolute = _tolerance(call, "atol", 0.0 if atol is None else atol, a)
        if rtol is None and rcond is None:
            relative = xp.where(
                absolute > 0, 0, _tolerance(call, "rtol", max(a.shape[-2:]) * call.dtype.epsilon, a)
            )
        else:
            relative = _tolerance(call, *(("rtol", rtol) if rcond is None else ("rcond", rcond)), a)
        a = call.hermitian_from_lower(a) if flags else a
        if 0 in a.shape:
            return call.finish(call.bridge.copy(a.mT), out)
        scale = _scale(call, a, _ceiling(call, a, by_svd=True))
        (x,) = call.run(PINV, a * scale, absolute * scale[..., 0, 0], relative, options=flags)
        return call.finish(x * scale, out)


def _tolerance(call: Call, name: str, value: object, a: Any) -> Any:
    """With the batch shape of `a`."""
    batch, real = tuple(a.shape[:-2]), call.dtype.working.real_part
    if isinstance(value, numbers.Real):
        number = arguments.real(call.label(name), value)
        if not real.is_double and abs(number) > _LARGEST_SINGLE:  # torch would refuse to round it
            number *= math.inf
        return call.xp.full_like(call.bridge.empty(batch, real, a), number)
    bridge, array = call.bridge, call.accept(name, value)
    if bridge.dtype(array).is_complex:
        raise DTypeError(f"{call.label(name)} must be real, got {array.dtype}")
    sizes = zip(reversed(array.shape), reversed(batch), strict=False)
    if array.ndim > len(batch) or any(size not in (1, other) for size, other in sizes):
        raise ShapeError(
            f"{call.label(name)} must broadcast to the batch {batch}, got {tuple(array.shape)}"
        )
    return call.xp.broadcast_to(bridge.as_dtype(bridge.detach(array), real), batch)
