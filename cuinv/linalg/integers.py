"""Calls of the functions that divide nothing, and so keep integers as they are."""

from typing import Any, cast

import numpy as np

from cuinv import bridges
from cuinv.bridges import array_likes
from cuinv.bridges.base import Bridge
from cuinv.errors import DTypeError
from cuinv.linalg import out_rules
from cuinv.linalg.call import Call, Result
from cuinv.linalg.out_rules import STRICT, OutRules
from cuinv.ops.algebra import Algebra


def accept(label: str, argument: object) -> tuple[Bridge, Any] | None:
    """Returns the bridge and the array for integers or bools of NumPy, CuPy or torch, or None."""
    if (bridge := bridges.find(argument)) is None:
        if bridges.is_array_like(argument):
            argument = array_likes.read(label, argument)
        if not isinstance(argument, bridges.NUMPY.input_types):
            return None
        bridge = bridges.NUMPY
    array = bridge.accept_integers(label, argument)
    return None if array is None else (bridge, array)


def call_of(function: str, **operands: object) -> Call:
    """Returns an IntegerCall if all operands are integers of one library, and otherwise a Call."""
    found: list[tuple[Bridge, Any]] = []
    for name, operand in operands.items():
        accepted = accept(f"cuinv.{function}: {name}", operand)
        if accepted is None or (found and accepted[0] is not found[0][0]):
            return Call(function, **operands)
        found.append(accepted)
    return IntegerCall(function, found[0][0], [array for _, array in found])


class IntegerCall(Call):
    """A call that the array library computes and promotes. It has no `dtype` and runs no op."""

    def __init__(self, function: str, bridge: Bridge, arrays: list[Any]) -> None:
        Algebra.__init__(self, bridge, function)
        self.bridge, self._like = bridge, arrays[0]
        self.operands = [np.asarray(a) if type(a) is np.matrix else a for a in arrays]
        if not bridge.promotes and any(a.dtype != arrays[0].dtype for a in arrays):
            raise DTypeError(f"{self.label('the operands')} must have one dtype, got {self._types}")

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        if exception[0] in (TypeError, NotImplementedError):
            refusal = f"the array library cannot do this in {self._types}"
            raise DTypeError(self.label(refusal)) from exception[1]

    @property
    def _types(self) -> str:
        return " and ".join(str(a.dtype) for a in self.operands)

    def widened(self, array: Any) -> Any:
        return array

    def finish(self, result: Any, out: Result | None, rules: OutRules = STRICT) -> Result:
        result = self.bridge.row_major(result)
        if out is not None:
            wanted = tuple(result.shape), result.dtype, result
            out_rules.check(self.function, self.bridge, (out,), (), [wanted])
            (result,) = self.bridge.deliver(self.function, [result], (out,))
        return cast(Result, result)
