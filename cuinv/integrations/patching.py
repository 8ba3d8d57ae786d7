"""Puts cuinv beneath torch's own linear algebra, for as long as any handle is live."""

import os
import threading
import warnings
from collections import Counter
from contextlib import AbstractContextManager, ExitStack
from importlib.util import find_spec

from cuinv.backends import interrupts
from cuinv.integrations.tally import TALLY

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class TorchPatch(AbstractContextManager["TorchPatch"]):
    """The handle that `patch_torch` returns. Leaving its `with` block undoes the patch."""

    _live: tuple["TorchPatch", ...] = ()
    _in_force = ExitStack()

    def __init__(self) -> None:
        self._calls: Counter[str] = Counter()
        try:
            with interrupts.deferred():  # the first patch may import torch
                from cuinv.integrations import registration

                with _lock:
                    _collect()
                    if not TorchPatch._live:
                        TorchPatch._in_force.enter_context(registration.in_force())
                    TorchPatch._live += (self,)
        except BaseException:
            self.undo()  # since the caller gets no handle
            raise

    @property
    def calls(self) -> Counter[str]:
        """How many calls cuinv ran during this patch, by ATen's name for each operation."""
        with _lock:
            _collect()
        return self._calls

    def undo(self) -> None:
        """End this patch, if it is live. Torch does its own work again after the last patch."""
        with interrupts.deferred(), _lock:
            _collect()
            TorchPatch._live = tuple(patch for patch in TorchPatch._live if patch is not self)
            if not TorchPatch._live:
                TorchPatch._in_force.close()

    def __exit__(self, *exception: object) -> None:
        self.undo()


def patch_torch() -> TorchPatch:
    """Make torch's own inverses, solves, decompositions and matrix functions run on cuinv.

    The patch replaces kernels inside torch, for every thread. It therefore also reaches methods
    such as `A.inverse()`, functions that were imported earlier, other people's libraries, and
    backward passes. The patched functions also accept half precision. Their results have the same
    strides as torch's, and they raise torch's own errors. A call that cuinv would not speed up
    still runs on torch's kernel.

    Patches may be nested, and may be undone in any order. Torch does its own work again once the
    last patch is undone. Patch before other threads call torch. They need not stop for `undo`.

    Returns:
        A handle for the patch, which is already in force. To undo the patch, call the handle's
        `undo()`, or use the handle in a `with` statement. The handle's `calls` is a `Counter` of
        the calls that cuinv ran, by torch's internal name for each operation.

    Example:
        >>> import torch
        >>> with cuinv.patch_torch() as patch:
        ...     torch.eye(2, dtype=torch.float16).inverse().dtype
        torch.float16
        >>> patch.calls
        Counter({'linalg_inv_ex': 1})
    """
    return TorchPatch()


def patch_if_asked() -> None:
    """Applies the patch if CUINV_PATCH_TORCH is 1. Importing cuinv calls this."""
    if os.environ.get("CUINV_PATCH_TORCH") != "1":
        return
    if find_spec("torch"):
        patch_torch()
    else:
        message = "CUINV_PATCH_TORCH is 1, but torch is not installed"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def _collect() -> None:
    calls = TALLY.drain()
    for patch in TorchPatch._live:
        patch._calls.update(calls)
