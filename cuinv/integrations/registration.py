"""Registers the patch's kernels with torch's dispatcher, and removes them when that is safe.

Calls read the dispatcher's table with no lock. Removing a kernel frees it, even while a call is
inside it. So if other threads exist when the patch ends, its kernels stay in the table. They are
then dormant, and pass every call on to torch.

Adding a kernel frees nothing. Each entry of the table changes only once, from torch's to ours.
"""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import torch

from cuinv.bridges.torch.versions import support
from cuinv.integrations import native, overrides
from cuinv.integrations.overrides import Kernel

_registration = ExitStack()
_is_dormant = False


@contextmanager
def in_force() -> Iterator[None]:
    """Applies the patch within the block. Only one such block may be open at a time."""
    if _is_dormant:
        _set_dormant(False)
    else:
        _registration.enter_context(_registered())
    try:
        # A graph holds the derivatives that it was compiled with, and is kept on disk.
        with support.compiler_caches_tagged("+cuinv.patch_torch"):
            yield
    finally:
        if _has_other_threads():
            _set_dormant(True)
        else:
            _registration.close()


def _has_other_threads() -> bool:
    return len(sys._current_frames()) > 1  # `threading` knows only the threads that it started


def _set_dormant(is_dormant: bool) -> None:
    global _is_dormant
    native.set_dormant(is_dormant)
    _is_dormant = is_dormant


@contextmanager
def _registered() -> Iterator[None]:
    kernels = {
        name: {key: _switched(name, key, kernel) for key, kernel in by_key.items()}
        for name, by_key in overrides.kernels().items()
    }
    with ExitStack() as stack:
        stack.callback(_forget_dispatch, kernels)  # this runs last, when the kernels are gone
        library = torch.library.Library("aten", "IMPL")
        stack.callback(support.unregister, library)
        impl = partial(library.impl, with_keyset=True)
        in_front = stack.enter_context(closing(native.Library()))
        with _quietly():
            for name, by_key in kernels.items():
                if entries := native.entries(name, by_key):
                    reception = support.untraced(native.reception(by_key))
                    for _ in range(2):  # so that torch's first override comes from Python
                        impl(name, reception, support.SPARE_KEY, allow_override=True)
                for key, kernel in by_key.items():
                    if key in entries:
                        in_front.impl(name, entries[key], key)
                    else:
                        impl(name, kernel, key)
            for key, entry in native.entries(native.INFO_CHECK, ["CPU"]).items():
                in_front.impl(native.INFO_CHECK, entry, key)
        _forget_dispatch(kernels)
        yield


def _forget_dispatch(names: Iterable[str]) -> None:
    """Torch's Python dispatcher remembers which key served an op.

    It would skip a kernel that was added since, and crash on one that was removed.
    """
    for name in *names, native.INFO_CHECK:
        support.forget_dispatch(getattr(torch.ops.aten, name).default)


def _switched(name: str, key: str, ours: Kernel) -> Kernel:
    torchs = overrides.torchs_kernel(name, key)

    def kernel(*args: Any, **options: Any) -> Any:
        return (torchs if _is_dormant else ours)(*args, **options)

    # Where compiled code falls back to eager, Dynamo would compile what it calls.
    return support.untraced(kernel)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hides torch's warning about its first override, which works only if Python issues it."""
    always = torch.is_warn_always_enabled()
    torch.set_warn_always(False)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"(?s).*Overriding a previously registered kernel")
            yield
    finally:
        torch.set_warn_always(always)
