"""LU, Cholesky and solves where a block takes each matrix."""

import numpy as np
import pytest

import cuinv
import gpusim
from support.functions import CASES, FIRST
from support.layouts import Arrangement
from support.matrices import FULL, assert_all_nan, assert_same_bits, gaussian

pytestmark = pytest.mark.gpu

NAMES = (
    *("solve", "solve_slogdet", "det", "slogdet", "lu_factor", "lu", "cholesky"),
    *("lu_solve", "solve_triangular", "cholesky_solve"),
)
# One warp, two and four. The last takes the most registers and shared memory.
SIZES = [(35, "float16"), (45, "complex64"), (64, "complex128")]
SIZES += [(33, "float64"), (57, "float32")] * FULL
# Each costs a compilation, so the usual run gives most functions one size.
INSTANCES = [
    (name, *size)
    for i, name in enumerate(NAMES)
    for size in (SIZES if FULL or name == "solve" else [SIZES[i % 3]])
]


def scattered(a):
    """By columns, with gaps. Only floating operands may be unaligned."""
    order, offset = list(range(a.ndim))[::-1], int(a.dtype != np.int32)
    return Arrangement(order, [2] * a.ndim, [0] * a.ndim, offset, True, False).apply(a)


@pytest.mark.parametrize(("name", "n", "dtype"), INSTANCES)
def test_one_launch_with_the_same_bits_alone_and_in_any_layout(
    kernels_only, launches, name, n, dtype
):
    for case in [case for case in CASES if case.name == name and not any(case.excess)]:
        operands = case.operands((2,), n, dtype)
        launches.clear()
        found = kernels_only.run(case, operands)
        assert len(launches) == 1
        case.judge(operands, found, n)
        with gpusim.configured(reverse=True):
            alone = kernels_only.run(case, [scattered(a[1]) for a in operands])
        for x, expected in zip(alone, found, strict=True):
            assert_same_bits(x, expected[1] if expected.size else expected)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((61, 3), "float32"), ((5, 40), "bfloat16"), ((50, 63), "complex128")]
)
def test_lu_of_any_shape_has_the_cpus_pivots(kernels_only, shape, dtype):
    (a,) = FIRST["lu"].operands((3,), shape, dtype)
    kernels_only.assert_right(FIRST["lu"], [a], min(shape))
    a[0, :, 0], a[1, :, 2], a[2, 1:, 0] = 1, 0, np.nan
    (_, pivots, info), expected = kernels_only.lu_factor_ex(a), cuinv.lu_factor_ex(a)
    assert (pivots.tolist(), info.tolist()) == (expected.pivots.tolist(), expected.info.tolist())


def test_a_column_has_the_same_bits_among_any_number(kernels_only):
    a, b = gaussian((2, 45, 45), "complex64"), gaussian((2, 45, 131), "complex64", 1)
    x = kernels_only.solve(a, b)
    for columns in slice(0), slice(9, 10), slice(120, None):
        assert_same_bits(kernels_only.solve(a, b[..., columns]), x[..., columns])


@pytest.mark.parametrize("left", [True, False])
def test_rows_of_extreme_scale(kernels_only, left):
    a, b = FIRST["solve"].operands((2,), 45, "complex64", width=45)
    scales = np.ones((2, 45, 1), np.float32)
    scales[0, ::2], scales[0, 1::2] = 2.0**-100, 2.0**100
    scales[1] = 2.0**127 / abs(a[1]).max()
    a, b = a.astype(np.complex128), b.astype(np.complex128) / 64
    given = [x.astype(np.complex64) for x in (a * scales, b * scales if left else b)]
    expected = np.linalg.solve(a, b) if left else b @ np.linalg.inv(a)
    x = kernels_only.solve(*given, left=left) * (1 if left else scales.mT.astype(float))
    np.testing.assert_allclose(x, expected, atol=1e-3 * abs(expected).max())
    logarithms = np.linalg.slogdet(a)[1] + np.log(scales, dtype=float).sum((1, 2))
    np.testing.assert_allclose(kernels_only.slogdet(given[0])[1], logarithms, rtol=1e-5)


def test_failures(kernels_only):
    site, (a, b) = kernels_only, FIRST["solve"].operands((4,), 45, "complex64")
    a[0, :, 40], a[1, 44, 3], a[2, 7, 44] = 0, np.nan, np.inf
    x, info = site.solve_ex(a, b)
    assert info.tolist() == [41, 0, 0, 0]
    assert_all_nan(x[:3])
    assert np.isfinite(x[3]).all()
    assert site.det(a)[0] == 0
    assert_all_nan(site.det(a)[1:3])

    lu, pivots, _ = site.lu_factor_ex(a[3])
    pivots[37] = 46
    assert_all_nan(site.lu_solve(lu, pivots, b[3]))

    (a,) = FIRST["cholesky"].operands((3,), 45, "complex64")
    a[0, 38, 38], a[1, 40, 2], a[2, 2, 40] = -1, np.nan, np.nan
    factor, info = site.cholesky_ex(a)
    assert info.tolist() == [39, 41, 0]
    assert_all_nan(factor[:2])
    assert np.isfinite(factor[2]).all()
