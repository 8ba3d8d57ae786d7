"""Dask arrays: lazy results, which equal those of an eager call on the whole array."""

import threading
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster

import cuinv
from cuinv.backends.cpu import threads
from support.functions import DECOMPOSITIONS, LAZY, ONE_EACH
from support.matrices import FULL, assert_same_bits, gaussian, well_conditioned

DECOMPOSING = {case.name for case in DECOMPOSITIONS}


def never(*_, **__):
    raise AssertionError("something was computed")


def assert_lazily_equal(call, operands, lazy):
    with dask.config.set(scheduler=never):
        results = call(*lazy)
    expected = call(*operands)
    assert type(results) is (type(expected) if isinstance(expected, tuple) else da.Array)
    results, expected = (x if isinstance(x, tuple) else (x,) for x in (results, expected))
    for result, found, wanted in zip(results, dask.compute(*results), expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        assert_same_bits(np.asarray(found), wanted)


@pytest.mark.parametrize("case", LAZY, ids=str)
@pytest.mark.parametrize(("batch", "dtype"), [((5, 3), "complex64"), ((), "float16")])
def test_every_function_with_its_matrices_split(case, batch, dtype):
    operands = case.operands(batch, 3, dtype)
    lazy = [da.from_array(a, 2 + i % 2) for i, a in enumerate(operands)]
    assert_lazily_equal(lambda *x: getattr(cuinv, case.name)(*x, **case.options), operands, lazy)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case", [case for case in ONE_EACH if case in LAZY and case.in_cupy], ids=str
)
def test_cupy_chunks(case):
    import cupy

    operands = [cupy.asarray(a) for a in case.operands((4,), 3, "float64")]
    results = case.call(
        cuinv, [da.from_array(a, (2, *a.shape[1:]), asarray=False) for a in operands]
    )
    for result, wanted in zip(results, case.call(cuinv, operands), strict=True):
        assert type(result._meta) is cupy.ndarray
        assert_same_bits(result.compute().get(), wanted.get())


@pytest.mark.parametrize("function", [cuinv.solve_ex, cuinv.solve_slogdet])
@pytest.mark.parametrize(
    ("of_a", "of_b"),
    [
        ((), (5, 3, 2)),
        ((5,), (3,)),
        ((5,), (5, 3)),
        ((3,), (3, 3)),
        ((4,), (3, 3)),  # whose first chunk, of three matrices, would take B for vectors
        ((), (0, 3, 2)),
        ((1,), (0, 3, 2)),
        ((0,), (1, 3, 2)),
        ((4, 1), (2, 1, 5, 3, 1)),
    ],
)
def test_broadcasting_and_the_vector_rule_go_by_the_whole_shapes(function, of_a, of_b):
    a, b = well_conditioned(of_a, 3, "float64"), gaussian(of_b)
    for lazy in (
        [da.from_array(x, 3) for x in (a, b)],
        (da.from_array(a, 3), b),
        (a, da.from_array(b)),
    ):
        assert_lazily_equal(function, (a, b), lazy)


@pytest.mark.parametrize("driver", [None, "gels", "gelsd"])
@pytest.mark.parametrize(
    ("of_a", "of_b"),
    [
        ((), (5, 4, 2)),
        ((5,), (4,)),
        ((5,), (5, 4)),
        ((5,), (4, 4)),  # whose first chunk, of four matrices, would take b for vectors
        ((1,), (0, 4, 2)),
        ((0,), (1, 4, 2)),
        ((5, 1), (2, 1, 6, 4, 1)),
    ],
)
def test_residuals_have_the_whole_batch_and_ranks_that_of_the_matrices(driver, of_a, of_b):
    a, b = gaussian((*of_a, 4, 3)), gaussian(of_b, seed=1)
    for lazy in [da.from_array(x, 4) for x in (a, b)], (a, da.from_array(b, 2)):
        assert_lazily_equal(partial(cuinv.lstsq, driver=driver), (a, b), lazy)


def test_residuals_are_kept_at_any_rank():
    a, b = gaussian((4, 5, 2)), gaussian((4, 5, 1), seed=1)
    a[3, :, 1] = a[3, :, 0]
    lazy = cuinv.lstsq(da.from_array(a, (2, 5, 2)), b, driver="gelsd")
    x, residuals, rank, _ = dask.compute(*lazy)
    assert rank.tolist() == [2, 2, 2, 1]
    np.testing.assert_allclose(residuals, ((a @ x - b) ** 2).sum(-2), strict=True)
    assert cuinv.lstsq(a, b, driver="gelsd").residuals.shape == (0,)


@pytest.mark.parametrize(
    ("name", "keyword"), [("pinv", "rtol"), ("matrix_rank", "rtol"), ("matrix_rank", "tol")]
)
def test_tolerances_may_be_lazy_too(name, keyword):
    def call(a, tolerance):
        return getattr(cuinv, name)(a, **{keyword: tolerance})

    a, tolerance = well_conditioned((2, 4), 3, "float64"), np.array([0, 0.9, 0.5, 3])
    for lazy in (da.from_array(a, 3), da.from_array(tolerance, 2)), (a, da.from_array(tolerance)):
        assert_lazily_equal(call, (a, tolerance), lazy)


@pytest.mark.parametrize("case", [c for c in LAZY if c.name in DECOMPOSING], ids=str)
def test_decompositions_of_empty_input(case):
    for batch, n in ((0,), 3), ((4,), 0):
        operands = case.operands(batch, n, "float64")
        lazy = [da.from_array(a, 2) for a in operands]
        assert_lazily_equal(partial(getattr(cuinv, case.name), **case.options), operands, lazy)


@pytest.mark.parametrize(("batch", "n"), [((0,), 3), ((4,), 0)])
def test_empty_input(batch, n):
    a = np.ones((*batch, n, n), int)
    assert_lazily_equal(cuinv.safe_inv, [a], [da.from_array(a, 2)])


@pytest.mark.parametrize(
    "call",
    [
        partial(cuinv.matrix_norm, ord=1, dim=(2, 1), keepdim=True),
        partial(cuinv.diagonal, offset=1, dim1=2, dim2=1),
        lambda a: cuinv.matmul(a, np.arange(8).reshape(4, 2)),
    ],
)
def test_integers_and_axes_that_are_counted_from_the_front(call):
    a = np.arange(60).reshape(5, 3, 4)
    assert_lazily_equal(call, [a], [da.from_array(a, 2)])


def test_a_filter_that_leaves_one_matrix():
    a = well_conditioned((4,), 3)
    kept = da.from_array(a, (1, 3, 3))[da.arange(4, chunks=1) == 1].compute_chunk_sizes()
    assert_lazily_equal(cuinv.inv_ex, [a[1:2]], [kept])
    assert "inv_ex" in str(list(cuinv.inv_ex(kept).info.dask.layers))


def test_joining_matrices_keeps_the_size_of_chunks():
    a = da.ones((4096, 8, 8), chunks=(1024, 2, 2))
    assert cuinv.inv(a).chunksize == (64, 8, 8)


def test_an_error_names_the_index_in_the_whole_array():
    a = well_conditioned((7, 1, 5), 3)
    a[5, 0, 3] = a[5, 0, 2] = 0
    lazy = da.from_array(a, (2, 1, 2, 3, 3))
    for result in cuinv.inv(lazy), cuinv.solve(lazy, np.ones((2, 1, 4, 1, 3, 1))):
        with pytest.raises(np.linalg.LinAlgError, match=r"2 of one chunk.*\(5, 0, 2\)") as caught:
            result.compute()
        assert caught.value.indices.tolist() == [[5, 0, 2], [5, 0, 3]]


def test_settings_are_read_at_the_call_and_tell_results_apart():
    a = da.from_array(np.float16([np.eye(2) * 2.0**-20]))
    with cuinv.precision.policy(half="float32"):
        wide = cuinv.inv_ex(a).info
    with cuinv.backend("cublas"):
        forced = cuinv.inv(a)
    assert dask.compute(wide, cuinv.inv_ex(a).info) == (0, 3)
    with pytest.raises(cuinv.BackendError, match="'cublas' does not run on cpu"):
        forced.compute()


def test_a_task_uses_one_thread(monkeypatch):
    allowed, seen = threads.allowed, set()

    def spy(limit):
        seen.add((threading.current_thread() is threading.main_thread(), allowed(limit)))
        return allowed(limit)

    monkeypatch.setattr(threads, "allowed", spy)
    monkeypatch.setattr(threads, "_cpu_count", lambda: 8)
    monkeypatch.setattr(threads, "_requested", 8)
    a = well_conditioned((4096,), 16)
    cuinv.inv(da.from_array(a, (2048, -1, -1))).compute()
    cuinv.inv(a)
    assert seen == {(False, 1), (True, 8)}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: cuinv.inv(a, out=np.empty(a.shape)), cuinv.DTypeError, "out is not supported"),
        (lambda a: cuinv.inv(a[..., :2]), cuinv.ShapeError, "must be square"),
        (lambda a: cuinv.det(a[0, 0]), cuinv.ShapeError, r"2 dimensions, got shape \(3,\)"),
        (lambda a: cuinv.inv(a[a[:, 0, 0] > 0]), cuinv.ShapeError, "compute_chunk_sizes"),
        (lambda a: cuinv.inv(a.astype(str)), cuinv.DTypeError, "must have dtype"),
        (lambda a: cuinv.solve(a, a[:3]), cuinv.ShapeError, r"broadcast, got \(4,\) and \(3,\)"),
        (lambda a: cuinv.solve(a, a[0, 0], left=False), cuinv.ShapeError, "left=True"),
        (lambda a: cuinv.solve(a, torch.ones(3)), cuinv.DTypeError, "NumPy or CuPy arrays"),
        (lambda a: cuinv.safe_inv(a, ridge=a[:, 0, 0]), cuinv.DTypeError, "one real number"),
        (lambda a: cuinv.lu_solve(a, np.ones((1, 3), "i"), a), cuinv.ShapeError, "pivots must"),
        (lambda a: cuinv.householder_product(a, a[:1, 0]), cuinv.ShapeError, "tau must have"),
        (lambda a: cuinv.pinv(a[:1], atol=a[:, 0, 0]), cuinv.ShapeError, "atol must broadcast"),
        (lambda a: cuinv.matrix_rank(a, a[:, 0, 0] * 1j), cuinv.DTypeError, "tol must be real"),
        (lambda a: cuinv.lstsq(a, a, driver="qr"), ValueError, "driver must be one of"),
        (lambda a: cuinv.tensorinv(a[0], 1), cuinv.DTypeError, "got a Dask array"),
        (lambda a: cuinv.vecdot(a, a), cuinv.DTypeError, "got a Dask array"),
        (lambda a: cuinv.multi_dot([a[0], a[1]]), cuinv.DTypeError, "got a Dask array"),
        (lambda a: cuinv.matmul(a, a[0, 0]), cuinv.ShapeError, "at least 2 dimensions"),
        (lambda a: cuinv.matrix_norm(a, dim=(0, 1)), cuinv.ShapeError, "last two axes"),
        (lambda a: cuinv.diagonal(a, dim1=0), cuinv.ShapeError, "last two axes"),
        (lambda a: cuinv.inv(da.ma.masked_equal(a, 0)), cuinv.DTypeError, "must not be masked"),
    ],
)
def test_bad_arguments_are_refused_at_once(call, error, message):
    with dask.config.set(scheduler=never), pytest.raises(error, match=message):
        call(da.ones((4, 3, 3), chunks=2))


def test_two_workers_take_several_times_their_memory():
    def peak_bytes():
        status = Path("/proc/self/status").read_text()  # getrusage would count the parent's
        return int(status.partition("VmHWM:")[2].split()[0]) << 10

    def diagonal(numbers):
        return (1 + numbers % 2)[:, None, None] * np.eye(16)

    limit, count = 400 << 20, 2_000_000 if FULL else 840_000
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, memory_limit=limit, **options) as cluster,
        Client(cluster) as client,
    ):
        numbers = da.arange(count, chunks=4000)
        a = numbers.map_blocks(diagonal, new_axis=(1, 2), chunks=(4000, 16, 16), dtype=float)
        assert a.nbytes > (4 if FULL else 2) * 2 * limit
        assert cuinv.inv(a).sum().compute() == count * 16 * 0.75
        peaks = client.run(peak_bytes)

        one_singular = a[:12_000] * (numbers[:12_000] != 9001)[:, None, None]
        with pytest.raises(cuinv.LinAlgError, match="batch index 9001,") as caught:
            cuinv.inv(one_singular).sum().compute()
    assert caught.value.indices.tolist() == [[9001]]
    assert len(peaks) == 2
    assert max(peaks.values()) < limit
    print(f"peaks of {[peak >> 20 for peak in peaks.values()]} MiB")
