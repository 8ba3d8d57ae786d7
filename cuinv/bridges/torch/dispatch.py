"""Chooses between the dispatcher and the shortcut past it, and applies torch's rules for `out=`."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cuinv.bridges.torch import internals, ops
from cuinv.bridges.torch.memory import MEMORY, TensorMemory
from cuinv.errors import ShapeError
from cuinv.primitives import Output, Primitive, Request


class TorchBridge(TensorMemory):
    def check_out(self, label: str, target: Tensor, output: Output, array: Tensor) -> None:
        super().check_out(label, target, output, array)
        if not _has_memory(target):
            return
        if target.is_inference() and not torch.is_inference_mode_enabled():
            raise RuntimeError(
                f"{label} is an inference tensor, which is read-only outside that mode"
            )
        if target.shape != output.shape and not target.untyped_storage().resizable():
            raise ShapeError(
                f"{label} must have shape {output.shape}, since its memory is borrowed and cannot "
                f"be resized, got {tuple(target.shape)}"
            )

    def share_memory(self, first: Tensor, second: Tensor) -> bool:
        return _has_memory(first) and _has_memory(second) and super().share_memory(first, second)

    def run(
        self, primitive: Primitive, array: Tensor, request: Request, out: Sequence[Any] = ()
    ) -> tuple[Any, ...]:
        if _has_memory(array):
            if not out:
                return MEMORY.run(primitive, array, request)
            outputs = primitive.outputs(array.shape, self.dtype(array), request)
            if all(_is_ready(t, output.shape) for t, output in zip(out, outputs, strict=False)):
                torch.autograd.graph.increment_version(out)
                return MEMORY.run(primitive, array, request, out)

        results = ops.BY_NAME[primitive.name](array, *request)
        for target, result in zip(out, results, strict=False):
            _resize(request.function, target, result.shape)
            target.copy_(result)
        return (*out, *results[len(out) :])


def _has_memory(tensor: Tensor) -> bool:
    return not torch.compiler.is_compiling() and internals.is_plain(tensor)


def _is_ready(target: Tensor, shape: Sequence[int]) -> bool:
    return target.shape == shape and internals.is_plain(target)


def _resize(function: str, target: Tensor, shape: torch.Size) -> None:
    if target.shape == shape:
        return
    if target.numel():
        warnings.warn(
            f"cuinv.{function}: out has shape {tuple(target.shape)}, and is resized to "
            f"{tuple(shape)}. Pass an empty tensor or one of the right shape.",
            UserWarning,
            stacklevel=5,
        )
    target.resize_(shape)


TORCH = TorchBridge()
