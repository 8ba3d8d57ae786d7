"""Test matrices, and the measures by which their inverses are judged."""

import os

import ml_dtypes
import numpy as np

FULL = os.environ.get("CUINV_TEST_FULL") == "1"
SINGLE_AND_DOUBLE = ("float32", "float64", "complex64", "complex128")
HALVES = ("float16", "bfloat16")
DTYPES = SINGLE_AND_DOUBLE + HALVES
LAPACK_THRESHOLD = 30


def gaussian(shape, dtype="float64", seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(shape)
    return (x + 1j * rng.standard_normal(shape) if "complex" in str(dtype) else x).astype(dtype)


def well_conditioned(batch, n, dtype="float32", seed=0):
    """No two alike, not symmetric, and each with its own order of pivots."""
    a = gaussian((*batch, n, n), widest(dtype), seed) / (2 * np.sqrt(n)) + 3 * np.eye(n)
    order = np.random.default_rng(seed).random((*batch, n, 1)).argsort(axis=-2)
    return np.take_along_axis(a, order, axis=-2).astype(dtype)


def widest(dtype):
    return "complex128" if "complex" in str(dtype) else "float64"


def epsilon(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def norm(a):
    return abs(a).sum(axis=-2).max(axis=-1)


def assert_inverse(x, a, dtype=None):
    """For a well-conditioned `a`: within a few roundings, or only the last in half precision."""
    assert (x.shape, x.dtype) == (a.shape, np.dtype(dtype or a.dtype))
    exact = np.linalg.inv(a.astype(widest(a.dtype)))
    error = norm(x.astype(exact.dtype) - exact) / norm(exact)
    roundings = 0.55 if x.dtype.name in HALVES else 4 + np.sqrt(a.shape[-1])
    assert error.max() <= roundings * epsilon(x.dtype)


def assert_same_bits(x, y):
    assert (x.shape, x.dtype) == (y.shape, y.dtype)
    assert x.tobytes() == y.tobytes()


def assert_all_nan(x):
    assert x.size
    assert np.isnan(x.real).all()
    assert x.dtype.kind != "c" or np.isnan(x.imag).all()
