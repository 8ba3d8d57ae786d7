"""The operations that backends provide. Every public function is composed of these."""

from collections.abc import Callable
from typing import NamedTuple

from cuinv import dtypes
from cuinv.dtypes import DType
from cuinv.views import Shape


class Output(NamedTuple):
    name: str
    shape: Shape
    dtype: DType


class Request(NamedTuple):
    """What a call asks for besides its operand, thread-local settings included."""

    function: str  # the public name, for messages
    check_errors: bool
    widen: bool  # whether half input gives a single-precision result
    backend: str | None


class Primitive(NamedTuple):
    """Each backend has a function of this name, which fills the outputs. The last one is info."""

    name: str
    outputs: Callable[[Shape, DType, Request], tuple[Output, ...]]


def _inv_outputs(shape: Shape, dtype: DType, request: Request) -> tuple[Output, ...]:
    return (
        Output("inverse", shape, dtype.working if request.widen else dtype),
        Output("info", shape[:-2], dtypes.int32),
    )


INV = Primitive("inv", _inv_outputs)

BY_NAME = {primitive.name: primitive for primitive in (INV,)}
