"""One call of a stand-in: its handle, its stream, and the checks made before it returns."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import devices, streams
from ..handles import HandleTable
from ..state import DeviceFault
from .operands import Operands
from .records import Handle


class DeadHandle(DeviceFault):
    """A handle is null, destroyed, or of another kind."""


class InvalidValue(DeviceFault):
    def __init__(self, parameter: str, value: int) -> None:
        super().__init__(f"invalid value {value} of {parameter}")
        self.parameter = parameter


def live(table: HandleTable[Any], handle: int) -> Any:
    try:
        return table[handle]
    except DeviceFault as fault:
        raise DeadHandle(*fault.args) from None


def stream_of(stream: int, device: int) -> streams.Stream:
    """Looks up a stream that must belong to `device`."""
    found = streams.lookup(stream, device)
    if found.device != device:
        raise DeviceFault(f"a handle of device {device} with a stream of device {found.device}")
    return found


def require_sizes(**sizes: int) -> None:
    """Refuses zero too: some real routines misbehave on it."""
    require_at_least(1, **sizes)


def require_enums(count: int, **values: int) -> None:
    for parameter, value in values.items():
        if value not in range(count):
            raise InvalidValue(parameter, value)


def require_at_least(minimum: int, **values: int) -> None:
    for parameter, value in values.items():
        if value < minimum:
            raise InvalidValue(parameter, value)


@dataclasses.dataclass
class Call:
    symbol: str
    dtype: np.dtype[Any] | None  # the one that the symbol's letter stands for
    integer: np.dtype[Any]  # the library's own integer type

    @property
    def bits(self) -> int:
        return 8 * self.integer.itemsize

    def stream(self, handle: Handle) -> streams.Stream:
        """Returns the handle's stream, having checked that both are of the current device."""
        if handle.device != (current := devices.current()):
            raise DeviceFault(f"a handle of device {handle.device} used on device {current}")
        return stream_of(handle.stream, current)

    def enqueue(self, stream: streams.Stream, work: Callable[[Operands], None]) -> None:
        """Queues `work`, whose pointers are followed only when it runs, as a kernel's are."""

        def run() -> None:
            operands = Operands(stream.device)
            try:
                work(operands)
                operands.check_overlap()
            except DeviceFault as fault:
                raise self.named(fault) from None

        stream.enqueue(run)

    def named(self, error: BaseException) -> DeviceFault:
        """Returns `error` as a fault that names the symbol, without its traceback."""
        message = str(error) if isinstance(error, DeviceFault) else repr(error)
        return DeviceFault(f"{self.symbol}: {message.removeprefix(f'{self.symbol}: ')}")
