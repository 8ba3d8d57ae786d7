"""patch_torch: unmodified torch code runs on cuinv, and cannot tell."""

import gc
import threading

import pytest
import torch
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.distributions import MultivariateNormal
from torch.linalg import inv as imported_earlier

import cuinv
from cuinv.integrations import limits
from support.aten import CALLS, as_tuple, assert_same, every_call, operands, positive
from support.tensors import tensor


@pytest.fixture(autouse=True)
def small_batches_on_a_gpu_too(monkeypatch):
    monkeypatch.setitem(limits.FEWEST, "cuda", 0)


@pytest.fixture
def patch():
    with cuinv.patch_torch() as handle:
        yield handle


@every_call
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("layout", [lambda a: a, lambda a: a.mT], ids=["rows", "columns"])
def test_every_output_has_torchs_values_and_strides(device, name, call, dtype, layout):
    shapes = [((2,), 3), ((), 3), ((0,), 3), ((2,), 0)]
    shapes += [((2, 1), 1), ((), 13), ((), 32), ((5,), 24), ((3, 11), 5)] * (device == "cpu")
    for batch, n in shapes:
        a, b = operands(batch, n, dtype, device)
        expected, repeats = call(layout(a), b), 2 if device == "cpu" else 1  # the second is native
        with cuinv.patch_torch() as patch:
            for _ in range(repeats):
                assert_same(call(layout(a), b), expected)
        assert patch.calls == {name: repeats}


@every_call
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_the_derivatives_hold(patch, name, call, dtype):
    def function(a, b):
        return as_tuple(call(a, b))[: 2 if name == "_linalg_slogdet" else 1]

    for layout in torch.clone, lambda a: a.mT.clone():
        a, b = operands((), 2, dtype)
        inputs = layout(a).requires_grad_(), b.requires_grad_()
        # Torch's tangent of cholesky_inverse is wrong without the patch too.
        assert gradcheck(function, inputs, check_forward_ad=name != "cholesky_inverse")
        assert gradgradcheck(function, inputs, fast_mode=True)
    assert patch.calls[name]


@every_call
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("n", [3, 40])
def test_half_precision_forward_and_backward(device, name, call, autocast, n):
    def run(dtype):
        inputs = [x.half().to(dtype).requires_grad_() for x in operands(n=n, device=device)]
        with torch.autocast(device, torch.float16, enabled=autocast and dtype == torch.float16):
            result = as_tuple(call(*inputs))[name == "_linalg_slogdet"]
        return result, grad(result, inputs[0], torch.ones_like(result))[0]

    expected = run(torch.float64)
    with cuinv.patch_torch() as patch, cuinv.precision.policy(half="error"):
        found = run(torch.float16)
    assert found[0].dtype == (torch.float32 if autocast else torch.float16)
    assert patch.calls[name] or (autocast and n > limits.LARGEST[name][device])
    for ours, exact in zip(found, expected, strict=True):
        assert (ours - exact).abs().max() < 0.01 * max(exact.abs().max(), 0.3)


@pytest.mark.parametrize("layout", [torch.clone, lambda a: a.mT.contiguous().mT])
def test_dets_gradient_is_accurate_near_a_singular_matrix(patch, device, layout):
    a = torch.tensor([[1, 2, 3], [4, 5, 6], [7, 8, 9.00001]], device=device)
    a = layout(a).requires_grad_()
    torch.testing.assert_close(grad(a.det(), a), grad(cuinv.det(a), a), rtol=1e-4, atol=0)


def test_a_graph_break_compiles_none_of_cuinv(patch):
    def function(a):
        for _ in range(2):
            if a.sum() > 0:
                a = torch.linalg.inv(a)
        return a

    graphs = []
    with cuinv.backend("cublas"):  # which is not for torch's calls
        torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph)(
            torch.eye(2)
        )
    assert (graphs, patch.calls) == ([], {"linalg_inv_ex": 2})


SINGULAR = torch.stack([torch.eye(3), torch.tensor([[1.0, 2, 0], [2, 4, 0], [0, 0, 0]])])


@pytest.mark.parametrize(
    "call",
    [
        lambda a: a.inverse(),
        lambda a: a[1].inverse(),
        lambda a: torch.linalg.inv_ex(a, check_errors=True),
        lambda a: torch.linalg.solve(a, a),
        lambda a: torch.linalg.solve_ex(a[1], a, check_errors=True),
        lambda a: torch.linalg.cholesky(a),
        lambda a: torch.linalg.cholesky_ex(a, check_errors=True),
        lambda a: torch.cholesky_inverse(a),
        lambda a: torch.cholesky_inverse(a[1]),
        lambda a: torch.linalg.lu_factor(a),
        lambda a: torch.linalg.lu_factor_ex(a, check_errors=True),
        lambda a: torch.linalg.lu_factor(a, pivot=False),
        lambda a: torch.linalg.lu_solve(a, torch.ones(3, dtype=torch.int32), a),
        lambda a: torch.cholesky_inverse(torch.zeros(300, 300)),
        lambda a: torch.linalg.inv_ex(torch.zeros(600, 600), check_errors=True),
        lambda a: a.long().inverse(),
        lambda a: a[..., :2].det(),
        lambda a: a[0, 0].inverse(),
        lambda a: torch.linalg.solve(a, a.double()),
        lambda a: torch.linalg.solve(a, a.half()),
        lambda a: torch.linalg.solve(a, a[:, :2]),
        lambda a: torch.linalg.solve(a, a[0, 0], left=False),
        lambda a: torch.linalg.lu_solve(a, torch.full((2, 3), 4, dtype=torch.int32), a),
        lambda a: torch.linalg.lu_solve(a, torch.ones(2, 3, dtype=torch.int64), a),
        lambda a: torch.cholesky_solve(a.repeat(2, 1, 1), a),
        lambda a: torch.linalg.solve_triangular(a, a[0, 0], upper=True),
    ],
)
def test_errors_are_torchs(call, capfd):
    with pytest.raises(RuntimeError) as expected:
        call(SINGULAR)
    for _ in range(2):  # the second is native
        with cuinv.patch_torch(), pytest.raises(RuntimeError) as found:
            call(SINGULAR)
        assert (found.type, str(found.value)) == (expected.type, str(expected.value))
    assert capfd.readouterr() == ("", "")


def test_it_reaches_methods_earlier_imports_backward_and_other_threads(patch):
    a = tensor((2,), 3).requires_grad_()
    thread = threading.Thread(target=imported_earlier, args=(a,))
    thread.start()
    thread.join()
    torch.linalg.solve(a.inverse(), a).sum().backward()
    assert patch.calls == {"linalg_inv_ex": 2, "_linalg_solve_ex": 1, "linalg_lu_solve": 1}


@every_call
def test_large_matrices_stay_with_torch(name, call):
    largest = limits.LARGEST[name]["cpu"]
    for n in largest, largest + 1:
        a, b = operands((8,), n)
        expected = as_tuple(call(a, b))[0]
        with cuinv.patch_torch() as patch:
            torch.testing.assert_close(as_tuple(call(a, b))[0], expected)
        assert patch.calls == ({name: 1} if n == largest else {})


def test_the_batch_does_not_decide_who_takes_a_matrix(patch):
    a = positive(tensor((8,), 32))
    assert torch.equal(torch.linalg.cholesky(a[0]), torch.linalg.cholesky(a)[0])
    assert patch.calls == {"linalg_cholesky_ex": 2}


def test_patches_nest_and_leave_no_trace(python):
    script = """
        import contextlib, gc, io, sys, torch, cuinv
        def state():
            names = "linalg_inv_ex", "_linalg_det", "cholesky_solve", "logdet"
            names += "_linalg_eigh", "linalg_svd", "linalg_qr", "linalg_lstsq"
            tables = [torch._C._dispatch_dump_table(f"aten::{name}") for name in names]
            return tables, torch.compiler.config.cache_key_tag, torch.is_warn_always_enabled()
        gc.disable()
        torch.set_warn_always(True)
        before, a = state(), torch.eye(2)
        outer, inner = cuinv.patch_torch(), cuinv.patch_torch()
        a.inverse()
        outer.undo()
        outer.undo()
        a.half().inverse()
        with inner:
            assert state() != before
        a.inverse()
        print(outer.calls.total(), inner.calls.total(), state() == before)
        assert "torch._dynamo" not in sys.modules  # which takes seconds to import
    """
    quietly = (
        f"import os, warnings; os.dup2(1, 2); warnings.simplefilter('error')\nif True:{script}"
    )
    assert python(quietly) == "1 2 True\n"


def test_a_forgotten_handle_keeps_the_patch():
    undo = cuinv.patch_torch().undo
    gc.collect()
    assert torch.eye(2).half().det() == 1
    undo()
    with pytest.raises(RuntimeError, match="Half"):
        torch.eye(2).half().det()


def test_multivariate_normal(device):
    def run(dtype):
        root = tensor((4,), 3).to(device, dtype).requires_grad_()
        mean = root.new_zeros(3)
        normals = [
            MultivariateNormal(mean, **{kind: positive(root)}, validate_args=False)
            for kind in ("covariance_matrix", "precision_matrix")
        ]
        total = sum(n.log_prob(mean + 1) + n.precision_matrix.sum((-2, -1)) for n in normals)
        return total.double(), grad(total.sum(), root)[0].double()

    expected = run(torch.float64)
    with cuinv.patch_torch() as patch:
        torch.testing.assert_close(run(torch.float64), expected)
        torch.testing.assert_close(run(torch.float16), expected, rtol=0, atol=0.02)
    assert set(patch.calls) == {"linalg_cholesky_ex", "linalg_solve_triangular", "cholesky_inverse"}


def test_matrix_power(device):
    a = tensor((4,), 3).to(device)
    expected = torch.linalg.matrix_power(a, -3)
    with cuinv.patch_torch() as patch:
        torch.testing.assert_close(torch.linalg.matrix_power(a, -3), expected)
    assert patch.calls == {"linalg_inv_ex": 1}


def test_kornia(device):
    invert_affine_transform = pytest.importorskip("kornia.geometry").invert_affine_transform
    a = tensor((5,), 3).to(device)
    a[:, :2, :2] = tensor((5,), 2).to(device)
    expected = invert_affine_transform(a[:, :2])
    with cuinv.patch_torch() as patch:
        torch.testing.assert_close(invert_affine_transform(a[:, :2]), expected)
    assert patch.calls == {"linalg_inv_ex": 1}


def test_under_torchs_transforms(patch):
    def curvature(linalg):
        def function(a):
            return linalg.solve(a, linalg.inv(a)).sum() + linalg.slogdet(a)[1]

        return torch.func.vmap(torch.func.hessian(function))(tensor((2,), 3))

    torch.testing.assert_close(curvature(torch.linalg), curvature(cuinv))
    assert patch.calls


def test_compiled_code_finds_the_strides_that_it_asserts(patch):
    def function(a, b):
        return tuple(as_tuple(call(a, b))[0] for _, call in CALLS)

    a, b = operands()
    compiled = torch.compile(function, fullgraph=True)(a, b)
    assert set(patch.calls) == {name for name, _ in CALLS}
    torch.testing.assert_close(compiled, function(a, b))


def test_half_precision_compiles_unless_torch_refuses_to_trace_it(patch):
    refused = "linalg_inv_ex", "_linalg_slogdet"

    def function(a, b):
        return [as_tuple(call(a, b))[0] for name, call in CALLS if name not in refused]

    a, b = (x.half() for x in operands())
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)(a, b)
    torch.testing.assert_close(compiled, function(a, b))
    with torch.autocast("cpu"):
        assert torch.compile(torch.logdet, backend="aot_eager")(positive(a)).dtype == torch.float32


def test_what_it_does_not_cover(patch):
    half = torch.eye(2).half()
    with pytest.raises(RuntimeError, match="Low precision"):
        torch.vmap(torch.logdet)(half[None])
    for function in torch.linalg.inv, torch.slogdet, torch.logdet:
        with pytest.raises(RuntimeError, match="Low precision"):
            torch.compile(function, backend="aot_eager", fullgraph=True)(half)
    assert torch.linalg.inv(2 * torch.eye(1), out=torch.empty(1, 1)) == 0.5
    assert not patch.calls
