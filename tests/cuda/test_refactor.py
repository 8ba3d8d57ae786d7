"""LU is right on the vendors' routes, whatever they do at a zero or subnormal pivot."""

import numpy as np
import pytest

import gpusim
from support.matrices import epsilon, gaussian, well_conditioned, widest

pytestmark = pytest.mark.gpu


@pytest.fixture(
    params=["careless", pytest.param("like LAPACK", marks=pytest.mark.simulator)], autouse=True
)
def behaviour(request):
    """Of the stand-ins. A real library is run as it is, once."""
    with gpusim.configured(careful_lu=request.param == "like LAPACK"):
        yield


def assert_factors(site, a, allowed):
    p, lower, upper = (x.astype(widest(a.dtype)) for x in site.lu(a))
    assert np.all(abs(p @ lower @ upper - a) <= allowed)
    assert np.all(abs(lower.real) + abs(lower.imag) <= 2)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("n", [3, 34])
def test_singular_matrices_have_valid_factors(vendor_site, dtype, n):
    a = gaussian((6, n, n), dtype)
    a[0, :, 0] = a[1, :, 1] = a[2, :, -1] = a[3, :, ::2] = 0
    a[4] = 1
    assert vendor_site.lu_factor_ex(a)[2].tolist() == [1, 2, n, 1, 2, 0]
    assert_factors(vendor_site, a, 10 * n * epsilon(dtype))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_subnormal_pivot(vendor_site, dtype):
    a, tiny = well_conditioned((3,), 5, dtype), float(np.finfo(dtype).tiny) / 64
    scales = np.ones((3, 1, 5))
    scales[1, 0, 1] = tiny
    scaled = (a * scales).astype(dtype)
    assert_factors(vendor_site, scaled, 1000 * epsilon(dtype) * scales)
    expected = np.linalg.slogdet(a)[1] + np.log(scales).sum(axis=(1, 2))
    np.testing.assert_allclose(vendor_site.slogdet(scaled)[1], expected, rtol=1e-5)


@pytest.mark.parametrize("shape", [(4, 7), (7, 4)])
@pytest.mark.parametrize("vendor_site", ["cupy-cusolver"], indirect=True)
def test_rectangles(vendor_site, shape):
    a = gaussian((2, *shape), "float32")
    a[0, :, 1] = 0
    a[1, :, 1] *= 2.0**-132
    assert_factors(vendor_site, a, 1e-3 * abs(a).max(axis=1, keepdims=True))
