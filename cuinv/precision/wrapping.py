"""Puts a rule between a function and its callers."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

from cuinv.bridges.base import type_name
from cuinv.dtypes import DType
from cuinv.precision import casts, trees

P = ParamSpec("P")
R = TypeVar("R")
_Key = int | str | None  # a position or a keyword


class Call(NamedTuple):
    function: Callable[..., Any]
    name: str
    arguments: dict[_Key, Any]

    def inputs(self, sparing: _Key = None) -> dict[_Key, Any]:
        return {key: value for key, value in self.arguments.items() if key not in ("out", sparing)}

    def first(self, order: Sequence[str]) -> _Key:
        """Of the first input that holds an array, given the order of the function's keywords."""
        inputs = self.inputs()
        for key in [*[key for key in inputs if isinstance(key, int)], *order, *inputs]:
            if any(casts.bridge_for(leaf) is not None for leaf in trees.leaves(inputs.get(key))):
                return key
        return None

    def cast(self, target: Callable[[DType], DType], sparing: _Key = None) -> "Call":
        changed = casts.cast(self.inputs(sparing), target, self.name)
        return Call(self.function, self.name, {**self.arguments, **changed})

    def run(self) -> Any:
        args = [value for key, value in self.arguments.items() if isinstance(key, int)]
        kwargs = {key: value for key, value in self.arguments.items() if isinstance(key, str)}
        return self.function(*args, **kwargs)


def wrap(rule_name: str, f: Callable[P, R], rule: Callable[[Call], Any]) -> Callable[P, R]:
    if not callable(f):
        raise TypeError(f"cuinv.precision.{rule_name}: f must be callable, got {type_name(f)}")
    name = getattr(f, "__name__", type(f).__name__)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not casts.enabled.value:
            return f(*args, **kwargs)
        return rule(Call(f, name, dict([*enumerate(args), *kwargs.items()])))

    return stand_in(wrapper, f)


def stand_in(wrapper: Callable[..., Any], f: Callable[P, R]) -> Callable[P, R]:
    """Gives the wrapper the name, docstring and signature of `f`."""
    if hasattr(f, "nin"):  # a ufunc: `np.sum`, for one, looks up `np.add.reduce`
        vars(wrapper).update({name: getattr(f, name) for name in dir(f) if name[0] != "_"})
    return functools.wraps(f)(wrapper)


def parameter_names(f: Any) -> tuple[str, ...]:
    try:
        return tuple(inspect.signature(f).parameters)
    except (TypeError, ValueError):  # torch's built-in functions have no signature
        return ("input",)
