"""What holds for cuinv's kernels however their work is shared out."""

from pathlib import Path

import numpy as np
import pytest

import gpusim
from cuinv import dtypes
from cuinv.arrays import Context
from cuinv.backends.cuda import tiling
from cuinv.backends.tasks import Task
from cuinv.views import Device, View
from support.functions import KERNELS
from support.launches import configure, largest_n
from support.matrices import assert_inverse, assert_same_bits, gaussian, well_conditioned

pytestmark = pytest.mark.simulator

GPU = Device("cuda")
LARGEST = [(128, "float32"), (128, "float64"), (128, "complex64"), (64, "complex128")]
SMALLER = [(3, "bfloat16"), (9, "float32"), (31, "complex128"), (33, "bfloat16")]


@pytest.mark.parametrize("settings", [{"reverse": True}, {"capability": (7, 5)}])
@pytest.mark.parametrize(("n", "dtype"), [*SMALLER, *LARGEST])
def test_other_warp_orders_and_older_devices(cuda, cold_process, settings, n, dtype):
    """A Turing card has 64 KB of shared memory, and none of sm_80's instructions."""
    a = well_conditioned((131 if n < 32 else 4,), n, dtype)
    a[0], a[1, 0, 0] = 0, np.nan
    a[2] *= 2.0 ** (1021 if dtype in ("float64", "complex128") else 123)
    expected, info = cuda.inv_ex(a)
    assert_inverse(expected[3:], a[3:])
    cold_process()
    gpusim.launches.clear()
    with gpusim.configured(**settings):
        x, same_info = cuda.inv_ex(a)
    assert (len(gpusim.launches), same_info.tolist()) == (1, info.tolist())
    assert (x[:2] != x[:2]).all()
    assert_same_bits(x[2:], expected[2:])


@pytest.mark.parametrize("name", ["inv", "inv_backward"])
@pytest.mark.parametrize(("n", "dtype"), [*LARGEST, (32, "complex128"), (8, "float32")])
def test_a_block_fits_the_shared_memory_of_any_card(cupy, name, n, dtype):
    from cuinv.backends.cuda import launcher

    stored, n, driver = dtypes.FLOATING[dtype], n if name == "inv" else min(n, 32), cupy.cuda.driver
    function = launcher.load(*configure(name, stored, n)[:2], 0)
    assert (
        0
        < driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function.ptr)
        <= 48 << 10
    )


@pytest.mark.parametrize("dtype", dtypes.FLOATING.values(), ids=dtypes.FLOATING)
def test_a_block_fits_the_registers_of_any_card(dtype):
    threads = [configure("inv", dtype, n).threads for n in range(1, largest_n(dtype) + 1)]
    assert max(threads) * 256 <= 65536


@pytest.mark.parametrize("case", KERNELS, ids=str)
def test_the_size_of_a_team_changes_no_bit(cuda_kernel_site, cold_process, monkeypatch, case):
    operands, results = case.operands((9,), 5, "float32"), {}
    for lane_bytes in 1000, 20:
        cold_process()
        monkeypatch.setattr(tiling, "_LANE_BYTES", lane_bytes)
        found = [x.tobytes() for x in cuda_kernel_site.run(case, operands)]
        results[gpusim.launches[-1]["kernel"]] = found
    first, second = results.values()
    assert first == second


@pytest.mark.parametrize(
    ("m", "n", "lanes", "dtype"),
    [(8, 3, 1, "float32"), (3, 8, 2, "float64"), (7, 5, 4, "float16"), (2, 9, 1, "complex64")],
)
def test_tiles_take_rectangles(cupy, monkeypatch, m, n, lanes, dtype):
    from cuinv.backends.cuda import compiler, launcher

    source = Path(__file__).with_name("rectangles.cu")
    monkeypatch.setitem(compiler.sources(), source.name, source.read_text())
    tall, wide = (cupy.asarray(gaussian((77, *core), dtype)) for core in [(m, n), (n, m)])
    for a in tall, tall[1:], tall[::2, ::-1], wide.transpose(0, 2, 1):
        expected = a.get(), a.get().mT, a.get()[..., -1:]
        outputs = [cupy.empty(x.shape, dtype) for x in expected]
        views = [View(0, x.shape, x.strides, dtypes.FLOATING[dtype], GPU) for x in (a, *outputs)]
        task = Task(None, tuple(views[:1]), tuple(views[1:]), check=False)
        launch = tiling.usual_teams(task, lanes).configure(task, source.name, "rectangles")
        addresses = [x.data.ptr for x in (a, *outputs)]
        launcher.prepare(launch, GPU)(addresses, 0, Context(0, None, None))
        assert [x.get().tobytes() for x in outputs] == [x.tobytes() for x in expected]


@pytest.mark.parametrize(
    ("n", "lanes", "dtype"), [(11, 1, "float16"), (13, 2, "float32"), (32, 32, "complex128")]
)
def test_windows_take_any_layout_in_parts(cupy, monkeypatch, n, lanes, dtype):
    from cuinv.backends.cuda import compiler, launcher

    source = Path(__file__).with_name("rectangles.cu")
    monkeypatch.setitem(compiler.sources(), source.name, source.read_text())
    whole = cupy.asarray(gaussian((1 + 77 // lanes, n, n), dtype))
    for a in whole, whole[1:], whole[::2, ::-1], whole.transpose(0, 2, 1):
        expected = a.get()[:, ::-1], a.get().mT, a.get().mT
        outputs = [cupy.empty(a.shape, dtype) for _ in expected]
        views = [View(0, x.shape, x.strides, dtypes.FLOATING[dtype], GPU) for x in (a, *outputs)]
        task = Task(None, tuple(views[:1]), tuple(views[1:]), check=False)
        launch = tiling.usual_teams(task, lanes).configure(task, source.name, "windows")
        launcher.prepare(launch, GPU)(
            [x.data.ptr for x in (a, *outputs)], 0, Context(0, None, None)
        )
        assert [x.get().tobytes() for x in outputs] == [x.tobytes() for x in expected]
