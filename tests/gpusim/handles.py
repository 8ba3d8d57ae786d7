"""The integers by which CuPy and torch refer to the simulator's objects."""

import itertools
from typing import Generic, TypeVar

from .state import DeviceFault

T = TypeVar("T")

# Like real handles, these do not survive being cut to 32 bits. None is ever used twice.
_unused = itertools.count(1 << 40)


class HandleTable(Generic[T]):
    """Needs no lock, since each method is one operation on a dict."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._objects: dict[int, T] = {}

    def add(self, item: T) -> int:
        handle = next(_unused)
        self._objects[handle] = item
        return handle

    def remove(self, handle: int) -> None:
        self._objects.pop(handle, None)

    def get(self, handle: int) -> T | None:
        return self._objects.get(handle)

    def __len__(self) -> int:
        return len(self._objects)

    def __getitem__(self, handle: int) -> T:
        try:
            return self._objects[handle]
        except KeyError:
            raise DeviceFault(f"{handle:#x} is not the handle of a live {self._kind}") from None
