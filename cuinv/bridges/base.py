"""What cuinv needs from an array library, and how a primitive runs on top of that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from numpy.typing import NDArray

from cuinv import plans
from cuinv.backends.tasks import Context
from cuinv.bridges import safe_inverse, spectral
from cuinv.dtypes import DType
from cuinv.errors import ArrayLinAlgError, DTypeError, LinAlgError, ShapeError, UnfitRouteError
from cuinv.options import UNPIVOTED
from cuinv.primitives import MATMUL, Primitive, Request
from cuinv.views import Device, Shape, View, may_overlap_itself
from cuinv.wrappers import is_compiling

Cache = dict[Hashable, Any]


class Bridge(ABC):
    description: ClassVar[str]
    array_type: ClassVar[type]
    input_types: ClassVar[tuple[type, ...]]
    error_type: ClassVar[type[LinAlgError]] = ArrayLinAlgError
    namespace: Any  # the library's module, for the functions that all three spell alike
    promotes: ClassVar[bool] = True  # whether operands may differ in working precision

    @abstractmethod
    def accept(self, label: str, argument: Any) -> Any:
        """The argument as a dense array of a floating dtype, or else a clear error."""

    @abstractmethod
    def accept_indices(self, label: str, argument: Any) -> Any:
        """The same for int32."""

    @abstractmethod
    def accept_integers(self, label: str, argument: Any) -> Any:
        """The same for any integer dtype or bool; but None if it has another."""

    @abstractmethod
    def dtype(self, array: Any) -> DType: ...

    @abstractmethod
    def floating_dtype(self, array: Any) -> DType | None:
        """None unless it is a real or complex dtype that cuinv knows."""

    @abstractmethod
    def cast(self, array: Any, dtype: DType) -> Any: ...

    @abstractmethod
    def library_dtype(self, dtype: DType) -> Any: ...

    @abstractmethod
    def device(self, array: Any) -> Device: ...

    @abstractmethod
    def address(self, array: Any) -> int: ...

    @abstractmethod
    def strides(self, array: Any) -> Shape:
        """In bytes."""

    @abstractmethod
    def describe(self, array: Any) -> View: ...

    @abstractmethod
    def signature(self, array: Any) -> Hashable:
        """Cheap to get, and equal only for arrays whose views differ at most in address."""

    @abstractmethod
    def empty(self, shape: Shape, dtype: DType, like: Any) -> Any:
        """A fresh row-major array on the device of `like`, from the library's own allocator."""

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
    def context(self, device: Device) -> Context: ...

    @abstractmethod
    def to_numpy(self, array: Any) -> NDArray[Any]: ...

    @abstractmethod
    def check_out(self, label: str, target: Any, shape: Shape, dtype: Any, array: Any) -> None:
        """Raises unless `target` can take a result of `array`. `dtype` is the library's own."""

    def scope(self, array: Any) -> AbstractContextManager[object] | None:
        """What the library's own functions need around them, to work on this array for us."""
        return None

    def is_tracked(self, array: Any) -> bool:
        """Whether the library may be recording what is done with it."""
        return False

    def detach(self, array: Any) -> Any:
        return array

    def as_dtype(self, array: Any, dtype: DType) -> Any:
        return array if self.dtype(array) is dtype else self.cast(array, dtype)

    def diagonal_mask(self, like: Any) -> Any:
        """For one matrix of the batch."""
        return self.arange(like.shape[-2], like)[:, None] == self.arange(like.shape[-1], like)

    def multiply(self, a: Any, b: Any, function: str) -> Any:
        return self.run(MATMUL, (a, b), Request(function))[0]

    def deliver(self, function: str, results: Sequence[Any], out: Sequence[Any]) -> Sequence[Any]:
        """Copies the first results into `out`, which has been checked."""
        return _deliver(results, out)

    def autocast_dtype(self, array: Any) -> DType | None:
        """None unless autocast is on for the array's device."""
        return None

    def reuse(self, cache: Cache, array: Any, dtype: DType, make: Callable[[], Any]) -> Any:
        """The array's copy in this dtype from the cache, if it is surely current, or a new one."""
        return make()

    def run(
        self, primitive: Primitive, arrays: Sequence[Any], request: Request, out: Sequence[Any] = ()
    ) -> Sequence[Any]:
        """The primitive's outputs, of which the first are the arrays in `out`."""
        if primitive in spectral.ROUTINES:
            return [spectral.run(self, primitive, arrays, request)]
        key = primitive, request[:-1], *map(self.signature, arrays)
        device, batch, distinct, outputs, launch, is_composed = plans.cache.get(key) or plans.make(
            key, primitive, [self.describe(array) for array in arrays], request
        )
        like = arrays[0]
        if is_composed:
            return safe_inverse.compose(self, request, like, outputs[0].dtype)
        results = list(out) if out and distinct == batch and self._can_fill(out, arrays) else []
        for _, core, dtype, _ in outputs[len(results) :]:
            results.append(self.empty(distinct + core, dtype, like))

        failed = False
        if launch is None:
            for result, output in zip(results, outputs, strict=True):
                result[...] = output.neutral
        else:
            context = self.context(device)
            if request.scalars:
                context = context._replace(scalars=tuple(request.scalars))
            try:
                failed = launch([*map(self.address, (*arrays, *results))], context)
            except UnfitRouteError as error:
                plans.avoid(device, *error.args)
                return self.run(primitive, arrays, request, out)

        if distinct != batch:
            results = _deliver(
                results, [self.empty(batch + o.core, o.dtype, like) for o in outputs]
            )
        if failed and request.check_errors:
            info, dtype = self.to_numpy(results[-1]), self.dtype(like)
            method = "unpivoted" if request.options & UNPIVOTED else primitive.name
            raise self.error_type._from_info(
                request.function, method, info, like.shape[-1], dtype.name
            )
        return _deliver(results, out) if out else results

    def _can_fill(self, out: Sequence[Any], arrays: Sequence[Any]) -> bool:
        """Whether a backend can write straight into these arrays."""
        sources = [self.describe(array) for array in arrays]
        return all(
            view.is_dense and view.address % 16 == 0 and not any(map(view.overlaps, sources))
            for view in map(self.describe, out)
        )

    def share_memory(self, first: Any, second: Any) -> bool:
        return self.describe(first).surely_overlaps(self.describe(second))

    def _check_out_layout(self, label: str, target: Any, dtype: Any, array: Any) -> None:
        strides = self.strides(target)
        if target.device != array.device:
            raise DTypeError(f"{label} must be on {array.device}, got {target.device}")
        if target.dtype != dtype:
            raise DTypeError(
                f"{label} must have dtype {str(dtype).removeprefix('torch.')}, got {target.dtype}"
            )
        # The sizes may be symbols while compiling, and torch's copy makes this check too.
        if not is_compiling() and may_overlap_itself(target.shape, strides, dtype.itemsize):
            raise ShapeError(
                f"{label} must not be broadcast or overlap itself, "
                f"got shape {tuple(target.shape)} with strides of {strides} bytes"
            )


def _deliver(results: Sequence[Any], targets: Sequence[Any]) -> list[Any]:
    """Copies, with broadcasting, the first results into their targets."""
    for result, target in zip(results, targets, strict=False):
        if target is not result:
            target[...] = result
    return [*targets, *results[len(targets) :]]


def type_name(value: object) -> str:
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    return kind.__name__ if package == "builtins" else f"{package}.{kind.__name__}"
