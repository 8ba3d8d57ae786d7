"""What the vendors' routes need beyond the rules that all routes share."""

import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import cuinv
import gpusim
from cuinv import dtypes
from cuinv.arrays import Context
from cuinv.backends import selection
from cuinv.backends.tasks import Task
from cuinv.ops import workspace
from cuinv.views import Device, View, dense_strides
from gpusim import vendors
from support.matrices import (
    SINGLE_AND_DOUBLE,
    assert_all_nan,
    assert_inverse,
    assert_same_bits,
    well_conditioned,
)

pytestmark = pytest.mark.gpu

A = well_conditioned((4,), 40)
HANDLES = {"cublas": "cublas", "cusolver": "cusolver", "magma": "magma queue"}
FACTOR = {
    "cublas": "cublasSgetrfBatched",
    "cusolver": "cusolverDnSgetrf",
    "magma": "magma_sgetrf_batched",
}


def calls(symbol):
    return [call for call in vendors.calls if call["symbol"] == symbol]


def in_a_thread(function):
    """Its result, once the thread and its handles are gone."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


class TestChunks:
    @pytest.mark.parametrize("dtype", ["float32", "float16"])
    def test_they_change_nothing(self, vendor, monkeypatch, dtype):
        a = well_conditioned((11, 2), 9, dtype).swapaxes(0, 1)
        a[0, 3], a[1, 7, 0, 0], a[1, 10, :, 4] = 0, np.nan, 0
        whole, expected = vendor.inv_ex(a)
        monkeypatch.setattr(workspace, "MOST_MATRICES", 5)
        x, info = vendor.inv_ex(a)
        assert_same_bits(info, expected)
        assert np.argwhere(info).tolist() == [[0, 3], [1, 10]]
        assert_all_nan(x[1, 7])
        assert np.array_equal(np.isnan(x), np.isnan(whole))
        good = ~np.isnan(x[..., 0, 0])
        assert good.sum() == 19
        assert_inverse(x[good], a[good])

    @pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
    @pytest.mark.parametrize(("n", "batch"), [(2, 10**9), (129, 10**6), (4000, 99), (30_000, 3)])
    @pytest.mark.parametrize("name", ["cublas", "cusolver"])
    def test_their_workspace_is_bounded(self, cupy, monkeypatch, name, n, batch, dtype):
        """What the first chunk asks for, with nothing run."""
        from cuinv.backends.cuda.vendors import binding
        from cuinv.backends.cuda.vendors.workspace import Workspace

        def first_chunk(space, chunks=Workspace.chunks):
            yield next(chunks(space))
            assert 1 <= space.count <= 65535

        def view(shape, dtype):
            return View(0, shape, dense_strides(shape, dtype.itemsize), dtype, Device("cuda"))

        def nothing(*arguments):
            return None

        a, sizes = view((batch, n, n), dtypes.FLOATING[dtype]), []
        task = Task(cuinv.ops.inv.INV, (a,), (a, view((batch, 1, 1), dtypes.int32)), check=False)
        with cuinv.backend(name):
            cuinv.inv(cupy.asarray(A))  # makes the handles
        monkeypatch.setattr(Workspace, "chunks", first_chunk)
        monkeypatch.setattr(Workspace, "_launch", nothing)
        monkeypatch.setattr(cupy.cuda.runtime, "memsetAsync", nothing)
        monkeypatch.setattr(binding.Library, "call", nothing)
        context = Context(0, None, lambda size, device: (0, sizes.append(size)))
        selection.load("cuda", name).plan(task)([0, 0, 0], context)
        # Half precision needs two whole matrices in single, and so the pivots are beyond them.
        matrix = n * n * a.dtype.working.itemsize
        assert matrix < sum(sizes) <= max(512 << 20, 2 * matrix + 20 * n * a.dtype.is_half)

    def test_workspace_comes_from_the_callers_allocator(self, vendor, cupy):
        vendor.inv(A)
        given, pool = cupy.asarray(A), cupy.cuda.MemoryPool()
        with cuinv.backend(vendor.backend), cupy.cuda.using_allocator(pool.malloc):
            x = cuinv.inv(given)
        assert pool.used_bytes() < 1.1 * x.nbytes
        assert 2 * x.nbytes < pool.total_bytes()

    @pytest.mark.gpu_torch
    def test_tensors_take_nothing_from_cupy(self, vendor, cupy):
        pool = cupy.cuda.MemoryPool()
        with cuinv.backend(vendor.backend), cupy.cuda.using_allocator(pool.malloc):
            assert_inverse(cuinv.inv(torch.tensor(A).cuda()).cpu().numpy(), A)
        assert pool.total_bytes() == 0


@pytest.mark.parametrize("dtype", SINGLE_AND_DOUBLE)
@pytest.mark.parametrize("vendor", ["cusolver"], indirect=True)
@pytest.mark.parametrize("deferred", [False, pytest.param(True, marks=pytest.mark.simulator)])
def test_cusolvers_64_bit_routines(vendor, monkeypatch, dtype, deferred):
    from cuinv.backends.cuda.vendors import cusolver

    monkeypatch.setattr(cusolver, "LARGEST_32_BIT_N", 39)
    monkeypatch.setattr(cusolver, "_Routines32", None)
    a = well_conditioned((3,), 40, dtype)
    a[1, :, 5] = 0
    with gpusim.configured(deferred=deferred):
        x, info = vendor.inv_ex(a)
    assert info.tolist() == [0, 6, 0]
    assert_inverse(x[::2], a[::2])


class TestStreams:
    @pytest.mark.simulator
    @pytest.mark.parametrize("early_memset", [False, True])
    def test_a_side_stream_whose_memory_is_reused(self, vendor, cupy, early_memset):
        """MAGMA's stray memset would hit the arrays that have its workspace before and after."""
        a, pool = A.copy(), cupy.cuda.MemoryPool()
        a[2, :, 7] = 0
        with (
            cuinv.backend(vendor.backend),
            cupy.cuda.Stream(non_blocking=True),
            cupy.cuda.using_allocator(pool.malloc),
        ):
            given, out = cupy.asarray(a), (cupy.empty(a.shape, a.dtype), cupy.empty(4, np.int32))
            cuinv.inv_ex(given, out=out)
            size, copy = 1 << 16, cupy.empty(1 << 16, np.uint8)
            pool.free_all_blocks()
            with gpusim.configured(deferred=True, early_memset=early_memset):
                before = cupy.ones(size, np.uint8)
                cupy.cuda.get_current_stream().synchronize()
                copy[...] = before
                del before
                x, info = cuinv.inv_ex(given, out=out)
                after = cupy.ones(size, np.uint8)
                assert info.get().tolist() == [0, 0, 8, 0]
            assert pool.n_free_blocks() == 0  # so all three did share one block
            assert copy.get().all()
            assert after.get().all()
            assert_inverse(x.get()[:2], a[:2])

    @pytest.mark.simulator
    def test_a_second_device(self, vendor, cupy):
        with cupy.cuda.Device(1):
            given = cupy.asarray(A)
        with cuinv.backend(vendor.backend):
            assert_inverse(cuinv.inv(given).get(), A)
        assert (calls(FACTOR[vendor.name])[-1]["device"], cupy.cuda.Device().id) == (1, 0)

    @pytest.mark.gpu_torch
    def test_a_graph_works_or_is_refused_unspoilt(self, vendor):
        given, graph = torch.tensor(A).cuda(), torch.cuda.CUDAGraph()
        with cuinv.backend(vendor.backend):
            cuinv.inv_ex(given)
        with cuinv.backend("cublas"):
            cuinv.inv_ex(given)
            with torch.cuda.graph(graph):
                if vendor.name != "cublas":
                    refusal = pytest.raises(cuinv.BackendError, match=r'graph.*backend\("cublas"\)')
                    with cuinv.backend(vendor.backend), refusal:
                        cuinv.inv_ex(given)
                x, _ = cuinv.inv_ex(given)
        given *= 2
        graph.replay()
        assert_inverse(x.cpu().numpy(), 2 * A)

    def test_a_cupy_graph_keeps_its_workspace_as_long_as_its_result(self, cupy):
        pool = cupy.cuda.MemoryPool()
        with (
            cuinv.backend("cublas"),
            cupy.cuda.Stream(non_blocking=True) as stream,
            cupy.cuda.using_allocator(pool.malloc),
        ):
            given = cupy.asarray(A)
            cuinv.inv_ex(given)
            before = pool.used_bytes()
            stream.begin_capture()
            x = cuinv.inv_ex(given).inverse
            graph = stream.end_capture()
            mine = [cupy.ones(size, np.uint8) for size in (16, A.nbytes)]
            graph.launch(stream)
            assert all(array.get().all() for array in mine)
            assert_inverse(x.get(), A)
            del x, mine
            assert pool.used_bytes() == before

    @pytest.mark.gpu_torch
    def test_a_cold_capture_is_refused(self):
        def capture():
            given = torch.tensor(A).cuda()
            with cuinv.backend("cublas"), torch.cuda.graph(torch.cuda.CUDAGraph()):
                given *= 2
                with pytest.raises(cuinv.BackendError) as caught:
                    cuinv.inv_ex(given)
            return str(caught.value)

        assert "once before the capture" in in_a_thread(capture)


@pytest.mark.simulator
class TestHandles:
    def test_one_for_each_thread_and_device_and_gone_with_the_thread(self, vendor, cupy):
        kind, before = HANDLES[vendor.name], vendors.live_handles()

        def work():
            for ordinal in 0, 1, 0, 1:
                with cupy.cuda.Device(ordinal):
                    vendor.inv(A)
            on_two_devices = (vendors.live_handles() - before)[kind]
            with cupy.cuda.Stream() as stream:
                vendor.inv(A)
            assert calls(FACTOR[vendor.name])[-1]["stream"] == stream.ptr
            return on_two_devices, (vendors.live_handles() - before)[kind]

        gc.disable()
        try:
            assert in_a_thread(work) == (2, 3 if vendor.name == "magma" else 2)
            assert vendors.live_handles() == before
        finally:
            gc.enable()

    @pytest.mark.parametrize("vendor", ["magma"], indirect=True)
    def test_queues_do_not_pile_up(self, vendor, cupy, monkeypatch):
        monkeypatch.setattr("cuinv.backends.cuda.vendors.handles._MOST_PER_THREAD", 3)
        before = vendors.live_handles()

        def work():
            for _ in range(5):
                with cupy.cuda.Stream():
                    vendor.inv(A[0, :1, :1])
            return (vendors.live_handles() - before)["magma queue"]

        assert in_a_thread(work) == 3

    def test_a_forked_child_releases_nothing(self, monkeypatch):
        from cuinv.backends.cuda.vendors import handles

        released = []
        mine, inherited = (handles.Handles(lambda stream: 7, released.append) for _ in range(2))
        mine.get(0), inherited.get(0)
        del mine
        monkeypatch.setattr(handles, "os", SimpleNamespace(getpid=lambda: os.getpid() + 1))
        del inherited
        assert released == [7]

    @pytest.mark.parametrize(
        ("vendor", "symbol", "message"),
        [
            ("cublas", "cublasCreate_v2", "returned 1 .CUBLAS_STATUS_NOT_INITIALIZED"),
            ("cusolver", "cusolverDnCreate", "returned 1 .CUSOLVER_STATUS_NOT_INITIALIZED"),
            ("magma", "magma_queue_create_from_cuda_internal", "could not create a queue"),
            ("magma", "magma_queue_get_cublas_handle", "could not create a queue"),
        ],
        indirect=["vendor"],
    )
    def test_a_failed_creation_is_reported_and_not_kept(self, vendor, symbol, message):
        def work():
            with vendors.failing(symbol, 1), pytest.raises(cuinv.BackendError, match=message):
                vendor.inv(A)
            return vendor.inv(A)

        assert_inverse(in_a_thread(work), A)


@pytest.mark.simulator
def test_a_routines_failure_is_reported(vendor):
    symbol, status = FACTOR[vendor.name], {"cublas": 3, "cusolver": 2, "magma": -113}[vendor.name]
    refusal = pytest.raises(cuinv.BackendError, match=f"{symbol} returned {status} .*ALLOC")
    with vendors.failing(symbol, status), refusal:
        vendor.inv(A)


@pytest.mark.simulator
@pytest.mark.parametrize("vendor", ["magma"], indirect=True)
def test_magmas_failed_launches_are_not_left_for_torch(vendor):
    vendor.inv(A)
    assert calls(FACTOR["magma"])
    assert threading.get_ident() not in vendors.magma.last_errors


@pytest.mark.gpu_torch
def test_large_matrices_are_differentiable(vendor):
    host = torch.tensor(well_conditioned((2,), 130, "float64"), requires_grad=True)
    given = host.detach().cuda().requires_grad_()
    with cuinv.backend(vendor.backend):
        cuinv.inv(given).sum().backward()
    torch.linalg.inv(host).sum().backward()
    torch.testing.assert_close(given.grad.cpu(), host.grad)
