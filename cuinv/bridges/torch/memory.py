"""Describes and allocates tensors. This knows nothing of autograd."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from cuinv import dtypes
from cuinv.arrays import Arrays, Context
from cuinv.backends.cpu import openmp
from cuinv.bridges.torch.versions import support
from cuinv.dtypes import DType
from cuinv.errors import LinAlgError
from cuinv.views import CPU, Device, Shape

_TO_TORCH: dict[str, torch.dtype] = {name: getattr(torch, name) for name in dtypes.BY_NAME}
FROM_TORCH = {_TO_TORCH[name]: dtype for name, dtype in dtypes.BY_NAME.items()}
FLOATING = {_TO_TORCH[name]: dtype for name, dtype in dtypes.FLOATING.items()}


class TensorLinAlgError(LinAlgError, torch.linalg.LinAlgError):  # type: ignore[misc,name-defined]
    """The LinAlgError for tensors. Pickles of the first release hold its path."""

    _library = "torch"


class Tensors(Arrays):
    error_type = TensorLinAlgError
    namespace = torch
    has_batched_blas = True
    has_thread_pool = True

    def dtype(self, array: Tensor) -> DType:
        return FROM_TORCH[array.dtype]

    def library_dtype(self, dtype: DType) -> torch.dtype:
        return _TO_TORCH[dtype.name]

    def device(self, array: Tensor) -> Device:
        return CPU if array.is_cpu else Device(array.device.type, array.device.index or 0)

    def address(self, array: Tensor) -> int:
        return array.data_ptr()

    def strides(self, array: Tensor) -> Shape:
        return tuple([stride * array.element_size() for stride in array.stride()])

    def empty(self, shape: Shape, dtype: DType, like: Tensor) -> Tensor:
        # torch parses separate sizes a microsecond faster than a tuple.
        return like.new_empty(*(shape or [()]), dtype=_TO_TORCH[dtype.name])

    def context(self, device: Device) -> Context:
        if device.kind == "cuda":
            return _device_context(support.current_stream(device.ordinal))
        return _host_context(torch.get_num_threads())

    def library_scope(self, array: Tensor) -> AbstractContextManager[object]:
        kind = array.device.type
        return (
            torch.autocast(kind, enabled=False)
            if not array.is_meta and torch.is_autocast_enabled(kind)  # meta has no autocast
            else nullcontext()
        )

    def device_guard(self, array: Tensor) -> AbstractContextManager[object] | None:
        """CuPy's guard alone would, on leaving, start a context on a device that is not in use."""
        if array.is_cpu or array.get_device() == torch.cuda.current_device():
            return None
        return torch.cuda.device(array.get_device())

    def cast(self, array: Tensor, dtype: DType) -> Tensor:
        return array.to(_TO_TORCH[dtype.name])

    def arange(self, n: int, like: Tensor) -> Tensor:
        return torch.arange(n, dtype=torch.int32, device=like.device)

    def copy(self, array: Tensor) -> Tensor:
        return array.clone(memory_format=torch.contiguous_format)

    def row_major(self, array: Tensor) -> Tensor:
        return array.contiguous()

    def conjugate(self, array: Tensor) -> Tensor:
        return array.conj().resolve_conj() if array.is_complex() else array

    def to_numpy(self, array: Tensor) -> NDArray[Any]:
        return array.numpy(force=True)

    def detach(self, array: Tensor) -> Tensor:
        return array.detach()

    def view_as_real(self, array: Tensor) -> Tensor:
        return torch.view_as_real(array.resolve_conj())

    def vector_norm(self, x: Tensor, p: float, axes: tuple[int, ...]) -> Any:
        return torch.linalg.vector_norm(x, p, axes, True)


def _allocate(size: int, device: Device) -> tuple[int, object]:
    memory = torch.empty(size, dtype=torch.uint8, device=str(device))
    return memory.data_ptr(), memory


@lru_cache
def _device_context(stream: int) -> Context:
    return Context(stream, None, _allocate)


@cache
def _host_context(threads: int) -> Context:
    library = Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"
    return Context(0, threads, _allocate, openmp.find(str(library)))
