"""CuPy arrays. Work goes to the array's own device, on CuPy's current stream there."""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from cuinv import dtypes
from cuinv.bridges.ndarray import NdarrayBridge
from cuinv.primitives import Output, Primitive, Request
from cuinv.views import Context, Device


class CupyBridge(NdarrayBridge):
    description = "a CuPy array"
    array_type = cupy.ndarray
    input_types = (cupy.ndarray,)

    def convert(self, array: Any, dtype: np.dtype[Any]) -> Any:
        with array.device:
            return super().convert(array, dtype)

    def device(self, array: Any) -> Device:
        return Device("cuda", array.data.device_id)

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def empty(self, output: Output, like: Any) -> Any:
        return cupy.empty(output.shape, dtypes.to_numpy(output.dtype))

    def allocate(self, size: int, device: Device) -> tuple[int, object]:
        memory = cupy.cuda.alloc(size)
        return memory.ptr, memory

    def context(self, device: Device, check: bool) -> Context:
        return Context(cupy.cuda.get_current_stream(device.ordinal).ptr, None, check, self.allocate)

    def to_numpy(self, array: Any) -> NDArray[Any]:
        return np.asarray(array.get())

    def run(
        self, primitive: Primitive, array: Any, request: Request, out: Sequence[Any] = ()
    ) -> tuple[Any, ...]:
        with array.device:
            return super().run(primitive, array, request, out)


CUPY = CupyBridge()
