"""The samples and measures of cuinv/testing, as assertions."""

import os

import numpy as np

from cuinv.testing.measures import HALVES, epsilon, inverse_error, norm, widest
from cuinv.testing.samples import gaussian, well_conditioned

__all__ = ["HALVES", "epsilon", "gaussian", "norm", "well_conditioned", "widest"]

FULL = os.environ.get("CUINV_TEST_FULL") == "1"
SINGLE_AND_DOUBLE = ("float32", "float64", "complex64", "complex128")
DTYPES = SINGLE_AND_DOUBLE + HALVES
LAPACK_THRESHOLD = 30


def dtypes_for(n, dtypes=DTYPES):
    """Each GPU kernel takes most of a second to compile, so each size gets one dtype."""
    return dtypes if FULL else [dtypes[(n - 1) % len(dtypes)]]


def assert_inverse(x, a, dtype=None):
    assert (x.shape, x.dtype) == (a.shape, np.dtype(dtype or a.dtype))
    assert inverse_error(a, x) <= 1


def assert_same_bits(x, y):
    assert (x.shape, x.dtype) == (y.shape, y.dtype)
    assert x.tobytes() == y.tobytes()


def assert_all_nan(x):
    assert x.size
    assert np.isnan(x.real).all()
    assert x.dtype.kind != "c" or np.isnan(x.imag).all()
