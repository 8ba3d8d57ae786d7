"""What the public functions need from an array library, besides describing and allocating."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from cuinv import dispatch
from cuinv.arrays import Arrays, Context, copy_into
from cuinv.backends import routes, selection
from cuinv.bridges import replays, shortcuts
from cuinv.dtypes import DType
from cuinv.errors import DTypeError, ShapeError
from cuinv.ops.declaration import OPS, Op, Request, Values
from cuinv.ops.methods import Work
from cuinv.views import Device, Shape, may_overlap_itself
from cuinv.wrappers import is_compiling

Cache = dict[Hashable, Any]


class Bridge(Arrays):
    description: ClassVar[str]
    array_type: ClassVar[type]
    input_types: ClassVar[tuple[type, ...]]
    promotes: ClassVar[bool] = True  # whether operands may differ in working precision

    def __init__(self) -> None:
        def by_name(name: str, request: Request, *operands: Any) -> Values:
            return tuple(self._run(OPS[name], operands, request))

        self._by_name = shortcuts.with_shortcuts(by_name)  # for each step of a composed function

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
    def floating_dtype(self, array: Any) -> DType | None:
        """None unless it is a real or complex dtype that cuinv knows."""

    def scope(self, array: Any) -> AbstractContextManager[object] | None:
        """What the library's own arithmetic needs around it, to work on this array for us."""
        return None

    def is_tracked(self, array: Any) -> bool:
        """Whether the library may be recording what is done with it."""
        return False

    def needs_gradient(self, array: Any) -> bool:
        """Whether a backward pass may come for what is made of it."""
        return False

    def has_values(self, array: Any) -> bool:
        """Whether Python can read them, as it cannot while a compiler or a transform is tracing."""
        return True

    def can_fuse(self, op: Op, operands: Values, backend: str | None) -> bool:
        """Whether a kernel of this op, which is only eager, can take the operands."""
        if backend not in (None, "kernel") or any(map(self.is_tracked, operands)):
            return False
        a, device = operands[0], self.device(operands[0])
        if 0 in a.shape or not (methods := op.routes.get(device.kind)):
            return False
        n = op.longest_side([a.shape])
        work = Work(device, self.dtype(a), tuple(a.shape[-2:]), n, batch=1)
        return not (
            routes.why_unfit(methods[-1], work) or selection.why_missing(device.kind, "kernel")
        )

    def autocast_dtype(self, array: Any) -> DType | None:
        """None unless autocast is on for the array's device."""
        return None

    def reuse(self, cache: Cache, array: Any, dtype: DType, make: Callable[[], Any]) -> Any:
        """The array's copy in this dtype from the cache, if it is surely current, or a new one."""
        return make()

    def run(self, op: Op, operands: Values, request: Request, out: Values = ()) -> Values:
        """The op's outputs, of which the first are the arrays in `out`, which has been checked."""
        return (
            self._run(op, operands, request, out)
            if out
            else self._by_name(op.name, request, *operands)
        )

    def _run(self, op: Op, operands: Values, request: Request, out: Values = ()) -> Values:
        results = dispatch.run(self, op, operands, request, out)
        shortcuts.note(op, request, operands, results)
        return results

    # These five serve replays.py.

    @abstractmethod
    def allocator(self, like: Any) -> Callable[[], Any]:
        """Quickly makes row-major arrays of its shape, dtype and device, and does not keep it."""

    def scratch_allocator(self, like: Any) -> tuple[Callable[[], Any], Any] | None:
        """A quicker way to memory that no caller sees, with the Reader of its address."""
        return None

    def replay_context(self, device: Device) -> Context | None:
        """None if a call needs more just now than to allocate and launch."""
        return self.context(device)

    def replay_autograd(self, trace: replays.Trace) -> replays.Attachment | None:
        """None if the call's derivatives cannot be attached to a replay."""
        return None

    def prepare_to_write(self, target: Any) -> bool:
        """False if this array is read-only, though another of its layout was a fit `out`."""
        return True

    # The rest serve `out=`.

    def check_out(self, label: str, target: Any, shape: Shape, dtype: Any, array: Any) -> None:
        """Raises unless `target` can take a result of `array`. `dtype` is the library's own."""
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

    def share_memory(self, first: Any, second: Any) -> bool:
        return self.describe(first).surely_overlaps(self.describe(second))

    def deliver(self, function: str, results: Values, out: Values) -> Values:
        """Copies the first results into `out`, which has been checked."""
        return copy_into(out, results)


def type_name(value: object) -> str:
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    return kind.__name__ if package == "builtins" else f"{package}.{kind.__name__}"
