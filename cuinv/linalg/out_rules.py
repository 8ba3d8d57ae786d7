"""What `out=` may be."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from cuinv.bridges.base import Bridge, type_name
from cuinv.errors import DTypeError, ShapeError


class OutRules(NamedTuple):
    """torch's functions differ in what they ask of `out=`."""

    casts: bool = False  # to any floating dtype that loses no imaginary part
    takes_gradients: bool = False


STRICT, CASTING, LENIENT = OutRules(), OutRules(True), OutRules(True, True)


def refuse(function: str, out: tuple[object, ...], argument: object) -> None:
    if out:
        raise DTypeError(f"cuinv.{function}: out is not supported for a {type_name(argument)}")


def check(
    function: str,
    bridge: Bridge,
    out: tuple[Any, ...],
    fields: Sequence[str],
    results: Sequence[Any],
    rules: OutRules,
) -> None:
    """For results that have been computed already."""
    labels = labels_of(function, bridge, out, fields)
    for label, target, result in zip(labels, out, results, strict=True):
        dtype, offered = result.dtype, bridge.floating_dtype(target)
        if rules.casts and offered and (offered.is_complex or not bridge.dtype(result).is_complex):
            dtype = target.dtype
        source = bridge.detach(result) if rules.takes_gradients else result
        bridge.check_out(label, target, tuple(result.shape), dtype, source)
    require_apart(function, bridge, out)


def labels_of(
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


def require_apart(function: str, bridge: Bridge, out: tuple[object, ...]) -> None:
    if any(bridge.share_memory(*pair) for pair in itertools.combinations(out, 2)):
        raise ShapeError(f"cuinv.{function}: the arrays in out must not overlap each other")


def as_tuple(function: str, out: object, fields: tuple[str, ...]) -> tuple[object, ...]:
    """The `out=` of a function with several results."""
    if out is None:
        return ()
    if not isinstance(out, tuple | list) or len(out) != len(fields):
        got = f"{len(out)} items" if isinstance(out, tuple | list) else type_name(out)
        raise DTypeError(f"cuinv.{function}: out must be a tuple ({', '.join(fields)}), got {got}")
    return tuple(out)
