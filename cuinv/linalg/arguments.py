"""Argument rules that all functions share. A label, such as "cuinv.inv: A", starts each error."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cuinv import bridges
from cuinv.backends import selection
from cuinv.bridges import foreign
from cuinv.bridges.base import Bridge, type_name
from cuinv.errors import DTypeError, ShapeError
from cuinv.precision import half
from cuinv.primitives import LU_FACTOR, Primitive, Request

Array = TypeVar("Array")


class OutRules(NamedTuple):
    """torch's functions differ in what they ask of `out=`."""

    casts: bool = False  # to any floating dtype that loses no imaginary part
    takes_gradients: bool = False


STRICT, CASTING, LENIENT = OutRules(), OutRules(True), OutRules(True, True)


def require_matrices(label: str, array: Any) -> None:
    if len(array.shape) < 2:
        raise ShapeError(f"{label} must have at least 2 dimensions, got shape {tuple(array.shape)}")


def require_square(label: str, array: Any) -> None:
    shape = array.shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        require_matrices(label, array)
        raise ShapeError(
            f"{label} must be square in its last two dimensions, got shape {tuple(shape)}: "
            f"{shape[-2]} by {shape[-1]} matrices"
        )


def integer(label: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise DTypeError(f"{label} must be an integer, got {value!r}")
    return operator.index(value)


def axes(label: str, values: object, rank: int) -> tuple[int, ...]:
    if not isinstance(values, (tuple, list)):
        raise DTypeError(f"{label} must be a tuple of integers, got {values!r}")
    given = [integer(label, value) for value in values]
    found = tuple(axis % rank for axis in given if -rank <= axis < rank)
    if len(set(found)) != len(given):
        raise ShapeError(f"{label} must be different axes among {rank}, got {tuple(given)}")
    return found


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
    options: int = 0,
) -> Sequence[Any]:
    """For a function that is one primitive of one operand. `out` receives its first outputs."""
    label = f"cuinv.{function}: {name}"
    bridge, array = bridges.accept(label, argument)
    (require_matrices if primitive is LU_FACTOR else require_square)(label, array)
    widen = half.widens(label, bridge, array)
    request = Request(function, check_errors, widen, selection.forced.value, options)
    if not isinstance(argument, bridge.input_types):
        refuse_out(function, out, argument)
        return [foreign.hand_back(x, argument) for x in bridge.run(primitive, (array,), request)]
    if out:
        batch, outputs = primitive.outputs(request, [array.shape], [bridge.dtype(array)])
        labels = _out_labels(function, bridge, out, [output.name for output in outputs])
        for label, target, output in zip(labels, out, outputs, strict=False):
            bridge.check_out(
                label, target, batch + output.core, bridge.library_dtype(output.dtype), array
            )
        _require_apart(function, bridge, out)
    return bridge.run(primitive, (array,), request, out)


def refuse_out(function: str, out: tuple[object, ...], argument: object) -> None:
    if out:
        raise DTypeError(f"cuinv.{function}: out is not supported for a {type_name(argument)}")


def check_out(
    function: str,
    bridge: Bridge,
    out: tuple[Any, ...],
    fields: Sequence[str],
    results: Sequence[Any],
    rules: OutRules,
) -> None:
    """For results that have been computed already."""
    labels = _out_labels(function, bridge, out, fields)
    for label, target, result in zip(labels, out, results, strict=True):
        dtype, offered = result.dtype, bridge.floating_dtype(target)
        if rules.casts and offered and (offered.is_complex or not bridge.dtype(result).is_complex):
            dtype = target.dtype
        source = bridge.detach(result) if rules.takes_gradients else result
        bridge.check_out(label, target, tuple(result.shape), dtype, source)
    _require_apart(function, bridge, out)


def _out_labels(
    function: str, bridge: Bridge, out: tuple[object, ...], fields: Sequence[str]
) -> list[str]:
    """Having checked that each is an array of the right library."""
    names = ["out"] if len(out) == 1 else [f"out[{i}] ({field})" for i, field in enumerate(fields)]
    labels = [f"cuinv.{function}: {name}" for name in names]
    for label, target in zip(labels, out, strict=False):
        if not isinstance(target, bridge.array_type):
            raise DTypeError(
                f"{label} must be {bridge.description}, like the input, got {type_name(target)}"
            )
    return labels


def _require_apart(function: str, bridge: Bridge, out: tuple[object, ...]) -> None:
    if any(bridge.share_memory(*pair) for pair in itertools.combinations(out, 2)):
        raise ShapeError(f"cuinv.{function}: the arrays in out must not overlap each other")


def out_tuple(function: str, out: object, fields: tuple[str, ...]) -> tuple[object, ...]:
    """The `out=` of a function with several results."""
    if out is None:
        return ()
    if not isinstance(out, tuple | list) or len(out) != len(fields):
        got = f"{len(out)} items" if isinstance(out, tuple | list) else type_name(out)
        raise DTypeError(f"cuinv.{function}: out must be a tuple ({', '.join(fields)}), got {got}")
    return tuple(out)
