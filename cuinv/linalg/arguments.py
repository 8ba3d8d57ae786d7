"""Argument rules that all functions share. A label, such as "cuinv.inv: A", starts each error."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuinv import bridges
from cuinv.backends import selection
from cuinv.bridges import foreign
from cuinv.bridges.base import Bridge, type_name
from cuinv.errors import DTypeError, ShapeError
from cuinv.precision import half
from cuinv.primitives import Primitive, Request


def square_matrices(label: str, argument: object) -> tuple[Bridge, Any]:
    """The argument's bridge, and the argument in a form that the bridge can run."""
    bridge, array = bridges.accept(label, argument)
    shape = array.shape
    if len(shape) < 2:
        raise ShapeError(f"{label} must have at least 2 dimensions, got shape {tuple(shape)}")
    if shape[-1] != shape[-2]:
        raise ShapeError(
            f"{label} must be square in its last two dimensions, got shape {tuple(shape)}: "
            f"{shape[-2]} by {shape[-1]} matrices"
        )
    return bridge, array


def flag(label: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise DTypeError(f"{label} must be a bool, got {value!r}")
    return bool(value)


def call(
    primitive: Primitive,
    function: str,
    name: str,
    argument: object,
    check_errors: bool,
    out: tuple[object, ...],
) -> Sequence[Any]:
    """Checks everything, then runs the primitive. `out` receives its first outputs."""
    label = f"cuinv.{function}: {name}"
    bridge, array = square_matrices(label, argument)
    widen = half.widens(label, bridge, array)
    request = Request(function, check_errors, widen, selection.forced.value)
    if not isinstance(argument, bridge.input_types):
        if out:
            raise DTypeError(f"cuinv.{function}: out is not supported for a {type_name(argument)}")
        return [foreign.hand_back(x, argument) for x in bridge.run(primitive, (array,), request)]
    if out:
        batch, outputs = primitive.outputs(request, [array.shape], [bridge.dtype(array)])
        for position, (target, (field, core, dtype)) in enumerate(zip(out, outputs, strict=False)):
            label = f"cuinv.{function}: " + (
                f"out[{position}] ({field})" if len(out) > 1 else "out"
            )
            if not isinstance(target, bridge.array_type):
                raise DTypeError(
                    f"{label} must be {bridge.description}, like the input, got {type_name(target)}"
                )
            bridge.check_out(label, target, batch + core, dtype, array)
        if any(bridge.share_memory(*pair) for pair in itertools.combinations(out, 2)):
            raise ShapeError(f"cuinv.{function}: the arrays in out must not overlap each other")
    return bridge.run(primitive, (array,), request, out)


def out_tuple(function: str, out: object, fields: tuple[str, ...]) -> tuple[object, ...]:
    """The `out=` of a function with several results."""
    if out is None:
        return ()
    if not isinstance(out, tuple | list) or len(out) != len(fields):
        got = f"{len(out)} items" if isinstance(out, tuple | list) else type_name(out)
        raise DTypeError(f"cuinv.{function}: out must be a tuple ({', '.join(fields)}), got {got}")
    return tuple(out)
