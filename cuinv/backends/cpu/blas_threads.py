"""Holds LAPACK to cuinv's limit on threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401 (its BLAS must be loaded before the libraries are listed)
from threadpoolctl import ThreadpoolController

from cuinv.backends.cpu import forks


class _Limits:
    """A BLAS has one setting for the process, so concurrent calls get the strictest of theirs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active: list[int] = []
        self._original: list[int] = []

    @contextmanager
    def at_most(self, threads: int) -> Iterator[None]:
        with forks.postponed():
            with self._lock:
                if not self._active:
                    self._original = [library.num_threads for library in _libraries()]
                self._active.append(threads)
                self._apply()
            try:
                yield
            finally:
                with self._lock:
                    self._active.remove(threads)
                    self._apply()

    def _apply(self) -> None:
        for library, original in zip(_libraries(), self._original, strict=True):
            if (wanted := min([original, *self._active])) != library.num_threads:
                # From 3.8, threadpoolctl ignores every thread but the first that set a limit.
                release = getattr(library, "clear_controlling_thread", lambda force: None)
                release(force=True)
                library.set_num_threads(wanted)
                release(force=True)

    def _after_fork(self) -> None:
        """The threads that held the lock or a limit do not exist in the child.

        There are none, unless Ctrl-C cut short the fork's wait for them.
        """
        self._lock = threading.Lock()
        if self._active:
            self._active.clear()
            self._apply()


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


_limits = _Limits()
at_most = _limits.at_most
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limits._after_fork)
