"""A contiguous batch takes one launch, which reads each matrix once and writes it once."""

import pytest

import cuinv
import gpusim
from support.matrices import DTYPES, FULL, well_conditioned

pytestmark = pytest.mark.simulator

SECTOR = 32
# Those whose warps start mid-sector come closest to the limit.
CASES = [(n, dtype) for n in (1, 2, 3, 9, 17, 31) for dtype in ("float16", "float32")]
CASES += [(4, "float64"), (8, "complex64"), (21, "float16"), (21, "complex128"), (32, "float32")]
SMALL = [(n, dtype) for dtype in DTYPES for n in range(1, 33)]


@pytest.mark.parametrize(("n", "dtype"), SMALL if FULL else CASES)
def test_global_traffic_is_within_5_percent_of_the_minimum(cuda, n, dtype):
    a = well_conditioned((1024 if n < 9 else 64,), n, dtype)
    given = cuda.library.put(a)
    gpusim.launches.clear()
    cuinv.inv(given)
    (launch,) = gpusim.launches
    assert 1 <= launch["load_sectors"] * SECTOR / a.nbytes <= 1.05
    assert 1 <= launch["store_sectors"] * SECTOR / (a.nbytes + 4 * len(a)) <= 1.05


def test_transposed_input_is_coalesced(cuda):
    a = well_conditioned((8,), 32).mT
    cuda.inv(a)
    assert gpusim.launches[-1]["load_sectors"] * SECTOR == a.nbytes


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.mT, lambda a: a[1:, ::2]])
def test_any_layout_takes_one_launch(cuda, view):
    given = cuda.library.put(view(well_conditioned((4, 9), 3, "float16")))
    gpusim.launches.clear()
    cuinv.inv_ex(given)
    assert len(gpusim.launches) == 1
