"""Cold starts, interrupts, long runs, and work that cannot be done."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cuinv
from cuinv.backends.cpu import simd
from cuinv.backends.cpu.lapack import solves
from support.matrices import assert_inverse, well_conditioned

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these read /proc, or set limits")

TESTS = Path(__file__).parent
# Where there is a real GPU, the scripts use it.
WITH_A_GPU = f"import sys; sys.path.append({str(TESTS)!r}); import conftest"


@pytest.mark.gpu_torch
def test_sixteen_threads_start_cold_at_once(python):
    script = f"""
        {WITH_A_GPU}
        import threading, numpy as np, cupy, torch, cuinv
        from concurrent.futures import ThreadPoolExecutor

        a = np.tile(2 * np.eye(3), (50, 1, 1))
        tensor = torch.tensor(a)
        def gradient(a):
            return torch.autograd.grad(cuinv.inv(a).sum(), a)[0] * -2
        def forced(name, a):
            with cuinv.backend(name):
                return cuinv.inv(a)
        jobs = [
            (cuinv.inv, a), (cuinv.inv, tensor), (gradient, tensor.clone().requires_grad_()),
            (forced, "lapack", a), (cuinv.spd_inv, a), (cuinv.inv, cupy.asarray(a)),
            (cuinv.inv, tensor.cuda()), (forced, "cublas", cupy.asarray(a)),
        ]
        barrier = threading.Barrier(16)
        def run(job):
            barrier.wait()
            return round(float(job[0](*job[1:])[-1, 1, 1]), 12)
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(16) as pool:
            print(set(pool.map(run, 2 * jobs)))
    """
    assert python(script, timeout=300) == "{0.5}\n"


@pytest.mark.nvrtc
def test_two_processes_fill_one_cache(tmp_path):
    script = """if True:
        from cuinv.backends.cuda import compiler
        print(flush=True)
        input()
        for n in 1, 2, 3:
            name = f"cuinv::lu_unpack<float, float, cuinv::Crew<1, 32>, {n}, 1>"
            found = compiler.build("ops/lu_unpack.cu", name, "sm_90")
            assert found.image.startswith(b"\\x7fELF")
    """
    options = {"env": os.environ | {"CUINV_CACHE_DIR": str(tmp_path)}, "bufsize": 0}
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    children = [subprocess.Popen([sys.executable, "-c", script], **pipes, **options) for _ in "ab"]
    for child in children:
        child.stdout.readline()
    for child in children:
        child.stdin.write(b"\n")
    assert [(child.communicate(timeout=120), child.returncode)[1] for child in children] == [0, 0]

    from cuinv.backends.cuda import cache

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUINV_CACHE_DIR", str(tmp_path))
        assert [cache.read(entry.name) is not None for entry in tmp_path.iterdir()] == [True] * 3


@pytest.mark.parametrize(
    "call",
    [
        "cuinv.set_num_threads(1); cuinv.det(batch)",
        "cuinv.det(batch)",
        "cuinv.det(torch.from_numpy(memory).as_strided(batch.shape, (1, 128, 1)))",
        "cuinv.backend('lapack')(cuinv.det)(batch)",
    ],
)
def test_ctrl_c_ends_a_batch_that_would_take_an_hour(python, call):
    script = f"""
        import os, signal, threading, numpy as np, cuinv
        {"import torch" * ("torch" in call)}
        memory = np.random.default_rng(0).random(30_000_000, np.float32)
        batch = np.lib.stride_tricks.as_strided(memory, (29_000_000, 128, 128), (4, 512, 4))
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {call}
        except KeyboardInterrupt:
            print(cuinv.inv([[2.0]]))
    """
    assert python(script, timeout=120) == "[[0.5]]\n"


@pytest.mark.parametrize(
    ("module", "routine", "call"),
    [
        (np.linalg, "svd", lambda: cuinv.pinv(np.ones((50, 200, 200)))),
        (np.linalg, "svdvals", lambda: cuinv.cond(np.ones((50, 200, 200)))),
        (solves, "_substitute", lambda: cuinv.solve(np.zeros((1100, 1100)), np.ones((1100, 3000)))),
    ],
)
def test_other_libraries_get_long_work_in_parts(monkeypatch, module, routine, call):
    """Python notices Ctrl-C only between their calls."""

    def interrupt(*arrays, **options):
        raise KeyboardInterrupt(arrays[module is solves].size)

    monkeypatch.setattr(module, routine, interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        call()
    assert caught.value.args[0] < 300_000


def test_ctrl_c_is_noticed_after_each_large_inverse(monkeypatch):
    slices, plan = [], simd.Plan
    monkeypatch.setattr(simd, "Plan", lambda *args: slices.append(args[-2]) or plan(*args))
    cuinv.inv(np.eye(512, dtype=complex))
    assert slices == [(1, 1)]


def test_ctrl_c_ends_one_wide_system(python):
    script = """
        import os, signal, threading, time, numpy as np, cuinv
        def stop(*_):
            print(out[0, 0], out[0, -1])
            raise KeyboardInterrupt
        signal.signal(signal.SIGINT, stop)
        a, out = 2 * np.eye(256, dtype="f"), np.zeros((256, 1_000_000), "f")
        def press():
            while not out[0, 0]:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=press, daemon=True).start()
        try:
            cuinv.bridges.NUMPY.run(
                cuinv.ops.solve.SOLVE,
                [a, np.broadcast_to(np.float32(1), out.shape)],
                cuinv.ops.declaration.Request("solve"),
                [out],
            )
        except KeyboardInterrupt:
            pass
    """
    assert python(script, timeout=120) == "0.5 0.0\n"


@pytest.mark.gpu
def test_a_hundred_thousand_calls_grow_nothing(python):
    script = f"""
        {WITH_A_GPU}
        import contextlib, gc, os, numpy as np, cupy, torch, cuinv, gpusim
        cupy.cuda.set_allocator(cupy.cuda.MemoryPool().malloc)
        a, singular, large = np.eye(3), np.ones((3, 3)), np.tile(np.eye(16), (2000, 1, 1))
        tensor, leaf, on_gpu = torch.eye(3), torch.eye(3, requires_grad=True), cupy.eye(3)

        def work(rounds):
            for i in range(rounds):
                cuinv.inv(a), cuinv.safe_inv(tensor, ridge=i), cuinv.solve(a, a)
                with contextlib.suppress(cuinv.LinAlgError):
                    cuinv.inv(singular)
                if i % 10 == 0:
                    cuinv.inv(leaf).sum().backward(), cuinv.det(np.ones((1 + i % 15_000, 1, 1)))
                    cuinv.inv(on_gpu)
                if i % 100 == 0:
                    cuinv.inv(large), cuinv.backend("cublas")(cuinv.inv)(on_gpu)
            gpusim.launches.clear(), cuinv.dispatch.forget_plans(), gc.collect()
            pages = int(open("/proc/self/statm").read().split()[1])
            handles = [len(os.listdir(f"/proc/self/{{kind}}")) for kind in ("fd", "task")]
            return pages * 4096, len(gc.get_objects()), *handles

        before, after = work(15_000), work(25_000)
        print(*[b - a for a, b in zip(before, after)])
    """
    memory, objects, files, threads = map(int, python(script, timeout=600).split())
    assert (files, threads) == (0, 0)
    assert objects < 100
    assert memory < 4 << 20  # one leaked allocation a call would be more


def test_a_million_native_calls_leak_nothing(python):
    script = """
        import sys, numpy as np, torch, cuinv
        from cuinv import numpy as la
        a, tensor, out = np.eye(3), torch.eye(3), torch.eye(3)

        def work(rounds):
            for _ in range(rounds):
                la.det(a), la.diagonal(a), cuinv.eigh(tensor), cuinv.inv(tensor, out=out)
                with torch.no_grad():
                    torch.linalg.svdvals(tensor)
            pages = int(open("/proc/self/statm").read().split()[1])
            return pages * 4096, tensor._use_count(), *map(sys.getrefcount, (a, tensor, out))

        with cuinv.patch_torch() as patch:
            before, after = work(2000), work(200_000)
        print(patch.calls.total(), *[b - a for a, b in zip(before, after)])
    """
    patched, memory, *references = map(int, python(script, timeout=300).split())
    assert (patched, references) == (202_000, [0, 0, 0, 0])
    assert memory < 2 << 20  # 16 bytes leaked by one of the calls would be more


def test_results_too_large_for_memory_are_refused(python):
    script = f"""
        import resource, sys, numpy as np, torch, cuinv
        sys.path.append({str(TESTS)!r})
        from support.functions import ONE_EACH
        cuinv.inv(np.eye(600))
        used = int(open("/proc/self/statm").read().split()[0]) * 4096
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)

        def refusal(call):
            try:
                call()
            except (MemoryError, RuntimeError) as error:
                return "allocate" in str(error)

        found = set()
        for case in [case for case in ONE_EACH if case.batched and not case.is_view]:
            operands = case.operands((), 3, "float32")
            arrays = [np.broadcast_to(a, (10**12, *a.shape)) for a in operands]
            tensors = [torch.tensor(a).expand(10**12, *a.shape) for a in operands]
            found |= {{refusal(lambda: case.call(cuinv, given)) for given in (arrays, tensors)}}
        found.add(refusal(lambda: cuinv.det(np.broadcast_to(1.0, (10**6, 10**6)))))
        print(found, cuinv.inv([[2.0]]))
    """
    assert python(script, timeout=120) == "{True} [[0.5]]\n"


def test_a_warm_call_raises_if_its_tensor_cannot_be_allocated(python):
    """Torch reports that with a C++ exception, which passes through the extension."""
    pytest.importorskip("_testcapi")
    script = """
        import _testcapi, torch, cuinv
        a, errors = 2 * torch.eye(1), set()
        cuinv.inv(a), cuinv.inv(a), cuinv.inv(a)
        for count in range(20):
            _testcapi.set_nomemory(count, count + 1)  # only this one of Python's allocations fails
            try:
                try:
                    cuinv.inv(a)
                finally:
                    _testcapi.remove_mem_hooks()
            except (MemoryError, RuntimeError) as error:
                errors.add(str(error))
        print(any("allocate a Tensor" in error for error in errors), cuinv.inv(a).item())
    """
    assert python(script, timeout=120) == "True 0.5\n"


@pytest.mark.parametrize(
    "call",
    [
        lambda ones: cuinv.lu_factor(ones(2**31, 1)),
        lambda ones: cuinv.lu_factor(ones(1, 2**31)),
        lambda ones: cuinv.backend("lapack")(cuinv.solve)(ones(1, 1), ones(1, 2**31)),
    ],
)
def test_sizes_past_32_bits_are_refused(call):
    with pytest.raises(cuinv.BackendError, match=r"cuinv\.\w+: .*2147483647.*got 2147483648"):
        call(lambda *shape: np.broadcast_to(np.float32(1), shape))


@pytest.mark.simulator
@pytest.mark.parametrize("spare_bytes", [0, 40_000])
def test_the_device_is_usable_after_running_out_of_memory(gpu_route, monkeypatch, spare_bytes):
    import cupy

    def allocate(size):
        nonlocal spare_bytes
        if (spare_bytes := spare_bytes - size) < 0:
            raise cupy.cuda.memory.OutOfMemoryError(size, 0)
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)

    a = well_conditioned((1000,), 3)  # so that with some bytes, it is the workspace that fails
    given = gpu_route.library.put(a)
    with cuinv.backend(gpu_route.backend), cupy.cuda.using_allocator(allocate):
        if gpu_route.backend == "kernel" and spare_bytes:
            cuinv.inv(given)
        with pytest.raises(MemoryError):
            cuinv.inv(given)
    assert_inverse(gpu_route.inv(a), a)


@pytest.mark.skipif(
    os.environ.get("CUINV_TEST_HUGE") != "1", reason="CUINV_TEST_HUGE=1 takes 10 GB"
)
def test_a_dense_batch_of_over_two_to_the_31_elements():
    count = 2**31 // 16 + 1001
    a = np.empty((count, 4, 4), np.float16)
    a[:] = 2 * np.eye(4)
    a[-2], a[-1] = 0, 4 * np.eye(4)
    x, info = cuinv.inv_ex(a)
    assert np.flatnonzero(info).tolist() == [count - 2]
    assert (x[-1] == np.eye(4) / 4).all()
    assert (
        np.count_nonzero(x[:-2, 3, 3].view(np.uint16) == np.float16(0.5).view(np.uint16))
        == count - 2
    )
