"""CPU threads, and calls from many Python threads."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
import torch

import cuinv
from cuinv.backends.cpu import blas_threads, lapack, simd, threads
from cuinv.testing.table import FIRST
from support.matrices import assert_inverse, assert_same_bits, gaussian, well_conditioned

LARGE = gaussian((20_001, 8, 8))


@pytest.fixture(autouse=True)
def eight_cpus(monkeypatch):
    monkeypatch.setattr(threads, "_requested", None)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.fixture
def threads_used(monkeypatch):
    counts, plan = [], simd.Plan

    def spy(*args):
        def alone(*given):
            return counts.append(1) or native(*given)

        native = plan(*args)
        alone.run = lambda *given: counts.append(given[2]) or native.run(*given)
        return alone

    monkeypatch.setattr(simd, "Plan", spy)

    def run(a):
        cuinv.inv_ex(a)
        return counts.pop()

    return run


def test_only_large_work_gets_threads(threads_used):
    assert threads_used(LARGE[:100]) == 1
    assert threads_used(np.eye(200)) == 1
    assert threads_used(LARGE) == cuinv.get_num_threads() == 8


@pytest.mark.parametrize(
    ("value", "expected"), [("3", 3), ("2,4", 2), ("64", 8), ("0", 8), ("", 8), ("many", 8)]
)
def test_omp_num_threads(threads_used, monkeypatch, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert threads_used(LARGE) == cuinv.get_num_threads() == expected


def test_set_num_threads_overrides_the_variable_but_not_the_affinity(threads_used, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    cuinv.set_num_threads(np.int64(5))
    assert threads_used(LARGE) == cuinv.get_num_threads() == 5
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 4, 5})
    assert threads_used(LARGE) == 3


def test_tensors_obey_torch_too(threads_used):
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        assert (threads_used(torch.from_numpy(LARGE)), threads_used(LARGE)) == (1, 8)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (1.5, TypeError), (True, TypeError)])
def test_a_bad_count_is_refused(n, error):
    with pytest.raises(error, match=f"set_num_threads: n must .* got {n}"):
        cuinv.set_num_threads(n)
    assert cuinv.get_num_threads() == 8


@pytest.mark.parametrize("shape", [(200_003, 3, 3), (5_001, 9, 9), (23, 100, 100)])
def test_any_number_of_threads_gives_the_same_bits(shape):
    a = gaussian(shape)
    a[-1] = a[len(a) // 2] = 0
    cuinv.set_num_threads(1)
    expected = cuinv.inv_ex(a)
    for count in 2, 3, 8:
        cuinv.set_num_threads(count)
        for got, wanted in zip(cuinv.inv_ex(a), expected, strict=True):
            assert_same_bits(got, wanted)
        with pytest.raises(cuinv.LinAlgError, match="2 of "):
            cuinv.inv(a)


@pytest.fixture
def shares(monkeypatch):
    counts = []

    class Plan(simd.Plan):
        def run(self, *given):
            counts.append(given[-1])
            return super().run(*given)

    monkeypatch.setattr(simd, "Plan", Plan)
    return counts


every_solve = pytest.mark.parametrize(
    "name", ["solve", "solve_slogdet", "lu_solve", "solve_triangular", "cholesky_solve"]
)


@every_solve
@pytest.mark.parametrize(("batch", "n", "dtype"), [(1, 40, "float16"), (3, 4, "complex128")])
def test_threads_share_the_sides_of_a_wide_system(name, batch, n, dtype, shares):
    case = FIRST[name]
    operands = case.operands((batch,), n, dtype, width=20_011)
    cuinv.set_num_threads(1)
    expected = case.call(cuinv, operands)
    for count in 2, 8:
        cuinv.set_num_threads(count)
        for got, wanted in zip(case.call(cuinv, operands), expected, strict=True):
            assert_same_bits(got, wanted)
    assert shares == [1, 2, 8]


@every_solve
@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize(("batch", "n", "dtype"), [(33, 5, "float16"), (5, 3, "complex128")])
def test_interleaved_systems_are_solved_in_passes(name, count, batch, n, dtype, shares):
    case = FIRST[name]
    operands = case.operands((batch,), n, dtype, width=20_011)
    cuinv.set_num_threads(count)
    expected = case.call(cuinv, operands)
    interleaved = [
        x.transpose(2, 0, 1).copy().transpose(1, 2, 0) if x.shape[-1] > n else x for x in operands
    ]
    for got, wanted in zip(case.call(cuinv, interleaved), expected, strict=True):
        assert_same_bits(got, wanted)
    assert shares[0] < shares[1] == 20_011 // simd._INTERLEAVED_SIDES_PER_SHARE


def test_passes_report_a_singular_system_once_and_may_overwrite_their_sides():
    a, b = np.stack([np.zeros((3, 3)), 2 * np.eye(3)]), np.ones((99_999, 2, 3)).transpose(1, 2, 0)
    with pytest.raises(cuinv.LinAlgError, match="1 of 2 "):
        cuinv.solve(a, b)
    cuinv.solve(a + 2 * np.eye(3), b, out=b)
    assert (b == [[[0.5]], [[0.25]]]).all()


def test_threads_that_share_a_singular_system_report_it_once():
    a = np.stack([np.eye(8), np.zeros((8, 8))])
    with pytest.raises(cuinv.LinAlgError, match="1 of 2 "):
        cuinv.solve(a, np.ones((2, 8, 50_000)))


def test_every_thread_flushes_subnormals_if_the_caller_does():
    a = (2e38 * torch.eye(4)).repeat(400_000, 1, 1) + 0
    try:
        flushing = torch.set_flush_denormal(True)
        x = cuinv.inv(a)
    finally:
        torch.set_flush_denormal(False)
    assert np.count_nonzero(x.numpy()) == (0 if flushing else 4 * len(a))
    assert np.count_nonzero(cuinv.inv(a).numpy()) == 4 * len(a)


def test_lapack_is_limited_and_then_restored(monkeypatch):
    def limits():
        return {
            p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"
        }

    seen, invert = [], lapack.inverse._invert
    monkeypatch.setattr(lapack.inverse, "_invert", lambda a: seen.append(limits()) or invert(a))
    cuinv.set_num_threads(1)
    with threadpoolctl.threadpool_limits(2, "blas"), cuinv.backend("lapack"):
        cuinv.inv(np.eye(3))
        assert (seen, limits()) == ([{1}], {2})


def test_blas_is_restored_by_whichever_thread_leaves_last():
    def limits():
        return [
            p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"
        ]

    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        first, second = blas_threads.at_most(1), blas_threads.at_most(1)
        other.submit(first.__enter__).result()
        with second:
            other.submit(first.__exit__, None, None, None).result()
            assert set(limits()) == {1}
        assert set(limits()) == {2}


def test_the_gil_is_released():
    """With switching off, this thread can see a half-filled `info` only if the kernel lets go."""
    cuinv.set_num_threads(1)
    a = np.tile(np.eye(64), (2000, 1, 1))
    out = np.empty_like(a), np.ones(len(a), np.int32)
    worker = threading.Thread(target=cuinv.inv_ex, args=[a], kwargs={"out": out})
    interval, half_filled = sys.getswitchinterval(), False
    sys.setswitchinterval(60)
    try:
        worker.start()
        while worker.is_alive():
            half_filled |= bool(out[1][0] == 0 and out[1][-1] == 1)
            worker.join(1e-4)
    finally:
        sys.setswitchinterval(interval)
    assert half_filled


def test_many_python_threads(library):
    def invert(seed):
        a = well_conditioned((50,), 2 + seed % 3, seed=seed)
        if seed % 2:
            a[seed] = 0
            with pytest.raises(cuinv.LinAlgError, match=f"index {seed},"):
                cuinv.inv(library.put(a))
        else:
            assert_inverse(library.get(cuinv.inv(library.put(a))), a)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(invert, range(32)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
def test_fork_after_use(python):
    script = """
        import os, numpy as np, cuinv
        batches = np.tile(2 * np.eye(8), (20_000, 1, 1)), 2 * np.eye(400)[None]
        def work():
            return [float(cuinv.inv(a)[-1, 0, 0]) for a in batches]
        work()
        if not os.fork():
            print(work(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(script, timeout=120) == "[0.5, 0.5]\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
@pytest.mark.parametrize("call", ["inv(a)", "pinv(a)"])
def test_a_fork_does_not_hang_a_thread_that_is_inside_blas(python, call):
    script = f"""
        import faulthandler, os, threading, time, numpy as np, scipy.linalg, threadpoolctl, cuinv
        faulthandler.dump_traceback_later(60, exit=True)
        os.sched_getaffinity = lambda pid: range(2)
        cuinv.set_num_threads(2)
        threadpoolctl.threadpool_limits(2, "blas")
        a = np.random.default_rng(0).random((200, 200)) + 200 * np.eye(200)

        @cuinv.backend("lapack")
        def is_right():
            return np.allclose((cuinv.{call} * a.T).sum(1), 1)

        def work():
            while not stop.is_set():
                answers.append(is_right())

        stop, answers, codes = threading.Event(), [is_right()], set()
        worker = threading.Thread(target=work)
        worker.start()
        for turn in range(8):
            time.sleep(0.007)
            if not os.fork():
                os._exit(turn == 0 and not is_right())
            codes.add(os.wait()[1])
        stop.set()
        worker.join()
        print(set(answers), len(answers) > 1, codes)
    """
    assert python(script, timeout=120) == "{True} True {0}\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
def test_a_fork_waits_for_work_under_way_but_not_for_its_own(python):
    script = """
        import os, threading, time
        from cuinv.backends.cpu import blas_threads

        def work():
            with blas_threads.at_most(2):
                begun.set()
                time.sleep(0.2)
                with blas_threads.at_most(1):  # which must not queue behind the fork
                    steps.append("work")

        begun, steps = threading.Event(), []
        threading.Thread(target=work).start()
        begun.wait()
        with blas_threads.at_most(2):
            if not os.fork():
                os._exit(0)
        print([*steps, "fork"], os.wait()[1])
    """
    assert python(script, timeout=120) == "['work', 'fork'] 0\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows whether a process was forked")
@pytest.mark.parametrize("imported", ["before", "after"])
def test_tensors_use_torchs_threads_but_not_after_a_fork(python, imported):
    script = f"""
        import os, torch
        os.sched_getaffinity = lambda pid: range(3)
        torch.set_num_threads(3)
        a = (2 * torch.eye(8)).repeat(20_000, 1, 1) + 0  # which starts them

        def work():
            import cuinv
            from cuinv.backends.cpu import simd

            class Spy(simd.Plan):
                def run(self, addresses, scalars, threads, openmp, shares):
                    print(bool(openmp), end=" ")
                    return super().run(addresses, scalars, threads, openmp, shares)

            cuinv.set_num_threads(3)
            cuinv.dispatch.forget_plans()
            plan, simd.Plan = simd.Plan, Spy
            print(cuinv.inv(a).numpy().sum(), flush=True)
            simd.Plan = plan

        if {imported == "before"}:
            work()
        if not os.fork():
            work()
            os._exit(0)
        os.wait()
    """
    lines = python(script, timeout=120).splitlines()
    assert lines == ["True 80000.0"] * (imported == "before") + ["False 80000.0"]
