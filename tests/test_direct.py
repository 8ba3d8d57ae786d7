"""Plain NumPy arrays skip the checks, and must still give what the checked path gives."""

import itertools

import numpy as np
import pytest

import cuinv
from support.matrices import assert_same_bits, gaussian

SHAPES = [(), (1,), (3,), (0, 3), (3, 1), (3, 3), (2, 3, 3), (17, 3), (3, 17)]
DIMS = [None, 0, 1, -1, 3, 2**70, True, 1.0, (-2, -1), (-2.0, -1.0), (1, 0), (0, 0), [0], ()]


class Subclass(np.ndarray):
    """It counts as a plain array, but only after the checks."""


def outcome(function, operands, options):
    try:
        return function(*operands, **options)
    except (cuinv.ShapeError, cuinv.DTypeError, ValueError) as error:
        return type(error), str(error)


def assert_agrees(function, *operands, **options):
    found = outcome(function, operands, options)
    expected = outcome(function, [a.view(Subclass) for a in operands], options)
    assert type(found) is type(expected), (operands, options)
    if isinstance(expected, tuple):
        assert found == expected
    else:
        assert found.flags.c_contiguous
        assert_same_bits(found, expected)


def sample(shape, dtype, scale=1.0):
    """Small integers, whose sums are exact in any order."""
    return np.asarray(np.round(8 * gaussian(shape, dtype) + 0.0) * scale + 0.0, dtype, order="F")


@pytest.mark.parametrize("function", [cuinv.vector_norm, cuinv.matrix_norm, cuinv.norm])
@pytest.mark.parametrize("scale", [1, 0, 2.0**100, 2.0**-100, np.nan])
def test_norms(function, scale):
    for shape, dim, keepdim in itertools.product([*SHAPES, (700, 3)], DIMS, [False, True, "yes"]):
        assert_agrees(function, sample(shape, "float32", scale), dim=dim, keepdim=keepdim)


@pytest.mark.parametrize("dtypes", [("float32", "float32"), ("complex64", "float64")], ids=str)
def test_products(dtypes):
    for shapes in itertools.product(SHAPES, repeat=2):
        operands = [np.asarray(a, order="F") for a in map(gaussian, shapes, dtypes)]
        assert_agrees(cuinv.matmul, *operands)
        for function, dim in itertools.product([cuinv.vecdot, cuinv.cross], DIMS):
            assert_agrees(function, *operands, dim=dim)


def test_overflow_is_silent_whatever_numpy_is_set_to_do():
    v = np.float32([1e30, 1e30, 0])
    with np.errstate(all="raise"):
        assert cuinv.vecdot(v, v) == cuinv.matmul(v, v) == np.inf
        assert np.isfinite(cuinv.norm(v))
