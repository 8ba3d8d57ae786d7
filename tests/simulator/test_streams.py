"""Stream order, events, graph capture and host threads, through CuPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpusim
from gpusim import DeviceFault

cp = pytest.importorskip("cupy")
pytestmark = pytest.mark.simulator


def side_stream():
    return cp.cuda.Stream(non_blocking=True)


def blocking_stream():
    return cp.cuda.Stream()


def legacy_stream():
    return cp.cuda.Stream.null


@pytest.mark.usefixtures("deferred")
@pytest.mark.parametrize(
    ("producer", "consumer", "ordered"),
    [
        (side_stream, side_stream, False),
        (side_stream, legacy_stream, False),
        (legacy_stream, side_stream, False),
        (blocking_stream, blocking_stream, False),
        (blocking_stream, legacy_stream, True),
        (legacy_stream, blocking_stream, True),
    ],
)
def test_consumer_on_another_stream(producer, consumer, ordered):
    with producer():
        ones = cp.ones(4)
    with consumer():
        np.testing.assert_array_equal(ones.get(), 1 if ordered else np.nan)


@pytest.mark.usefixtures("deferred")
def test_event_orders_only_the_work_before_it():
    with side_stream() as producer:
        before = cp.ones(1)
        event = producer.record()
        after = cp.ones(1)
    assert not event.done
    with side_stream() as consumer:
        consumer.wait_event(event)
        np.testing.assert_array_equal([before.item(), after.item()], [1, np.nan])
    assert event.done
    assert not producer.done


@pytest.mark.usefixtures("deferred")
def test_memory_outlives_the_work_that_uses_it():
    with side_stream():
        temporary = cp.ones(4)
        pointer, doubled = temporary.data.ptr, temporary * 2
        del temporary
        assert doubled.tolist() == [2] * 4
    cp.cuda.Device().synchronize()
    assert cp.cuda.runtime.pointerGetMemoryType(pointer) == cp.cuda.runtime.memoryTypeUnregistered


@pytest.mark.usefixtures("deferred")
def test_long_chain_of_work():
    total = cp.zeros(1)
    for _ in range(2000):
        total += 1
    assert total.item() == 2000


def test_configured_drains_past_a_fault_and_restores(kernel):
    store = kernel("int* data", "data[t] = 1;")
    good = cp.zeros(2, "i")

    def launch_both():
        with gpusim.configured(deferred=True):
            store((1,), (2,), (cp.empty(1, "i"),))
            store((1,), (2,), (good,))

    with pytest.raises(DeviceFault, match="out-of-bounds"):
        launch_both()
    assert not gpusim.config.deferred
    assert cp.cuda.Stream.null.done
    assert good.tolist() == [1, 1]


def test_misspelt_setting():
    with pytest.raises(AttributeError, match="defered"), gpusim.configured(reverse=True, defered=1):
        pass
    assert not gpusim.config.reverse


def test_destroyed_stream():
    handle = side_stream().ptr
    with pytest.raises(DeviceFault, match="not the handle of a live stream"):
        cp.cuda.runtime.streamSynchronize(handle)


def test_capture_records_and_replays_both_sides_of_a_fork():
    left, right, fork = cp.zeros(1), cp.zeros(1), side_stream()
    with side_stream() as stream:
        stream.begin_capture()
        left += 1
        fork.wait_event(stream.record())
        with fork:
            right += left
        stream.wait_event(fork.record())
        graph = stream.end_capture()
        assert (left.item(), right.item()) == (0, 0)
        graph.launch()
        graph.launch()
        assert (left.item(), right.item()) == (2, 3)
    assert not fork.is_capturing()


def copy_to_host(array):
    host, runtime = np.empty(1), cp.cuda.runtime
    stream = cp.cuda.get_current_stream().ptr
    runtime.memcpyAsync(host.ctypes.data, array.data.ptr, 8, runtime.memcpyDeviceToHost, stream)


ILLEGAL_DURING_CAPTURE = {
    "cudaMalloc": lambda array: cp.empty(1),
    "stream synchronisation": lambda array: cp.cuda.get_current_stream().synchronize(),
    "device synchronisation": lambda array: cp.cuda.Device().synchronize(),
    "event synchronisation": lambda array: cp.cuda.Event().synchronize(),
    "pageable memory": copy_to_host,
    "legacy stream": lambda array: array.data.memset_async(0, 8, cp.cuda.Stream.null),
}


@pytest.mark.parametrize("call", ILLEGAL_DURING_CAPTURE)
def test_illegal_call_during_capture(call):
    array = cp.zeros(1)
    with blocking_stream() as stream:
        stream.begin_capture()
        try:
            with pytest.raises(DeviceFault, match=f"{call} during"):
                ILLEGAL_DURING_CAPTURE[call](array)
        finally:
            stream.end_capture()
        ILLEGAL_DURING_CAPTURE[call](array)


@pytest.mark.parametrize("deferred", [False, True])
def test_many_threads(kernel, deferred):
    """Each thread must get its own results and its own faults."""
    add = kernel("int* data, int value", "data[t] += value;")

    def work(index):
        with cp.cuda.Device(index % 2), side_stream():
            for _ in range(30):
                data = cp.zeros(64, "i")
                add((1,), (64,), (data, np.int32(index)))
                assert data.tolist() == [index] * 64
                with pytest.raises(DeviceFault, match=f"thread {64 - index}: out-of-bounds"):
                    overrun(data[index:])

    def overrun(data):
        add((1,), (65,), (data, np.int32(0)))
        cp.cuda.get_current_stream().synchronize()

    with gpusim.configured(deferred=deferred), ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
