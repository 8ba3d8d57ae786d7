"""Joins a derivative's formulas to the methods of an autograd Function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.autograd import forward_ad

from cuinv.primitives import Request

# A gradient or a tangent. None stands for zero.
Change = Tensor | None


class Recorded(NamedTuple):
    """What is known of a call when it is differentiated."""

    saved: Sequence[Tensor]
    request: Request
    needs: Sequence[bool]  # whether each operand's gradient is wanted


class Derivative(ABC):
    """For an op whose arguments are its operands, and then the fields of a Request."""

    @abstractmethod
    def save(self, operands: Sequence[Tensor], results: Sequence[Tensor]) -> Sequence[Tensor]: ...

    @abstractmethod
    def backward(self, call: Recorded, *gradients: Any) -> Sequence[Change]:
        """The operands' gradients, given the results', of which one at least is not None."""

    @abstractmethod
    def tangent(self, call: Recorded, *tangents: Any) -> Sequence[Change]:
        """The results' tangents, given the operands', of which one at least is not None."""

    def record(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        count = len(inputs) - len(Request._fields)
        saved = self.save(inputs[:count], as_tuple(output))
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        ctx.set_materialize_grads(False)
        ctx.request, ctx.operand_count = Request(*inputs[count:]), count

    def pull_back(self, ctx: Any, *gradients: Change) -> tuple[Change, ...]:
        found: Sequence[Change] = ()
        if any(gradient is not None for gradient in gradients):
            call = Recorded(ctx.saved_tensors, ctx.request, ctx.needs_input_grad)
            found = self.backward(call, *gradients)
        return (*found, *[None] * (len(ctx.needs_input_grad) - len(found)))

    def push_forward(self, ctx: Any, *tangents: Change) -> Any:
        # A saved operand that kept its tangent would recurse without end.
        saved = [forward_ad.unpack_dual(tensor, level=0).primal for tensor in ctx.saved_tensors]
        found = self.tangent(Recorded(saved, ctx.request, ()), *tangents[: ctx.operand_count])
        return from_tuple(found)


def map_over_batch(op: Callable[..., Any], info: Any, axes: Sequence[Any], *args: Any) -> Any:
    """The vmap rule of every op: the mapped axis becomes the first of the batch."""

    def in_front(tensor: Tensor, axis: int | None) -> Tensor:
        return (
            tensor.expand(info.batch_size, *tensor.shape)
            if axis is None
            else tensor.movedim(axis, 0)
        )

    count = len(args) - len(Request._fields)
    return op(*map(in_front, args[:count], axes), *args[count:]), 0


def as_tuple(output: Any) -> tuple[Tensor, ...]:
    """An op returns a single result bare."""
    return (output,) if isinstance(output, Tensor) else tuple(output)


def from_tuple(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
