"""Turns a recorded call into a Replay for the extension, if launches were all that it did."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from cuinv import dispatch
from cuinv.arrays import Context
from cuinv.backends.tasks import Launch
from cuinv.ops.declaration import Op, Request

try:
    from cuinv.backends.cpu import _kernels

    native = _kernels
except ImportError:
    native = None  # type: ignore[assignment]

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
    places: dict[int, int]  # for each address, the index of its array in `values`
    steps: list[Step]
    returned: Sequence[Any]  # arrays, or None
    pack: Callable[[Sequence[Any]], Any] | None  # makes the result, unless it is a lone array


# Larger arrays always come from the library's usual allocator, which raises its own memory error.
SMALL_BYTES = 1 << 20

# A function that makes a tracked call's result, and the places in the trace of the values it takes.
Attachment = tuple[Callable[[Sequence[Any]], Any], Sequence[int]]


def build(bridge: "Bridge", reader: "Reader", trace: Trace, uses_all: bool) -> "Replay | None":
    """Returns a Replay of the trace, or None if the call did more than launch.

    With `uses_all`, an argument that no launch takes is assumed to have been read for its value.
    """
    values, places, given = trace.values, trace.places, len(trace.values)
    plans = [_plan(bridge, step) for step in trace.steps]
    launches = [
        _launch(bridge, step, plan, trace) for step, plan in zip(trace.steps, plans, strict=True)
    ]
    if None in launches or len(values) + len(trace.returned) > native.Replay.capacity:
        return None
    launched = {place for launch in launches for place in launch[1]}
    if uses_all and not launched >= set(places.values()):
        return None
    outputs = [x for step in trace.steps for x in step.results]
    written = [place for place in range(given) if any(x is values[place] for x in outputs)]
    arrays = [x for x in trace.returned if x is not None and 0 not in x.shape]
    empties = [x for x in trace.returned if x is not None and 0 in x.shape]  # no launch fills them
    if empties and (written or any(map(bridge.is_tracked, values[:given]))):
        return None
    kept = {places.get(bridge.address(array), -1): array for array in arrays}
    if len(kept) < len(arrays) or not all(
        place in written or (place >= given and _is_reshaped(bridge, array, values[place]))
        for place, array in kept.items()
    ):
        return None

    finish = trace.pack
    kept |= dict(enumerate(empties, len(values)))
    values += empties
    found = {id(array): place for place, array in kept.items()}
    returned = [None if x is None else found[id(x)] for x in trace.returned]
    if any(map(bridge.is_tracked, values[:given])):
        is_ambiguous = len(places) < len(values)  # as to which argument a gradient is for
        if is_ambiguous or written or not (attachment := bridge.replay_autograd(trace)):
            return None
        finish, needed = attachment
        kept, returned = {place: values[place] for place in needed}, [*needed]

    device, allocations = bridge.device(values[0]), list[Any]()
    unread = _unread_infos(bridge, plans, trace)
    for place, array in list(enumerate(values))[given:]:
        if place not in kept and place in unread:
            allocations.append((False, reader, 0))
        elif place not in kept and device.kind == "cpu" and array.nbytes <= SMALL_BYTES:
            allocations.append((False, reader, array.nbytes))
        elif place not in kept and (scratch := bridge.scratch_allocator(array)):
            allocations.append((*scratch, 0))
        else:
            allocations.append((bridge.allocator(kept.get(place, array)), reader, 0))
    context = partial(bridge.replay_context, device)
    guard = _guard_of_out(bridge, values[:given], written) if written else None
    return native.Replay(given, allocations, launches, returned, context, guard, finish)


def _launch(bridge: "Bridge", step: Step, plan: dispatch.Plan, trace: Trace) -> Any:
    """Returns the step as a Replay takes it, or None. Its new arrays join the trace's values."""
    (_, request, operands, results), values = step, trace.values
    places = [trace.places.get(bridge.address(array), -1) for array in operands]
    if not plan.launch or plan.distinct != plan.batch or -1 in places:
        return None
    for array in results:
        places.append(trace.places.setdefault(bridge.address(array), len(values)))
        if places[-1] == len(values):
            values.append(array)  # the step allocated it, so it is dense
        elif not bridge.describe(array).is_dense:  # an `out`, which was filled through a copy
            return None
        if array is not values[places[-1]] or 0 in array.shape:
            return None
    launch = _with_scalars(plan.launch, tuple(request.scalars))
    return launch, places, request.scalars, request.check_errors


def _plan(bridge: "Bridge", step: Step) -> dispatch.Plan:
    return dispatch.find_plan(bridge, step.op, [*map(bridge.describe, step.operands)], step.request)


def _unread_infos(bridge: "Bridge", plans: Sequence[dispatch.Plan], trace: Trace) -> set[int]:
    """Returns the places of the infos that no step reads, and that a CPU kernel need not store.

    A launch says whether any item failed, and Python then makes the call again to find out which.
    """
    read = {bridge.address(array) for step in trace.steps for array in step.operands}
    infos = set()
    for step, plan in zip(trace.steps, plans, strict=True):
        is_ours = plan.device.kind == "cpu" and plan.method and plan.method.backend == "kernel"
        if step.op.failure and is_ours:
            infos.add(bridge.address(step.results[-1]))
    return {trace.places[address] for address in infos - read}


def _guard_of_out(bridge: "Bridge", given: list[Any], written: list[int]) -> Callable[..., bool]:
    """Returns a test of whether a backend can write straight into `out`, given the addresses."""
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
    """Says whether `array` is only a reshape of `source`, a dense array at the same address."""
    if array is source:
        return True
    same_size = math.prod(array.shape) == math.prod(source.shape)
    return same_size and array.dtype == source.dtype and bridge.describe(array).is_dense


def _with_scalars(launch: Launch, scalars: tuple[float, ...]) -> Launch:
    if not scalars or isinstance(launch, native.Plan):
        return launch
    amend = lru_cache(partial(Context._replace, scalars=scalars))
    return lambda addresses, context: launch(addresses, amend(context))
