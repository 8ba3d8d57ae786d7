"""Calls a primitive on tensors: straight to a backend if they are plain, or else through its op."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from cuinv.bridges.torch import kernels
from cuinv.bridges.torch.differentiation import as_tuple
from cuinv.bridges.torch.memory import MEMORY
from cuinv.bridges.torch.versions import support
from cuinv.primitives import INV, SAFE_INV, Primitive, Request

# By name, and whether it raises on a failure. Filled by ops.py, whose formulas use these calls.
OPS: dict[tuple[str, bool], Callable[..., Any]] = {}
# This outlives a failed import of ops.py, since torch can crash on an op that is defined anew.
SCHEMAS = torch.library.Library("cuinv", "FRAGMENT")


def has_memory(tensor: Tensor) -> bool:
    return not torch.compiler.is_compiling() and support.is_plain(tensor)


def call(primitive: Primitive, tensors: Sequence[Tensor], request: Request) -> Sequence[Tensor]:
    for tensor in tensors:
        if not has_memory(tensor):
            return _dispatch(primitive, tensors, request)
    return kernels.run(primitive, tensors, request)


def _dispatch(
    primitive: Primitive, tensors: Sequence[Tensor], request: Request
) -> Sequence[Tensor]:
    op, types = OPS[primitive.name, request.check_errors], [MEMORY.dtype(t) for t in tensors]
    if primitive is INV or primitive is SAFE_INV or not types[0].is_half:
        return as_tuple(op(*tensors, *request))
    # The formulas need single precision. Only the inverse must round its own result, to judge it.
    _, outputs = primitive.outputs(request, [t.shape for t in tensors], types)
    results = as_tuple(op(*[_widened(tensor) for tensor in tensors], *request))
    return [MEMORY.as_dtype(x, output.dtype) for x, output in zip(results, outputs, strict=True)]


def _widened(tensor: Tensor) -> Any:
    return MEMORY.as_dtype(tensor, MEMORY.dtype(tensor).working)
