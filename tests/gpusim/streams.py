"""Streams, events and graph capture.

Queued work forms a graph of dependencies. Normally each piece runs as it is queued. With
`config.deferred` it runs only when the host waits for it, the latest moment that CUDA allows, so a
consumer that forgot to wait for its producer sees stale data.
"""

import collections
import dataclasses
import threading
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from . import devices
from .handles import HandleTable
from .state import DeviceFault, config

Action = Callable[[], object]

LEGACY_HANDLES = (0, 1)
PER_THREAD_HANDLE = 2

# Held while work is queued or run, so kernels never overlap. Whatever the garbage collector may
# call must do without it, since it interrupts threads that hold locks of CuPy's or torch's.
_lock = threading.RLock()


@dataclasses.dataclass(eq=False)
class _Work:
    action: Action | None
    stream: "Stream"
    prerequisites: list["_Work"]
    finished_at: float | None = None

    @property
    def is_done(self) -> bool:
        return self.finished_at is not None

    def run(self) -> None:
        """Runs this and all that it depends on, without recursion: the chains are long."""
        with _lock:
            stack = [self]
            while stack:
                work = stack[-1]
                while work.prerequisites and work.prerequisites[-1].is_done:
                    work.prerequisites.pop()
                if work.prerequisites:
                    stack.append(work.prerequisites[-1])
                else:
                    stack.pop()._run_alone()
            _run_due_cleanups()

    def _run_alone(self) -> None:
        action, self.action = self.action, None
        try:
            if action:
                action()
        finally:
            self.finished_at = self.finished_at or time.perf_counter()
            if _last_pending.get(self.stream) is self:
                del _last_pending[self.stream]


class Graph:
    """Captured work. It is replayed in the order in which it was recorded."""

    def __init__(self) -> None:
        self.actions: list[Action] = []

    def launch(self, stream: "Stream") -> None:
        with _lock:
            for action in self.actions:
                stream.enqueue(action)


@dataclasses.dataclass(eq=False)
class Stream:
    device: int
    blocking: bool  # whether it and the legacy stream wait for each other
    is_legacy: bool = False

    @property
    def is_capturing(self) -> bool:
        return self in _captures

    @property
    def is_idle(self) -> bool:
        return self not in _last_pending

    def enqueue(self, action: Action) -> None:
        with _lock:
            if graph := _captures.get(self):
                graph.actions.append(action)
            else:
                self._submit(action)

    def flush(self) -> None:
        """Runs all that has been queued, for a caller that is about to touch the data itself."""
        self._submit(None).run()

    def synchronize(self) -> None:
        forbid_during_capture("stream synchronisation")
        self.flush()

    def record(self, event: "Event") -> None:
        with _lock:
            event.mark = _captures.get(self) or self._submit(None)

    def wait_for(self, event: "Event") -> None:
        with _lock:
            if isinstance(event.mark, Graph):
                if event.mark not in _captures.values():
                    raise DeviceFault("wait for an event of a capture that has ended")
                _captures[self] = event.mark  # the stream joins the capture
            elif event.mark and not self.is_capturing:
                self._submit(None, after=[event.mark])

    def begin_capture(self) -> None:
        with _lock:
            if self.is_legacy or self.is_capturing:
                raise DeviceFault("this stream cannot begin a capture")
            _captures[self] = Graph()

    def end_capture(self) -> Graph:
        with _lock:
            if not (graph := _captures.get(self)):
                raise DeviceFault("this stream is not capturing")
            for member in [stream for stream in _captures if _captures[stream] is graph]:
                del _captures[member]
            return graph

    def _submit(self, action: Action | None, after: Iterable[_Work] = ()) -> _Work:
        with _lock:
            if self.is_legacy and any(map(self._follows, _captures)):
                raise DeviceFault("use of the legacy stream during capture of a blocking stream")
            earlier = [work for stream, work in _last_pending.items() if self._follows(stream)]
            work = _last_pending[self] = _Work(action, self, [*earlier, *after])
            if not config.deferred:
                work.run()
            return work

    def _follows(self, other: "Stream") -> bool:
        """Whether new work on this stream waits for earlier work on `other`."""
        linked = self.blocking and other.blocking and (self.is_legacy or other.is_legacy)
        return self is other or (linked and self.device == other.device)


@dataclasses.dataclass
class Event:
    mark: _Work | Graph | None = None  # what it was last recorded after, or in

    @property
    def is_done(self) -> bool:
        if isinstance(self.mark, Graph):
            raise DeviceFault("query of an event recorded during stream capture")
        return not self.mark or self.mark.is_done

    def synchronize(self) -> None:
        forbid_during_capture("event synchronisation")
        if isinstance(self.mark, _Work):
            self.mark.run()

    @property
    def time(self) -> float:
        """When the event completed, in seconds on the host's clock."""
        if not isinstance(self.mark, _Work) or self.mark.finished_at is None:
            raise DeviceFault("the event has not completed")
        return self.mark.finished_at


class _Cleanup(NamedTuple):
    action: Action
    after: list[_Work]


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}


stream_handles = HandleTable[Stream]("stream")
event_handles = HandleTable[Event]("event")

_legacy_streams: dict[int, Stream] = {}
_per_thread = _PerThread()
_last_pending: dict[Stream, _Work] = {}  # for each stream that is not idle
_captures: dict[Stream, Graph] = {}
_cleanups: collections.deque[_Cleanup] = collections.deque()


def lookup(handle: int, device: int | None = None) -> Stream:
    """The default streams have the same handles on every device, hence `device`."""
    if device is None:
        device = devices.current()
    if handle in LEGACY_HANDLES:
        return _legacy_streams.setdefault(device, Stream(device, blocking=True, is_legacy=True))
    if handle == PER_THREAD_HANDLE:
        return _per_thread.streams.setdefault(device, Stream(device, blocking=True))
    return stream_handles[handle]


def forbid_during_capture(what: str) -> None:
    """Every capture is as strict as CUDA's global mode: it binds all threads and streams."""
    if _captures:
        raise DeviceFault(f"{what} during stream capture")


def synchronize_device(device: int) -> None:
    forbid_during_capture("device synchronisation")
    for work in _pending_work():
        if work.stream.device == device:
            work.run()


def drain() -> None:
    """Runs all pending work on every device, even past a failure, and then raises the first."""
    failures = []
    while pending := _pending_work():
        try:
            pending[0].run()
        except Exception as failure:
            failures.append(failure)
    if failures:
        raise failures[0]


def after_pending_work(action: Action) -> None:
    """Calls `action` once all the work queued so far has run. Safe in a finaliser."""
    if pending := _pending_work():
        _cleanups.append(_Cleanup(action, pending))
    else:
        action()


def _pending_work() -> list[_Work]:
    return list(_last_pending.values())  # a copy made in one step, so it needs no lock


def _run_due_cleanups() -> None:
    while _cleanups and all(work.is_done for work in _cleanups[0].after):
        _cleanups.popleft().action()
