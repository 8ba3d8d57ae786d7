"""`explain`, `backend`, and the rules behind them."""

import threading

import numpy as np
import pytest

import cuinv
from cuinv import dtypes
from cuinv.backends import routes
from cuinv.views import Device

LIMIT = routes.CPU_INVERSE_LIMIT


@pytest.mark.parametrize(
    ("n", "start"),
    [
        (16, "kernel: a matrix per SIMD lane"),
        (17, "kernel: SIMD vectors along columns"),
        (LIMIT, "kernel: SIMD vectors along columns"),
        (LIMIT + 1, "lapack: "),
    ],
)
def test_explain_on_the_cpu(n, start):
    assert str(cuinv.explain(np.eye(n))).startswith(start)


@pytest.mark.parametrize("n", [8, 32, 128])
def test_explain_on_the_gpu(cuda, n):
    assert cuinv.explain(cuda.library.put(np.eye(n, dtype=np.float32))).backend == "kernel"


def test_backend_forces_the_route_in_its_own_thread_only(launches):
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
    assert [launch.task.n for launch in launches if launch.backend == "lapack"] == [2, 5]


def test_unknown_names_are_refused():
    with pytest.raises(cuinv.BackendError, match=r"one of 'cublas', .*'magma', got 'fast'"):
        cuinv.backend("fast")
    with pytest.raises(ValueError, match=r"op must be one of 'inv', .*got 'svd'"):
        cuinv.explain(np.eye(2), op="svd")


def test_a_kernel_that_does_not_fit_says_why():
    with cuinv.backend("kernel"), pytest.raises(cuinv.BackendError, match=f"got {LIMIT + 1}"):
        cuinv.inv(np.eye(LIMIT + 1))


def test_nothing_moves_between_devices_silently(cuda):
    with cuinv.backend("lapack"), pytest.raises(cuinv.BackendError, match="not run on cuda"):
        cuinv.inv(cuda.library.put(np.eye(3)))
    with cuinv.backend("cublas"), pytest.raises(cuinv.BackendError, match="not run on cpu"):
        cuinv.inv(np.eye(3))


def test_explain_counts_a_broadcast_matrix_once(cuda):
    a = np.broadcast_to(np.eye(129, dtype=np.float32), (50, 129, 129))
    assert cuinv.explain(cuda.library.put(a)).backend == "cusolver"
    assert cuinv.explain(cuda.library.put(a.copy())).backend == "cublas"


def choose(n, batch=1, dtype="float32", kind="cuda", forced=None, without=()):
    def why_missing(name):
        return "it is absent" if name in without else None

    machine = routes.Machine(why_missing, lambda *kernel: None)
    return routes.choose(
        routes.Work(Device(kind), dtypes.FLOATING[dtype], n, batch), forced, machine
    )


@pytest.mark.parametrize(
    ("n", "batch", "dtype", "best", "without_magma"),
    [
        (128, 10**6, "complex64", "kernel", "kernel"),
        (128, 1, "float16", "kernel", "kernel"),
        (64, 1, "complex128", "kernel", "kernel"),
        (65, 1, "complex128", "cusolver", "cusolver"),
        (66, 2, "complex128", "cublas", "cublas"),
        (67, 2, "complex128", "cusolver", "cusolver"),
        (129, 2, "float32", "cublas", "cublas"),
        (130, 2, "float32", "cusolver", "cusolver"),
        (272, 4, "bfloat16", "cublas", "cublas"),
        (273, 4, "complex64", "cusolver", "cusolver"),
        (364, 4, "float64", "cublas", "cublas"),
        (365, 4, "float64", "cusolver", "cusolver"),
        (204, 4, "complex128", "cusolver", "cusolver"),
        (256, 64, "float32", "cublas", "cublas"),
        (256, 1024, "float32", "magma", "cublas"),
        (1024, 64, "float32", "magma", "cublas"),
        (2048, 64, "float32", "magma", "cusolver"),
        (2048, 15, "float32", "cusolver", "cusolver"),
        (2048, 1000, "float64", "cusolver", "cusolver"),  # a chunk holds only 15
        (4096, 1000, "float32", "cusolver", "cusolver"),
        (2049, 64, "float32", "cusolver", "cusolver"),
        (40_000, 10**6, "float32", "cusolver", "cusolver"),
    ],
)
def test_the_choice_on_a_gpu(n, batch, dtype, best, without_magma):
    assert choose(n, batch, dtype).backend == best
    assert choose(n, batch, dtype, without=["magma"]).backend == without_magma


def test_a_missing_backend_gives_way_and_its_reason():
    for route, expected in (
        (choose(3, kind="cpu", without=["kernel"]), "lapack"),
        (choose(200, without=["cusolver"]), "cublas"),
        (choose(200, 100, without=["cublas"]), "cusolver"),
    ):
        assert (route.backend, "it is absent" in route.reason) == (expected, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "cpu", "forced": "kernel", "without": ["kernel"]}, "unavailable: it is absent"),
        ({"without": ["kernel"]}, "the GPU cannot be used: it is absent"),
        ({"without": ["cublas", "cusolver"]}, "'cusolver' is unavailable.*'cublas' is unavailable"),
        ({"forced": "magma", "without": ["magma"]}, "'magma' is unavailable: it is absent"),
        ({"forced": "magma", "n": 2049}, "'magma' takes float32 up to n = 2048, got 2049"),
    ],
)
def test_when_no_route_is_left(options, message):
    with pytest.raises(cuinv.BackendError, match=message):
        choose(**{"n": 200} | options)
