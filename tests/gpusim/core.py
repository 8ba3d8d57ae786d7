"""Loads the interpreter, and mirrors the records of native/launch.hpp and allocations.hpp."""

import enum
from collections.abc import Callable
from ctypes import (
    POINTER,
    PYFUNCTYPE,
    Structure,
    c_bool,
    c_char,
    c_int,
    c_int64,
    c_uint64,
    c_void_p,
)
from typing import Any

from . import toolchain

# The interpreter fills the first rows of a warp's registers with these.
SPECIAL_REGISTERS = [
    *(f"%{vector}.{axis}" for vector in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"),
    "%laneid",
]
SPACE_SHIFT = 56
MAX_OPERANDS = 8
UNGUARDED = -1
PINNED = -1


class Kind(enum.IntEnum):
    COMPUTE = 0
    COLLECTIVE = 1
    SYNC_WARP = 2
    BARRIER = 3
    BRANCH = 4
    EXIT = 5
    TRAP = 6
    LOAD = 7
    STORE = 8
    ATOMIC = 9


class Space(enum.IntEnum):
    GLOBAL = 0
    SHARED = 1
    LOCAL = 2
    PARAM = 3
    GENERIC = 4


class Instruction(Structure):
    _fields_ = (
        ("kind", c_int),
        ("guard", c_int),
        ("handler", c_void_p),
        ("guard_negated", c_bool),
        ("operands", c_int * MAX_OPERANDS),
        ("members", c_int),
        ("target", c_int),
        ("space", c_int),
        ("base", c_int),
        ("offset", c_int64),
        ("width", c_int),
        ("count", c_int),
        ("sign_extends", c_bool),
    )


class Constant(Structure):
    _fields_ = (("row", c_int), ("value", c_uint64))


class Program(Structure):
    _fields_ = (
        ("instructions", POINTER(Instruction)),
        ("constants", POINTER(Constant)),
        ("constant_count", c_int),
        ("row_count", c_int),
    )


class Launch(Structure):
    _fields_ = (
        ("program", Program),
        ("grid", c_uint64 * 3),
        ("block", c_uint64 * 3),
        ("params", POINTER(c_char)),
        ("param_bytes", c_uint64),
        ("shared_bytes", c_uint64),
        ("local_bytes", c_uint64),
        ("device", c_int),
        ("reverse", c_bool),
        ("check_races", c_bool),
        ("budget", c_uint64),
        ("visits", POINTER(c_uint64)),
    )


class Counters(Structure):
    _fields_ = (
        ("warp_instructions", c_uint64),
        ("thread_instructions", c_uint64),
        ("load_sectors", c_uint64),
        ("store_sectors", c_uint64),
        ("shared_requests", c_uint64),
        ("bank_conflicts", c_uint64),
    )

    def as_dict(self) -> dict[str, int]:
        return {name: getattr(self, name) for name, _ in self._fields_}


class Fault(Structure):
    _fields_ = (("block", c_uint64), ("thread", c_int), ("pc", c_int), ("message", c_char * 200))


class Allocation(Structure):
    _fields_ = (("start", c_uint64), ("size", c_uint64), ("bytes", c_uint64), ("device", c_int))


_library = toolchain.build('#include "core.cpp"', toolchain.OPTIMISED)


def _bind(name: str, result: type | None, *parameters: type) -> Callable[..., Any]:
    function = _library[name]
    function.restype, function.argtypes = result, parameters
    return function


current_device = _bind("current_device", POINTER(c_int))
get_device = PYFUNCTYPE(c_int)(("get_device", _library))  # it keeps the GIL
insert_allocation = _bind("insert_allocation", None, POINTER(Allocation))
erase_allocation = _bind("erase_allocation", None, c_uint64)
find_allocation = _bind("find_allocation", Allocation, c_uint64)
run_kernel = _bind("run_kernel", c_bool, POINTER(Launch), POINTER(Counters), POINTER(Fault))
