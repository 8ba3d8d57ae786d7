"""What internals.py offers, from torch's public API alone. It is slower, and takes no shortcuts."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cuinv.arrays import as_tuple
from cuinv.bridges.base import Bridge
from cuinv.bridges.torch.differentiation import (
    Differentiation,
    from_tuple,
    map_over_batch,
)


def is_plain(tensor: Tensor) -> bool:
    return False


def is_in_dispatch_mode() -> bool:
    return False


def serve_shortcuts(bridge: Bridge, is_recording: Callable[[], bool]) -> None:
    """Does nothing, since the public API cannot tell that a tensor is plain."""


def version(tensor: Tensor) -> int | None:
    return None


def current_stream(device: int) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


def differentiate(
    library: torch.library.Library, op: Any, rules: Differentiation
) -> Callable[..., Any]:
    call = _differentiable(op, rules)
    # An exported program holds the bare op. `register_autograd` would make its tangents zero.
    library.impl(op, call, "Autograd")
    torch.compiler.allow_in_graph(call)  # Dynamo would not trace a Function that has a jvp
    return call


def autograd_kernel(op: Any, rules: Differentiation) -> Callable[..., Any]:
    call = _differentiable(op, rules)
    return lambda keys, *args: call(*args)


def untraced(function: Callable[..., Any]) -> Any:
    return torch.compiler.disable(function)


def unregister(library: torch.library.Library) -> None:
    """Does nothing, since torch has no public way. Registrations end when the library is freed."""


def forget_dispatch(op: Any) -> None:
    """Torch has no public way, and doing nothing could crash. So this tries the private one."""
    getattr(op, "_dispatch_cache", {}).clear()


def compiler_caches_tagged(tag: str) -> Any:
    config: Any = torch.compiler.config
    return config.patch(cache_key_tag=config.cache_key_tag + tag)


def _differentiable(op: Any, rules: Differentiation) -> Callable[..., Any]:
    class Function(torch.autograd.Function):
        setup_context = staticmethod(rules.record)

        @staticmethod
        def forward(*args: Any) -> Any:
            with torch.inference_mode():  # the public way past the op's Autograd kernel
                results = as_tuple(op(*args))
            return from_tuple([result.clone() for result in results])

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor | None) -> Any:
            return rules.pull_back(ctx, *gradients)

        @staticmethod
        def vmap(info: Any, axes: Any, *args: Any) -> Any:
            return map_over_batch(call, info, axes, *args)

        @staticmethod
        def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
            # Outer levels of torch.func need forward mode back on. Only this public call does that.
            grad_enabled = torch.is_grad_enabled()
            with torch.inference_mode(False), torch.set_grad_enabled(grad_enabled):
                return rules.push_forward(ctx, *tangents)

    def call(*args: Any) -> Any:
        return Function.apply(*args)  # type: ignore[no-untyped-call]

    return call
