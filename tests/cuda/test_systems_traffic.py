"""Solves and LU factors whose matrices and columns pass through shared memory in parts."""

import numpy as np
import pytest

import cuinv
import gpusim
from support.matrices import assert_same_bits, gaussian, well_conditioned
from support.sites import assert_close

SECTOR = 32
# Each takes two parts. One lane holds the first, and the last has lanes with rows to spare.
SHAPES = pytest.mark.parametrize(("n", "dtype"), [(7, "float32"), (11, "complex128")])


def solve(cuda, a, b, left=True):
    """Always of A X = B."""
    a, b = cuda.library.put(a), cuda.library.put(b)
    if left:
        return cuinv.solve(a, b).get()
    return cuinv.solve(a.swapaxes(1, 2), b.swapaxes(1, 2), left=False).get().mT


@pytest.mark.simulator
@pytest.mark.parametrize("name", ["solve_ex", "lu_factor_ex"])
def test_columns_and_pivots_are_coalesced(cuda, name):
    operands = [well_conditioned((64,), 7, "float32"), gaussian((64, 7, 1), "float32")]
    operands = operands[: 2 if name == "solve_ex" else 1]
    results = getattr(cuinv, name)(*map(cuda.library.put, operands))
    launch = gpusim.launches[-1]
    assert launch["load_sectors"] * SECTOR <= 1.05 * sum(a.nbytes for a in operands)
    assert launch["store_sectors"] * SECTOR <= 1.05 * sum(a.nbytes for a in results)


@pytest.mark.gpu
@SHAPES
@pytest.mark.parametrize("left", [True, False])
def test_a_column_has_the_same_bits_among_any_number(cuda, n, dtype, left):
    a, b = well_conditioned((37,), n, dtype), gaussian((37, n, 17), dtype)
    x = solve(cuda, a, b, left)
    assert_close(x, np.linalg.solve(a, b), n)
    for count in 1, 2:
        assert_same_bits(solve(cuda, a, b[..., :count].copy(), left), x[..., :count])


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "dtype", "left"), [(32, "float64", True), (29, "complex128", False)])
def test_factors_that_stay_partly_in_registers(cuda, n, dtype, left):
    a, b = well_conditioned((2,), n, dtype), gaussian((2, n, 35), dtype)
    x = solve(cuda, a, b, left)
    assert_close(x, np.linalg.solve(a, b), n)
    assert_same_bits(solve(cuda, a, b[..., -1:].copy(), left), x[..., -1:])


@pytest.mark.gpu
@SHAPES
def test_a_second_try_reads_its_own_matrix(cuda, n, dtype):
    a, b = well_conditioned((37,), n, dtype), gaussian((37, n, 1), dtype)
    expected = solve(cuda, a, b)
    scale = 2.0 ** (60 if dtype == "float32" else 600)
    for operand in a, b:
        operand[-1, 0] *= scale
        operand[-1, 1:] /= scale
    x = solve(cuda, a, b)
    assert_same_bits(x[:-1], expected[:-1])
    assert_close(x[-1], expected[-1], n)
