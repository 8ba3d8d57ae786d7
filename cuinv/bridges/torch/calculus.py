"""The vocabulary of the derivatives. Its products are cuinv's, which autocast does not reach."""

from typing import Any

import torch
from torch import Tensor

from cuinv.bridges import shortcuts
from cuinv.bridges.base import Bridge
from cuinv.bridges.torch.versions import support
from cuinv.ops.algebra import Calculus
from cuinv.ops.declaration import OPS, Op, Recorded, Request, Values


class TensorCalculus(Calculus):
    def __init__(self, bridge: Bridge, function: str) -> None:
        super().__init__(bridge, function)

        def backward(name: str, request: Request, needs: Any, count: int, *tensors: Any) -> Any:
            """Runs an op's backward. `tensors` has `count` saved tensors, then the gradients."""
            derivative: Any = OPS[name].derivative
            call = Recorded(self, tensors[:count], request, needs)
            return tuple(derivative.backward(call, *tensors[count:]))

        self._bridge = bridge
        self.backward = shortcuts.with_shortcuts(backward)
        shortcuts.may_ignore_arrays.add(backward)

    def apply(self, op: Op, operands: Values, request: Request) -> Any:
        return self._bridge.run(op, operands, request)

    def can_fuse(self, op: Op, *operands: Tensor, backend: str | None = None) -> bool:
        return self._bridge.can_fuse(op, operands, backend)

    def identity(self, like: Tensor) -> Tensor:
        """Returns a single identity matrix, which broadcasts against the batch."""
        return torch.eye(like.shape[-2], like.shape[-1], dtype=like.dtype, device=like.device)

    def join(self, parts: Values, axis: int) -> Tensor:
        return torch.cat([*parts], axis)  # batched gradients do not support `concatenate`

    def sign(self, a: Tensor) -> Tensor:
        return a.sgn()

    def take_rows(self, matrices: Tensor, order: Tensor) -> Tensor:
        return matrices.take_along_dim(order.long()[..., None], -2)

    def replace(self, matrices: Tensor, mask: Tensor, chosen: Tensor) -> Tensor:
        return matrices.index_put((mask,), chosen)

    def holds_for_all(self, mask: Tensor) -> bool | None:
        # torch 2.11 does not say that it is compiling while it traces a backward pass.
        is_traced = torch.compiler.is_compiling() or support.is_in_dispatch_mode()
        if is_traced or (mask.is_cuda and torch.cuda.is_current_stream_capturing()):
            return None
        try:
            return bool(mask.all())
        except RuntimeError:  # as under vmap
            return None
