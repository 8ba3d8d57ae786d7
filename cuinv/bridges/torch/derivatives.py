"""The derivatives, written with cuinv's own ops so that they can be differentiated in turn."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cuinv.bridges.torch.memory import MEMORY
from cuinv.primitives import Request


def _product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, out of autocast's reach."""
    result: Tensor = torch.ops.cuinv.matmul(a, b)
    return result


class Matmul:
    def save(self, inputs: Sequence[Tensor], outputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(inputs)

    def backward(self, saved: Any, options: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        (a, b), (g,) = saved, gradients
        return _product(g, b.mH), _product(a.mH, g)

    def tangent(self, saved: Any, options: Any, *tangents: Tensor) -> Tensor:
        (a, b), (da, db) = saved, tangents
        return _product(da, b) + _product(a, db)


class Inverse:
    """For X = inv(A), the gradient is -X^H G X^H and the tangent is -X dA X."""

    def save(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        x, info = outputs
        # A rounded inverse is too coarse to differentiate with: it is computed again from A.
        return inputs[0] if MEMORY.dtype(x).is_half else x, info

    def backward(self, saved: Any, options: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        x, g = self._operands(saved, options, gradients[0])
        return (-_product(_product(x.mH, g), x.mH),)  # autograd rounds it to A's dtype

    def tangent(self, saved: Any, options: Any, *tangents: Tensor) -> tuple[Tensor, None]:
        x, da = self._operands(saved, options, tangents[0])
        return -_product(_product(x, da), x).to(saved[0].dtype), None

    def _operands(self, saved: Any, options: Any, change: Tensor) -> tuple[Tensor, Tensor]:
        """X and the gradient or tangent, in working precision, and zero where a matrix failed."""
        (x, info), request = saved, Request(*options)
        if MEMORY.dtype(x).is_half:
            x, _ = torch.ops.cuinv.inv(x, *request._replace(check_errors=False, widen=True))
        change = change.to(x.dtype)
        if request.check_errors:  # then none failed
            return x, change
        succeeded = (info == 0)[..., None, None]
        return x.where(succeeded, 0), change.where(succeeded, 0)
