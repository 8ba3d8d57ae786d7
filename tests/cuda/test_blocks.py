"""The block kernels fit every card, whatever order their warps run in."""

import pytest

import cuinv
import gpusim
from cuinv import dtypes
from cuinv.backends.cuda import tiling
from support.matrices import assert_inverse, assert_same_bits, well_conditioned

pytestmark = pytest.mark.simulator

LARGEST = [(128, "float32"), (128, "float64"), (128, "complex64"), (64, "complex128")]


@pytest.mark.parametrize(("n", "dtype"), [*LARGEST, (33, "bfloat16")])
def test_a_turing_card_runs_them_in_one_launch(cuda, cold_process, n, dtype):
    """It has 64 KB of shared memory, and none of sm_80's instructions."""
    from cuinv.backends.cuda import compiler, kernels

    a = well_conditioned((2,), n, dtype)
    with gpusim.configured(capability=(7, 5)):
        given = cuda.library.put(a)
        gpusim.launches.clear()
        assert_inverse(cuinv.inv(given).get(), a)
    assert [launch["grid"] for launch in gpusim.launches] == [(2, 1, 1)]
    stored = dtypes.FLOATING[dtype]
    image = compiler.build(*kernels.instance(stored, stored, n), "sm_75").image
    assert b"shfl.sync" in image
    assert b"redux" not in image


def test_the_order_of_warps_changes_nothing(cuda):
    a = well_conditioned((5,), 65, "float64")
    a[1], a[2, 7, 7], a[3] = 0, float("nan"), a[3] * 2.0**1021
    forwards = cuda.inv_ex(a)
    with gpusim.configured(reverse=True):
        for backwards, expected in zip(cuda.inv_ex(a), forwards, strict=True):
            assert_same_bits(backwards, expected)


@pytest.mark.parametrize(
    ("n", "dtype"), [*LARGEST, (33, "float32"), (32, "complex128"), (8, "float32"), (2, "float32")]
)
def test_the_resources_that_routing_counts_on_suffice(cuda, n, dtype):
    from cupy.cuda import driver

    from cuinv.backends.cuda import kernels, loader

    stored = dtypes.FLOATING[dtype]
    function = loader.load(*kernels.instance(stored, stored, n), 0).function
    used = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function.ptr)
    assert 0 < used <= tiling.choose(stored, n).shared_bytes


@pytest.mark.parametrize("dtype", dtypes.FLOATING.values(), ids=dtypes.FLOATING)
def test_every_size_fits_what_any_card_offers(dtype):
    least = tiling.Resources(registers=65536, shared_bytes=48 << 10)
    for n in range(1, tiling.largest_n(dtype) + 1):
        assert least.covers(tiling.choose(dtype, n).resources)
