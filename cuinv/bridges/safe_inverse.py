"""The safe inverse on routes other than cuinv's kernels, from the array library's arithmetic."""

from typing import TYPE_CHECKING, Any

from cuinv.dtypes import DType
from cuinv.primitives import INV, Request

if TYPE_CHECKING:
    from cuinv.bridges.base import Bridge


def compose(bridge: "Bridge", request: Request, a: Any, dtype: DType) -> list[Any]:
    """`dtype` is that of the result."""
    threshold, ridge, fill_re, fill_im, fill_diagonal = request.scalars
    xp, working = bridge.namespace, dtype.working
    on_diagonal = bridge.diagonal_mask(a)
    a = bridge.as_dtype(a, working)
    a = xp.where(on_diagonal, a + ridge, a) if ridge else a
    x, _ = bridge.run(INV, [a], request._replace(scalars=()))

    (of_matrix, scale), (of_inverse, other) = _scaled_norm(bridge, a), _scaled_norm(bridge, x)
    finite = xp.isfinite(of_matrix) & xp.isfinite(of_inverse)
    rcond = xp.where(finite, xp.clip(scale * other / (of_matrix * of_inverse), 0, 1), of_matrix * 0)
    ok = finite & (rcond >= threshold)
    if dtype.is_half:
        rounded = bridge.cast(bridge.cast(x, dtype), working)
        ok = ok & xp.all(xp.isfinite(rounded), axis=(-2, -1))

    fill = bridge.cast(on_diagonal, working) * fill_diagonal
    fill = fill + (complex(fill_re, fill_im) if dtype.is_complex else fill_re)
    x = bridge.as_dtype(xp.where(ok[..., None, None], x, fill), dtype)
    return [bridge.row_major(result) for result in (x, ok, rcond)]


def _scaled_norm(bridge: "Bridge", a: Any) -> tuple[Any, Any]:
    """The 1-norms times a power of two, and that. Large ones are kept from overflowing."""
    xp = bridge.namespace
    sizes = abs(bridge.row_major(a / 2))  # a complex modulus can overflow where its parts do not
    largest = xp.amax(sizes, axis=(-2, -1), keepdims=True)
    scale = xp.where(largest > 1, 2.0 ** -int(a.shape[-1]).bit_length(), xp.ones_like(largest))
    return xp.amax(xp.sum(sizes * scale, axis=-2), axis=-1), scale[..., 0, 0] / 2
