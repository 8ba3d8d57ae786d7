"""Races in memory, and threads that do not meet where they should."""

import numpy as np
import pytest

import gpusim
from gpusim import DeviceFault

cp = pytest.importorskip("cupy")
pytestmark = pytest.mark.simulator

# Each thread touches its own slot, then the slot of the thread `distance` away.
HAZARDS = {
    "read after write": "slots[t] = t; {sync}; out[t] = slots[t ^ distance];",
    "write after read": "out[t] = slots[t]; {sync}; slots[t ^ distance] = t;",
    "write after write": "slots[t] = t; {sync}; slots[t ^ distance] = t;",
}
WITHIN_A_WARP, ACROSS_WARPS = 1, 32


@pytest.fixture
def run(kernel):
    def run(body, threads=64, distance=0):
        out = cp.zeros(threads, "i")
        function = kernel("int* out, int distance", f"__shared__ volatile int slots[64]; {body}")
        function((1,), (threads,), (out, np.int32(distance)))
        return out.tolist()

    return run


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("hazard", HAZARDS)
@pytest.mark.parametrize(
    ("distance", "too_weak", "enough"),
    [(WITHIN_A_WARP, "", "__syncwarp()"), (ACROSS_WARPS, "__syncwarp()", "__syncthreads()")],
    ids=["within a warp", "across warps"],
)
def test_race(run, hazard, distance, too_weak, enough, reverse):
    with gpusim.configured(reverse=reverse):
        run(HAZARDS[hazard].format(sync=enough), distance=distance)
        with pytest.raises(DeviceFault, match="shared-memory race"):
            run(HAZARDS[hazard].format(sync=too_weak), distance=distance)


@pytest.mark.parametrize(("threads", "sync"), [(32, ""), (64, "__syncwarp()")])
def test_last_reader_does_not_hide_the_others(run, threads, sync):
    with pytest.raises(DeviceFault, match="with an earlier read"):
        run(f"out[t] = slots[0]; {sync}; if (t == blockDim.x - 1) slots[0] = 1;", threads)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("hazard", HAZARDS)
@pytest.mark.parametrize("kind", ["char", "int"])
def test_race_in_global_memory(kernel, hazard, kind, reverse):
    def run(sync, blocks, threads, distance):
        body = HAZARDS[hazard].format(sync=sync).replace("[t", "[i").replace("= t;", "= i + 1;")
        start = "const int i = blockIdx.x * blockDim.x + t;"
        function = kernel(f"volatile {kind}* slots, int* out, int distance", start + body)
        function((blocks,), (threads,), (cp.zeros(64, "i"), cp.zeros(64, "i"), np.int32(distance)))

    with gpusim.configured(reverse=reverse):
        run("__syncwarp()", 2, 32, WITHIN_A_WARP)
        run("__syncthreads()", 1, 64, ACROSS_WARPS)
        for too_weak in [
            ("", 2, 32, WITHIN_A_WARP),
            ("__syncwarp()", 1, 64, ACROSS_WARPS),
            ("__syncthreads()", 2, 32, ACROSS_WARPS),
        ]:
            with pytest.raises(DeviceFault, match="global-memory race"):
                run(*too_weak)


def test_a_blocks_own_read_does_not_hide_an_earlier_blocks(kernel):
    body = "int x = *flag; __syncthreads(); if (blockIdx.x == 1) *flag = x + 1;"
    with pytest.raises(DeviceFault, match=r"global-memory race .* an earlier read"):
        kernel("volatile int* flag", body)((2,), (1,), (cp.zeros(1, "i"),))


def test_blocks_may_raise_the_same_flag(kernel):
    flag = cp.zeros(1, "i")
    kernel("int* flag", "*flag = 1;")((3,), (64,), (flag,))
    assert flag.tolist() == [1]


def test_race_on_one_byte_of_a_word(run):
    own_byte = "((volatile char*)slots)[t] = t;"
    run(own_byte)
    with pytest.raises(DeviceFault, match="race at byte 1 with a write by thread 1"):
        run(own_byte + "if (t == 0) out[0] = slots[0];")


def test_threads_may_raise_the_same_flag(run):
    assert run("slots[0] = 1; __syncthreads(); out[t] = slots[0];") == [1] * 64


def test_unchecked_race_shows_in_one_order_only(run):
    body = "if (t == 0) slots[0] = 5; __syncwarp(); out[t] = slots[0];"
    with gpusim.configured(check_races=False):
        assert run(body) == [5] * 64
    with gpusim.configured(check_races=False, reverse=True):
        assert run(body) == [5] * 32 + [-1] * 32


@pytest.mark.parametrize(("reverse", "last"), [(False, 2), (True, 0)])
def test_order_of_blocks(kernel, reverse, last):
    out = cp.empty(1, "i")
    with gpusim.configured(reverse=reverse, check_races=False):
        kernel("int* out", "*out = blockIdx.x;")((3,), (1,), (out,))
    assert out.item() == last


def test_divergent_shuffle(run):
    body = "if (t < 16) out[t] = __shfl_sync({mask}, t, 3); __syncthreads();"
    assert run(body.format(mask="0xffff"), 32) == [3] * 16 + [0] * 16
    with pytest.raises(DeviceFault, match="deadlock: lanes in the member mask never arrive"):
        run(body.format(mask="~0u"), 32)


def test_lane_outside_its_own_mask(run):
    with pytest.raises(DeviceFault, match="thread 16: lane is not in its own member mask"):
        run("out[t] = __shfl_sync(0xffff, t, 0);", 32)


def test_shuffle_from_an_exited_lane_is_poison(run):
    body = "if (t >= 16) return; out[t] = __shfl_down_sync(~0u, t, 8);"
    assert run(body, 32)[:16] == [*range(8, 16)] + [-1] * 8


def test_lanes_reconverge_after_loops_of_different_lengths(run):
    body = """
        int steps = 0;
        for (int n = t + 1; n != 1; steps++) n = n % 2 ? 3 * n + 1 : n / 2;
        out[t] = __shfl_xor_sync(~0u, steps, 1);"""
    assert run(body, 8) == [1, 0, 2, 7, 8, 5, 3, 16]


def test_different_barriers(run):
    body = """
        if (t < 32) { out[t] = 1; __syncthreads(); slots[t] = 1; }
        else { slots[t] = 2; __syncthreads(); out[t] = 2; }"""
    with pytest.raises(DeviceFault, match="threads wait at different barriers"):
        run(body)


def test_endless_loop(run):
    with gpusim.configured(budget=1000), pytest.raises(DeviceFault, match="budget exhausted"):
        run("while (slots[0]) {}")


@pytest.mark.parametrize("stop", ["if (t == 40) __trap();", "assert(t != 40);"])
def test_trap(run, stop):
    assert run(stop + "out[t] = 1;", 40) == [1] * 40
    with pytest.raises(DeviceFault, match="thread 40: trap or failed assertion"):
        run(stop + "out[t] = 1;")
