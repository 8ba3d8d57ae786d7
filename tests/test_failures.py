"""Singular, non-finite and extreme matrices."""

import pickle

import numpy as np
import pytest

import cuinv
from cuinv.backends.cpu import simd
from support.fixtures import on_routes
from support.matrices import (
    FULL,
    SINGLE_AND_DOUBLE,
    assert_all_nan,
    assert_inverse,
    assert_same_bits,
    epsilon,
    gaussian,
    well_conditioned,
)

every_design = on_routes("n", [1, 2, 3, 4, 8, 17, 32, 33, *[64] * FULL], for_libraries=[1, 3, 33])


@pytest.mark.parametrize("dtype", SINGLE_AND_DOUBLE)
@every_design
def test_info_is_the_first_zero_pivot(route, n, dtype):
    good = well_conditioned((2 * n + 3,), n, dtype)
    a, expected = good.copy(), np.zeros(len(good), np.int32)
    for k in range(n):
        a[2 * k + 1, :, [k, n - 1]], expected[2 * k + 1] = 0, k + 1
    a[-1, 0], expected[-1] = 0, n
    x, info = route.inv_ex(a)
    assert_same_bits(info, expected)
    assert_all_nan(x[info != 0])
    assert_same_bits(x[info == 0], route.inv(good)[info == 0])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@every_design
def test_nan_and_infinity_stay_in_their_matrix_and_show(route, n, dtype, value):
    places = np.unique(np.linspace(0, n * n - 1, 16).astype(int))
    good = well_conditioned((2 * len(places) + 1,), n, dtype)
    good[::4] = np.eye(n)[::-1]  # zeros all around must not be taken for the pivot
    good[1::4] = np.eye(n)[::-1]
    a = good.copy()
    for i, place in enumerate(places):
        a[2 * i + 1].flat[place] = complex(0, value) if a.dtype.kind == "c" and i % 2 else value
    x = route.inv(a)
    assert_all_nan(x[1::2])
    assert_same_bits(x[::2], route.inv(good)[::2])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [2, 3, 4, 5, 7, 8])
def test_identical_rows_always_fail(own_kernel, n, dtype):
    rng, count = np.random.default_rng(n), 300
    scales = float(np.finfo(dtype).tiny) ** np.linspace(-0.98, 1.01, count)
    a = (gaussian((count, n, n)) * scales[:, None, None]).astype(dtype)
    first, second = rng.random((n, count)).argsort(axis=0)[:2]
    a[np.arange(count), first] = a[np.arange(count), second]
    assert own_kernel.inv_ex(a)[1].all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("a", [[[1, 2], [2, 4]], [[1, 2], [3, 6]], [[49, 98], [98, 196]]])
def test_textbook_singular_matrices_fail(own_kernel, a, dtype):
    for n in (2, 5) if own_kernel.name == "cuda" else (2, 5, 8, 17, 32):
        assert own_kernel.inv_ex(embedded(a, n, dtype))[1] == n


@pytest.mark.parametrize("dtype", SINGLE_AND_DOUBLE)
@pytest.mark.parametrize("n", [4, 5, 16, 32])
def test_most_proportional_rows_fail_on_the_cpu(n, dtype):
    a = np.random.default_rng(n).integers(-9, 10, (200, n, n)).astype(dtype)
    a[:, 1] = 3 * a[:, 0]
    assert np.count_nonzero(cuinv.inv_ex(a).info) > 100


def assert_entries_close(x, expected):
    tolerance = 8 * epsilon(x.dtype)
    smallest = float(np.finfo(x.dtype).smallest_subnormal)
    np.testing.assert_allclose(x, expected, rtol=tolerance, atol=2 * smallest)


def embedded(block, n, dtype):
    a = np.eye(n, dtype=dtype)
    a[-2:, -2:] = block
    return a


@pytest.mark.parametrize("dtype", SINGLE_AND_DOUBLE)
@on_routes("n", [2, 8, 17, 33], for_libraries=[2, 33])
class TestExtremes:
    def test_subnormal_pivots_and_results_are_not_flushed(self, route, n, dtype):
        tiny, huge = 0.7 * float(np.finfo(dtype).tiny), 0.6 * float(np.finfo(dtype).max)
        a = embedded([[0, tiny], [huge, 0]], n, dtype)
        assert_entries_close(route.inv(a), embedded([[0, 1 / huge], [1 / tiny, 0]], n, dtype))

    def test_a_subnormal_pivot_with_rows_to_clear(self, route, n, dtype):
        tiny = 0.75 * float(np.finfo(dtype).tiny)
        a = embedded([[tiny, 1], [tiny / 2, 3]], n, dtype)
        expected = embedded([[1.2 / tiny, -0.4 / tiny], [-0.2, 0.4]], n, dtype)
        assert_entries_close(route.inv(a), expected)

    def test_overflow_within_the_elimination(self, route, n, dtype):
        huge = 0.9 * float(np.finfo(dtype).max)
        a = embedded(np.array([[1, 1], [-1, 1]]) * huge, n, dtype)
        expected = embedded(np.array([[0.5, -0.5], [0.5, 0.5]]) / huge, n, dtype)
        assert_entries_close(route.inv(a), expected)

    def test_rows_too_far_apart_for_a_multiplier(self, route, n, dtype):
        large = float(np.finfo(dtype).max) ** 0.6
        a = embedded([[large, large], [0, 1 / large]], n, dtype)
        assert_entries_close(route.inv(a), embedded([[1 / large, -large], [0, large]], n, dtype))

    def test_columns_too_far_apart_for_their_ratio(self, route, n, dtype):
        large = 2.0 ** (np.finfo(dtype).maxexp * 2 // 3)
        a = embedded([[large, 1 / large], [large, 2 / large]], n, dtype)
        expected = embedded([[2 / large, -1 / large], [-large, large]], n, dtype)
        assert_entries_close(route.inv(a), expected)

    def test_an_entry_that_overflows_spares_the_others(self, route, n, dtype):
        a = embedded([[2, 0], [0, float(np.finfo(dtype).tiny) / 64]], n, dtype)
        assert np.array_equal(route.inv(a), embedded([[0.5, 0], [0, np.inf]], n, dtype))

    def test_equilibrated_matrices_among_good_ones(self, route, n, dtype):
        good = well_conditioned((11,), n, dtype)
        a, scale = good.copy(), 2.0 ** (np.finfo(dtype).maxexp - 3)
        a[1::3] *= scale
        x = route.inv(a.mT.copy().mT)
        assert_same_bits(x[::3], route.inv(good)[::3])
        rescaled = x[1::3].astype("complex128") * scale
        np.testing.assert_allclose(rescaled, np.linalg.inv(good[1::3]), atol=20 * epsilon(dtype))


def with_failures():
    a = well_conditioned((2, 4), 3)
    a[0, 3, :, 1] = a[1, 2] = 0
    return a


@pytest.mark.parametrize(
    ("name", "options"), [("inv", {}), ("inverse", {}), ("inv_ex", {"check_errors": True})]
)
def test_the_error_says_what_failed_and_what_to_try(library, name, options):
    with pytest.raises(cuinv.LinAlgError) as caught:
        getattr(cuinv, name)(library.put(with_failures()), **options)
    quiet = "check_errors=False" if options else "cuinv.inv_ex"
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert isinstance(error, library.error)
        assert isinstance(error, RuntimeError)
        assert error.indices.tolist() == [[0, 3], [1, 2]]
        assert error.info.tolist() == [2, 1]
        for part in f"cuinv.{name}:", "2 of 8", "(0, 3)", "pivot 2", quiet, "ridge", "float64":
            assert part in str(error)


def test_a_failure_does_not_carry_over_to_the_next_call(library):
    with pytest.raises(cuinv.LinAlgError, match="the matrix is singular: pivot 1") as caught:
        cuinv.inv(library.put(np.zeros((3, 3), np.float32)))
    assert caught.value.indices.shape == (1, 0)
    a = well_conditioned((), 3)
    assert_inverse(library.get(cuinv.inv(library.put(a))), a)


def test_a_broadcast_failure_names_every_index(library):
    a = np.broadcast_to(with_failures()[:, 3:], (2, 3, 3, 3))
    with pytest.raises(cuinv.LinAlgError, match="3 of 6") as caught:
        cuinv.inv(library.put(a))
    assert caught.value.indices.tolist() == [[0, 0], [0, 1], [0, 2]]


def test_the_error_can_be_built_from_a_string(library):
    with pytest.raises(cuinv.LinAlgError) as caught:
        cuinv.inv(library.put(with_failures()))
    rebuilt = type(caught.value)("from a worker")
    assert (str(rebuilt), len(rebuilt.indices), len(rebuilt.info)) == ("from a worker", 0, 0)


@pytest.mark.parametrize("instruction_set", simd.instruction_sets())
@pytest.mark.parametrize("n", [5, 20])
@pytest.mark.parametrize(("first", "second"), [(3e38, 1), (2.0**-110, 2.0**-110)])
def test_a_second_try_still_finds_a_zero_that_an_fma_misses(
    monkeypatch, instruction_set, n, first, second
):
    a = np.eye(n, dtype=np.float32) * np.float32(second)
    a[:2, :2], a[2:4, 2:4] = (
        first * np.array([[1, 1], [-1, 1]]),
        second * np.array([[1, 2], [3, 6]]),
    )
    monkeypatch.setattr(simd, "instruction_set", instruction_set)
    assert cuinv.inv_ex(a).info == 4


@pytest.mark.parametrize(
    ("dtype", "subnormal"), [("float32", 5e-39), ("complex64", 5e-39), ("float64", 1e-308)]
)
def test_a_subnormal_pivot_that_no_scaling_removes(route, dtype, subnormal):
    a = np.array([[1, 1, 0, 0], [0, subnormal, 1, 0], [0, 0, 1, 1], [0, 0, 1, 1]], dtype)
    x, info = route.inv_ex(a)
    assert_all_nan(x)
    assert info == 4 or (info == 0 and route.name in ("cublas", "cusolver", "magma"))
    if not route.on_gpu:
        a[3, 2], large = 0, 1 / a[1, 1].real
        np.testing.assert_allclose(route.inv(a)[1], [0, large, -large, large], rtol=1e-6)


def wilkinson(n, dtype="float32"):
    """Partial pivoting doubles its last column at each step."""
    a = np.eye(n) - np.tri(n, k=-1)
    a[:, -1] = 1
    return a.astype(dtype)


def bordered_wilkinson(n, lag, dtype="float32"):
    """The column of the border doubles too, but starts `lag` steps later."""
    a = np.pad(wilkinson(n, dtype), (0, 1))
    a[n, n - 1] = a[lag:n, n] = 1
    return a


def test_a_zero_pivot_that_follows_an_overflow_is_no_failure(route):
    """One column passes the end of the range and the next stops short, by more than rounding."""
    if route.name == "cuda":  # whose matrices are too small to grow so far
        a = bordered_wilkinson(127, lag=1) * np.float32(2**32)
    else:
        a = bordered_wilkinson(132, lag=8)
    x, info = route.inv_ex(a)
    assert info == 0
    if route.backend != "kernel":
        assert_all_nan(x)
    elif not route.on_gpu:
        assert not np.isfinite(x).any()


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_lapacks_second_try_is_right_or_nan(dtype):
    """At n = 129 the growth is 2^128, so whether it overflows depends on how the BLAS rounds."""
    for n in range(126, 131):
        a = bordered_wilkinson(n, lag=1, dtype=dtype)
        with cuinv.backend("lapack"):
            x = cuinv.inv(a)
        assert np.isnan(x).all() or abs(x @ a - np.eye(n + 1)).max() < 1e-3


def test_lapacks_second_try_keeps_a_right_answer_despite_growth():
    a = wilkinson(20)
    with cuinv.backend("lapack"):
        x = cuinv.inv(a * np.float32(2**110))
    assert_inverse(x * np.float32(2**110), a)
