"""Calls a primitive on tensors: straight to a backend if they are plain, or else through its op."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from cuinv.bridges.torch import kernels
from cuinv.bridges.torch.differentiation import as_tuple
from cuinv.primitives import Primitive, Request

if TYPE_CHECKING:
    from cuinv.bridges.torch import internals as support
else:
    try:
        from cuinv.bridges.torch import internals as support
    except (AttributeError, ImportError):
        from cuinv.bridges.torch import fallback as support

__all__ = ["OPS", "call", "has_memory", "support"]

# By name, and whether it raises on a failure. Filled by ops.py, whose formulas use these calls.
OPS: dict[tuple[str, bool], Callable[..., Any]] = {}


def has_memory(tensor: Tensor) -> bool:
    return not torch.compiler.is_compiling() and support.is_plain(tensor)


def call(primitive: Primitive, tensors: Sequence[Tensor], request: Request) -> Sequence[Tensor]:
    for tensor in tensors:
        if not has_memory(tensor):
            return as_tuple(OPS[primitive.name, request.check_errors](*tensors, *request))
    return kernels.run(primitive, tensors, request)
