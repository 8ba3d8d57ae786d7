"""A warm launch is the extension's, and does just what Python's would."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import cuinv
import gpusim
from cuinv import dispatch
from cuinv.arrays import Context
from support.functions import CASES, FIRST, KERNELS
from support.matrices import assert_inverse, assert_same_bits, well_conditioned

pytestmark = pytest.mark.gpu

A = well_conditioned((9,), 3)
# The kernels lack various arrays, and some have a flag of failure. These two take scalars.
LAUNCHED = [*KERNELS, FIRST["cond"], next(case for case in CASES if "ridge" in case.options)]
WARM = 4  # by this call even the bridge has been replaced by a replay


@contextmanager
def python_launches():
    """Gets an entry for each launch that this thread makes through Python."""
    seen = []

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_qualname == "prepare.<locals>.queue":
            seen.append(frame.f_code)

    sys.setprofile(note)
    try:
        yield seen
    finally:
        sys.setprofile(None)


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.mark.parametrize("case", LAUNCHED, ids=str)
def test_only_a_threads_first_launch_is_pythons(cuda_kernel_site, case):
    """That one makes a context current, even if another thread has made the plan."""
    operands = case.operands((9,), 3, "float32")

    def run():
        with python_launches() as seen:
            return cuda_kernel_site.run(case, operands), len(seen)

    for _ in range(2):
        (expected, count), *warm = in_a_new_thread(lambda: [run() for _ in range(WARM)])
        assert count == 1
        case.judge(operands, expected, 3)
        for results, count in warm:
            assert count == 0
            assert [x.tobytes() for x in results] == [x.tobytes() for x in expected]


def test_each_launch_has_its_own_scalars(cuda_kernel_site):
    for p in [1, np.inf, "fro"] * WARM:
        np.testing.assert_allclose(cuda_kernel_site.cond(A, p), np.linalg.cond(A, p), rtol=1e-5)


@pytest.mark.simulator
@pytest.mark.parametrize("device", [0, 1])
def test_a_side_stream_and_a_failure_on_it(cupy, device):
    side_stream = gpusim.configured(deferred=True)
    with side_stream, cupy.cuda.Device(device), cupy.cuda.Stream(non_blocking=True) as stream:
        a = cupy.asarray(A)
        expected = in_a_new_thread(lambda: cuinv.inv(cupy.asarray(A)).get())
        cuinv.inv(a), cuinv.inv_ex(a)
        with python_launches() as seen:
            for _ in range(WARM):
                with pytest.raises(cuinv.LinAlgError, match="9 of 9"):
                    cuinv.inv(a * 0)
                for invert in cuinv.inv, lambda a: cuinv.inv_ex(a).inverse:
                    assert_same_bits(invert(a * 1).get(), expected)
                    launch = gpusim.launches[-1]
                    assert (launch["device"], launch["stream"]) == (device, stream.ptr)
        assert not seen


@pytest.mark.simulator
def test_a_plan_launches_on_its_own_device(cupy, launches):
    with cupy.cuda.Device(1):
        a = cupy.asarray(A)
        x, _info = cuinv.inv_ex(a)
        x.fill(0)
    (plan,) = dispatch.plans.values()
    plan.launch(launches[-1].addresses, Context(0, None, None))
    assert (gpusim.launches[-1]["device"], cupy.cuda.Device().id) == (1, 0)
    assert_inverse(x.get(), A)


def test_a_warm_call_that_would_wait_refuses_to_be_captured(cupy):
    with cupy.cuda.Stream() as stream, cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        a = cupy.asarray(A @ A.mT)
        for _ in range(WARM):
            cuinv.spd_inv(a)
        stream.begin_capture()
        with pytest.raises(cuinv.BackendError, match="graph cannot capture the wait"):
            cuinv.spd_inv(a)
        stream.end_capture()
