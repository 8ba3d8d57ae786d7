"""`explain`, `backend`, and the rules behind them."""

import threading

import numpy as np
import pytest

import cuinv
from cuinv import dtypes
from cuinv.backends import routes
from cuinv.backends.cpu import lapack

LIMIT = routes.CPU_KERNEL_LIMIT


@pytest.mark.parametrize(
    ("n", "start"),
    [
        (16, "kernel: a matrix per SIMD lane"),
        (17, "kernel: SIMD vectors along rows"),
        (LIMIT, "kernel: SIMD vectors along rows"),
        (LIMIT + 1, "lapack: "),
    ],
)
def test_explain_on_the_cpu(n, start):
    assert str(cuinv.explain(np.eye(n))).startswith(start)


@pytest.mark.parametrize(("n", "design"), [(8, "a thread per matrix"), (32, "8 lanes per matrix")])
def test_explain_on_the_gpu(cuda, n, design):
    backend, reason = cuinv.explain(cuda.library.put(np.eye(n, dtype=np.float32)))
    assert backend == "kernel"
    assert design in reason


def test_backend_forces_the_route_in_its_own_thread_only(monkeypatch):
    calls, inv = [], lapack.inv
    monkeypatch.setattr(lapack, "inv", lambda a, *rest: calls.append(a.shape) or inv(a, *rest))
    with cuinv.backend("lapack"):
        assert "forced" in cuinv.explain(np.eye(2)).reason
        cuinv.inv(np.eye(2))
        other = threading.Thread(target=cuinv.inv, args=[np.eye(3)])
        other.start()
        other.join()
        with cuinv.backend("kernel"):
            cuinv.inv(np.eye(4))
        cuinv.inv(np.eye(5))
    cuinv.inv(np.eye(6))
    assert calls == [(2, 2), (5, 5)]


def test_unknown_names_are_refused():
    with pytest.raises(cuinv.BackendError, match="one of 'kernel', 'lapack', got 'fast'"):
        cuinv.backend("fast")
    with pytest.raises(ValueError, match="op must be one of 'inv', got 'svd'"):
        cuinv.explain(np.eye(2), op="svd")


def test_a_kernel_that_does_not_fit_says_why():
    with cuinv.backend("kernel"), pytest.raises(cuinv.BackendError, match=f"got {LIMIT + 1}"):
        cuinv.inv(np.eye(LIMIT + 1))


def test_nothing_moves_off_the_gpu_silently(cuda):
    with pytest.raises(cuinv.BackendError, match=r"cuinv\.inv: .* up to 32 x 32, got 33 x 33"):
        cuinv.inv(cuda.library.put(np.eye(33)))
    with cuinv.backend("lapack"), pytest.raises(cuinv.BackendError, match="not run on cuda"):
        cuinv.inv(cuda.library.put(np.eye(3)))


def test_a_missing_backend_gives_its_reason():
    missing = {"kernel": "it is absent"}
    route = routes.choose("cpu", dtypes.float32, 3, None, missing)
    assert (route.backend, "it is absent" in route.reason) == ("lapack", True)
    for kind, forced in ("cpu", "kernel"), ("cuda", None):
        with pytest.raises(cuinv.BackendError, match="unavailable: it is absent"):
            routes.choose(kind, dtypes.float32, 3, forced, missing)
