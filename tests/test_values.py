"""The right answer at every size, dtype and batch length."""

import itertools

import numpy as np
import pytest

import cuinv
from support.families import families, lapack_ratio
from support.libraries import NumPy
from support.matrices import (
    DTYPES,
    FULL,
    LAPACK_THRESHOLD,
    SINGLE_AND_DOUBLE,
    assert_inverse,
    assert_same_bits,
    dtypes_for,
    gaussian,
    well_conditioned,
)
from support.sites import largest_n


def assert_acceptable(route, n, dtype):
    batches = families(n, np.dtype(dtype), count=64 if n <= 4 else 8 if n <= 17 else 2)
    a = np.concatenate(list(batches.values())).astype(dtype)
    x, info = route.inv_ex(a)
    assert not info.any()
    worst = lapack_ratio(a, x).reshape(len(batches), -1).max(axis=1)
    assert {f: r for f, r in zip(batches, worst, strict=True) if not r < LAPACK_THRESHOLD} == {}


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_size_on_the_cpu(cpu_route, dtype):
    for n in [*range(1, 42), 63, 64, 65, 100, 127, 128, 129, largest_n(NumPy(), "inv", dtype)]:
        a = well_conditioned((19 if n <= 32 else 2,), n, dtype)
        assert_inverse(cpu_route.inv(a), a)


def gpu_instances():
    """Beyond a warp, every seventh size meets each remainder of the rows by the lanes."""
    for n in [*range(1, 33), *range(33, 129, 1 if FULL else 7)]:
        fitting = [dtype for dtype in DTYPES if dtype != "complex128"]
        yield from ((n, dtype) for dtype in dtypes_for(n, DTYPES if n <= 32 else fitting))
        if 32 < n <= 64 and (FULL or n % 5 == 0):
            yield n, "complex128"


@pytest.mark.parametrize(("n", "dtype"), list(gpu_instances()))
def test_every_size_on_the_gpu(cuda, n, dtype):
    a = well_conditioned((37 if n <= 32 else 3,), n, dtype)
    x = cuda.inv(a)
    assert_inverse(x, a)
    assert_same_bits(cuda.inv(a.mT.copy().mT), x)


LARGE = [*itertools.product([33, 64, 65, 128, 129, *[256, 700] * FULL], SINGLE_AND_DOUBLE)]


@pytest.mark.parametrize(
    ("n", "dtype"), LARGE if FULL else [*LARGE, (256, "complex128"), (520, "float32")]
)
def test_large_matrices_on_every_gpu_route(gpu_route, n, dtype):
    a = well_conditioned((3,), n, dtype)
    if gpu_route.backend == "kernel" and n > largest_n(gpu_route.library, "inv", dtype):
        with pytest.raises(cuinv.BackendError, match=f"takes {dtype} up to n = .*, got {n}"):
            gpu_route.inv(a)
    else:
        assert_inverse(gpu_route.inv(a), a)
        assert_inverse(gpu_route.inv(a[1]), a[1])


@pytest.mark.parametrize("dtype", SINGLE_AND_DOUBLE)
def test_above_the_kernels(dtype):
    a = well_conditioned((2,), largest_n(NumPy(), "inv", dtype) + 1, dtype)
    assert_inverse(cuinv.inv(a), a)


@pytest.mark.parametrize("dtype", SINGLE_AND_DOUBLE)
@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 8, 16, 17, 33])
def test_lapack_acceptance_on_the_cpu(cpu_route, n, dtype):
    assert_acceptable(cpu_route, n, dtype)


@pytest.mark.parametrize("dtype", SINGLE_AND_DOUBLE)
@pytest.mark.parametrize(
    "n", range(1, 33) if FULL else [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 33]
)
def test_lapack_acceptance_on_the_gpu(cuda, n, dtype):
    assert_acceptable(cuda, n, dtype)


@pytest.mark.parametrize("dtype", SINGLE_AND_DOUBLE)
@pytest.mark.parametrize("n", [4, 33])
def test_lapack_acceptance_on_the_vendors_routes(vendor, n, dtype):
    assert_acceptable(vendor, n, dtype)


def test_the_acceptance_test_rejects_a_slightly_wrong_inverse():
    a = well_conditioned((8,), 4)
    assert (lapack_ratio(a, cuinv.inv(a) * np.float32(1.0001)) > LAPACK_THRESHOLD).all()


@pytest.mark.parametrize(
    ("n", "dtype"),
    [(1, "float32"), (3, "float16"), (4, "float64"), (9, "float32"), (17, "float16")],
)
def test_batches_around_every_edge_give_the_same_bits(own_kernel, n, dtype):
    a = well_conditioned((257,), n, dtype)
    whole = own_kernel.inv(a)
    assert_inverse(whole, a)
    for count in sorted({edge + step for edge in 2 ** np.arange(1, 9) for step in (-1, 0, 1)}):
        assert_same_bits(own_kernel.inv(a[-count:].copy()), whole[-count:])


@pytest.mark.parametrize("dtype", SINGLE_AND_DOUBLE)
@pytest.mark.parametrize("n", [2, 4, 7, 17, 32, 33])
def test_the_same_bits_alone_and_in_a_batch(own_kernel, n, dtype):
    a = gaussian((9, n, n), dtype)
    a[4], a[6, 0, 0] = 0, np.nan  # troubled neighbours change nothing
    whole, _ = own_kernel.inv_ex(a)
    for i in 0, 1, 2, 3, 5, 7, 8:
        assert_same_bits(own_kernel.inv(a[i].copy()), whole[i])


@pytest.mark.parametrize("dtype", ["float64", "complex64", "complex128"])
@pytest.mark.parametrize("n", [2, 3, 4])
def test_groups_that_take_turns_keep_their_own_results_and_failures(own_kernel, n, dtype):
    a = gaussian((51, n, n), dtype)  # with AVX2, the last turn is short of groups and of lanes
    whole = own_kernel.inv(a)
    assert_same_bits(whole[-1], own_kernel.inv(a[-1].copy()))
    for i in range(0, len(a), 3):
        bad = a.copy()
        bad[i] = 0
        x, info = own_kernel.inv_ex(bad)
        assert np.flatnonzero(info).tolist() == [i]
        assert np.isnan(x[i]).all()
        assert_same_bits(np.delete(x, i, 0), np.delete(whole, i, 0))


def test_a_batch_far_longer_than_65535(own_kernel):
    a = well_conditioned((262144,), 2)
    assert_inverse(own_kernel.inv(a), a)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [cuinv.inv, cuinv.inverse, lambda a: cuinv.inv_ex(a).inverse])
def test_the_same_kind_comes_out(library, function, dtype):
    a = well_conditioned((2, 3), 3, dtype)
    given = library.put(a.copy())
    assert_inverse(library.get(function(given)), a)
    assert_same_bits(library.get(given), a)


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 3, 3), (0, 0), (2, 0, 0)])
def test_empty_input(library, shape):
    a = library.put(np.empty(shape, np.float32))
    x, info = map(library.get, cuinv.inv_ex(a, check_errors=True))
    assert (x.shape, x.dtype) == (shape, np.float32)
    assert_same_bits(info, np.zeros(shape[:-2], np.int32))
