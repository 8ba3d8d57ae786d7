"""Turns the pointers that a stand-in is given into NumPy arrays, having checked them."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import memory
from ..core import PINNED
from ..state import DeviceFault

POISON = 0xFF  # as in fresh memory: a NaN, or -1

Array = NDArray[Any]


class _Span(NamedTuple):
    start: int
    stop: int
    written: bool


def on_host(pointer: int, dtype: DTypeLike, count: int = 1) -> Array:
    """Returns items in pageable or pinned memory. Only the latter has known bounds."""
    allocation = memory.find(pointer)
    if not pointer or (allocation and allocation.device != PINNED):
        raise DeviceFault(f"{pointer:#x} is not host memory")
    return _view(pointer, dtype, count)


class Operands:
    """The device memory that one piece of work uses. Arrays are read-only unless `written`."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._spans: list[_Span] = []

    def vector(self, pointer: int, dtype: DTypeLike, count: int, written: bool = False) -> Array:
        return self.matrix(pointer, dtype, count, 1, count, written)[:, 0]

    def matrix(
        self, pointer: int, dtype: DTypeLike, m: int, n: int, ld: int, written: bool = False
    ) -> Array:
        """Returns a column-major matrix whose columns lie `ld` items apart."""
        allocation = memory.find(pointer)
        if not allocation or allocation.device != self._device:
            raise DeviceFault(f"{pointer:#x} is not live memory of device {self._device}")
        items = _view(pointer, dtype, ld * (n - 1) + m)
        items.flags.writeable = written
        step = ld * items.itemsize
        # The gaps between columns are not part of it: another matrix may lie in them.
        length = items.nbytes if ld == m else m * items.itemsize
        for start in range(pointer, pointer + items.nbytes, max(step, length)):
            self._spans.append(_Span(start, start + length, written))
        return np.ndarray((m, n), dtype, items, strides=(items.itemsize, step))

    def pointers(self, pointer: int, batch: int) -> list[int]:
        return self.vector(pointer, np.uint64, batch).tolist()

    def matrices(
        self,
        pointers: int,
        batch: int,
        dtype: DTypeLike,
        m: int,
        n: int,
        ld: int,
        written: bool = False,
    ) -> list[Array]:
        return [self.matrix(p, dtype, m, n, ld, written) for p in self.pointers(pointers, batch)]

    def scribble(self, pointer: int, dtype: DTypeLike, count: int) -> None:
        """Uses a workspace."""
        self.vector(pointer, dtype, count, written=True).view(np.uint8).fill(POISON)

    def check_overlap(self) -> None:
        """What is written may share no byte with any other operand."""
        end_of_any = end_of_written = 0
        for start, stop, written in sorted(self._spans):
            if start < (end_of_any if written else end_of_written):
                raise DeviceFault(f"a written operand overlaps another at {start:#x}")
            end_of_any = max(end_of_any, stop)
            if written:
                end_of_written = stop


def _view(pointer: int, dtype: DTypeLike, count: int) -> Array:
    itemsize = np.dtype(dtype).itemsize  # CUDA aligns complex numbers to their whole size
    if pointer % itemsize:
        raise DeviceFault(f"{pointer:#x} is misaligned for {np.dtype(dtype)}")
    address = memory.host_address(pointer, count * itemsize)
    return np.frombuffer((ctypes.c_char * (count * itemsize)).from_address(address), dtype)
