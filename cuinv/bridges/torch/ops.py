"""Registers the primitives with torch's dispatcher, as `torch.ops.cuinv`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cuinv.bridges.torch import derivatives, internals
from cuinv.bridges.torch.memory import MEMORY
from cuinv.primitives import INV, Primitive, Request

_library = torch.library.Library("cuinv", "FRAGMENT")  # registrations last as long as it does


def _register(
    name: str,
    signature: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    derivative: internals.Derivative,
) -> Any:
    """Defines an op whose leading arguments are batches of matrices, all of one batch shape."""
    tensor_count = signature.partition("->")[0].count("Tensor")
    _library.define(name + signature, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.cuinv, name).default

    def vmap(info: Any, axes: Any, *args: Any) -> Any:
        batches = [
            tensor.expand(info.batch_size, *tensor.shape)
            if axis is None
            else tensor.movedim(axis, 0)
            for tensor, axis in zip(args[:tensor_count], axes, strict=False)
        ]
        return op(*batches, *args[tensor_count:]), 0

    for device in ("CPU", "CUDA"):
        _library.impl(name, kernel, device)
    autograd = internals.autograd_kernel(op, tensor_count, derivative)
    _library.impl(name, autograd, "Autograd", with_keyset=True)
    torch.library.register_fake(op, fake, lib=_library)
    torch.library.register_vmap(op, vmap, lib=_library)
    return op


def _register_primitive(primitive: Primitive, derivative: internals.Derivative) -> Any:
    # check_errors is an argument because torch.compile would drop a separate check as dead code.
    signature = (
        "(Tensor A, str function, bool check_errors, bool widen, str? backend) -> (Tensor, Tensor)"
    )

    def kernel(a: Tensor, *request: Any) -> tuple[Tensor, ...]:
        return MEMORY.run(primitive, a, Request(*request))

    def fake(a: Tensor, *request: Any) -> tuple[Tensor, ...]:
        outputs = primitive.outputs(a.shape, MEMORY.dtype(a), Request(*request))
        return tuple(MEMORY.empty(output, a) for output in outputs)

    op = _register(primitive.name, signature, kernel, fake, derivative)
    torch.fx.node.has_side_effect(op)  # it may raise, even if its result is not used
    return op


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    with torch.autocast(a.device.type, enabled=False):
        return (a @ b).contiguous()


def _fake_matmul(a: Tensor, b: Tensor) -> Tensor:
    return a.new_empty((*a.shape[:-1], b.shape[-1]))


_register("matmul", "(Tensor a, Tensor b) -> Tensor", _matmul, _fake_matmul, derivatives.Matmul())
BY_NAME = {INV.name: _register_primitive(INV, derivatives.Inverse())}
