"""Decides whether a call is ours or NumPy's.

Our functions serve only the plain cases. For any other they raise a TypeError or a ValueError, and
NumPy's function is called instead, to give its own result, warning or error. Only a LinAlgError is
final.
"""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, cast

import numpy as np
from numpy.linalg import LinAlgError

from cuinv.bridges.replays import native
from cuinv.imported import modules
from cuinv.numpy.operands import PLAIN, is_on_gpu
from cuinv.wrappers import F

Function = Callable[..., Any]

_REFUSALS = TypeError, ValueError, FloatingPointError


def faster(ours: F) -> F:
    """Publishes `ours` in place of NumPy's function of that name, for NumPy and CuPy arrays."""
    numpys = getattr(np.linalg, ours.__name__)

    def wrapper(*args: Any, **options: Any) -> Any:
        kind = type(args[0]) if args else None
        if kind is not np.ndarray:
            if modules.cupy is not None and (array := _find_gpu_array(args, options)) is not None:
                return _on_gpu(array, ours, numpys, args, options)
            if kind is list or kind is tuple:  # Converted here, it is read only once.
                args = (np.asarray(args[0]),) + args[1:]  # noqa: RUF005, since unpacking is slower
            elif kind and kind not in PLAIN:
                return numpys(*args, **options)
        try:
            return ours(*args, **options)
        except LinAlgError:
            raise
        except _REFUSALS:
            pass
        return numpys(*args, **options)

    return _published(wrapper, ours, numpys, ours, _REFUSALS)


def for_cupy(ours: F) -> F:
    """Publishes `ours` in place of NumPy's function of that name, but only for CuPy arrays."""
    numpys = getattr(np.linalg, ours.__name__)

    def wrapper(*args: Any, **options: Any) -> Any:
        is_plain = modules.cupy is None or (args and type(args[0]) is np.ndarray)
        if is_plain or (array := _find_gpu_array(args, options)) is None:
            return numpys(*args, **options)
        return _on_gpu(array, ours, numpys, args, options)

    return _published(wrapper, ours, numpys, numpys, ())


class _LikeAFunction:
    """Makes the extension's forwarders, which replace the wrappers, behave like functions."""

    __slots__ = ()

    def __call__(self: Any, *args: Any, **options: Any) -> Any:
        """Only torch.compile, which cannot look into the extension, goes this way."""
        return self._wrapper(*args, **options)

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self: Any) -> str:
        return str(self.__qualname__)

    def __repr__(self: Any) -> str:
        return f"<function {self.__name__} at {id(self):#x}>"


if native:
    _Forwarder = native.forwarder_type(_LikeAFunction)


def _published(
    wrapper: Function,
    ours: F,
    numpys: Function,
    for_ndarrays: Function,
    refusals: tuple[type[Exception], ...],
) -> F:
    """Gives the wrapper NumPy's signature and docstring, and the name that pickles should hold.

    For plain arrays the extension does the wrapper's work, since a Python frame costs too much.
    """
    if native:
        forwarder = _Forwarder(np.ndarray, for_ndarrays, wrapper, numpys, refusals, LinAlgError)
        forwarder._wrapper, wrapper = wrapper, forwarder
    functools.update_wrapper(wrapper, numpys, ("__name__", "__qualname__"), ())
    wrapper.__module__, wrapper.__doc__ = "cuinv.numpy", ours.__doc__ or numpys.__doc__
    wrapper.__annotations__ = {}
    vars(wrapper)["_ours"] = ours
    return cast(F, wrapper)


def _find_gpu_array(args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    for value in (*args, *options.values()):
        # The arrays of `multi_dot` come in a list.
        first = value[0] if isinstance(value, list | tuple) and value else value
        if is_on_gpu(first):
            return first
    return None


def _on_gpu(
    array: Any, ours: Function, numpys: Function, args: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """Calls `ours` on CuPy arrays. If it refuses, NumPy raises its own error on dummy arrays."""
    try:
        with array.device:
            return ours(*args, **options)
    except LinAlgError:
        raise
    except (TypeError, ValueError, IndexError) as error:
        refusal = error
    numpys(*map(_dummy, args), **{name: _dummy(value) for name, value in options.items()})
    raise refusal


def _dummy(value: Any) -> Any:
    """Replaces each CuPy array by a harmless NumPy array of the same shape and dtype."""
    if type(value) in (list, tuple):
        return type(value)(map(_dummy, value))
    if not is_on_gpu(value):
        return value
    item = np.eye(*value.shape[-2:]) if value.ndim > 1 else np.ones(())
    return np.broadcast_to(item.astype(value.dtype), value.shape)
