"""The bridge's use of torch's private API. Importing this fails on a torch that lacks any of it."""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial, reduce
from operator import or_
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _after_autograd_keyset,
    _are_functorch_transforms_active,
    _AutoDispatchBelowAutograd,
    _has_storage,
    _is_fwd_grad_enabled,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.forward_ad import _current_level, _set_fwd_grad_enabled  # noqa: F401
from torch.autograd.function import _SingleLevelFunction

from cuinv.bridges import replays, shortcuts
from cuinv.bridges.base import Bridge
from cuinv.bridges.torch.differentiation import Differentiation

if torch.version.cuda:  # only such builds have it, or need it
    from torch._C import _cuda_getCurrentRawStream

_is_functional, _is_zero = torch._is_functional_tensor, Tensor._is_zerotensor
_key = torch.autograd.Function._compiled_autograd_key
_version: Callable[[Tensor], int] = Tensor._version.__get__  # type: ignore[attr-defined]


# No call has this dispatch key by itself, and it ranks above all that a kernel runs at.
SPARE_KEY = "TESTING_ONLY_GenericMode"
_FALLING_THROUGH = torch.DispatchKeySet(torch.DispatchKey.BackendSelect).add(
    torch.DispatchKey.ADInplaceOrView
)
_TYPES = Tensor, torch.nn.Parameter
_TO_ALLOCATE = (
    "aoti_torch_empty_strided",
    "_Z16THPVariable_WrapRKN2at10TensorBaseE",
    "aoti_torch_delete_tensor_object",
)


def is_plain(tensor: Tensor) -> bool:
    """Says whether the tensor's bytes are its value, and nothing but autograd is watching."""
    return (
        _is_ordinary(tensor)
        and not (_len_torch_dispatch_stack() or _is_torch_function_mode_enabled())
        and not (tensor.is_meta or tensor.is_conj() or tensor.is_neg() or _is_zero(tensor))
    )


def is_in_dispatch_mode() -> bool:
    return _len_torch_dispatch_stack() > 0


def serve_shortcuts(bridge: Bridge, is_recording: Callable[[], bool]) -> None:
    """The extension asks what `is_plain` asks. DLPack itself refuses a tensor with no storage."""
    watchers = (
        _len_torch_dispatch_stack,
        _is_torch_function_mode_enabled,
        _are_functorch_transforms_active,
        _is_tracing,
        lambda: forward_ad._current_level >= 0,
    )
    rarities = Tensor.is_conj, _is_zero, _is_functional
    autocasts = [partial(torch.is_autocast_enabled, kind) for kind in ("cpu", "cuda")]
    tests = watchers, [Tensor.is_neg], rarities, autocasts, is_recording
    if exchange := getattr(Tensor, "__dlpack_c_exchange_api__", None):
        shortcuts.serve(bridge, _TYPES, lambda native: native.TensorReader(exchange, *tests))


def allocator(like: Tensor) -> Callable[[], Tensor] | None:
    """Returns a native allocator of dense CPU tensors, or None if torch lacks the functions."""
    try:
        functions, cpu = _allocation_api()
        dtype = dtype_code(str(like.dtype).removeprefix("torch."))
    except (AttributeError, OSError):
        return None
    return replays.native.TensorAllocator(functions, tuple(like.shape), dtype, cpu)


@cache
def _allocation_api() -> tuple[list[int], int]:
    """Returns the addresses of the functions that allocate, and torch's code for the CPU."""
    return [*map(symbol_address, _TO_ALLOCATE)], libtorch().aoti_torch_device_type_cpu()


def symbol_address(symbol: str) -> int:
    """Returns the address of one of torch's functions, or raises AttributeError."""
    return ctypes.cast(libtorch()[symbol], ctypes.c_void_p).value or 0


@cache
def dtype_code(name: str) -> int:
    """Returns the number by which torch's C ABI knows the dtype."""
    return int(libtorch()[f"aoti_torch_dtype_{name}"]())


@cache
def libtorch() -> ctypes.CDLL:
    return ctypes.CDLL(torch._C.__file__)  # its dependencies are searched too


def schema_types(op: Any) -> tuple[list[str], int]:
    """Returns the types of the op's arguments, and the number of its results."""
    return [str(argument.type) for argument in op._schema.arguments], len(op._schema.returns)


def key_bits(names: Iterable[str]) -> int:
    """Returns the set of these dispatch keys, as the bits that C++ holds."""
    parse: Any = torch._C._parse_dispatch_key
    sets = [torch.DispatchKeySet(getattr(torch.DispatchKey, name, parse(name))) for name in names]
    return reduce(or_, [keys.raw_repr() for keys in sets], 0)


def keys_of_call(tensor: Tensor) -> Any:
    """Returns the keys that the dispatcher would give an Autograd kernel for this one tensor."""
    keys = torch._C._dispatch_keys(tensor) | torch._C._dispatch_tls_local_include_set()
    return keys - torch._C._dispatch_tls_local_exclude_set() - _FALLING_THROUGH


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Replaces `torch.compiler.disable`, which takes seconds to import Dynamo and slows calls."""
    skip = _FrameAction.SKIP
    set_code_exec_strategy(function.__code__, _FrameExecStrategy(skip, skip))  # and its callees
    return function


def eager_apply(function: Any, name: str) -> Callable[..., Any]:
    """Returns a Function's `apply` without the part for transforms, and names its nodes."""
    function._backward_cls.__name__ = name
    return super(torch.autograd.Function, function).apply  # type: ignore[no-any-return]


def version(tensor: Tensor) -> int | None:
    """Returns the count of changes in place, or None if a copy made now must not be cached."""
    return _version(tensor) if _is_ordinary(tensor) and not tensor.is_inference() else None


def current_stream(device: int) -> int:
    """Returns the raw handle, which is several microseconds faster than making a Stream."""
    return int(_cuda_getCurrentRawStream(device))


def _is_ordinary(tensor: Tensor) -> bool:
    """Says whether the tensor has storage of its own, and no transform or tracer is at work."""
    return (
        type(tensor) in _TYPES
        and forward_ad._current_level < 0
        and not (_are_functorch_transforms_active() or _is_tracing() or _is_functional(tensor))
        and _has_storage(tensor)
    )


def differentiate(
    library: torch.library.Library, op: Any, rules: Differentiation
) -> Callable[..., Any]:
    """Gives the op its derivatives, and returns what to call for it.

    `torch.library.register_autograd` would make forward derivatives silently zero, and a public
    `autograd.Function` around the op is not seen by `torch.export`.
    """
    library.impl(op, autograd_kernel(op, rules), "Autograd", with_keyset=True)
    return op  # type: ignore[no-any-return]


def autograd_kernel(op: Any, rules: Differentiation) -> Callable[..., Any]:
    """Returns a kernel that takes the dispatcher's keys, and then the op's arguments."""

    class Function(_SingleLevelFunction):
        _compiled_autograd_key = staticmethod(_key)

        @staticmethod
        def forward(ctx: Any, *args: Any) -> Any:
            *inputs, (keys, grad_enabled, forward_grad_enabled) = args
            # Outer levels of torch.func differentiate this call too, so their modes come back on.
            with (
                torch.set_grad_enabled(grad_enabled),
                _set_fwd_grad_enabled(forward_grad_enabled),
                _AutoDispatchBelowAutograd(),
            ):
                output = op.redispatch(keys & _after_autograd_keyset, *inputs)
            rules.record(ctx, inputs, output)
            return output

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor | None) -> Any:
            return rules.pull_back(ctx, *gradients)

        @staticmethod
        def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
            with _set_fwd_grad_enabled(True):
                return rules.push_forward(ctx, *tangents)

    Function._backward_cls.__name__ = f"{op.name()} backward"

    def kernel(keys: Any, *args: Any) -> Any:
        state = keys, torch.is_grad_enabled(), _is_fwd_grad_enabled()
        with enable_single_level_autograd_function():
            return Function.apply(*args, state)  # type: ignore[attr-defined]

    return kernel


def unregister(library: torch.library.Library) -> None:
    """Removes the registrations at once, even if a traceback keeps the library alive."""
    library._destroy()


def forget_dispatch(op: Any) -> None:
    """Makes torch's Python dispatcher, which its compiler uses, find the op's kernels again."""
    op._dispatch_cache.clear()


@contextmanager
def compiler_caches_tagged(tag: str) -> Iterator[None]:
    """Adds the tag to the compiler's cache keys in every thread, unlike the public setting."""
    entry = torch.compiler.config._config["cache_key_tag"]  # type: ignore[attr-defined]
    before, entry.env_value_force = entry.env_value_force, torch.compiler.config.cache_key_tag + tag
    try:
        yield
    finally:
        entry.env_value_force = before
        own = torch.compiler.config.cache_key_tag
        if own.endswith(tag):  # a user saved and restored it
            torch.compiler.config.cache_key_tag = own.removesuffix(tag)
