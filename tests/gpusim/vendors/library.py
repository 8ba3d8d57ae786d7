"""Builds a shared library whose exported functions are written in Python."""

import ctypes
import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import devices, toolchain
from ..handles import HandleTable
from . import records
from .call import Call, DeadHandle, InvalidValue

# Takes a `Call` and the C arguments, all as integers. It fails by raising.
Function = TypeVar("Function", bound=Callable[..., int | None])

_Callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64))
_ELEMENTS = {
    "s": ("float", np.dtype(np.float32)),
    "d": ("double", np.dtype(np.float64)),
    "c": ("cuComplex", np.dtype(np.complex64)),
    "z": ("cuDoubleComplex", np.dtype(np.complex128)),
}


class Statuses(NamedTuple):
    dead_handle: int
    out_of_memory: int
    invalid_value: int | None  # None for LAPACK's way: minus the argument's position
    other: int


class _Export(NamedTuple):
    function: Callable[..., int | None]
    result: str
    parameters: dict[str, str]  # the C type of each
    dtype: np.dtype[Any] | None
    when_failing: Callable[..., int] | None


@dataclasses.dataclass
class Library:
    result: str  # the C type of a status
    statuses: Statuses
    handles: HandleTable[Any]  # of the parameter named `handle`
    letters: str = "SDCZ"
    exports: dict[str, _Export] = dataclasses.field(default_factory=dict)

    def export(
        self,
        symbol: str,
        types: str = "",
        result: str | None = None,
        when_failing: Callable[..., int] | None = None,
    ) -> Callable[[Function], Function]:
        """Exports a function whose parameters, after the `Call`, have the C types `types`.

        A `?` in `symbol` stands for each of the four letters, and `T` in `types` for its type.
        Under `failing`, `when_failing(failure, call, ...)` runs instead and returns the status.
        """

        def register(function: Function) -> Function:
            _, *names = inspect.signature(function).parameters
            for letter in self.letters if "?" in symbol else [""]:
                element, dtype = _ELEMENTS.get(letter.lower(), ("T", None))
                spelt = re.sub(r"\bT\b", element, types).split(", ") if types else []
                parameters = dict(zip(names, spelt, strict=True))
                export = _Export(function, result or self.result, parameters, dtype, when_failing)
                self.exports[symbol.replace("?", letter)] = export
            records.symbols.update(self.exports)
            return function

        return register

    def build(self, preamble: str, flags: Sequence[str] = (), bits: int = 32) -> ctypes.CDLL:
        """Compiles and loads the library. Its own integer type has `bits` bits."""
        lines = [preamble, '#include "stand_in.hpp"']
        for symbol, export in self.exports.items():
            parameters = ", ".join(f"{ctype} {name}" for name, ctype in export.parameters.items())
            arguments = ", ".join([f'"{symbol}"', *export.parameters])
            lines.append(f'extern "C" {export.result} {symbol}({parameters})')
            lines.append(f"{{ return forward<{export.result}>({arguments}); }}")
        library = toolchain.build("\n".join(lines), flags)

        # Finalisers call in even once modules have been emptied, so the callback is immortal
        # and uses no global until it knows that they are still there.
        is_finalizing, integer = sys.is_finalizing, np.dtype(f"int{bits}")
        callback = _Callback(
            lambda symbol, values: 0 if is_finalizing() else self._call(symbol, values, integer)
        )
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
        library.gpusim_connect(callback)
        return library

    def _call(self, symbol: bytes, values: Any, integer: np.dtype[Any]) -> int:
        export = self.exports[symbol.decode()]
        call = Call(symbol.decode(), export.dtype, integer)
        arguments = dict(zip(export.parameters, values, strict=False))
        handle = self.handles.get(arguments.get("handle", 0))
        where = {"device": devices.current(), "stream": handle.stream if handle else None}
        records.calls.append({"symbol": call.symbol, **where, **arguments})
        try:
            if failure := records.failures.get(call.symbol):
                failure.count += 1
                quirk = export.when_failing
                return quirk(failure, call, **arguments) if quirk else failure.status
            return export.function(call, **arguments) or 0
        except BaseException as error:  # no exception can cross the C frames
            records.errors.append(call.named(error))
            return self._status(error, list(arguments))

    def _status(self, error: BaseException, parameters: list[str]) -> int:
        if isinstance(error, InvalidValue):
            return self.statuses.invalid_value or -1 - parameters.index(error.parameter)
        if isinstance(error, DeadHandle):
            return self.statuses.dead_handle
        if isinstance(error, MemoryError):
            return self.statuses.out_of_memory
        return self.statuses.other
