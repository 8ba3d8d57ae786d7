"""Launches, streams, graphs and workspace for the operations other than the inverse."""

import re

import numpy as np
import pytest
import torch

import cuinv
import gpusim
from cuinv.ops import workspace
from support.functions import CASES, FIRST, KERNELS, ONE_EACH
from support.layouts import Arrangement
from support.matrices import assert_all_nan, gaussian
from support.sites import VENDORS, assert_close

_NEVER_WAIT = r"(?!ldl)(\w+_ex|(s?log)?det|lu|\w+_solve|solve_triangular|safe_inv)"
NEVER_WAIT = [case for case in ONE_EACH if re.fullmatch(_NEVER_WAIT, case.name)]
# Each vendor, with what it does itself. All leave substitution and products to cuBLAS.
_BY_CUBLAS = "lu_solve", "solve_triangular", "cholesky_solve", "cholesky_inverse", "matrix_power"
ON_VENDORS = [
    pytest.param(f"cupy-{vendor}", case, id=f"{vendor}-{case}")
    for case in [*KERNELS, *[c for c in CASES if c.options.get("n") == 6]]
    for vendor in (["cublas"] if case.name in _BY_CUBLAS else VENDORS)
    if vendor not in case.lacking
]


def assert_right(site, case, operands, arrange=np.asarray):
    case.judge(operands, site.run(case, map(arrange, operands)), 3)


@pytest.mark.simulator
@pytest.mark.parametrize("case", KERNELS, ids=str)
@pytest.mark.parametrize(("n", "dtype"), [(3, "float16"), (17, "complex64")])
def test_one_launch_in_either_order_of_warps(cuda, case, n, dtype):
    operands = case.operands((70,), n, dtype)
    if case.name == "lu_solve":
        operands[0] = operands[0].astype(dtype)
    given = [cuda.library.put(a) for a in operands]
    gpusim.launches.clear()
    with gpusim.configured(reverse=True):
        results = case.call(cuinv, given)
    assert len(gpusim.launches) == 1
    for found, expected in zip(results, case.expected(operands), strict=True):
        assert_close(found.get(), expected, n, case)


@pytest.mark.gpu_torch
@pytest.mark.parametrize("case", NEVER_WAIT, ids=str)
def test_forward_and_backward_are_captured(case):
    def step():
        result = case.call(cuinv, operands)[case.name in ("slogdet", "lu")]
        return result.detach(), torch.autograd.grad(result.square().sum(), operands[0])[0]

    both = [torch.tensor(a).cuda() for a in case.operands((2, 4), 3, "float64")]
    operands = [a[0].clone().requires_grad_(a.is_floating_point()) for a in both]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph):
        captured = step()
    for operand, values in zip(operands, both, strict=True):
        operand.detach().copy_(values[1])
    graph.replay()
    torch.testing.assert_close(captured, step(), rtol=0, atol=0)


@pytest.mark.simulator
@pytest.mark.parametrize(("vendor_site", "case"), ON_VENDORS, indirect=["vendor_site"])
class TestVendors:
    def test_work_is_ordered_on_a_side_stream(self, cupy, vendor_site, case):
        n = 33 if case.name == "matrix_power" else 3
        with gpusim.configured(deferred=True), cupy.cuda.Stream(non_blocking=True):
            operands = case.operands((9,), n, "float64")
            late = [vendor_site.put(a).copy() for a in operands]
            with vendor_site.forcing(case):
                found = case.call(cuinv, late)[0].get()
        assert_close(found, case.expected(operands)[0], n, case)

    def test_a_batch_goes_in_chunks(self, vendor_site, case, monkeypatch):
        monkeypatch.setattr(workspace, "MOST_MATRICES", 10)
        assert_right(vendor_site, case, case.operands((3, 7), 3, "float64"))
        assert not gpusim.vendors.errors


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("name", "ours"), [("solve", 4), ("slogdet", 2), ("lu_factor", 3), ("cholesky", 2)]
)
@pytest.mark.parametrize("n", [65, 130])
def test_few_launches_surround_a_vendors_routines(cuda, name, ours, n):
    """A large matrix is taken in bands, and before LU its rows are measured first."""
    case = FIRST[name]
    operands = case.operands((9,), n, "float32")
    gpusim.launches.clear()
    found = case.call(cuinv, map(cuda.library.put, operands))
    assert len(gpusim.launches) == ours + (n > 128 and name != "cholesky")
    case.judge(operands, [x.get() for x in found], n)


@pytest.mark.gpu
@pytest.mark.parametrize("vendor_site", ["cupy-cusolver"], indirect=True)
def test_each_band_knows_of_the_whole_matrix(vendor_site):
    a = np.tile(np.eye(130, dtype="float32"), (2, 1, 1))
    a[0, 129, 0] = np.nan
    a[1, [0, 0, 129, 129], [0, 129, 0, 129]] = 1e25, 1e25, 1e-25, 2e-25
    assert_all_nan(vendor_site.lu_factor_ex(a)[0][0])
    np.testing.assert_allclose(vendor_site.det(a), [np.nan, 1], rtol=1e-5)
    factor, info = vendor_site.cholesky_ex(a)
    assert info.tolist() == [130, 0]
    assert_all_nan(factor[0])


@pytest.mark.gpu
@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("vendor_site", ["cupy-cublas"], indirect=True)
def test_columns_go_in_blocks(vendor_site, monkeypatch, count):
    monkeypatch.setattr("cuinv.backends.cuda.vendors.recipes.MOST_COLUMNS", 4)
    case = next(case for case in KERNELS if case.name == "solve")
    a, _ = case.operands((count,), 3, "float64")
    assert_right(vendor_site, case, [a, gaussian((count, 3, 10))])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case", [c for c in CASES if c.name in ("lu", "solve", "cholesky")], ids=str
)
@pytest.mark.parametrize("vendor_site", ["cupy-cusolver"], indirect=True)
def test_cusolvers_64_bit_routines(vendor_site, monkeypatch, case):
    monkeypatch.setattr("cuinv.backends.cuda.vendors.cusolver.LARGEST_32_BIT_N", 2)
    assert_right(vendor_site, case, case.operands((2,), 3, "float64"))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("backend", "call", "message"),
    [
        ("cublas", lambda a: cuinv.cholesky(a), "'cublas' has no cholesky"),
        ("cublas", lambda a: cuinv.lu(a[:2]), "takes only square matrices"),
        ("magma", lambda a: cuinv.lu(a, pivot=False), "always pivots"),
    ],
)
def test_a_route_that_lacks_something_says_so(cuda, backend, call, message):
    with cuinv.backend(backend), pytest.raises(cuinv.BackendError, match=message):
        call(cuda.library.put(np.eye(3)))


@pytest.mark.simulator
def test_det_is_zero_even_if_a_vendor_divides_by_a_zero_pivot(vendor_site, monkeypatch):
    def careless(a, pivots, stops_at_zero=False, getrf=gpusim.vendors.lapack.getrf):
        info = getrf(a, pivots)
        a[info:] = np.nan
        return info

    monkeypatch.setattr(gpusim.vendors.lapack, "getrf", careless)
    a = np.diag([1.0, 0, 1])
    assert (vendor_site.det(a), *vendor_site.slogdet(a)) == (0, 0, -np.inf)


def unaligned(a, offset=1, gap=0):
    order = list(range(a.ndim))[::-1]
    return Arrangement(order, [1] * a.ndim, [gap] * a.ndim, offset, True, False).apply(a)


@pytest.mark.gpu
@pytest.mark.parametrize("case", [case for case in ONE_EACH if not case.is_view], ids=str)
@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("usual_site", ["cupy"], indirect=True)
def test_unaligned_arrays(usual_site, case, dtype):
    assert_right(usual_site, case, case.operands((2,), 3, dtype), unaligned)


@pytest.mark.gpu
@pytest.mark.parametrize("case", KERNELS, ids=str)
@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("shift", [(1, 0), (0, 1)])
@pytest.mark.parametrize("vendor_site", ["cupy-cusolver"], indirect=True)  # all stage alike
def test_unaligned_arrays_on_a_vendors_route(vendor_site, case, dtype, shift):
    assert_right(vendor_site, case, case.operands((2,), 3, dtype), lambda a: unaligned(a, *shift))


@pytest.mark.gpu_torch
def test_unaligned_tensors(cuda):
    a, b = map(unaligned, gaussian((2, 3, 3)))
    x = cuinv.solve(*[torch.from_dlpack(cuda.library.put(m)) for m in (a, b)])
    torch.testing.assert_close(x.cpu().numpy(), np.linalg.solve(a, b))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["lu_factor", "cholesky"])
def test_a_refusal_to_be_captured_names_the_right_form(cuda, cupy, name):
    with cupy.cuda.Stream() as stream, cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        a = cuda.library.put(np.eye(3))
        getattr(cuinv, name)(a)
        stream.begin_capture()
        with pytest.raises(cuinv.BackendError, match=f"Use cuinv.{name}_ex"):
            getattr(cuinv, name)(a)
        stream.end_capture()


@pytest.mark.gpu
def test_explain(cuda):
    large = cuda.library.put(np.ones((50, 100, 100)))
    routes = [cuinv.explain(large, op).backend for op in ("solve", "cholesky", "lu_solve")]
    assert routes == ["cublas", "cusolver", "cublas"]
    assert cuinv.explain(large[:, :3, :3], "det").backend == "kernel"
    assert str(cuinv.explain(large[:, :64, :64], "det")) == "kernel: a block of threads per matrix"


@pytest.mark.gpu
@pytest.mark.parametrize(
    "call",
    [
        lambda a: cuinv.solve_ex(a, a, left=False).result,
        lambda a: cuinv.solve_ex(a[0], a).info,
        lambda a: cuinv.slogdet(a).logabsdet,
        lambda a: cuinv.matrix_power(a, 3),
        lambda a: cuinv.inv_ex(a.view(np.int64)).inverse,
        lambda a: cuinv.lu(a).U,
        cuinv.logdet,
    ],
)
def test_a_cupy_graph_keeps_its_temporaries_while_any_result_lives(cupy, call):
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc), cupy.cuda.Stream(non_blocking=True) as stream:
        a = cupy.asarray(gaussian((2, 3, 3)))
        expected = call(a).get()
        spare = [cupy.empty(512, np.uint8) for _ in range(40)]  # a capture cannot allocate
        del spare
        stream.begin_capture()
        result = call(a)
        graph = stream.end_capture()
        others = [cupy.full(512, 7, np.uint8) for _ in range(pool.free_bytes() // 512)]
        graph.launch(stream)
        assert all((array.get() == 7).all() for array in others)
        np.testing.assert_array_equal(result.get(), expected)
