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
    """What `patch_torch` returns. Leaving its `with` block undoes it."""

    _live: tuple["TorchPatch", ...] = ()
    _registration = ExitStack()

    def __init__(self) -> None:
        self._calls: Counter[str] = Counter()
        try:
            with interrupts.deferred():  # the first patch may import torch
                from cuinv.integrations import overrides

                with _lock:
                    _collect()
                    if not TorchPatch._live:
                        TorchPatch._registration.enter_context(overrides.registered())
                    TorchPatch._live += (self,)
        except BaseException:
            self.undo()  # since the caller gets no handle
            raise

    @property
    def calls(self) -> Counter[str]:
        """How many calls cuinv has run while this was live, by ATen's name for the operation."""
        with _lock:
            _collect()
        return self._calls

    def undo(self) -> None:
        """Ends this patch, if it has not ended. With the last one, torch's kernels come back."""
        with interrupts.deferred(), _lock:
            _collect()
            TorchPatch._live = tuple(patch for patch in TorchPatch._live if patch is not self)
            if not TorchPatch._live:
                TorchPatch._registration.close()

    def __exit__(self, *exception: object) -> None:
        self.undo()


def patch_torch() -> TorchPatch:
    """Make torch's own inverses, solves, decompositions and matrix functions run on cuinv.

    This replaces ATen's kernels in every thread, so it reaches `A.inverse()`, names imported
    earlier, other people's libraries and backward passes. They then accept half precision too.
    Results keep torch's strides, and errors are torch's. Torch keeps the calls that cuinv would
    not speed up. Do not patch or undo while another thread is inside those functions.

    Returns:
        A handle, which is a context manager, has `undo()`, and counts what cuinv ran in `calls`.
        Patches nest, and may be undone in any order.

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
    """By the environment, as cuinv is imported."""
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
