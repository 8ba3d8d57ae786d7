"""Two devices, and the limits of a launch."""

import pytest

import gpusim
from gpusim import DeviceFault

cp = pytest.importorskip("cupy")
pytestmark = pytest.mark.simulator

KIB = 1024


@pytest.fixture
def store(kernel):
    return kernel("int* data", "data[0] = 1;")


def test_memory_of_another_device(store):
    with cp.cuda.Device(1):
        data = cp.zeros(1, "i")
        store((1,), (1,), (data,))
    assert data.item() == 1
    with pytest.raises(DeviceFault, match="device 0 accessed memory of device 1"):
        store((1,), (1,), (data,))


def test_function_of_another_device(store):
    loaded = store.kernel  # a RawKernel would load itself again for each device
    with (
        cp.cuda.Device(1),
        pytest.raises(DeviceFault, match="on device 0 but launched on device 1"),
    ):
        loaded((1,), (1,), (cp.zeros(1, "i"),))


def test_stream_of_another_device(store):
    with cp.cuda.Device(1):
        stream = cp.cuda.Stream()
    with pytest.raises(DeviceFault, match="on device 0 in a stream of device 1"):
        store.kernel((1,), (1,), (cp.zeros(1, "i"),), stream=stream)


@pytest.mark.usefixtures("deferred")
def test_synchronising_one_device_leaves_the_other_pending():
    with cp.cuda.Device(1) as other, cp.cuda.Stream() as stream:
        cp.ones(1)
    cp.cuda.Device(0).synchronize()
    assert not stream.done
    other.synchronize()
    assert stream.done


def test_device_that_does_not_exist():
    with pytest.raises(cp.cuda.runtime.CUDARuntimeError, match="cudaErrorInvalidDevice"):
        cp.cuda.Device(2).use()


@pytest.mark.parametrize(
    ("grid", "block"),
    [((1 << 31,), (1,)), ((1, 65536), (1,)), ((1,), (33, 32)), ((1,), (1, 1, 65))],
)
def test_invalid_launch(store, grid, block):
    with pytest.raises(DeviceFault, match=r"invalid (grid|block)"):
        store(grid, block, (cp.zeros(1, "i"),))


def test_launch_bounds(build_module):
    source = 'extern "C" __global__ void __launch_bounds__(64) bounded() {}'
    bounded = build_module(source).get_function("bounded")
    bounded((1,), (64,), ())
    with pytest.raises(DeviceFault, match="at most 64 threads"):
        bounded((1,), (65,), ())


@pytest.mark.parametrize(
    ("capability", "limit"),
    [((7, 5), 64 * KIB), ((8, 0), 163 * KIB), ((8, 9), 99 * KIB), ((9, 0), 227 * KIB)],
)
def test_shared_memory_follows_the_capability(kernel, capability, limit):
    runtime = cp.cuda.runtime
    function = kernel("", f"__shared__ volatile char fixed[{KIB}]; fixed[t] = 1; // {capability}")
    with gpusim.configured(capability=capability):
        assert (
            runtime.deviceGetAttribute(runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin, 0) == limit
        )
        function((1,), (1,), (), shared_mem=47 * KIB)
        with pytest.raises(DeviceFault, match="the kernel allows"):
            function((1,), (1,), (), shared_mem=47 * KIB + 1)
        function.max_dynamic_shared_size_bytes = limit - KIB
        function((1,), (1,), (), shared_mem=limit - KIB)
        with pytest.raises(DeviceFault, match=f"the device has {limit}"):
            function.max_dynamic_shared_size_bytes = limit - KIB + 1
