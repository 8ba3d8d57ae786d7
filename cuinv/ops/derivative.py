"""The form in which an operation declares its derivative."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from cuinv.ops.declaration import Request

if TYPE_CHECKING:
    from cuinv.ops.algebra import Calculus

Array = Any
Values = Sequence[Any]


class Recorded(NamedTuple):
    """What is known of a call when it is differentiated."""

    algebra: "Calculus"
    saved: Values
    request: Request
    needs: Sequence[bool]  # whether each operand's gradient is wanted

    def unless_failed(self, matrices: Array, info: Array) -> Array:
        """A call that raises on a failure has had none."""
        return matrices if self.request.check_errors else self.algebra.unless_failed(matrices, info)


class Derivative(ABC):
    """A gradient or a tangent of None stands for zero. One at least of those given is not None."""

    def save(self, m: "Calculus", operands: Values, results: Values) -> Values:
        """Those of them that the formulas need."""
        return operands

    @abstractmethod
    def backward(self, call: Recorded, *gradients: Any) -> Values:
        """The operands' gradients, given the results'. Those left out at the end are None."""

    @abstractmethod
    def tangent(self, call: Recorded, *tangents: Any) -> Values:
        """The results' tangents, given the operands'."""
