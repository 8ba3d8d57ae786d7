"""Every use of torch's private API."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad


class Derivative(Protocol):
    """An op's derivatives. Each method's `options` are the op's arguments that are not tensors."""

    def save(self, inputs: Any, outputs: Any) -> tuple[Tensor, ...]: ...
    def backward(self, saved: Any, options: Any, *gradients: Tensor) -> tuple[Tensor, ...]: ...
    def tangent(self, saved: Any, options: Any, *tangents: Tensor) -> Any: ...


def is_plain(tensor: Tensor) -> bool:
    """Whether the tensor's bytes are its value, and nothing in torch is watching it."""
    return (
        type(tensor) is Tensor
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and forward_ad._current_level < 0
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._is_torch_function_mode_enabled()
        and not torch._C._is_tracing()
        and not (tensor.is_meta or tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())
        and not torch._is_functional_tensor(tensor)
        and torch._C._has_storage(tensor)
    )


def autograd_kernel(op: Any, tensor_count: int, derivative: Derivative) -> Callable[..., Any]:
    """The Autograd kernel for an op whose first `tensor_count` arguments are its tensors.

    `torch.library.register_autograd` would make forward derivatives silently zero, and a public
    `autograd.Function` around the op is not seen by `torch.compile` or `torch.export`.
    """

    class Function(torch.autograd.function._SingleLevelFunction):
        @staticmethod
        def forward(ctx: Any, state: Any, *args: Any) -> Any:
            keys, grad_enabled, forward_grad_enabled = state
            # Outer levels of torch.func differentiate this call too, so their modes come back on.
            with (
                torch.set_grad_enabled(grad_enabled),
                forward_ad._set_fwd_grad_enabled(forward_grad_enabled),
                torch._C._AutoDispatchBelowAutograd(),
            ):
                outputs = op.redispatch(keys & torch._C._after_autograd_keyset, *args)
            saved = derivative.save(args[:tensor_count], outputs)
            ctx.save_for_backward(*saved)
            ctx.save_for_forward(*saved)
            ctx.options = args[tensor_count:]
            return outputs

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor) -> Any:
            results = derivative.backward(ctx.saved_tensors, ctx.options, *gradients)
            return None, *results, *[None] * len(ctx.options)

        @staticmethod
        def jvp(ctx: Any, *tangents: Tensor) -> Any:
            with forward_ad._set_fwd_grad_enabled(True):
                # A saved input that kept its tangent would recurse without end.
                saved = [forward_ad.unpack_dual(t, level=0).primal for t in ctx.saved_tensors]
                return derivative.tangent(saved, ctx.options, *tangents[1 : 1 + tensor_count])

    def kernel(keys: Any, *args: Any) -> Any:
        state = keys, torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
        with enable_single_level_autograd_function():
            return Function.apply(state, *args)  # type: ignore[attr-defined]

    return kernel
