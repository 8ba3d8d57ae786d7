"""Argument rules that all functions share. A label, such as "cuinv.inv: A", starts each error."""

import numbers
import operator
from contextlib import suppress
from typing import Any

import numpy as np

from cuinv.bridges import foreign
from cuinv.bridges.base import type_name
from cuinv.errors import ArgumentError, DTypeError, ShapeError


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
    if not isinstance(value, bool) and hasattr(value, "__index__"):
        with suppress(TypeError):  # an array has the method, whatever it holds
            return operator.index(value)
    foreign.refuse_tracer(label, value)
    raise DTypeError(f"{label} must be an integer, got {value!r}")


def real(label: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        foreign.refuse_tracer(label, value)
        raise DTypeError(f"{label} must be one real number, got {type_name(value)}")
    try:
        return float(value)
    except OverflowError:
        raise ArgumentError(f"{label} must be within the range of a float") from None


def axes(label: str, values: object, rank: int) -> tuple[int, ...]:
    if not isinstance(values, (tuple, list)):
        raise DTypeError(f"{label} must be a tuple of integers, got {values!r}")
    given = [integer(label, value) for value in values]
    found = tuple(axis % rank for axis in given if -rank <= axis < rank)
    if len(set(found)) != len(given):
        raise ShapeError(f"{label} must be different axes among {rank}, got {tuple(given)}")
    return found


def choice(label: str, value: object, allowed: tuple[str | None, ...]) -> object:
    if not (value is None or isinstance(value, str)) or value not in allowed:
        raise ArgumentError(
            f"{label} must be one of {', '.join(map(repr, allowed))}, got {value!r}"
        )
    return value


def flag(label: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise DTypeError(f"{label} must be a bool, got {value!r}")
    return bool(value)
