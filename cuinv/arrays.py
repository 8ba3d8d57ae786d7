"""What the lower layers need from an array library: to describe its arrays, and to allocate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple

from numpy.typing import NDArray

from cuinv.dtypes import DType
from cuinv.errors import ArrayLinAlgError, LinAlgError
from cuinv.views import Device, Shape, View


class Context(NamedTuple):
    """How the caller wants the work done."""

    stream: int  # the CUDA stream to queue it on
    max_threads: int | None  # the array library's own limit on CPU threads
    # Workspace from the array library: its address, and an object that keeps it alive.
    allocate: Callable[[int, Device], tuple[int, object]]
    openmp: int = 0  # the address of the array library's GOMP_parallel, or 0
    scalars: tuple[float, ...] = ()  # those of the Request


class Arrays(ABC):
    error_type: ClassVar[type[LinAlgError]] = ArrayLinAlgError
    namespace: Any  # the library's module, for the functions that all three spell alike

    @abstractmethod
    def dtype(self, array: Any) -> DType: ...

    @abstractmethod
    def library_dtype(self, dtype: DType) -> Any: ...

    @abstractmethod
    def device(self, array: Any) -> Device: ...

    @abstractmethod
    def address(self, array: Any) -> int: ...

    @abstractmethod
    def strides(self, array: Any) -> Shape:
        """In bytes."""

    def describe(self, array: Any) -> View:
        layout = tuple(array.shape), self.strides(array), self.dtype(array), self.device(array)
        return View(self.address(array), *layout)

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType, like: Any) -> Any:
        """A fresh row-major array on the device of `like`, from the library's own allocator."""

    @abstractmethod
    def context(self, device: Device) -> Context: ...

    @abstractmethod
    def library_scope(self, array: Any) -> AbstractContextManager[object]:
        """Holds the library's own linear algebra to cuinv's rules."""

    def device_guard(self, array: Any) -> AbstractContextManager[object] | None:
        """Makes the array's device the current one, unless it is."""
        return None

    # The rest are functions that the libraries spell differently.

    @abstractmethod
    def cast(self, array: Any, dtype: DType) -> Any: ...

    def as_dtype(self, array: Any, dtype: DType) -> Any:
        return array if self.dtype(array) is dtype else self.cast(array, dtype)

    @abstractmethod
    def arange(self, n: int, like: Any) -> Any:
        """In int32."""

    @abstractmethod
    def copy(self, array: Any) -> Any:
        """Fresh and row-major."""

    @abstractmethod
    def row_major(self, array: Any) -> Any:
        """The array itself if it is."""

    @abstractmethod
    def conjugate(self, array: Any) -> Any: ...

    @abstractmethod
    def to_numpy(self, array: Any) -> NDArray[Any]: ...

    def detach(self, array: Any) -> Any:
        return array


def copy_into(targets: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """Copies, with broadcasting, the first results into their targets."""
    for result, target in zip(results, targets, strict=False):
        if target is not result:
            target[...] = result
    return [*targets, *results[len(targets) :]]


def as_tuple(results: Any) -> tuple[Any, ...]:
    """A function returns a lone result bare."""
    return tuple(results) if isinstance(results, tuple) else (results,)
