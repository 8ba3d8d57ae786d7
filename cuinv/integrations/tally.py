"""Counts the calls that the patch takes and leaves, in memory that the extension writes too.

Under `python -m cuinv run` that memory is a file, so a process that is killed has still reported.
"""

import ctypes
import mmap
import os
import struct
from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import mkstemp
from typing import NamedTuple

# A row has an operation's name and four counts. The first two are the calls taken and left by the
# extension, which needs no GIL. The last two are the calls taken and left by Python.
_ROW = struct.Struct("32s4Q")
_BYTES, _SUFFIX = 64 * _ROW.size, ".tally"
TAKEN, LEFT = 2, 3  # the offsets of Python's counts from the row's `first_cell`


class Counts(NamedTuple):
    taken: Counter[str]
    left: Counter[str]


class Tally:
    def __init__(self) -> None:
        self._names: list[str] = []
        self._memories: list[bytearray | mmap.mmap] = [bytearray(_BYTES)]  # the last is in use
        self._cells = memoryview(self._memories[-1]).cast("Q")
        self._drained: Counter[str] = Counter()
        self._follower: Callable[[int], None] = lambda address: None

    def first_cell(self, name: str) -> int:
        if name not in self._names:
            self._names.append(name)
            self._label(name)
        return (self._names.index(name) + 1) * _ROW.size // 8 - 4

    def add(self, cell: int) -> None:
        self._cells[cell] += 1

    def drain(self) -> Counter[str]:
        """Returns the calls that cuinv has taken since the last `drain`."""
        before, self._drained = self._drained, self.counts().taken
        return self._drained - before

    def counts(self) -> Counts:
        # Other threads may be counting. Unlike a copy of bytes, this reads each count in one piece.
        return _total([array("Q", self._cells.tolist()).tobytes()])

    def share(self, follower: Callable[[int], None]) -> None:
        """Calls `follower` with the memory's address, now and whenever that changes."""
        self._follower = follower
        follower(ctypes.addressof(ctypes.c_char.from_buffer(self._memories[-1])))

    def keep_in(self, folder: Path) -> None:
        """From now on, this process and each that it forks count in a file of their own."""
        self._move_to(folder)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=partial(self._move_to, folder))

    def _move_to(self, folder: Path) -> None:
        memory: bytearray | mmap.mmap = bytearray(_BYTES)
        # The folder is gone if this process has outlived the script.
        with suppress(OSError), os.fdopen(mkstemp(_SUFFIX, dir=folder)[0], "r+b", 0) as file:
            file.write(memory)
            memory = mmap.mmap(file.fileno(), _BYTES)
        self._drained.subtract(self.counts().taken)
        self._memories.append(memory)
        self._cells = memoryview(memory).cast("Q")
        for name in self._names:
            self._label(name)
        self.share(self._follower)

    def _label(self, name: str) -> None:
        offset = self._names.index(name) * _ROW.size
        _ROW.pack_into(self._memories[-1], offset, name.encode(), 0, 0, 0, 0)


def read(folder: Path) -> Counts:
    """Adds up the counts of all the processes that have written to the folder."""
    return _total(path.read_bytes() for path in folder.glob(f"*{_SUFFIX}"))


def _total(memories: Iterable[bytes]) -> Counts:
    taken, left = Counter[str](), Counter[str]()
    for memory in memories:
        for label, *cells in _ROW.iter_unpack(memory):
            if any(cells):
                name = label.rstrip(b"\0").decode()
                taken[name] += cells[0] + cells[TAKEN]
                left[name] += cells[1] + cells[LEFT]
    return Counts(+taken, +left)


TALLY = Tally()
