"""Work goes to the caller's stream and device, and waits only when it must."""

import numpy as np
import pytest
import torch

import cuinv
import gpusim
from support.matrices import assert_inverse, well_conditioned

pytestmark = pytest.mark.gpu

A = well_conditioned((40,), 3)


@pytest.fixture(params=["as it comes", pytest.param("deferred", marks=pytest.mark.simulator)])
def schedule(request):
    """Deferred work runs only when it is waited for, which exposes a launch on the wrong stream."""
    with gpusim.configured(deferred=request.param == "deferred"):
        yield


@pytest.fixture
def two_devices(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is only one GPU")


@pytest.mark.usefixtures("schedule")
@pytest.mark.parametrize("function", [cuinv.inv, lambda a: cuinv.inv_ex(a).inverse])
class TestSideStream:
    def test_cupy(self, cupy, function):
        with cupy.cuda.Stream(non_blocking=True):
            assert_inverse((function(cupy.asarray(A) * 2) * 2).get(), A)

    @pytest.mark.gpu_torch
    def test_torch_forward_and_backward(self, function):
        host = torch.tensor(A, requires_grad=True)
        torch.linalg.inv(host).sum().backward()
        with torch.cuda.stream(torch.cuda.Stream()):
            a = host.detach().cuda().requires_grad_()
            x = function(a * 2) * 2
            x.sum().backward()
            assert_inverse(x.numpy(force=True), A)
            torch.testing.assert_close(a.grad.cpu(), host.grad)


@pytest.mark.usefixtures("schedule")
def test_a_failure_on_a_side_stream_is_seen(cupy):
    with cupy.cuda.Stream(non_blocking=True), pytest.raises(cuinv.LinAlgError, match="40 of 40"):
        cuinv.inv(cupy.asarray(A) * 0)


@pytest.mark.simulator
@pytest.mark.parametrize("backend", ["kernel", "cublas", "cusolver"])
def test_inv_ex_does_not_wait(cupy, backend):
    a = cupy.asarray(A)
    with cuinv.backend(backend), gpusim.configured(deferred=True):
        gpusim.launches.clear()
        x, _ = cuinv.inv_ex(a)
        assert not gpusim.launches
        assert_inverse(x.get(), A)


@pytest.mark.usefixtures("two_devices", "schedule")
class TestSecondDevice:
    @pytest.mark.parametrize("dtype", ["float32", "int32"])
    def test_cupy(self, cupy, dtype):
        a = (A * 10).astype(dtype)
        with cupy.cuda.Device(1):
            given = cupy.asarray(a)
        x = cuinv.inv(given)
        assert (x.device.id, cupy.cuda.Device().id) == (1, 0)
        assert_inverse(x.get(), a, x.dtype)
        with pytest.raises(cuinv.DTypeError, match="out must be on"):
            cuinv.inv(given, out=cupy.empty(a.shape, x.dtype))

    @pytest.mark.gpu_torch
    def test_torch(self):
        with torch.cuda.stream(torch.cuda.Stream("cuda:1")), torch.cuda.device(0):
            x = cuinv.inv_ex(torch.tensor(A).to("cuda:1") * 2).inverse * 2
            assert (x.device.index, torch.cuda.current_device()) == (1, 0)
            assert_inverse(x.cpu().numpy(), A)


def test_a_cupy_graph_with_a_pool_of_its_own(cupy):
    a, pool = cupy.asarray(A), cupy.cuda.MemoryPool()
    with cupy.cuda.Stream() as stream:
        with cupy.cuda.using_allocator(pool.malloc):
            cuinv.inv_ex(a)  # compiles, and leaves the pool the blocks that the capture needs
            stream.begin_capture()
            x = cuinv.inv_ex(a).inverse
            graph = stream.end_capture()
        a *= 2
        graph.launch(stream)
        assert_inverse(x.get(), 2 * A)


@pytest.mark.gpu_torch
def test_inv_ex_is_captured_and_inv_refuses_without_harm():
    a, graph = torch.tensor(A).cuda(), torch.cuda.CUDAGraph()
    cuinv.inv_ex(a)
    with torch.cuda.graph(graph):
        with pytest.raises(cuinv.BackendError, match=r"graph.*inv_ex"):
            cuinv.inv(a)
        x, info = cuinv.inv_ex(a)
    a *= 2
    a[7] = 0
    graph.replay()
    assert np.flatnonzero(info.cpu()).tolist() == [7]
    assert_inverse(x[:7].cpu().numpy(), 2 * A[:7])
