"""Makes a warm call native, by recording what Python did for it and replaying that.

A function is checked and run in Python twice for the same layouts, constants and settings, and the
second time its operations are recorded. If it did nothing but launch them on its arguments and on
each other's outputs, later calls go to the extension, which allocates and launches. So a function
that has a shortcut must not change an array in place, nor look at its values except to raise.
"""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from cuinv import dispatch
from cuinv.arrays import Context
from cuinv.backends.tasks import Launch
from cuinv.ops.declaration import Op, Request
from cuinv.settings import Override, ThreadSetting
from cuinv.wrappers import F, stand_in

if TYPE_CHECKING:
    from cuinv.backends.cpu._kernels import Reader, Replay
    from cuinv.bridges.base import Bridge


class Step(NamedTuple):
    op: Op
    request: Request
    operands: Sequence[Any]
    results: Sequence[Any]


class Trace(NamedTuple):
    """A recorded call. It keeps every array alive, so that an address identifies one."""

    values: list[Any]  # the arrays among the arguments, then the results of the steps
    places: dict[int, int]  # the index among them of each address
    steps: list[Step]
    returned: Sequence[Any]  # arrays, or None
    pack: Callable[[Sequence[Any]], Any] | None  # makes the result, unless it is a lone array


# Above this, memory always comes by the library's usual way, with its own error if there is none.
SMALL_BYTES = 1 << 20

# Makes the result of a tracked call from new values of its trace, at these places.
Attachment = tuple[Callable[[Sequence[Any]], Any], Sequence[int]]

_steps = ThreadSetting[list[Step] | None](None)
_served: dict[type, tuple["Bridge", "Reader"]] = {}


def with_shortcuts(function: F, slow: Callable[..., Any] | None = None) -> F:
    """`slow` makes the calls that have no shortcut, if that is more than the function itself."""
    slow, modules = slow or function, sys.modules

    def wrapper(*args: Any, **options: Any) -> Any:
        torch = modules.get("torch")
        if torch is None or not torch.compiler.is_dynamo_compiling():
            result = _find_and_replay(slow, args, options)
            if result is not None:
                return result
        return slow(*args, **options)

    return stand_in(lambda _: wrapper, function)


def serve(bridge: "Bridge", types: Sequence[type], make_reader: Callable[[Any], "Reader"]) -> None:
    """`make_reader` is given the extension."""
    if native:
        reader = make_reader(native)
        for kind in types:
            _served[kind] = bridge, reader
            _table.add_reader(kind, reader)


def depend_on(setting: ThreadSetting[Any]) -> None:
    if native:
        _table.add_setting(setting)


def note(op: Op, request: Request, operands: Sequence[Any], results: Sequence[Any]) -> None:
    if (steps := _steps.value) is not None:
        steps.append(Step(op, request, operands, results))


def _learn(
    function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any], given: list[Any]
) -> tuple[Any, "Replay | None"]:
    steps: list[Step] = []
    with Override(_steps, steps):
        result = function(*args, **options)
    bridge, reader = _served[type(given[0])]
    if not steps or any(_served[type(array)][0] is not bridge for array in given):
        return result, None
    places = {bridge.address(array): i for i, array in enumerate(given)}
    is_tuple = isinstance(result, tuple)
    pack = partial(tuple.__new__, type(result)) if is_tuple else None
    trace = Trace(given, places, steps, result if is_tuple else [result], pack)
    return result, _compile(bridge, reader, trace)


def _compile(bridge: "Bridge", reader: "Reader", trace: Trace) -> "Replay | None":
    values, places, given = trace.values, trace.places, len(trace.values)
    launches, written = [], []
    for op, request, operands, results in trace.steps:
        plan = dispatch.find_plan(bridge, op, operands, request)
        sources = [places.get(bridge.address(array), -1) for array in operands]
        if not plan.launch or plan.distinct != plan.batch or -1 in sources:
            return None
        for array in results:
            sources.append(place := places.setdefault(bridge.address(array), len(values)))
            if place == len(values) and 0 not in array.shape:
                values.append(array)
            elif place < given and array is values[place]:
                written.append(place)
            else:
                return None
        launch = _with_scalars(plan.launch, tuple(request.scalars))
        launches.append((launch, sources, request.scalars, request.check_errors))

    arrays = [array for array in trace.returned if array is not None]
    kept = {places.get(bridge.address(array), -1): array for array in arrays}
    if (
        len(values) > native.Replay.capacity
        or len(kept) < len(arrays)
        or not all(
            _is_reshaped(bridge, array, values[place])
            if place >= given
            else place in written and array is values[place]
            for place, array in kept.items()
        )
    ):
        return None
    finish = trace.pack
    returned = [None if x is None else places[bridge.address(x)] for x in trace.returned]
    if any(map(bridge.is_tracked, values[:given])):
        is_ambiguous = len(places) < len(values)  # as to which argument a gradient is for
        if is_ambiguous or written or not (attachment := bridge.replay_autograd(trace)):
            return None
        finish, needed = attachment
        kept, returned = {place: values[place] for place in needed}, [*needed]

    device, allocations = bridge.device(values[0]), []
    for place, array in list(enumerate(values))[given:]:
        is_scratch = place not in kept and device.kind == "cpu" and array.nbytes <= SMALL_BYTES
        allocate = not is_scratch and bridge.allocator(kept.get(place, array))
        allocations.append((allocate, reader, array.nbytes * is_scratch))
    context = partial(bridge.replay_context, device)
    guard = _guard_of_out(bridge, values[:given], written) if written else None
    return native.Replay(given, allocations, launches, returned, context, guard, finish)


def _guard_of_out(bridge: "Bridge", given: list[Any], written: list[int]) -> Callable[..., bool]:
    """Whether a backend can write straight into `out` also depends on where the arrays lie."""
    spans = [bridge.describe(array)._replace(address=0).span() for array in given]
    pairs = [(i, j) for i in written for j in range(len(given)) if i != j]
    gaps = [(i, j, spans[i][0] - spans[j][1], spans[i][1] - spans[j][0]) for i, j in pairs]

    def can_fill(arrays: Sequence[Any], addresses: Sequence[int]) -> bool:
        overlaps = any(least < addresses[j] - addresses[i] < most for i, j, least, most in gaps)
        return not overlaps and all(
            addresses[i] % 16 == 0 and bridge.prepare_to_write(arrays[i]) for i in written
        )

    return can_fill


def _is_reshaped(bridge: "Bridge", array: Any, source: Any) -> bool:
    """Given that both start at one address, and that the source is dense."""
    same_size = math.prod(array.shape) == math.prod(source.shape)
    return same_size and array.dtype == source.dtype and bridge.describe(array).is_dense


def _with_scalars(launch: Launch, scalars: tuple[float, ...]) -> Launch:
    if not scalars or isinstance(launch, native.Plan):
        return launch

    def with_scalars(addresses: list[int], context: Context) -> bool:
        return launch(addresses, context._replace(scalars=scalars))

    return with_scalars


try:
    from cuinv.backends.cpu import _kernels

    native = _kernels
except ImportError:
    native = None  # type: ignore[assignment]

    def _find_and_replay(function: Any, args: tuple[Any, ...], options: dict[str, Any], /) -> Any:
        return None
else:
    _table = native.Shortcuts(_learn, Request)
    _find_and_replay = _table.call
    _table.add_setting(_steps)  # a list is no constant, so a recording sees the calls within it
    dispatch.forgetters.append(_table.clear)
