"""What the lower layers need from an array library, chiefly to describe and allocate arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple

from numpy.typing import NDArray

from cuinv.dtypes import DType
from cuinv.errors import ArrayLinAlgError, LinAlgError
from cuinv.views import Device, Shape, View


class Context(NamedTuple):
    """The stream, the threads and the allocator with which a backend must do a call's work."""

    stream: int  # the CUDA stream to queue the work on
    max_threads: int | None  # the array library's own limit on CPU threads
    # Allocates a workspace, and returns its address and an object that keeps it alive.
    allocate: Callable[[int, Device], tuple[int, object]]
    openmp: int = 0  # the address of the array library's GOMP_parallel, or 0
    scalars: tuple[float, ...] = ()  # copied from the Request


class Arrays(ABC):
    error_type: ClassVar[type[LinAlgError]] = ArrayLinAlgError
    namespace: Any  # the library's module, for the functions that all libraries spell alike
    # Whether a library route can use the library's own product and `linalg.solve_triangular`.
    has_batched_blas: ClassVar[bool] = False
    has_thread_pool: ClassVar[bool] = False  # whether a Context may lend CPU threads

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
        """Returns the strides in bytes."""

    def describe(self, array: Any) -> View:
        layout = tuple(array.shape), self.strides(array), self.dtype(array), self.device(array)
        return View(self.address(array), *layout)

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType, like: Any) -> Any:
        """Allocates a row-major array on the device of `like`, with the library's allocator."""

    @abstractmethod
    def context(self, device: Device) -> Context: ...

    @abstractmethod
    def library_scope(self, array: Any) -> AbstractContextManager[object]:
        """Returns a context in which the library's own linear algebra keeps cuinv's rules."""

    def device_guard(self, array: Any) -> AbstractContextManager[object] | None:
        """Returns a context that makes the array's device current, or None if it is already."""
        return None

    # The methods below are functions that the libraries spell differently.

    @abstractmethod
    def cast(self, array: Any, dtype: DType) -> Any: ...

    def as_dtype(self, array: Any, dtype: DType) -> Any:
        return array if self.dtype(array) is dtype else self.cast(array, dtype)

    @abstractmethod
    def arange(self, n: int, like: Any) -> Any:
        """Returns 0 to n - 1 as int32, on the device of `like`."""

    @abstractmethod
    def copy(self, array: Any) -> Any:
        """Returns a row-major copy."""

    @abstractmethod
    def row_major(self, array: Any) -> Any:
        """Returns the array itself if it is row-major, and otherwise a row-major copy."""

    @abstractmethod
    def conjugate(self, array: Any) -> Any: ...

    @abstractmethod
    def to_numpy(self, array: Any) -> NDArray[Any]: ...

    def detach(self, array: Any) -> Any:
        return array

    @abstractmethod
    def view_as_real(self, array: Any) -> Any:
        """Returns the real and imaginary parts of a complex array, along a new last axis."""

    @abstractmethod
    def vector_norm(self, x: Any, p: float, axes: tuple[int, ...]) -> Any:
        """Returns the p-norms, without rescaling. The reduced axes stay, with length 1."""

    # CuPy has no LDL, and the routes in ops/ldl.py refuse its arrays. `function` is for errors.


def copy_into(targets: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """Copies, with broadcasting, the first results into their targets."""
    for result, target in zip(results, targets, strict=False):
        if target is not result:
            target[...] = result
    return [*targets, *results[len(targets) :]]


def as_tuple(results: Any) -> tuple[Any, ...]:
    """Wraps a single result in a tuple, and turns a named tuple into a plain one."""
    return tuple(results) if isinstance(results, tuple) else (results,)
