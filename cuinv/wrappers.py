"""Makes a wrapper pass for the function, method or torch module that it wraps."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, cast, get_origin

from cuinv.imported import class_in, modules

F = TypeVar("F", bound=Callable[..., Any])


def stand_in(decorate: Callable[[Any], Callable[..., Any]], f: F) -> F:
    """Wraps `f` and keeps its name and kind. `decorate` need only wrap a plain function."""
    if isinstance(f, MethodType):  # bound again, so that a deep copy of its object gets its own
        return cast(F, MethodType(stand_in(decorate, f.__func__), f.__self__))
    if is_module(f):
        return cast(F, _twin(f, stand_in(decorate, type(f).__call__)))
    wrapper = decorate(f)
    if is_ufunc(f):  # `np.sum`, for one, looks up `np.add.reduce`
        vars(wrapper).update({name: getattr(f, name) for name in dir(f) if name[0] != "_"})
    if not is_compiling():  # torch.compile limits how often it compiles each code object
        wrapper.__code__ = wrapper.__code__.replace(co_name=name_of(f))
    return cast(F, functools.wraps(f)(wrapper))


def publish(namespace: dict[str, Any], *more: type) -> None:
    """Sets `__module__` of a package's public names and named tuples, so pickles name it."""
    public = [namespace[name] for name in namespace["__all__"] if callable(namespace[name])]
    hints = [getattr(value, "__annotations__", {}).get("return") for value in public]
    results: list[Any] = [get_origin(hint) or hint for hint in hints]
    for value in [*public, *more, *[kind for kind in results if hasattr(kind, "_fields")]]:
        value.__module__, namespace[value.__name__] = namespace["__name__"], value


def name_of(f: object) -> str:
    return getattr(f, "__name__", type(f).__name__)


def is_ufunc(f: object) -> bool:
    return type(f).__name__ == "ufunc"


def is_compiling() -> bool:
    return modules.torch is not None and modules.torch.compiler.is_compiling()


def is_module(f: object) -> bool:
    return isinstance(f, class_in(modules.torch, "nn", "Module"))


def _twin(module: Any, call: Callable[..., Any]) -> Any:
    """Returns a module that shares this module's state, but is called through `call`.

    A plain function in the module's place would hide its parameters.
    """
    twin: Any = object.__new__(type(type(module).__name__, (type(module),), {"__call__": call}))
    object.__setattr__(twin, "__dict__", module.__dict__)
    return twin
