"""Solves: broadcasting, many right-hand sides, pivots, and mixed operands."""

import itertools
import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.linalg
import torch

import cuinv
from support.functions import CASES, FIRST
from support.matrices import SINGLE_AND_DOUBLE, assert_same_bits, gaussian, well_conditioned
from support.sites import CPU_KERNELS, ROUTES, assert_close, on

A = well_conditioned((), 3, "float64")
SOLVES = [c for c in CASES if FIRST[c.name].one_kernel and c.kinds.endswith("sides")]


@pytest.mark.parametrize("case", SOLVES, ids=str)
@pytest.mark.parametrize("count", [0, 1, 16, 17, 33, 1100])
def test_any_number_of_right_hand_sides(method_site, case, count):
    method_site.assert_right(case, case.operands((3,), 3, "complex64", width=count))


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_millions_of_them(dtype):
    a, b = A.astype(dtype), gaussian((3, 2_000_001), dtype)
    assert_close(cuinv.solve(a, b), np.linalg.solve(a.astype(float), b.astype(float)))


@pytest.mark.parametrize(("n", "dtype"), [(3, "complex64"), (17, "float32"), (40, "complex64")])
def test_a_column_gives_the_same_bits_however_it_is_reached(kernel_site, n, dtype):
    if kernel_site.on_gpu and n > 32:
        n = 3
    a, b = well_conditioned((), n, dtype), gaussian((70, n, 1), dtype)
    apart = kernel_site.solve(np.tile(a, (70, 1, 1)), b)
    assert_same_bits(kernel_site.solve(a, b), apart)
    assert_same_bits(kernel_site.lu_solve(*kernel_site.lu_factor(a), b), apart)


@pytest.mark.parametrize("kernel_site", CPU_KERNELS, indirect=True)
@pytest.mark.parametrize("dtype", SINGLE_AND_DOUBLE)
def test_a_triangles_one_side_has_the_same_bits_alone_and_among_many(kernel_site, dtype):
    """Whole groups go straight from memory, and the rest of the batch another way."""
    for n, upper, unit in itertools.product([16, 19, 33, 128], [False, True], [False, True]):
        a, b = gaussian((19, n, n), dtype) / n + np.eye(n, dtype=dtype), gaussian((19, n, 9), dtype)
        a[:, *(np.tril_indices(n, -1) if upper else np.triu_indices(n, 1))] = np.nan
        a[2, 5, 5], a[3, -1, -1] = 0, np.inf
        solve = partial(kernel_site.solve_triangular, upper=upper, unitriangular=unit)
        found, sound = solve(a, b[..., :1].copy()), [0, 1, *range(2 if unit else 4, 19)]
        assert_same_bits(found[sound], solve(a, b)[sound, :, :1])
        assert_same_bits(found[1], solve(a[1], b[1, :, :1].copy()))
        assert np.isfinite(found[sound]).all()
        assert unit or (np.isnan(found[3]).all() and not np.isfinite(found[2]).all())


@pytest.mark.parametrize(
    ("of_a", "of_b", "result"),
    [
        ((2, 3, 3), (3,), (2, 3)),
        ((2, 3, 3), (2, 3), (2, 3)),
        ((2, 3, 3), (3, 3), (2, 3, 3)),
        ((3, 3, 3), (3, 3), (3, 3)),
        ((2, 1, 3, 3), (5, 3, 2), (2, 5, 3, 2)),
        ((1, 2, 3, 3), (4, 5, 1, 3, 2), (4, 5, 2, 3, 2)),
        ((1, 3, 3), (0, 3, 2), (0, 3, 2)),
    ],
)
def test_vectors_and_broadcasting(usual_site, of_a, of_b, result):
    a, b = well_conditioned(of_a[:-2], 3, "float64"), gaussian(of_b)
    x, info = usual_site.solve_ex(a, b)
    assert (x.shape, info.shape, x.flags.c_contiguous) == (result, of_a[:-2], True)
    assert_close(x, torch.linalg.solve(torch.tensor(a), torch.tensor(b)).numpy())


@pytest.mark.parametrize(
    ("of_b", "left", "message"),
    [
        ((1, 3), True, "as many rows"),
        ((3, 2), False, "as many columns"),
        ((3,), False, "need left=True"),
        ((4, 3, 1), True, "batches that broadcast"),
        ((), True, "at least 2 dimensions"),
    ],
)
def test_sides_that_do_not_fit(of_b, left, message):
    with pytest.raises(cuinv.ShapeError, match=message):
        cuinv.solve(np.ones((2, 3, 3)), np.ones(of_b), left=left)


@pytest.mark.parametrize("expanded", [False, True])
def test_a_broadcast_matrix_is_factored_once(usual_site, launches, expanded):
    a = np.broadcast_to(A, (50, 3, 3)) if expanded else A
    usual_site.solve_ex(a, gaussian((50, 3, 1)))
    assert [(launch.task.batch, launch.task.columns) for launch in launches] == [(1, 50)]


@pytest.mark.parametrize("backend", ["kernel", "lapack"])
@pytest.mark.parametrize("shape", [(64, 64), (256, 64, 64)])
def test_broadcasting_allocates_about_the_answer(backend, shape):
    a, b = np.broadcast_to(well_conditioned((), 64), shape), gaussian((256, 64, 1), "float32")
    with cuinv.backend(backend):
        for solve in cuinv.solve, lambda a, b: cuinv.cholesky_solve(b, a):
            solve(a, b)
            tracemalloc.start()
            solve(a, b)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < 3.5 * b.nbytes


def test_every_copy_of_a_singular_matrix_is_named_even_with_no_columns(site):
    a = np.broadcast_to(np.stack([A, 0 * A]), (3, 2, 3, 3))
    for b in np.ones((3, 2, 3, 1)), np.ones((3, 0)):
        with pytest.raises(cuinv.LinAlgError) as caught:
            site.solve(a, b)
        assert caught.value.indices.tolist() == [[0, 1], [1, 1], [2, 1]]
        x, info = site.solve_ex(a, b)
        assert info.tolist() == [[0, 1]] * 3
        assert np.isnan(x[:, 1]).all()


@pytest.mark.parametrize("n", [3, 9, 33])
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_pivots_are_lapacks_even_on_ties(array_site, n, dtype):
    n = min(n, 9) if array_site.on_gpu else n
    a = gaussian((20, n, n), dtype)
    a[:10, :, 0] = np.resize([1, -2, 2, -2], n)
    if "complex" in dtype:
        a[:5, 2, 0] = 1.25 + 1j  # which has the smaller modulus
    a[10, :, 0] = 1
    a[10, -1, 0] += np.finfo(dtype).eps
    assert array_site.lu_factor(a)[1].tolist() == [
        (scipy.linalg.lu_factor(m)[1] + 1).tolist() for m in a
    ]


def test_a_singular_matrix_has_valid_factors(array_site):
    a = np.array([[0.0, 1, 2], [0, 2, 4], [0, 3, 5]])
    p, lower, upper = array_site.lu(a)
    assert_close(p @ lower @ upper, a)


@pytest.mark.parametrize("bad", [0, 4, -1, 2**31 - 1, -(2**31)])
@pytest.mark.parametrize("adjoint", [False, True])
def test_pivots_out_of_range(array_site, bad, adjoint):
    lu, pivots = cuinv.lu_factor(np.stack([A, A]))
    pivots[1, 1] = bad
    if array_site.on_gpu:
        x = array_site.lu_solve(lu, pivots, np.eye(3), adjoint=adjoint)
        assert_close(x[0], np.linalg.inv(A.T if adjoint else A))
        assert np.isnan(x[1]).all()
    else:
        with pytest.raises(
            cuinv.LinAlgError, match="index 1, has a pivot outside 1 to 3, at step 2"
        ):
            array_site.lu_solve(lu, pivots, np.eye(3), adjoint=adjoint)


def test_pivots_may_point_upwards(array_site):
    lu, pivots = cuinv.lu_factor(A).LU, np.int32([3, 1, 2])
    expected = scipy.linalg.lu_solve((lu, pivots - 1), np.eye(3))
    assert_close(array_site.lu_solve(lu, pivots, np.eye(3)), expected)


def test_pivots_that_do_not_fit():
    lu, pivots = cuinv.lu_factor(A)
    with pytest.raises(cuinv.DTypeError, match="pivots must have dtype int32, got int64"):
        cuinv.lu_solve(lu, pivots.astype(np.int64), A)
    with pytest.raises(cuinv.ShapeError, match=r"pivots must have shape \(3,\), got \(1, 3\)"):
        cuinv.lu_solve(lu, pivots[None], A)
    with pytest.raises(cuinv.DTypeError, match="pivots must be from the same library as LU"):
        cuinv.lu_solve(lu, torch.tensor(pivots), A)


def test_a_zero_on_a_diagonal_gives_no_finite_answer(array_site):
    a, b = np.diag([1.0, 0, 1]), np.ones((3, 1))
    for x in (
        array_site.solve_triangular(a, b, upper=False),
        array_site.cholesky_solve(b, a),
        array_site.lu_solve(a, np.int32([1, 2, 3]), b),
    ):
        assert not np.isfinite(x[1, 0])


@pytest.mark.parametrize("upper", [False, True])
@on((ROUTES, [FIRST["cholesky"]]))
def test_cholesky_reads_one_triangle_and_a_real_diagonal(site, case, upper):
    (a,) = case.operands((2,), 3, "complex64")
    unread = np.tri(3, k=-1, dtype=bool) if upper else ~np.tri(3, dtype=bool)
    littered = np.where(unread, np.nan, a + 1j * np.eye(3, dtype="float32"))
    assert_same_bits(site.cholesky(littered, upper=upper), site.cholesky(a, upper=upper))


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_inverse_is_exactly_hermitian_and_agrees_with_cholesky_solve(site, upper):
    factor = (well_conditioned((2,), 3, "complex128") / 3 + 3j * np.eye(3)).astype("complex64")
    x = site.cholesky_inverse(factor, upper)
    assert np.array_equal(x, x.conj().mT)
    assert_close(x, site.cholesky_solve(np.eye(3, dtype="complex64"), factor, upper))


@pytest.mark.parametrize(
    ("of_a", "of_b", "for_arrays", "for_tensors"),
    [
        ("float16", "float32", "float32", "float32"),
        ("float16", "bfloat16", "float32", "float32"),
        ("float32", "float64", "float64", None),
        ("float32", "complex64", "complex64", None),
        ("int64", "float32", "float64", None),
    ],
)
def test_mixed_dtypes(usual_site, of_a, of_b, for_arrays, for_tensors):
    a, b = (2 * np.eye(3)).astype(of_a), np.ones((3, 1), of_b)
    expected = for_tensors if hasattr(usual_site.library, "device") else for_arrays
    for solve in usual_site.solve, lambda a, b: usual_site.solve_triangular(a, b, upper=True):
        if expected:
            assert_same_bits(solve(a, b), np.full((3, 1), 0.5, expected))
        else:
            with pytest.raises(cuinv.DTypeError, match=f"dtype.*{of_a}"):
                solve(a, b)


def test_mixed_libraries_are_refused_by_name():
    with pytest.raises(
        cuinv.DTypeError, match=r"B must .* got a torch.Tensor beside a numpy.ndarray"
    ):
        cuinv.solve(A, torch.ones(3))


@pytest.mark.gpu_torch
def test_mixed_devices_are_refused_by_name():
    with pytest.raises(cuinv.DTypeError, match="same device as A, cpu, got cuda:0"):
        cuinv.solve(torch.eye(3), torch.ones(3, device="cuda"))


@pytest.mark.parametrize("name", ["solve", "solve_triangular"])
def test_lapack_takes_a_wide_system_in_blocks(monkeypatch, name):
    monkeypatch.setattr("cuinv.backends.cpu.lapack.solves._WORK_PER_BLOCK", 0)
    a, b = np.triu(gaussian((2, 3, 3))) + 4 * np.eye(3), gaussian((2, 3, 600))
    options = {"upper": True} if name == "solve_triangular" else {}
    with cuinv.backend("lapack"):
        assert_close(getattr(cuinv, name)(a, b, **options), np.linalg.solve(a, b))
