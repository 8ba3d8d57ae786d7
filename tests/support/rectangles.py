"""What the tests of the GPU's SVD, QR and least squares have in common."""

import numpy as np
import pytest

import gpusim
from cuinv.testing.measures import widen
from support.hard_matrices import LARGEST_RATIO, adjoint, all_families, one_norm
from support.layouts import Arrangement
from support.matrices import FULL, SINGLE_AND_DOUBLE, assert_all_nan, assert_same_bits

# A lane alone, some lanes of a warp, and several warps. Most tests share these few kernels.
A_FEW = [(3, 3, "float32"), (5, 7, "complex64"), (300, 5, "float64")]
_SIDES = 1, 2, 3, 4, 5, 8, 9, 16, 17, 31, 32
_PAIRS = [(m, n) for m in _SIDES for n in _SIDES]
_PAIRS += [p for m, n in [(60, 3), (65, 7), (200, 16), (100, 32)] for p in [(m, n), (n, m)]]
_MANY = [(m, n, SINGLE_AND_DOUBLE[i % 4]) for i, (m, n) in enumerate(_PAIRS)]


def shapes(*more):
    return pytest.mark.parametrize(("m", "n", "dtype"), [*A_FEW, *more, *_MANY * FULL])


a_few = pytest.mark.parametrize(("m", "n", "dtype"), A_FEW)


def hard(m, n, dtype):
    return all_families(np.random.default_rng([m, n]), m, n, dtype, count=4 if m * n < 100 else 1)


def scale_of(a):
    """A power of two for each matrix, which keeps the test's own arithmetic in range."""
    return 2.0 ** -np.frexp(abs(widen(a)).max((-2, -1), keepdims=True))[1]


def relative(difference, a):
    return one_norm(difference) / np.where(one_norm(a) > 0, one_norm(a), 1)


def orthogonality(q):
    return one_norm(adjoint(widen(q)) @ widen(q) - np.eye(q.shape[-1]))


def assert_ratios(names, a, **errors):
    for kind, error in errors.items():
        ratios = error / (max(a.shape[-2:]) * np.finfo(a.dtype).eps / 2)
        assert ratios.max() < LARGEST_RATIO, (kind, names[ratios.argmax()])


def assert_failures_stay_alone(function, a):
    """`function` returns a tuple of arrays, with an item for each matrix."""
    spoilt, (m, n) = a[:7].copy(), a.shape[-2:]
    spoilt[1, -1, 0], spoilt[3, m // 2, n // 2], spoilt[5, 0, -1] = np.nan, np.inf, -np.inf
    for found, clean in zip(function(spoilt), function(a[:7]), strict=True):
        assert_same_bits(found[::2], clean[::2])
        if found.dtype == np.int64:
            assert (found[1::2] == -1).all()
        else:
            assert_all_nan(found[1::2])


def assert_bits_depend_on_the_matrix_alone(function, a):
    """Not on its neighbours, its place, or its layout, even one that is misaligned."""
    whole = function(a)
    strange = Arrangement([1, 0, 2], [2, -1, 1], [1, 0, 3], 1, in_bytes=True, swapped=False)
    for part, arrange in [
        (slice(None, None, -3), np.copy),
        (slice(0, 1), np.copy),
        (slice(1, 6), strange.apply),
    ]:
        for found, expected in zip(function(arrange(a[part])), whole, strict=True):
            assert_same_bits(found, expected[part])


def assert_one_launch(cuda, function, *arrays):
    given = [cuda.put(a) for a in arrays]
    gpusim.launches.clear()
    function(*given)
    assert len(gpusim.launches) == 1
