"""Values at which other libraries go wrong."""

import numpy as np
import pytest

import cuinv
from support.libraries import CuPy
from support.matrices import gaussian
from support.sites import VENDORS, assert_close

M = np.array([[2.0, 1], [1, 2]])
SINGLES = pytest.mark.parametrize("dtype", ["float32", "complex64"])


@pytest.fixture(params=[4, 40])
def embed(request, array_site):
    """Puts a block in an identity that is large enough for each kind of kernel."""
    n = 4 if array_site.on_gpu else request.param

    def embed(block, dtype="float32", fill=1):
        a = fill * np.eye(n)
        a[: len(block), : len(block)] = block
        return a.astype(dtype)

    return embed


@SINGLES
def test_det_overflows_only_if_the_answer_does(array_site, embed, dtype):
    def det(*diagonal):
        return complex(array_site.det(embed(np.diag(diagonal), dtype)))

    assert det(1e30, 1e30, 1e-30, 1e-30) == pytest.approx(1, 1e-6)
    assert det(1e-30, 1e-30, 1e30, 1e30) == pytest.approx(1, 1e-6)
    assert (det(1e30, 1e30, 0), det(1e-30, 1e-30)) == (0, 0)
    assert det(1e30, -1e30).real == -np.inf
    assert det(2.0**-70, 2.0**-70) == 2.0**-140


@SINGLES
def test_an_elimination_that_would_overflow(array_site, embed, dtype):
    a = embed(3e38 * np.array([[1, 1], [-1, 1]]), dtype)
    sign, size = array_site.slogdet(a)
    assert (sign, size) == (pytest.approx(1), pytest.approx(np.log(18e76)))
    b = a[:, :1] / 2 + a[:, 1:2] / 4
    assert_close(array_site.solve(a, b)[:2], np.array([[0.5], [0.25]], dtype))


@SINGLES
@pytest.mark.parametrize("large", [1e35, 2.0**126])
def test_entries_at_both_ends_of_the_range(array_site, embed, dtype, large):
    a = embed(np.diag([large, 1 / large]), dtype)
    assert_close(array_site.det(a), np.array(1, dtype))
    assert_close(array_site.solve(a, a.sum(1)), np.ones(len(a), dtype))


@pytest.mark.parametrize(
    ("dtype", "size"), [("float32", 1e25), ("float32", 1e32), ("complex128", 1e200)]
)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("row", "det"), [((1, 0), -1), ((1, 2), 1), ((2, 1), -1)])
def test_lines_so_far_apart_that_a_multiplier_underflows(
    array_site, embed, dtype, size, transposed, row, det
):
    a = embed([[size, size], np.divide(row, size)], dtype)
    ones = np.ones((1, len(a)), dtype)
    assert_close(array_site.det(a.T if transposed else a), np.array(det, dtype))
    if transposed:
        assert_close(array_site.solve(a.T, a.sum(1)[None], left=False), ones)
    else:
        assert_close(array_site.solve(a, a.sum(1)), ones[0])


def assert_solves_graded_columns(site, n, dtype, first_units):
    """Scaling the second row would make its 1e-6 a pivot."""
    plain, units = np.eye(n), np.full(n, first_units[0])
    plain[:3, :3], units[:3] = [[1, 0, 0], [0, 1e-6, 1], [1, 1, 0.3]], first_units
    x = site.solve((plain * units).astype(dtype), np.ones(n, dtype))
    np.testing.assert_allclose(x * units, np.linalg.solve(plain, np.ones(n)), rtol=2e-6)


@SINGLES
@pytest.mark.parametrize("n", [3, 20, 40])
def test_columns_that_spread_the_pivots_need_no_scaling(array_site, n, dtype):
    if array_site.backend in VENDORS:  # they scale beforehand wherever an entry might underflow
        assert_solves_graded_columns(array_site, n, dtype, [1e-15, 1e-15, 1e-22])
    else:
        assert_solves_graded_columns(array_site, n, dtype, [1e20, 1e-12, 1e-20])


@pytest.mark.parametrize("corner", [1e-20, 1e-30])
def test_a_pivot_that_underflows_is_rescued_beside_graded_columns(array_site, embed, corner):
    a = embed([[1e-25, 0], [1e-5, corner]])
    x = np.resize(np.float32([1, 1e-5 / corner]), len(a))
    np.testing.assert_allclose(array_site.solve(a, a @ x), x, rtol=1e-6)


def test_a_scaled_matrix_serves_its_transpose(array_site, embed):
    a = embed([[1e25, 1e25], [1e-25, 2e-25]])
    x = array_site.solve(a, np.eye(len(a), dtype="float32"), left=False)
    np.testing.assert_allclose(x[:2, :2], [[2e-25, -1e25], [-1e-25, 1e25]], rtol=1e-6)


def test_small_entries_survive_an_overflow_elsewhere(array_site, embed):
    a = embed([[3e38, 3e38, 0], [-3e38, 3e38, 0], [0, 0, 1e-42]])
    x = np.resize(np.float32([0.5, 0.25, 1, 1e-35]), len(a))
    np.testing.assert_allclose(array_site.solve(a, a @ x), x, rtol=1e-6)


def test_an_overflow_that_no_scale_mends_is_never_a_finite_wrong_answer(array_site, embed):
    a = embed([[3e38, 3e38, 2e-38], [-3e38, 3e38, 2e-38], [0, 0, 1]])
    x = array_site.solve_ex(a, a[:, 0] / 2)[0]
    assert np.isnan(x).all() or np.allclose(x, np.eye(len(a))[0] / 2)


def test_a_neighbours_second_try_changes_no_bit(kernel_site):
    a = gaussian((3, 4, 4), "float32") * np.float32([[1e15], [1], [1e-11], [1]])
    alone = kernel_site.solve(a, a)
    a[1] *= np.float32([[1e15], [1], [1e-15], [1]])
    assert np.array_equal(kernel_site.solve(a, a)[::2], alone[::2])


@SINGLES
def test_subnormal_matrices(array_site, embed, dtype):
    a = embed(M * 2.0**-130, dtype, 2.0**-130)
    assert_close(array_site.solve(a, a.sum(1)), np.ones(len(a), dtype))
    assert array_site.slogdet(a)[1] == pytest.approx(np.log(3) - 130 * len(a) * np.log(2))
    if array_site.backend not in ("cublas", "magma"):
        assert array_site.cholesky(a)[1, 1] == pytest.approx(1.5**0.5 * 2.0**-65, rel=1e-5, abs=0)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite(array_site, embed, value):
    for place in (0, 0), (0, 2), (3, 1):
        for a in embed(M), embed(0 * M):
            a[place] = value
            results = array_site.det(a), *array_site.slogdet(a), array_site.solve_ex(a, a)[0]
            assert all(np.isnan(x).all() for x in results)


@pytest.mark.parametrize("n", [2, 4, 8])
def test_identical_rows_are_always_found(kernel_site, n):
    a = gaussian((200, n, n), "float32")
    a[:, -1] = a[:, 0]
    assert not kernel_site.det(a).any()
    assert kernel_site.solve_ex(a, a)[1].all()
    assert kernel_site.lu_factor_ex(a)[2].all()


def test_a_third_is_not_mistaken_for_an_answer(kernel_site):
    assert kernel_site.det(np.float32([[1, 2], [3, 6]])) == 0


def test_determinants_of_singular_and_negative_matrices(usual_site):
    a = np.stack([np.zeros((3, 3)), -np.eye(3), np.eye(3)])
    assert [x.tolist() for x in usual_site.slogdet(a)] == [[0, -1, 1], [-np.inf, 0, 0]]
    assert np.array_equal(usual_site.logdet(a), [-np.inf, np.nan, 0], equal_nan=True)
    assert np.allclose(usual_site.logdet(a.astype("complex64"))[::2], [-np.inf, 0])


@pytest.mark.parametrize("p", [None, -2, 1, -np.inf, "fro", "nuc"])
def test_cond_follows_numpy_at_any_scale(usual_site, p):
    # CuPy's own arithmetic flushes subnormals.
    tiny = 2.0**-126 if isinstance(usual_site.library, CuPy) else 2.0**-140
    a = np.stack([M * 1e25, M * 1.5e38, M * tiny, 0 * M, M * np.nan, M * np.inf]).astype("float32")
    expected = [np.linalg.cond(M, p)] * 3 + [np.inf, np.nan, np.inf]
    np.testing.assert_allclose(usual_site.cond(a, p), expected, rtol=1e-6)


def test_cond_of_a_badly_scaled_matrix_is_finite():
    assert cuinv.cond(np.diag(np.float32([1e15, 1e-15])), "fro") == pytest.approx(1e30)
    assert cuinv.cond(np.diag(np.float32([1e20, 1e-20])), -1) == pytest.approx(1e-40, 1e-4, 0)


@pytest.mark.parametrize("scale", [1.5e38, 2.5e-39])
def test_pinv_at_any_scale(scale):
    a = np.float32(M * scale)
    np.testing.assert_allclose(cuinv.pinv(a), np.linalg.inv(a.astype(float)), rtol=1e-5)


def test_half_results_overflow_to_infinity(usual_site):
    a = np.float16(np.eye(3) * 256)
    assert usual_site.det(a) == np.inf
    assert usual_site.matrix_power(a, 2).diagonal().tolist() == [np.inf] * 3


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [3, 8])
def test_a_subnormal_pivot_is_positive(kernel_site, n, dtype):
    a = np.tile(np.eye(n, dtype=dtype), (3, 1, 1))
    a[1, 1, 1] = np.finfo(dtype).smallest_normal / 64
    expected = a.copy()
    expected[1, 1, 1] = np.inf
    np.testing.assert_array_equal(kernel_site.spd_inv(a), expected)
