"""Makes a warm call native, by recording what Python did for it and replaying that.

A function is checked and run in Python twice for the same layouts, constants and settings, and the
second time its operations are recorded. If it did nothing but launch them on its arguments and on
each other's outputs, later calls go to the extension, which allocates and launches. So a function
that has a shortcut must change no array in place but `out`, and look at values only to raise,
unless it calls `forgo`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from cuinv import dispatch
from cuinv.bridges import replays
from cuinv.bridges.replays import Step, Trace, native
from cuinv.imported import modules
from cuinv.ops.declaration import Op, Request
from cuinv.settings import Override, ThreadSetting
from cuinv.wrappers import F, stand_in

if TYPE_CHECKING:
    from cuinv.backends.cpu._kernels import Reader, Replay
    from cuinv.bridges.base import Bridge


may_ignore_arrays: set[object] = set()  # the functions that need not read each of their arguments
_steps = ThreadSetting[list[Step] | None](None)
_served: dict[type, tuple["Bridge", "Reader"]] = {}


def with_shortcuts(function: F, slow: Callable[..., Any] | None = None) -> F:
    """Wraps the function so that warm calls are replayed. Other calls go to `slow`, if given."""
    slow = slow or function

    def wrapper(*args: Any, **options: Any) -> Any:
        torch = modules.torch
        if torch is None or not torch.compiler.is_dynamo_compiling():
            result = _find_and_replay(slow, args, options)
            if result is not None:
                return result
        return slow(*args, **options)

    return stand_in(lambda _: wrapper, function)


def serve(bridge: "Bridge", types: Sequence[type], make_reader: Callable[[Any], "Reader"]) -> None:
    """Lets arrays of these types take shortcuts. `make_reader` is called with the extension."""
    if native:
        reader = make_reader(native)
        for kind in types:
            _served[kind] = bridge, reader
            _table.add_reader(kind, reader)


def depend_on(setting: ThreadSetting[Any]) -> None:
    if native:
        _table.add_setting(setting)


@contextmanager
def recording() -> Iterator[list[Step]]:
    """Records the operations that this thread runs in the block, where no shortcut is taken."""
    steps: list[Step] = []
    with Override(_steps, steps):
        yield steps


def note(op: Op, request: Request, operands: Sequence[Any], results: Sequence[Any]) -> None:
    if (steps := _steps.value) is not None:
        steps.append(Step(op, request, operands, results))


def forgo() -> None:
    """Stops the recording, because the call has read values, so later calls may differ."""
    if (steps := _steps.value) is not None:
        steps.clear()
        _steps.value = None


def _learn(
    function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any], given: list[Any]
) -> tuple[Any, "Replay | None"]:
    with recording() as steps:
        result = function(*args, **options)
    bridge, reader = _served[type(given[0])]
    if not steps or any(_served[type(array)][0] is not bridge for array in given):
        return result, None
    places = {bridge.address(array): i for i, array in enumerate(given)}
    is_tuple = isinstance(result, tuple)
    pack = partial(tuple.__new__, type(result)) if is_tuple else None
    trace = Trace(given, places, steps, result if is_tuple else [result], pack)
    return result, replays.build(bridge, reader, trace, function not in may_ignore_arrays)


if native:
    _table = native.Shortcuts(_learn, Request)
    _table.add_setting(_steps)  # a list is no constant, so a recording sees the calls within it
    dispatch.forgetters.append(_table.clear)
_find_and_replay: Callable[..., Any] = _table.call if native else lambda *call: None
