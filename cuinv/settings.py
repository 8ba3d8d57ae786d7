"""Settings that hold for one thread, within a `with` block, as torch's autocast does."""

import threading
from contextlib import ContextDecorator
from typing import Generic, TypeVar

T = TypeVar("T")


class ThreadSetting(threading.local, Generic[T]):
    # A ContextVar breaks torch.compile, and a class-level default goes stale in compiled code.
    def __init__(self, default: T) -> None:
        self.value = default
        self.outer_values: tuple[T, ...] = ()


class Override(ContextDecorator, Generic[T]):
    """Keeps no state of its own, so it can be entered again, nested and shared between threads."""

    def __init__(self, setting: ThreadSetting[T], value: T) -> None:
        self._setting, self._value = setting, value

    def __enter__(self) -> None:
        setting = self._setting
        setting.outer_values += (setting.value,)
        setting.value = self._value

    def __exit__(self, *exception: object) -> None:
        setting = self._setting
        setting.value, setting.outer_values = setting.outer_values[-1], setting.outer_values[:-1]
