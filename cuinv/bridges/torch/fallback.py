"""What internals.py offers, from torch's public API alone. It is slower, and takes no shortcuts."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cuinv.bridges.torch.differentiation import Derivative, map_over_batch


def is_plain(tensor: Tensor) -> bool:
    return False


def version(tensor: Tensor) -> int | None:
    return None


def differentiate(
    library: torch.library.Library, op: Any, derivative: Derivative
) -> Callable[..., Any]:
    class Function(torch.autograd.Function):
        setup_context = staticmethod(derivative.record)
        backward = staticmethod(derivative.pull_back)

        @staticmethod
        def forward(*args: Any) -> Any:
            return op(*args)

        @staticmethod
        def vmap(info: Any, axes: Any, *args: Any) -> Any:
            return map_over_batch(call, info, axes, *args)

        @staticmethod
        def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
            # Outer levels of torch.func need forward mode back on. Only this public call does that.
            grad_enabled = torch.is_grad_enabled()
            with torch.inference_mode(False), torch.set_grad_enabled(grad_enabled):
                return derivative.push_forward(ctx, *tangents)

    def call(*args: Any) -> Any:
        return Function.apply(*args)  # type: ignore[no-untyped-call]

    # An exported program holds the bare op.
    torch.library.register_autograd(
        op, derivative.pull_back, setup_context=derivative.record, lib=library
    )
    torch.compiler.allow_in_graph(call)  # Dynamo would not trace a Function that has a jvp
    return call
