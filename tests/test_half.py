"""Half precision is computed in single precision, and rounded once."""

import threading

import numpy as np
import pytest
import torch

import cuinv
from cuinv.precision import policy
from support.matrices import (
    HALVES,
    assert_all_nan,
    assert_inverse,
    assert_same_bits,
    well_conditioned,
)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("n", [3, 17, 33])
def test_the_result_is_the_single_precision_one(route, n, dtype):
    a = well_conditioned((41,), n, dtype)
    single = route.inv(a.astype(np.float32))
    assert_same_bits(route.inv(a), single.astype(dtype))
    with policy(half="float32"):
        assert_same_bits(route.inv(a), single)


@pytest.mark.parametrize("dtype", HALVES)
def test_the_reciprocal_of_every_half(route, dtype):
    a = np.arange(0, 1 << 16, 1 if route.backend == "kernel" else 13, np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = a.astype(np.float32)
        expected = (1 / wide).astype(dtype)
    x, info = route.inv_ex(a[:, None, None])
    usable = np.isfinite(wide) & np.isfinite(expected)
    assert_same_bits(x[usable, 0, 0], expected[usable])
    assert_all_nan(x[~usable].astype(np.float32))
    assert np.array_equal(info, np.select([wide == 0, np.isfinite(wide) & ~usable], [1, 2]))


@pytest.mark.parametrize("n", [2, 3, 17, 33])
def test_an_inverse_that_overflows_half_fails(route, n):
    a = well_conditioned((5,), n, "float16")
    a[3] = np.diag([2.0**-17] + [1] * (n - 1))
    x, info = route.inv_ex(a)
    assert info.tolist() == [0, 0, 0, n + 1, 0]
    assert_all_nan(x[3])
    assert_inverse(x[info == 0], a[info == 0])
    with policy(half="float32"):
        assert route.inv(a)[3, 0, 0] == 2.0**17


def test_the_overflow_error_names_the_way_out(library):
    with pytest.raises(cuinv.LinAlgError, match=r'too large for float16.*half="float32"'):
        cuinv.inv(library.put(np.diag(np.float16([2.0**-17, 1]))))


def test_the_error_policy_refuses_only_half(library):
    with policy(half="error"):
        with pytest.raises(cuinv.DTypeError, match=r"cuinv\.inv: A is float16"):
            cuinv.inv(library.put(np.eye(3, dtype=np.float16)))
        assert library.get(cuinv.inv(library.put(np.eye(3)))).dtype == np.float64


def test_the_policy_nests_decorates_and_stays_in_its_thread():
    a, seen = np.eye(2, dtype=np.float16), []

    def note():
        seen.append(cuinv.inv(a).dtype)

    with policy(half="float32"):
        policy(half="auto")(note)()
        note()
        thread = threading.Thread(target=note)
        thread.start()
        thread.join()
    note()
    assert seen == [np.float16, np.float32, np.float16, np.float16]


def test_one_policy_object_can_be_entered_again():
    a, wide = np.eye(2, dtype=np.float16), policy(half="float32")
    for _ in range(2):
        with wide, wide:
            assert cuinv.inv(a).dtype == np.float32
        assert cuinv.inv(a).dtype == np.float16


def test_an_unknown_policy_is_refused():
    with pytest.raises(ValueError, match="got 'double'"):
        policy(half="double")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_gives_single_precision(device, dtype):
    a = torch.tensor(well_conditioned((4,), 3)).to(device, dtype)
    with torch.autocast(device, dtype):
        x = cuinv.inv(a)
    assert x.dtype == torch.float32
    assert torch.equal(x, cuinv.inv(a.float()))


@pytest.mark.filterwarnings("ignore:ComplexHalf support is experimental")
@pytest.mark.parametrize("n", [3, 9, 34])
def test_complex32(route, n):
    if route.on_gpu and not torch.cuda.is_available():
        pytest.skip("this build of torch cannot use the GPU")
    device = "cuda" if route.on_gpu else "cpu"
    a = torch.tensor(well_conditioned((5,), n, "complex64"))
    a[2], a[3] = 0, a[3] * 2.0**-19
    a = a.to(torch.complex32).to(device).mT
    with cuinv.backend(route.backend):
        (x, info), single = cuinv.inv_ex(a), cuinv.inv_ex(a.to(torch.complex64)).inverse
    assert x.dtype == torch.complex32
    assert info.tolist() == [0, 0, 1, n + 1, 0]
    parts, expected = torch.view_as_real(x), torch.view_as_real(single).half()
    assert torch.equal(parts[[0, 1, 4]], expected[[0, 1, 4]])
    assert parts[2:4].isnan().all()
