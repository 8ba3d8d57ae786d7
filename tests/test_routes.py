"""`explain`, `backend`, and the rules behind them."""

import inspect
import itertools
import re
import threading

import numpy as np
import pytest

import cuinv
from cuinv import dtypes
from cuinv.backends import routes
from cuinv.ops import vendors
from cuinv.ops.declaration import OPS
from cuinv.ops.inv import INV
from cuinv.ops.methods import Work
from cuinv.testing.table import FIRST
from cuinv.views import Device
from support.libraries import CuPy

LIMIT = routes.largest_n(INV, "cpu", "kernel", dtypes.float64)
NOT_LINEAR_ALGEBRA = "backend", "explain", "get_num_threads", "patch_torch", "set_num_threads"
PASSED_ON = r"^ldl_|^(eig|eigvals|cross|diagonal|vander|vecdot)$"
FUNCTIONS = [
    name
    for name in cuinv.__all__
    if inspect.isfunction(getattr(cuinv, name)) and name not in NOT_LINEAR_ALGEBRA
]


@pytest.mark.parametrize(
    ("n", "start"),
    [
        (2, "kernel: a matrix per SIMD lane"),
        (LIMIT, "kernel: SIMD vectors within one matrix"),
        (LIMIT + 1, "lapack: "),
    ],
)
def test_explain_on_the_cpu(n, start):
    assert str(cuinv.explain(np.eye(n))).startswith(start)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_explain_answers_for_every_function_with_a_name_that_can_be_forced(library, name):
    a = library.put(np.eye(4, dtype=np.float32))
    if not FIRST[name].in_cupy and isinstance(library, CuPy):
        with pytest.raises(cuinv.BackendError, match="CuPy has no LDL"):
            cuinv.explain(a, name)
        return
    route = cuinv.explain(a, name)
    on_gpu = isinstance(library, CuPy) or getattr(library, "device", None) == "cuda"
    is_passed_on = re.search(PASSED_ON, name) or (name.endswith("norm") and on_gpu)
    assert route.backend == ("library" if is_passed_on else "kernel")
    with cuinv.backend(route.backend):
        assert cuinv.explain(a, name).backend == route.backend


def test_explain_knows_each_function_s_shapes():
    assert cuinv.explain(np.ones((8, 3)), "pinv").backend == "kernel"
    assert cuinv.explain(np.broadcast_to(1.0, (10**6, 3)), "pinv").backend == "library"
    assert cuinv.explain(np.ones((LIMIT + 1, 3)), "lu").backend == "kernel"
    assert cuinv.explain(np.ones((3 * LIMIT, LIMIT)), "lu").backend == "lapack"
    assert cuinv.explain(np.ones((LIMIT + 1, 1, LIMIT + 1)), "tensorinv").backend == "lapack"
    for name in "inv", "matrix_power", "tensorsolve":
        with pytest.raises(cuinv.ShapeError, match="square"):
            cuinv.explain(np.ones((8, 3)), name)


@pytest.mark.parametrize(
    ("a", "backend"),
    [
        (np.ones((16, 16)), "kernel"),
        (np.ones((17, 17)), "library"),
        (np.ones(3), "library"),
        (np.ones((3, 3), int), "library"),
    ],
)
def test_explain_knows_which_products_are_passed_on(launches, a, backend):
    cuinv.matmul(a, a.copy())
    assert cuinv.explain(a, "matmul").backend == (launches[0].backend if launches else "library")
    assert cuinv.explain(a, "multi_dot").backend == backend


def test_safe_inv_is_composed_around_another_route(launches):
    assert cuinv.explain(np.eye(LIMIT + 1), "safe_inv").backend == "library"
    for forced, inner in ("library", "kernel"), ("lapack", "lapack"):
        with cuinv.backend(forced):
            assert cuinv.explain(np.eye(2), "safe_inv").backend == forced
            assert cuinv.safe_inv(np.diag([1.0, 4.0])).rcond == 0.25
        assert (launches[-1].backend, launches[-1].task.op) == (inner, INV)


def test_only_some_operations_have_a_library_route():
    with cuinv.backend("library"), pytest.raises(cuinv.BackendError, match="takes only tensors"):
        cuinv.inv(np.eye(2))
    with cuinv.backend("library"), pytest.raises(cuinv.BackendError, match="has no solve_triang"):
        cuinv.solve_triangular(np.eye(2), np.eye(2), upper=True)
    with cuinv.backend("lapack"):
        assert cuinv.pinv(2 * np.eye(1)) == 0.5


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
    with pytest.raises(ValueError, match=r"op must be one of .*'inv', .*got 'fft'"):
        cuinv.explain(np.eye(2), op="fft")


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


def choose(
    n, batch=1, dtype="float32", kind="cuda", forced=None, without=(), op=INV, library="numpy"
):
    work = Work(Device(kind), dtypes.FLOATING[dtype], (n, n), n, batch, library=library)
    return routes.choose(op, work, forced, lambda name: "is absent" if name in without else None)[1]


@pytest.mark.parametrize(
    "op", [op for op in OPS.values() if not op.is_eager_only], ids=lambda op: op.name
)
def test_only_among_vendors_does_the_batch_play_a_part(op):
    for kind, dtype, n in itertools.product(op.routes, dtypes.FLOATING, 3 ** np.arange(8)):
        how = {"op": op, "library": "torch" if op.name.startswith("ldl_") else "numpy"}
        found = {choose(int(n), batch, dtype, kind, **how).backend for batch in (1, 50, 10**6)}
        assert len(found) == 1 or found <= {"cublas", "cusolver", "magma"}


@pytest.mark.parametrize(
    ("n", "batch", "best", "without_magma"),
    [
        (3, 10**6, "kernel", "kernel"),
        (1000, 1, "cusolver", "cusolver"),
        # The published timings on either side of the threshold.
        (256, 64, "cublas", "cublas"),
        (256, 1024, "magma", "cublas"),
        (1024, 64, "magma", "cublas"),
        (vendors.MAGMA_LIMIT + 1, 64, "cusolver", "cusolver"),
        (vendors.CUBLAS_LIMIT + 1, 10**6, "cusolver", "cusolver"),
    ],
)
def test_the_choice_on_a_gpu(n, batch, best, without_magma):
    assert choose(n, batch).backend == best
    assert choose(n, batch, without=["magma"]).backend == without_magma


def test_the_batch_that_counts_is_what_fits_the_workspace():
    assert choose(2048, 10**6, "complex128").backend == "cusolver"


def test_a_missing_backend_gives_way_and_its_reason():
    for route, expected in (
        (choose(3, kind="cpu", without=["kernel"]), "lapack"),
        (choose(200, without=["cusolver"]), "cublas"),
        (choose(200, 100, without=["cublas"]), "cusolver"),
    ):
        assert (route.backend, "is absent" in route.reason) == (expected, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "cpu", "forced": "kernel", "without": ["kernel"]}, "'kernel' is absent"),
        ({"without": ["cublas", "cusolver"]}, "'cusolver' is absent.*'cublas' is absent"),
        ({"forced": "magma", "n": 5000}, r"'magma' takes float32 up to n = \d+, got 5000"),
    ],
)
def test_when_no_route_is_left(options, message):
    with pytest.raises(cuinv.BackendError, match=message):
        choose(**{"n": 200} | options)
