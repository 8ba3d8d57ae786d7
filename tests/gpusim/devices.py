"""The current device, and the limits that go with `config.capability`."""

from typing import NamedTuple

from . import core
from .state import config

KIB = 1 << 10

NAME = "gpusim"
MEMORY_BYTES = 80 << 30
MULTIPROCESSORS = 4
MAX_THREADS_PER_BLOCK = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
DEFAULT_SHARED_BYTES = 48 * KIB  # what a block may use unless its kernel opts in to more


class Architecture(NamedTuple):
    shared_bytes_per_block: int
    shared_bytes_per_multiprocessor: int
    threads_per_multiprocessor: int


_ARCHITECTURES = {
    (7, 0): Architecture(96 * KIB, 96 * KIB, 2048),
    (7, 5): Architecture(64 * KIB, 64 * KIB, 1024),
    (8, 0): Architecture(163 * KIB, 164 * KIB, 2048),
    (8, 6): Architecture(99 * KIB, 100 * KIB, 1536),
    (8, 7): Architecture(163 * KIB, 164 * KIB, 1536),
    (8, 9): Architecture(99 * KIB, 100 * KIB, 1536),
    (9, 0): Architecture(227 * KIB, 228 * KIB, 2048),
    (12, 0): Architecture(99 * KIB, 100 * KIB, 1536),
}


def architecture() -> Architecture:
    """A capability that is not listed has the limits of the closest one before it."""
    earlier = [known for known in _ARCHITECTURES if known <= config.capability]
    return _ARCHITECTURES[max(earlier, default=min(_ARCHITECTURES))]


def current() -> int:
    """Each thread has a current device of its own, which CuPy and torch share."""
    return int(core.get_device())


def make_current(device: int) -> None:
    if not 0 <= device < config.devices:
        raise ValueError(f"invalid device ordinal {device}")
    core.current_device()[0] = device
