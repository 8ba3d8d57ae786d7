"""On the CPU the extension serves the patch, and Python does where it cannot."""

import gc
import itertools
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import cuinv
from cuinv.backends.cpu import threads
from cuinv.bridges.torch.versions import support
from cuinv.integrations import limits, native
from cuinv.integrations.tally import TALLY
from support.aten import (
    CALLS,
    as_tuple,
    assert_same,
    aten,
    end_a_patch,
    every_call,
    factors,
    frames_of_cuinv,
    operands,
    positive,
)
from support.tensors import noise_like, tensor


@pytest.fixture
def patch():
    with cuinv.patch_torch() as handle:
        yield handle


@every_call
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.complex128])
def test_a_warm_call_runs_no_python_and_has_the_bits_of_the_first(patch, name, call, dtype):
    a, b = (x.to(dtype) for x in operands((9,)))
    with frames_of_cuinv() as cold:
        first = call(a, b)
    with frames_of_cuinv() as warm:
        second = call(a, b)
    assert cold
    assert (warm, patch.calls) == ([], {name: 2})
    assert_same(second, first, rtol=0, atol=0)


@every_call
def test_a_call_that_is_handed_back_runs_no_python_and_has_torchs_bits(monkeypatch, name, call):
    monkeypatch.setitem(limits.LARGEST[name], "cpu", 2)
    a, b = operands(dtype="complex64")
    expected, before = call(a, b), TALLY.counts().left
    with cuinv.patch_torch() as patch:
        call(a, b)
        with frames_of_cuinv() as warm:
            found = call(a, b)
    assert (warm, patch.calls, TALLY.counts().left - before) == ([], {}, {name: 2})
    assert_same(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("function", [torch.det, torch.slogdet, torch.logdet, torch.inverse])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, nullcontext])
@pytest.mark.parametrize("autocast", [False, True])
def test_no_mode_without_a_derivative_needs_python(patch, function, mode, autocast):
    a = positive(tensor((2,), 3, "float32")).requires_grad_(mode is not nullcontext)
    with mode(), torch.autocast("cpu", enabled=autocast):
        function(a)
        with frames_of_cuinv() as warm:
            found = as_tuple(function(a))
    assert (warm, patch.calls.total(), found[-1].requires_grad) == ([], 2, False)
    assert_close(found, as_tuple(getattr(cuinv, function.__name__)(a.detach())))


SOLVES = {
    "solve": torch.linalg.solve,
    "right": lambda a, b: torch.linalg.solve(a, b.mT, left=False),
    "lu_solve": lambda a, b: torch.linalg.lu_solve(*factors(a), b),
    "triangular": lambda a, b: torch.linalg.solve_triangular(a, b, upper=False),
    "from the right": lambda a, b: torch.linalg.solve_triangular(a, b.mT, upper=True, left=False),
    "cholesky": lambda a, b: torch.cholesky_solve(b, a),
}


@pytest.mark.parametrize("solve", SOLVES.values(), ids=SOLVES)
@pytest.mark.parametrize(
    ("of_a", "of_b"),
    [((), (5,)), ((5,), ()), ((2, 1), (5,)), ((5,), (2, 1)), ((1, 1), (2, 5)), ((), (2, 0))],
)
def test_batches_broadcast(solve, of_a, of_b):
    for columns in 0, 1, 2, 37:
        a = positive(tensor(of_a, 4))
        b = noise_like(a.new_empty(*of_b, 4, columns))
        whole = torch.broadcast_shapes(of_a, of_b)
        for given in (a, b), (a, b.mT.contiguous().mT), (a.expand(*whole, 4, 4), b):
            expected = solve(*given)
            with cuinv.patch_torch() as patch:
                assert_same(solve(*given), expected)
                assert_same(solve(*given), expected)
            assert patch.calls.total() == 2


@pytest.mark.parametrize("batch", [(), (1,), (7,), (2, 3), (50_000,)])
def test_vectors(batch):
    a = tensor(batch, 3)
    for given in (a, noise_like(a[..., 0])), (a, a.new_ones(3)):
        expected = aten._linalg_solve_ex(*given)
        with cuinv.patch_torch():
            assert_same(aten._linalg_solve_ex(*given), expected)
            assert_same(aten._linalg_solve_ex(*given), expected)


@pytest.mark.parametrize("is_expanded", [False, True])
def test_a_shared_matrix_is_factored_once_and_makes_one_wide_system(launches, is_expanded):
    a = tensor((), 16)
    a, b = a.expand(2000, 16, 16) if is_expanded else a, noise_like(a.new_empty(2000, 16, 1))
    expected = aten._linalg_solve_ex(a, b)
    with cuinv.patch_torch():
        assert_same(aten._linalg_solve_ex(a, b), expected)
    tasks = [(launch.task.op.name, launch.task.batch, launch.task.columns) for launch in launches]
    assert tasks == [("lu_factor", 1, 16), ("lu_solve", 1, 2000)]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("upper", [False, True])
def test_half_precision_beyond_the_kernels(patch, dtype, upper):
    a = torch.eye(520, dtype=torch.float64) + noise_like(torch.empty(520, 520)).tril() / 100
    given = [x.to(dtype) for x in (a.mT if upper else a, noise_like(a[:, :2]))]
    for function in (
        torch.linalg.solve,
        lambda a, b: torch.cholesky_solve(b, a, upper),
        lambda a, b: torch.cholesky_inverse(a, upper),
        lambda a, b: torch.linalg.lu_factor(a).LU,
    ):
        assert_same(function(*given), function(*[x.double() for x in given]).to(dtype))
    assert patch.calls.total() == 4


@pytest.mark.parametrize("shape", [(3, 5, 2), (3, 2, 5), (12, 9), (50, 9)])
def test_rectangular_factors(shape):
    a = noise_like(torch.empty(shape, dtype=torch.float64))
    expected = aten.linalg_lu_factor_ex(a)
    with cuinv.patch_torch() as patch:
        assert_same(aten.linalg_lu_factor_ex(a), expected)
        assert_same(aten.linalg_lu_factor_ex(a), expected)
    assert patch.calls == {"linalg_lu_factor_ex": 2}


@every_call
@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_lazy_bits_are_not_taken_for_plain_memory(name, call):
    views = torch.clone, torch.conj, torch._neg_view
    a, b = operands(dtype="complex128")
    pairs = [(first(a), second(b)) for first in views for second in views] * 2
    expected = [as_tuple(call(*pair))[0] for pair in pairs]
    with cuinv.patch_torch():
        assert_close([as_tuple(call(*pair))[0] for pair in pairs], expected)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_triangular_solves_see_the_bits_themselves():
    views = torch.clone, torch.conj, torch._neg_view
    a, b = operands(dtype="complex64")
    for dtype, tolerance in (torch.complex64, 1e-5), (torch.complex32, 1e-2):
        pairs = [(f(positive(a).to(dtype)), g(b.to(dtype))) for f in views for g in views]
        for first, second in pairs * 2:
            wide = [x.to(torch.complex64) for x in (first, second)]
            expected = torch.linalg.solve_triangular(*wide, upper=True)
            with cuinv.patch_torch():
                found = torch.linalg.solve_triangular(first, second, upper=True)
            assert_close(found.to(torch.complex64), expected, rtol=0, atol=tolerance)


def test_symbolic_zeros_have_no_memory_to_read(patch):
    a, b = operands()
    zeros = torch._efficientzerotensor
    for _ in range(2):
        for solve in SOLVES.values():
            assert solve(a, b).any()
            assert not solve(a, zeros(b.shape, dtype=b.dtype)).any()
        assert not torch.det(zeros(a.shape, dtype=a.dtype)).any()


def test_a_warm_call_that_fails_raises(patch):
    a = torch.eye(3).repeat(2, 1, 1)
    torch.cholesky_inverse(a)
    a[1, 2, 2] = 0
    with pytest.raises(torch.linalg.LinAlgError, match=r"Batch element 1.*element 3 is zero"):
        torch.cholesky_inverse(a)
    assert patch.calls == {"cholesky_inverse": 1}


def test_a_clean_info_is_checked_without_torchs_operations(monkeypatch):
    def operations():
        with torch.autograd.profiler.profile() as profile:
            aten._linalg_check_errors(info, "linalg.inv", is_matrix=False)
        return {event.name for event in profile.function_events} - {"aten::_linalg_check_errors"}

    info = torch.zeros(2, 3, dtype=torch.int32)
    end_a_patch(monkeypatch, among_threads=False)
    assert operations()
    with cuinv.patch_torch():
        assert not operations()
    end_a_patch(monkeypatch, among_threads=True)
    assert operations()


def test_the_check_of_info_raises_what_torchs_raises(monkeypatch):
    def outcome(info):
        try:
            return aten._linalg_check_errors(info, "linalg.inv", is_matrix=info.ndim == 0)
        except RuntimeError as error:
            return type(error), str(error)

    one_hot = torch.eye(37, dtype=torch.int32)
    infos = [*one_hot, -one_hot[5], one_hot, one_hot[0, 0], one_hot[0, 1], one_hot[0, 1:]]
    infos += [one_hot[:0], one_hot[1:, 0], one_hot[-1].long(), torch.zeros(3), one_hot[0, ::2]]
    end_a_patch(monkeypatch, among_threads=False)
    expected = [*map(outcome, infos)]
    assert expected.count(None) == 3
    with cuinv.patch_torch():
        assert [*map(outcome, infos)] == expected


@pytest.mark.parametrize("has_private_api", [True, False])
def test_the_python_dispatcher_sees_the_patch_come_and_go(python, has_private_api):
    script = f"""
        import sys, torch
        from torch._dispatch.python import enable_python_dispatcher
        if not {has_private_api}:
            sys.modules["cuinv.bridges.torch.internals"] = None
        import cuinv

        def results(dtype):
            a = 4 * torch.eye(1, dtype=dtype)
            with enable_python_dispatcher():
                found = a.cholesky_solve(a), torch.linalg.lstsq(a, a)[0], torch.linalg.cholesky(a)
            return [x.item() for x in found]

        print(results(torch.float32))
        with cuinv.patch_torch():
            print(results(torch.bfloat16))
        print(results(torch.float32))
    """
    assert python(script) == "[0.25, 1.0, 2.0]\n" * 3


def test_pythons_exceptions_keep_their_type(patch):
    def refuse(saved):
        raise LookupError("mine")

    hooks = torch.autograd.graph.saved_tensors_hooks(refuse, refuse)
    with hooks, pytest.raises(LookupError, match="mine"):
        torch.eye(2, requires_grad=True).det()


def test_a_mode_sees_each_operation_once(patch):
    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args, options=None):
            seen.append(op)
            return op(*args, **options or {})

    for a in [torch.eye(2), torch.eye(2, requires_grad=True)] * 2:
        seen = []
        with Noting():
            assert a.det() == 1
        assert [op for op in seen if "linalg" in str(op)] == [aten._linalg_det.default]


def test_no_tensor_outlives_its_call(patch):
    def storages(call, n):
        """A storage's Python object lives for as long as anything in C++ holds it."""
        given = operands((), n)
        try:
            results = as_tuple(call(*given))
        except RuntimeError:
            results = ()
        return [weakref.ref(x.untyped_storage()) for x in (*given, *results)]

    failing = [lambda a, b: torch.cholesky_inverse(a.zero_()), lambda a, b: torch.logdet(b)]
    tracked = [lambda a, b: a.requires_grad_().det()]
    calls = [call for _, call in CALLS] + failing + tracked
    references = [x for call in calls for n in (3, 3, 150, 150) for x in storages(call, n)]
    gc.collect()
    assert not any(reference() is not None for reference in references)


def test_a_large_batch_gets_threads(patch, monkeypatch):
    asked, allowed = [], threads.allowed
    monkeypatch.setattr(threads, "allowed", lambda limit: asked.append(limit) or allowed(limit))
    a = tensor((20_000,), 8)
    for _ in range(2):
        assert_close(a.inverse(), torch.from_numpy(cuinv.inv(a.numpy())))
    assert asked.count(torch.get_num_threads()) == 2


def test_threads_share_the_recipes_while_those_come_and_go(patch):
    a = tensor((40,), 3)
    expected = cuinv.inv(a)

    def work(start):
        for count in range(start, start + 500):
            assert torch.equal(a[: count % 40].inverse(), expected[: count % 40])
            if count % 97 == 0:
                cuinv.dispatch.forget_plans()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 40, 10)))
    assert patch.calls == {"linalg_inv_ex": 2000}


@pytest.mark.skipif(not hasattr(torch.jit, "fork"), reason="this torch has dropped it")
def test_torchscript_calls_it_from_threads_that_python_never_made(patch):
    unit = torch.jit.CompilationUnit("""
        def invert(a):
            return torch.linalg.inv(a) * torch.linalg.det(a)

        def in_parallel(a):
            futures = [torch.jit.fork(invert, a) for _ in range(8)]
            return [torch.jit.wait(future) for future in futures]
    """)
    a = tensor((), 3)
    assert_close(unit.in_parallel(a), [cuinv.inv(a) * cuinv.det(a)] * 8)
    assert patch.calls == {"linalg_inv_ex": 8, "_linalg_det": 8}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_forks_beside_a_busy_thread_and_an_exit_with_the_patch_on(python):
    script = """
        import atexit, os, threading, warnings, torch, cuinv
        warnings.simplefilter("ignore", DeprecationWarning)  # of forks with threads
        atexit.register(lambda: print((2 * torch.eye(5)).inverse().det().item()))
        patch, a, done = cuinv.patch_torch(), torch.eye(2).half(), threading.Event()

        def work():
            while not done.is_set():
                a.inverse(), patch.calls

        thread = threading.Thread(target=work)
        thread.start()
        for _ in range(10):
            if not os.fork():
                os._exit(int(a.inverse().det()) + patch.calls["_linalg_det"])
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 2
        done.set()
        thread.join()
        print(patch.calls["_linalg_det"])
    """
    assert python(script, timeout=120) == "0\n0.03125\n"


@pytest.mark.parametrize("has_extension", [True, False])
def test_patching_and_undoing_while_threads_call(python, has_extension):
    script = f"""
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor
        if not {has_extension}:
            sys.modules["cuinv.backends.cpu._kernels"] = None
        import torch, cuinv
        done, busy = threading.Event(), threading.Semaphore(0)

        def work(n):
            a = torch.eye(n, requires_grad=True)
            while not done.is_set():
                loss = a.inverse().det() + torch.linalg.svdvals(a).sum() + a.logdet()
                assert torch.allclose(torch.autograd.grad(loss, a)[0], a, atol=1e-5)
                busy.release()

        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(work, n) for n in (2, 3, 70)]
            try:
                for _ in range(40):
                    with cuinv.patch_torch():
                        assert torch.eye(2).half().det() == 1
                        busy.acquire(timeout=1)
                    busy.acquire(timeout=1)
            finally:
                done.set()
        print([job.result() for job in jobs])
    """
    assert python(script, timeout=300) == "[None, None, None]\n"


def test_dormant_kernels_give_torchs_bits_derivatives_and_errors(monkeypatch):
    def outcome(call, dtype, autocast, is_tracked):
        a, b = (x.to(dtype).requires_grad_(is_tracked) for x in operands())
        try:
            with torch.autocast("cpu", torch.float16, enabled=autocast):
                results = as_tuple(call(a, b))
            if tracked := [x for x in results if x.requires_grad]:
                tracked[0].sum().backward()
        except RuntimeError as error:
            return type(error), str(error)
        tensors = [x for x in (*results, a.grad) if x is not None]
        return [(repr(x.tolist()), x.dtype, x.stride(), type(x.grad_fn)) for x in tensors]

    def outcomes():
        settings = calls, [torch.float32, torch.float16], [False, True], [False, True]
        return [outcome(*setting) for setting in itertools.product(*settings)]

    la = torch.linalg
    functions = [la.eigh, la.eigvalsh, la.svd, la.svdvals, la.qr, torch.logdet, torch.vmap(la.det)]
    functions += [partial(la.eigh, UPLO="U"), partial(la.svd, full_matrices=False)]
    calls = [call for _, call in CALLS] + [lambda a, b, f=f: f(a) for f in functions]
    calls += [partial(la.lstsq, driver="gelsd"), lambda a, b: torch.func.jvp(la.det, (a,), (a,))]
    end_a_patch(monkeypatch, among_threads=False)
    expected = outcomes()
    with cuinv.patch_torch():
        assert outcomes() != expected  # which also leaves recipes behind
    end_a_patch(monkeypatch, among_threads=True)
    before = TALLY.counts()
    assert (outcomes(), TALLY.counts()) == (expected, before)
    end_a_patch(monkeypatch, among_threads=False)
    assert "cuinv" not in torch._C._dispatch_dump("aten::_linalg_det")


@pytest.fixture
def without_a_symbol(monkeypatch):
    end_a_patch(monkeypatch, among_threads=False)  # so that the next patch registers anew
    entry = native._entry
    monkeypatch.setattr(
        native, "_entry", lambda name, key: entry(name, key) + support.symbol_address("no")
    )


@every_call
@pytest.mark.usefixtures("without_a_symbol")
def test_python_alone_takes_large_batches_and_half_precision(name, call):
    few, many = operands((2,)), operands((limits.FEWEST["cpu"],))
    expected = call(*few), call(*many)
    with cuinv.patch_torch() as patch:
        assert_same(call(*few), expected[0], rtol=0, atol=0)
        assert not patch.calls
        assert_same(call(*many), expected[1])
        call(*[x.half() for x in few])
    assert patch.calls == {name: 2}


@pytest.mark.gpu_torch
def test_a_gpu_leaves_small_batches_to_torch(patch):
    a = tensor((limits.FEWEST["cuda"],), 2, "float32").cuda()
    a[1:].inverse()
    assert not patch.calls
    a.inverse(), a[0].half().inverse()
    assert patch.calls == {"linalg_inv_ex": 2}


@pytest.mark.parametrize("module", ["backends.cpu._kernels", "bridges.torch.internals"])
def test_without_the_extension_or_torchs_private_api(python, module):
    script = f"""
        import sys
        sys.modules["cuinv.{module}"] = None
        import torch, cuinv
        with cuinv.patch_torch() as patch:
            a = torch.tensor([[1.0, 2], [2, 4]], dtype=torch.float16, requires_grad=True)
            a.det().backward()
            x = torch.linalg.solve(a.detach().triu().repeat(3, 1, 1), a.detach()[0])
            print(a.grad.tolist(), x[2].tolist(), torch.eye(2).inverse().stride(), *patch.calls)
    """
    expected = "[[4.0, -2.0], [-2.0, 1.0]] [0.0, 0.5] (1, 2) _linalg_solve_ex _linalg_det\n"
    assert python(script) == expected


def test_on_a_torch_whose_receiver_deletes_a_boxed_argument(python):
    """Before 2.13 the ABI had no function for that."""
    script = """
        import torch, cuinv
        from cuinv.bridges.torch.versions import support
        find, asked = support.symbol_address, []

        def without_it(symbol):
            if symbol == "torch_delete_stable_ivalue":
                asked.append(symbol)
                raise AttributeError(symbol)
            return find(symbol)

        support.symbol_address = without_it
        with cuinv.patch_torch():
            for _ in range(3):
                x = torch.linalg.lstsq(2 * torch.eye(2), torch.ones(2, 1), 1e-3, driver="gelsd")[0]
        print(len(asked), x.flatten().tolist())
    """
    assert python(script) == "1 [0.5, 0.5]\n"
