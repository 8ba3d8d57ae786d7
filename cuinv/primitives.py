"""The operations that backends provide. Every public function is composed of these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from cuinv import dtypes
from cuinv.dtypes import DType
from cuinv.views import Shape


class Operand(NamedTuple):
    core: Shape  # the shape of one item
    dtype: DType


class Output(NamedTuple):
    name: str
    core: Shape
    dtype: DType


class Request(NamedTuple):
    """What a call asks for besides its operands, thread-local settings included."""

    function: str  # the public name, for messages
    check_errors: bool = False
    widen: bool = False  # whether half input gives a single-precision result
    backend: str | None = None


@dataclass(frozen=True, eq=False)
class Primitive:
    """Maps operands of one batch shape to outputs of that shape, item by item.

    The first operand is a matrix, and decides the route.
    """

    name: str
    ranks: dict[str, int]  # of an item of each operand
    output_count: int
    rule: Callable[..., tuple[Output, ...]]  # given the request, then each Operand
    can_fail: bool = False  # then the last output is info

    def outputs(
        self, request: Request, shapes: list[Shape], types: list[DType]
    ) -> tuple[Shape, tuple[Output, ...]]:
        """The batch shape, and the outputs."""
        batch = tuple(shapes[0][:-2])
        cores = [tuple(shape[len(batch) :]) for shape in shapes]
        return batch, self.rule(request, *map(Operand, cores, types))


def _inv(request: Request, a: Operand) -> tuple[Output, ...]:
    dtype = a.dtype.working if request.widen else a.dtype
    return Output("inverse", a.core, dtype), Output("info", (), dtypes.int32)


def _inv_backward(request: Request, x: Operand, g: Operand, info: Operand) -> tuple[Output, ...]:
    """-X^H G X^H where info is 0, and zero elsewhere. G may be half precision, but not X."""
    return (Output("gradient", *g),)


def _matmul(request: Request, a: Operand, b: Operand) -> tuple[Output, ...]:
    return (Output("product", (a.core[0], b.core[1]), a.dtype),)


INV = Primitive("inv", {"A": 2}, 2, _inv, can_fail=True)
INV_BACKWARD = Primitive("inv_backward", {"X": 2, "G": 2, "info": 0}, 1, _inv_backward)
MATMUL = Primitive("matmul", {"A": 2, "B": 2}, 1, _matmul)
