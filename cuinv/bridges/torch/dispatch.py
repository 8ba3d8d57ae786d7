"""The bridge for any tensor, with torch's rules for `out=`."""

import inspect
import traceback
import warnings
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

import cuinv.bridges.torch.ops  # noqa: F401 (fills calls.OPS)
from cuinv.bridges.base import Cache
from cuinv.bridges.torch import calls, casting
from cuinv.bridges.torch.calls import has_memory
from cuinv.bridges.torch.memory import MEMORY, TensorMemory
from cuinv.dtypes import DType
from cuinv.errors import ShapeError
from cuinv.primitives import Primitive, Request
from cuinv.views import Shape


class TorchBridge(TensorMemory):
    def check_out(
        self, label: str, target: Tensor, shape: Shape, dtype: Any, array: Tensor
    ) -> None:
        super().check_out(label, target, shape, dtype, array)
        if not has_memory(target):
            return
        if target.is_inference() and not torch.is_inference_mode_enabled():
            raise RuntimeError(
                f"{label} is an inference tensor, which is read-only outside that mode"
            )
        if target.shape != shape and not target.untyped_storage().resizable():
            raise ShapeError(
                f"{label} must have shape {shape}, since its memory is borrowed and cannot "
                f"be resized, got {tuple(target.shape)}"
            )

    def share_memory(self, first: Tensor, second: Tensor) -> bool:
        if first is second:  # even if it is empty, since it would be resized
            return True
        return has_memory(first) and has_memory(second) and super().share_memory(first, second)

    def is_tracked(self, array: Tensor) -> bool:
        return not has_memory(array)

    def reuse(self, cache: Cache, array: Tensor, dtype: DType, make: Callable[[], Any]) -> Tensor:
        return casting.reuse(cache, array, dtype, make)

    def run(
        self, primitive: Primitive, arrays: Sequence[Any], request: Request, out: Sequence[Any] = ()
    ) -> Sequence[Any]:
        if not out:
            return calls.call(primitive, arrays, request)
        if all(has_memory(tensor) for tensor in (*arrays, *out)):
            shapes, types = [a.shape for a in arrays], [self.dtype(a) for a in arrays]
            batch, outputs = primitive.outputs(request, shapes, types)
            if all(t.shape == batch + o.core for t, o in zip(out, outputs, strict=False)):
                torch.autograd.graph.increment_version(out)
                return MEMORY.run(primitive, arrays, request, out)

        return self.deliver(request.function, calls.call(primitive, arrays, request), out)

    def deliver(self, function: str, results: Sequence[Any], out: Sequence[Any]) -> Sequence[Any]:
        for target, result in zip(out, results, strict=False):
            _resize(function, target, result.shape)
            target.copy_(result)
        return (*out, *results[len(out) :])


def _resize(function: str, target: Tensor, shape: torch.Size) -> None:
    if target.shape == shape:
        return
    if target.numel():
        warnings.warn(
            f"cuinv.{function}: out has shape {tuple(target.shape)}, and is resized to "
            f"{tuple(shape)}. Pass an empty tensor or one of the right shape.",
            UserWarning,
            stacklevel=_outside_cuinv(),
        )
    target.resize_(shape)


def _outside_cuinv() -> int:
    """The stack level, seen from the caller, of the user's code."""
    frames = traceback.walk_stack(inspect.currentframe())
    ours = takewhile(
        lambda found: found[0].f_globals.get("__name__", "").startswith("cuinv."), frames
    )
    return len(list(ours))


TORCH = TorchBridge()
