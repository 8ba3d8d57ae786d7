"""The kernels of lstsq, pinv and matrix_rank."""

import numpy as np
import pytest

import cuinv
import gpusim
from cuinv.testing.measures import widen
from support.hard_matrices import adjoint
from support.matrices import assert_all_nan, assert_same_bits, gaussian
from support.rectangles import (
    a_few,
    assert_bits_depend_on_the_matrix_alone,
    assert_failures_stay_alone,
    assert_one_launch,
    assert_ratios,
    hard,
    relative,
    scale_of,
    shapes,
)

pytestmark = pytest.mark.gpu

RTOL = 3e-3


def with_clear_ranks(m, n, dtype):
    """The hard matrices that have no value near the cutoff; their ranks, and their conditions."""
    names, a = hard(m, n, dtype)
    s = np.linalg.svd(widen(a) * scale_of(a), compute_uv=False)
    s /= np.where(s[:, :1] > 0, s[:, :1], 1)
    kept = (abs(s - RTOL) > RTOL / 10).all(-1)
    conditions = 1 / np.where(s > RTOL, s, 1).min(-1)
    return np.array(names)[kept], a[kept], (s > RTOL).sum(-1)[kept], conditions[kept]


def scaled_pinv(a):
    return np.linalg.pinv(widen(a) * scale_of(a), RTOL)


@shapes((1, 1, "float64"), (17, 16, "float32"), (3, 60, "complex128"), (1000, 9, "float32"))
def test_lstsq_of_hard_matrices(kernels_only, m, n, dtype):
    names, a, ranks, conditions = with_clear_ranks(m, n, dtype)
    b = gaussian((len(a), m, 3), dtype)
    x, _, found, _ = kernels_only.lstsq(a, b, RTOL)
    np.testing.assert_array_equal(found, ranks)
    inverse = scaled_pinv(a)
    error = relative(widen(x) / scale_of(a) - inverse @ b, abs(inverse) @ abs(b))
    assert_ratios(names, a, solution=error / conditions)


@shapes((32, 32, "float32"), (65, 7, "complex64"))
def test_pinv_of_hard_matrices(kernels_only, m, n, dtype):
    names, a, _, conditions = with_clear_ranks(m, n, dtype)
    inverse = scaled_pinv(a)
    error = relative(widen(kernels_only.pinv(a, RTOL)) / scale_of(a) - inverse, inverse)
    assert_ratios(names, a, inverse=error / conditions)


def test_pinv_is_good_on_both_sides(kernels_only):
    """Substitution alone leaves A X - I large for the covariances of a Gaussian process."""
    x = np.sort(np.random.default_rng(0).random((4, 32, 1)), 1)
    a = np.float32(np.exp(-5 * (x - x.mT) ** 2) + 1e-3 * np.eye(32))
    found, bound = widen(kernels_only.pinv(a)), 2 * np.finfo("f").eps * np.linalg.cond(widen(a))
    for product in found @ a, a @ found:
        assert (abs(product - np.eye(32)).max((1, 2)) <= bound).all()


@a_few
def test_ranks_of_hard_matrices(kernels_only, m, n, dtype):
    _, a, ranks, _ = with_clear_ranks(m, n, dtype)
    assert_same_bits(kernels_only.matrix_rank(a, rtol=RTOL), ranks)
    for rank in range(min(m, n) + 1):  # by the default tolerance
        low = gaussian((9, m, rank), dtype) @ gaussian((9, rank, n), dtype)
        assert (kernels_only.matrix_rank(low) == rank).all()


@a_few
@pytest.mark.parametrize(
    "check", [assert_failures_stay_alone, assert_bits_depend_on_the_matrix_alone]
)
def test_matrices_are_independent(kernels_only, check, m, n, dtype):
    def everything(a):
        b = np.tile(gaussian((m, 2), dtype), (len(a), 1, 1))
        return *kernels_only.lstsq(a, b)[::2], kernels_only.pinv(a), kernels_only.matrix_rank(a)

    check(everything, hard(m, n, dtype)[1])


@a_few
def test_columns_are_independent(kernels_only, m, n, dtype):
    a, b = gaussian((2, m, n), dtype), gaussian((2, m, 70), dtype)
    a[1, :, 1], a[1, 1] = 0, 0
    b[..., 5] *= 2.0**100
    b[:, -1, 7] = np.inf
    x, _, rank, _ = kernels_only.lstsq(a, b)
    assert_all_nan(x[..., 7])
    for j in (0, 5, 6, 69):
        assert_same_bits(kernels_only.lstsq(a, b[..., j : j + 1])[0], x[..., j : j + 1])
    nothing, _, same_rank, _ = kernels_only.lstsq(a, b[..., :0])
    assert nothing.shape == (2, n, 0)
    assert rank.tolist() == same_rank.tolist() == [min(m, n), min(m, n) - 1]


@pytest.mark.parametrize(("m", "n", "dtype"), [(3, 3, "float32"), (300, 5, "float64")])
@pytest.mark.parametrize("rcond", [0, 1e-24])
def test_badly_scaled_columns_keep_their_digits(kernels_only, m, n, dtype, rcond):
    plain, b = (
        gaussian((9, m, n), dtype) + 4 * np.eye(m, n, dtype=dtype),
        gaussian((9, m, 1), dtype),
    )
    scales = (2.0 ** np.resize([0, 30, -30], (n, 1))).astype(dtype)
    a, inverse, eps = plain * scales.T, np.linalg.pinv(widen(plain)), np.finfo(dtype).eps
    for found, expected in [
        (kernels_only.lstsq(a, b, rcond)[0], inverse @ b),
        (kernels_only.pinv(a, rcond), inverse),
    ]:
        assert relative(found * scales - expected, expected).max() < 100 * eps

    a[..., 0] = 0  # so that it takes an SVD
    expected = np.linalg.pinv(widen(plain[..., 1:]))
    assert (
        relative((kernels_only.pinv(a, rcond) * scales)[:, 1:] - expected, expected).max()
        < 100 * eps
    )


def test_tolerances(kernels_only):
    a = np.diag(np.float32([4e20, 2e20, 1e20]))
    cases = [(0, 0, 3), (1.5e20, 0, 2), (0, 0.6, 1), (3e20, 0.3, 1), (np.inf, 0, 0), (-1, -1, 3)]
    cases += [(np.nan, 0, -1), (0, np.nan, -1)]
    atol, rtol, ranks = np.float32(cases).T
    each = kernels_only.pinv(
        np.stack([a] * len(cases)), atol=kernels_only.put(atol), rtol=kernels_only.put(rtol)
    )
    for (absolute, share, rank), x in zip(cases, each, strict=True):
        assert kernels_only.matrix_rank(a, atol=absolute, rtol=share) == rank
        assert_same_bits(kernels_only.pinv(a, atol=absolute, rtol=share), x)
    kept = np.where(ranks[:, None] < 0, np.nan, np.arange(3) < ranks[:, None])
    np.testing.assert_allclose(each @ a, kept[:, None] * np.eye(3), atol=1e-6)


def test_hermitian_reads_the_lower_triangle(kernels_only):
    half = gaussian((4, 6, 3), "complex64")
    a = half @ adjoint(half)
    given = np.where(np.tri(6, dtype=bool), a, np.nan)
    given.imag[:, range(6), range(6)] = np.nan
    expected = np.linalg.pinv(widen(a), 1e-4)
    np.testing.assert_allclose(kernels_only.pinv(given, 1e-4, hermitian=True), expected, atol=1e-4)
    assert (kernels_only.matrix_rank(given, hermitian=True) == 3).all()


def test_half_formats(kernels_only):
    a, b = gaussian((3, 60, 3), "float16"), gaussian((3, 60, 2), "float16")
    x = kernels_only.lstsq(a, b)[0]
    assert x.dtype == a.dtype
    np.testing.assert_allclose(x, np.linalg.pinv(widen(a)) @ widen(b), rtol=1e-3, atol=1e-6)


@pytest.mark.simulator
def test_a_shared_matrix_is_spread_over_blocks(kernels_only):
    a, b = gaussian((3, 3), "float32") + 4 * np.eye(3, dtype="f"), gaussian((5000, 3, 1), "float32")
    x = cuinv.lstsq(kernels_only.put(a), kernels_only.put(b)).solution
    assert gpusim.launches[-1]["grid"][0] > 4
    np.testing.assert_allclose(x.get(), np.linalg.solve(widen(a), b), atol=1e-5)


@pytest.mark.simulator
def test_one_launch(kernels_only):
    a = gaussian((70, 3, 3), "float32")
    assert_one_launch(kernels_only, cuinv.lstsq, a, a)
    assert_one_launch(kernels_only, cuinv.pinv, a)
    assert_one_launch(kernels_only, cuinv.matrix_rank, a)


@pytest.mark.parametrize("last", [0, 4])
def test_small_entries_of_a_side_survive_beside_large_ones(kernels_only, last):
    a, b = np.diag(np.float32([2, 8, last])), np.float32([2.0**70, 2.0**-70, 0])
    np.testing.assert_allclose(kernels_only.lstsq(a, b)[0], b / [2, 8, 1], 1e-6)
