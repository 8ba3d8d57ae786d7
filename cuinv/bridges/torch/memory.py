"""Tensors as memory: this bridge serves below the dispatcher, and knows nothing of autograd."""

from collections.abc import Hashable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from cuinv import dtypes
from cuinv.backends.cpu import openmp
from cuinv.backends.tasks import Context
from cuinv.bridges import dlpack
from cuinv.bridges.base import Bridge
from cuinv.bridges.torch.versions import support
from cuinv.dtypes import DType
from cuinv.errors import BackendError, DTypeError, LinAlgError
from cuinv.primitives import Primitive, Request
from cuinv.views import Device, Shape, View

_TO_TORCH: dict[str, torch.dtype] = {name: getattr(torch, name) for name in dtypes.BY_NAME}
_FROM_TORCH = {_TO_TORCH[name]: dtype for name, dtype in dtypes.BY_NAME.items()}
_FLOATING = {_TO_TORCH[name]: dtype for name, dtype in dtypes.FLOATING.items()}


class TensorLinAlgError(LinAlgError, torch.linalg.LinAlgError):  # type: ignore[misc,name-defined]
    """The LinAlgError for tensors."""


class TensorMemory(Bridge):
    description = "a torch tensor"
    array_type = Tensor
    input_types = (Tensor,)
    error_type = TensorLinAlgError
    namespace = torch
    promotes = False

    def accept(self, label: str, argument: Tensor) -> Tensor:
        _check_dense(label, argument)
        if argument.dtype not in _FLOATING:
            raise DTypeError(
                f"{label} must have dtype float16, bfloat16, float32, float64, complex32, "
                f"complex64 or complex128, got {argument.dtype}"
            )
        if not (
            argument.is_cpu or argument.is_meta or (argument.is_cuda and not torch.version.hip)
        ):
            raise BackendError(
                f"{label} must be on the CPU or an NVIDIA GPU, got {argument.device}"
            )
        return argument

    def accept_indices(self, label: str, argument: Tensor) -> Tensor:
        _check_dense(label, argument)
        if argument.dtype != torch.int32:
            raise DTypeError(f"{label} must have dtype int32, got {argument.dtype}")
        return argument

    def accept_integers(self, label: str, argument: Tensor) -> Tensor | None:
        _check_dense(label, argument)
        return None if argument.is_floating_point() or argument.is_complex() else argument

    def dtype(self, array: Tensor) -> DType:
        return _FROM_TORCH[array.dtype]

    def floating_dtype(self, array: Tensor) -> DType | None:
        return _FLOATING.get(array.dtype)

    def cast(self, array: Tensor, dtype: DType) -> Tensor:
        return array.to(_TO_TORCH[dtype.name])

    def library_dtype(self, dtype: DType) -> torch.dtype:
        return _TO_TORCH[dtype.name]

    def device(self, array: Tensor) -> Device:
        return Device(array.device.type, array.device.index or 0)

    def address(self, array: Tensor) -> int:
        return array.data_ptr()

    def strides(self, array: Tensor) -> Shape:
        return tuple([stride * array.element_size() for stride in array.stride()])

    def describe(self, array: Tensor) -> View:
        return dlpack.read(to_dlpack(array))

    def signature(self, array: Tensor) -> Hashable:
        return array.dtype, array.shape, array.stride(), array.get_device()

    def empty(self, shape: Shape, dtype: DType, like: Tensor) -> Tensor:
        # torch parses separate sizes a microsecond faster than a tuple.
        return like.new_empty(*(shape or [()]), dtype=_TO_TORCH[dtype.name])

    def arange(self, n: int, like: Tensor) -> Tensor:
        return torch.arange(n, dtype=torch.int32, device=like.device)

    def copy(self, array: Tensor) -> Tensor:
        return array.clone(memory_format=torch.contiguous_format)

    def row_major(self, array: Tensor) -> Tensor:
        return array.contiguous()

    def conjugate(self, array: Tensor) -> Tensor:
        return array.conj().resolve_conj()

    def detach(self, array: Tensor) -> Tensor:
        return array.detach()

    def multiply(self, a: Tensor, b: Tensor, function: str) -> Tensor:
        with torch.autocast(a.device.type, enabled=False):
            return (a @ b).contiguous()

    def context(self, device: Device) -> Context:
        if device.kind == "cuda":
            return Context(support.current_stream(device.ordinal), None, _allocate)
        return _host_context(torch.get_num_threads())

    def to_numpy(self, array: Tensor) -> NDArray[Any]:
        return array.numpy(force=True)

    def autocast_dtype(self, array: Tensor) -> DType | None:
        kind = array.device.type
        if array.is_meta or not torch.is_autocast_enabled(kind):
            return None
        return _FROM_TORCH[torch.get_autocast_dtype(kind)]

    def run(
        self, primitive: Primitive, arrays: Sequence[Any], request: Request, out: Sequence[Any] = ()
    ) -> Sequence[Any]:
        if arrays[0].is_cpu or arrays[0].get_device() == torch.cuda.current_device():
            return super().run(primitive, arrays, request, out)
        # CuPy's guard alone would, on leaving, start a context on a device that is not in use.
        with torch.cuda.device(arrays[0].get_device()):
            return super().run(primitive, arrays, request, out)

    def check_out(
        self, label: str, target: Tensor, shape: Shape, dtype: Any, array: Tensor
    ) -> None:
        _check_dense(label, target)
        self._check_out_layout(label, target, dtype, array)
        if torch.is_grad_enabled() and (array.requires_grad or target.requires_grad):
            culprit = "the input" if array.requires_grad else "it"
            raise RuntimeError(f"{label} does not support autograd, but {culprit} requires grad")


def _allocate(size: int, device: Device) -> tuple[int, object]:
    memory = torch.empty(size, dtype=torch.uint8, device=str(device))
    return memory.data_ptr(), memory


@cache
def _host_context(threads: int) -> Context:
    library = Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"
    return Context(0, threads, _allocate, openmp.find(str(library)))


def _check_dense(label: str, tensor: Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested:
        kind = "a nested tensor" if tensor.is_nested else f"layout {tensor.layout}"
        raise DTypeError(f"{label} must be dense, got {kind}")
    if isinstance(tensor, torch.masked.MaskedTensor):
        raise DTypeError(f"{label} must not be masked, got a MaskedTensor: use .to_tensor() first")


MEMORY = TensorMemory()
