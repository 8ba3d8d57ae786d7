"""Device memory and pinned host memory.

Device pointers lie in an inaccessible mapping, so the host faults on them; the bytes are at the
same offset in a second mapping. A gap follows each allocation and no address is used twice, so
overruns and dangling pointers never land in valid memory.
"""

import ctypes
import mmap
import threading

from . import core, devices, streams
from .core import PINNED, Allocation
from .state import DeviceFault

_ARENA_BYTES = 1 << 40
_GAP_BYTES = 64 << 10
_POISON = 0xFF  # a NaN in every floating-point format
_POISONED_BYTES = 16 << 20  # at each end, so that a huge allocation costs only what is touched

_PROT_NONE = 0
_MAP_NORESERVE = 0x4000
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_long
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_libc.madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def _reserve_arena(protection: int) -> int:
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    start: int = _libc.mmap(None, _ARENA_BYTES, protection, flags, -1, 0)
    if start == -1:
        raise OSError(ctypes.get_errno(), "gpusim cannot reserve its address space")
    _libc.madvise(start, _ARENA_BYTES, mmap.MADV_DONTDUMP)
    _libc.madvise(start, _ARENA_BYTES, mmap.MADV_NOHUGEPAGE)  # they would fill the gaps
    return start


_device_arena = _reserve_arena(_PROT_NONE)
_host_arena = _reserve_arena(mmap.PROT_READ | mmap.PROT_WRITE)
_used_bytes = 0
_used_bytes_lock = threading.Lock()


def allocate(size: int, device: int) -> int:
    """Returns a pointer to poisoned memory of `device`, which may be `PINNED`."""
    global _used_bytes
    if not size:
        return 0
    footprint = size + -size % mmap.PAGESIZE + _GAP_BYTES
    with _used_bytes_lock:
        offset = _used_bytes
        if fits := size <= devices.MEMORY_BYTES and offset + footprint <= _ARENA_BYTES:
            _used_bytes += footprint
    if not fits:
        raise MemoryError(f"out of memory: cannot allocate {size} bytes")

    contents = _host_arena + offset
    poisoned = min(size, _POISONED_BYTES)
    for start in {contents, contents + size - poisoned}:
        ctypes.memset(start, _POISON, poisoned)
    pointer = contents if device == PINNED else _device_arena + offset
    core.insert_allocation(Allocation(start=pointer, size=size, bytes=contents, device=device))
    return pointer


def free(pointer: int) -> None:
    """Takes effect after all pending work. Waiting for it, as cudaFree does, would hide races."""
    if not pointer:
        return
    allocation = find(pointer)
    if not allocation or allocation.start != pointer:
        raise DeviceFault(f"{pointer:#x} is not the start of a live allocation")

    def release() -> None:
        core.erase_allocation(pointer)
        _libc.madvise(allocation.bytes, allocation.size, mmap.MADV_DONTNEED)

    streams.after_pending_work(release)


def find(pointer: int) -> Allocation | None:
    """Returns the live allocation that holds `pointer`."""
    allocation: Allocation = core.find_allocation(pointer)
    return allocation if allocation.size else None


def is_pageable(pointer: int) -> bool:
    """Whether `pointer` is to ordinary host memory, of which the simulator knows nothing."""
    return not any(0 <= pointer - arena < _ARENA_BYTES for arena in (_device_arena, _host_arena))


def host_address(pointer: int, size: int) -> int:
    """Returns where the host can reach the `size` bytes at `pointer`, having checked the bounds."""
    if pointer and is_pageable(pointer):
        return pointer
    allocation = find(pointer)
    if not allocation or pointer + size > allocation.start + allocation.size:
        raise DeviceFault(f"out-of-bounds access of {size} bytes at {pointer:#x}")
    return int(allocation.bytes + pointer - allocation.start)


def copy(destination: int, source: int, size: int, stream: streams.Stream) -> None:
    """Queues a copy. As on a GPU, the call is done with pageable memory when it returns."""
    if not size:
        return
    if stream.is_capturing and (is_pageable(destination) or is_pageable(source)):
        raise DeviceFault("copy of pageable memory during stream capture")
    target, origin = host_address(destination, size), host_address(source, size)
    staged = ctypes.string_at(origin, size) if is_pageable(source) else origin
    stream.enqueue(lambda: ctypes.memmove(target, staged, size))
    if is_pageable(destination):
        stream.flush()


def fill(pointer: int, value: int, size: int, stream: streams.Stream) -> None:
    if not size:
        return
    if is_pageable(pointer):
        raise DeviceFault(f"memset of pageable memory at {pointer:#x}")
    target = host_address(pointer, size)
    stream.enqueue(lambda: ctypes.memset(target, value, size))
