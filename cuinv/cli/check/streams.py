"""Checks of side streams and graph capture, with CuPy and with torch."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import cuinv
from cuinv.cli.check.subject import Check, NotApplicable, Subject
from cuinv.cli.check.tensors import import_torch, verify_derivative
from cuinv.cli.reference import expect, gaussian, verify, well_conditioned

_CAPTURABLE = "kernel", "cublas"


def _import_cupy(subject: Subject) -> Any:
    if not subject.on_gpu:
        raise NotApplicable
    import cupy

    return cupy


def _stall(cupy: Any, stream: Any, scratch: Any) -> None:
    """Keeps the stream busy for milliseconds, so that work put on any other comes too soon."""
    loop = "for (int k = 0; k < 1 << 20; k++) x = x * x + 0.25f"
    with stream:
        cupy.ElementwiseKernel("", "float32 x", loop, "cuinv_stall")(scratch)


def cupy_side_stream(subject: Subject) -> float:
    cupy, worst = _import_cupy(subject), 0.0
    for n, dtype in subject.samples():
        a = well_conditioned(3, n, dtype)
        with cupy.cuda.Stream(non_blocking=True) as stream:
            ready, scratch = cupy.asarray(a), cupy.zeros(1, np.float32)
            for _ in range(2):  # the first call may wait for all the device, as it loads
                late = cupy.zeros_like(ready)
                _stall(cupy, stream, scratch)
                late[...] = ready
                worst = max(worst, verify(a, cuinv.inv_ex(late).inverse.get()))
    return worst


def torch_side_stream(subject: Subject) -> float:
    cupy, torch = _import_cupy(subject), import_torch(subject)
    a, change = well_conditioned(3, 33, "float64"), gaussian(3, 33, "float64")
    stream, scratch, worst = torch.cuda.Stream(str(subject.device)), cupy.empty(1, np.float32), 0.0
    with torch.cuda.stream(stream), warnings.catch_warnings(action="ignore"):
        ready, direction = (torch.from_numpy(m).to(str(subject.device)) for m in (a, change))
        for _ in range(2):
            late = torch.zeros_like(ready)
            _stall(cupy, cupy.cuda.Stream.from_external(stream), scratch)
            x = cuinv.inv_ex(late.copy_(ready).requires_grad_()).inverse
            x.backward(direction)
            worst = max(worst, verify(a, x.numpy(force=True)))
            verify_derivative("gradient", late.grad, np.linalg.inv(a).mT, change)
    return worst


def cupy_graph(subject: Subject) -> float | str:
    cupy = _import_cupy(subject)
    a, pool = well_conditioned(6, 33, "float64"), cupy.cuda.MemoryPool()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        given = cupy.asarray(a[:3])
        with cupy.cuda.using_allocator(pool.malloc):
            cuinv.inv_ex(given)
            stream.begin_capture()
            try:
                x = _attempt(given, must_work=subject.route in _CAPTURABLE)
            finally:
                graph = stream.end_capture()  # which raises if the capture was spoilt
        if x is None:
            return "ok, refuses"
        given.set(a[3:])
        graph.launch(stream)
        return verify(a[3:], x.get())


def torch_graph(subject: Subject) -> float | str:
    _import_cupy(subject)
    torch, a = import_torch(subject), well_conditioned(6, 5, "float64")  # a kernel of its own

    def replay(must_work: bool) -> float | str:
        given, graph = torch.from_numpy(a[:3]).to(str(subject.device)), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
            x = _attempt(given.clone(), must_work)
        if x is None:
            return "ok, refuses"
        given.copy_(torch.from_numpy(a[3:]))
        graph.replay()
        return verify(a[3:], x.numpy(force=True))

    def cold_then_warm() -> float | str:
        with cuinv.backend(subject.route), torch.cuda.device(subject.device.ordinal):
            replay(must_work=False)
            cuinv.inv_ex(torch.from_numpy(a).to(str(subject.device)))
            return replay(must_work=subject.route in _CAPTURABLE)

    with ThreadPoolExecutor(1) as pool:  # a new thread has no handles yet
        return pool.submit(cold_then_warm).result()


def _attempt(a: Any, must_work: bool) -> Any:
    """The inverse, or None if cuinv refused to be captured."""
    try:
        return cuinv.inv_ex(a).inverse
    except cuinv.BackendError as error:
        expect(not must_work and "graph" in str(error), str(error))
        return None


CHECKS: dict[str, Check] = {
    "CuPy side stream": cupy_side_stream,
    "torch side stream": torch_side_stream,
    "CuPy graph": cupy_graph,
    "torch graph, cold and warm": torch_graph,
}
