"""What cuinv needs from an array library, and how a primitive runs on top of that."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray

from cuinv.backends import selection
from cuinv.backends.routes import Work
from cuinv.dtypes import DType
from cuinv.errors import ArrayLinAlgError, DTypeError, LinAlgError, ShapeError
from cuinv.primitives import Output, Primitive, Request
from cuinv.views import Context, Dense, Device, Shape, View, may_overlap_itself


class Bridge(ABC):
    description: ClassVar[str]
    array_type: ClassVar[type]
    input_types: ClassVar[tuple[type, ...]]
    error_type: ClassVar[type[LinAlgError]] = ArrayLinAlgError

    @abstractmethod
    def accept(self, label: str, argument: Any) -> Any:
        """The argument as a dense array of a floating dtype, or else a clear error."""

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

    @abstractmethod
    def describe(self, array: Any) -> View: ...

    @abstractmethod
    def empty(self, output: Output, like: Any) -> Any:
        """A fresh row-major array on the device of `like`, from the library's own allocator."""

    @abstractmethod
    def allocate(self, size: int, device: Device) -> tuple[int, object]:
        """Workspace for work on the current stream: its address, and its owner."""

    @abstractmethod
    def context(self, device: Device, check: bool) -> Context: ...

    @abstractmethod
    def to_numpy(self, array: Any) -> NDArray[Any]: ...

    @abstractmethod
    def check_out(self, label: str, target: Any, output: Output, array: Any) -> None:
        """Raises unless `target`, an array of this library, can receive this output of `array`."""

    def is_autocasting(self, array: Any) -> bool:
        return False

    def run(
        self, primitive: Primitive, array: Any, request: Request, out: Sequence[Any] = ()
    ) -> tuple[Any, ...]:
        """The primitive's outputs, of which the first are the arrays in `out`."""
        view = self.describe(array)
        n = view.shape[-1]
        distinct = view.without_repeats()
        work = Work(view.device, view.dtype, n, math.prod(distinct.shape[:-2]))
        route = selection.route(request.function, work, request.backend)
        outputs = primitive.outputs(distinct.shape, view.dtype, request)
        results = list(out) if out and distinct is view and self._can_fill(out, view) else []
        results += [self.empty(output, array) for output in outputs[len(results) :]]

        failed = False
        if 0 in view.shape:
            results[-1][...] = 0
        else:
            kernel = getattr(selection.load(view.device.kind, route.backend), primitive.name)
            memory = [
                Dense(self.address(r), o.dtype) for r, o in zip(results, outputs, strict=True)
            ]
            failed = kernel(distinct, *memory, self.context(view.device, request.check_errors))

        if distinct is not view:
            full = primitive.outputs(view.shape, view.dtype, request)
            results = _deliver(results, [self.empty(output, array) for output in full])
        if failed and request.check_errors:
            info = self.to_numpy(results[-1])
            raise self.error_type._from_info(request.function, info, n, view.dtype.name)
        return tuple(_deliver(results, out) if out else results)

    def _can_fill(self, out: Sequence[Any], source: View) -> bool:
        """Whether a backend can write straight into these arrays."""
        return all(
            view.is_dense and view.address % 16 == 0 and not view.overlaps(source)
            for view in map(self.describe, out)
        )

    def share_memory(self, first: Any, second: Any) -> bool:
        """Whether two arrays surely do. Interleaved ones are given the benefit of the doubt."""
        one, other = self.describe(first), self.describe(second)
        return one.is_dense and other.is_dense and one.overlaps(other)

    def _check_out_layout(self, label: str, target: Any, output: Output, array: Any) -> None:
        strides = self.strides(target)
        if target.device != array.device:
            raise DTypeError(f"{label} must be on {array.device}, got {target.device}")
        if target.dtype != self.library_dtype(output.dtype):
            raise DTypeError(f"{label} must have dtype {output.dtype.name}, got {target.dtype}")
        if may_overlap_itself(target.shape, strides, output.dtype.itemsize):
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
