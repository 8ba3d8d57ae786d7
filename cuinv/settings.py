"""Settings that hold for one thread, within a `with` block, as torch's autocast does."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")


class ThreadSetting(threading.local, Generic[T]):
    # A ContextVar breaks torch.compile, and a class-level default goes stale in compiled code.
    def __init__(self, default: T) -> None:
        self.value = default

    @contextmanager
    def override(self, value: T) -> Iterator[None]:
        previous, self.value = self.value, value
        try:
            yield
        finally:
            self.value = previous
