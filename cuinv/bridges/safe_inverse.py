"""The safe inverse on routes other than cuinv's kernels, from the array library's arithmetic."""

from typing import TYPE_CHECKING, Any

from cuinv.bridges.equilibration import equilibrating_exponents, largest_part, times_power_of_two
from cuinv.dtypes import DType
from cuinv.options import EQUILIBRATED
from cuinv.primitives import INV, Request

if TYPE_CHECKING:
    from cuinv.bridges.base import Bridge

_HALF_ALLOWANCES = {"float16": 2.0**-9, "bfloat16": 2.0**-6}


def compose(bridge: "Bridge", request: Request, a: Any, dtype: DType) -> list[Any]:
    """`dtype` is that of the result."""
    threshold, ridge, fill_re, fill_im, fill_diagonal = request.scalars
    xp, working = bridge.namespace, dtype.working
    on_diagonal = bridge.diagonal_mask(a)
    a = bridge.as_dtype(a, working)
    a = xp.where(on_diagonal, a + ridge, a) if ridge else a
    exponents = equilibrating_exponents(bridge, a) if request.options & EQUILIBRATED else None
    if exponents is not None:
        a = times_power_of_two(bridge, a, exponents)
    x, _ = bridge.run(INV, [a], request._replace(options=0, scalars=()))

    (of_matrix, scale), (of_inverse, other) = _scaled_norm(bridge, a), _scaled_norm(bridge, x)
    finite = xp.isfinite(of_matrix) & xp.isfinite(of_inverse)
    rcond = xp.where(finite, xp.clip(scale * other / (of_matrix * of_inverse), 0, 1), of_matrix * 0)
    ok = finite & (rcond >= threshold)
    if exponents is not None:
        scaled, exponents = x, exponents.swapaxes(-2, -1)
        x = times_power_of_two(bridge, scaled, exponents)
        stored = times_power_of_two(bridge, _rounded(bridge, x, dtype), -exponents)
        ok = ok & _survives(bridge, scaled, stored, dtype)
    elif dtype.is_half:
        ok = ok & _survives(bridge, x, _rounded(bridge, x, dtype), dtype)

    fill = bridge.cast(on_diagonal, working) * fill_diagonal
    fill = fill + (complex(fill_re, fill_im) if dtype.is_complex else fill_re)
    x = bridge.as_dtype(xp.where(ok[..., None, None], x, fill), dtype)
    return [bridge.row_major(result) for result in (x, ok, rcond)]


def _rounded(bridge: "Bridge", x: Any, dtype: DType) -> Any:
    return bridge.as_dtype(bridge.as_dtype(x, dtype), dtype.working)


def _survives(bridge: "Bridge", x: Any, stored: Any, dtype: DType) -> Any:
    """Whether storing it, which may overflow or underflow, moves no entry much beside the largest.

    A half format may take two of its epsilons, as the reciprocal of its largest number does. No
    other loses as much as it is allowed, unless the library flushes subnormals.
    """
    allowed = _HALF_ALLOWANCES.get(dtype.real, 4 * int(x.shape[-1]) * dtype.epsilon)
    lost, largest = (
        bridge.namespace.amax(largest_part(bridge, m), axis=(-2, -1)) for m in (x - stored, x)
    )
    return lost / allowed < largest


def _scaled_norm(bridge: "Bridge", a: Any) -> tuple[Any, Any]:
    """The 1-norms times a power of two, and that. Large ones are kept from overflowing."""
    xp = bridge.namespace
    sizes = abs(bridge.row_major(a / 2))  # a complex modulus can overflow where its parts do not
    largest = xp.amax(sizes, axis=(-2, -1), keepdims=True)
    scale = xp.where(largest > 1, 2.0 ** -int(a.shape[-1]).bit_length(), xp.ones_like(largest))
    return xp.amax(xp.sum(sizes * scale, axis=-2), axis=-1), scale[..., 0, 0] / 2
