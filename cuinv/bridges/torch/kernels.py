"""Runs a primitive on plain tensors. Products too large for cuinv's kernels are torch's."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cuinv.backends import selection
from cuinv.bridges.torch.memory import MEMORY
from cuinv.primitives import INV_BACKWARD, MATMUL, Primitive, Request


def run(primitive: Primitive, tensors: Sequence[Tensor], request: Request) -> Sequence[Tensor]:
    if primitive in _PRODUCTS:
        first = tensors[0]
        n = max(*first.shape[-2:], *tensors[1].shape[-2:])
        if not selection.has_kernel(primitive.name, MEMORY.device(first), MEMORY.dtype(first), n):
            with torch.autocast(first.device.type, enabled=False):
                return [_PRODUCTS[primitive](*tensors).contiguous()]
    return MEMORY.run(primitive, tensors, request)


def _inverse_backward(x: Tensor, g: Tensor, info: Tensor) -> Tensor:
    return (-x.mH @ g.to(x.dtype) @ x.mH).to(g.dtype).where((info == 0)[..., None, None], 0)


_PRODUCTS: dict[Primitive, Callable[..., Tensor]] = {
    MATMUL: torch.matmul,
    INV_BACKWARD: _inverse_backward,
}
