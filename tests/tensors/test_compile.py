"""torch.compile, torch.export, and the ops that they see."""

import pytest
import torch
from torch.func import grad, hessian, jacfwd, vmap

import cuinv
from support.matrices import FULL
from support.tensors import HALVES, noise_like, tensor


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


def traced(function, **options):
    return torch.compile(function, backend="aot_eager", fullgraph=True, **options)


def value_and_gradient(function, a):
    a = a.detach().requires_grad_()
    y = function(a)
    return y, torch.autograd.grad(y, a, noise_like(y))[0]


@pytest.mark.parametrize("n", [3, 33])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_there_is_no_graph_break(device, n, dtype):
    def function(a):
        return cuinv.inv(a.mH) + cuinv.inv_ex(a).inverse

    a = tensor((2,), n, dtype, device)
    found = value_and_gradient(traced(function), a)
    torch.testing.assert_close(found, value_and_gradient(function, a))


def test_inductor_is_right_and_still_raises():
    def function(a):
        cuinv.inv(a[0])  # only to check it
        return cuinv.inv(2 * a[1:].mT).sin()

    compiled, a = torch.compile(function, fullgraph=True), tensor((4,), 3, "float32")
    torch.testing.assert_close(value_and_gradient(compiled, a), value_and_gradient(function, a))
    for item in 0, 2:
        singular = a.index_fill(0, torch.tensor(item), 0)
        with pytest.raises(torch.linalg.LinAlgError, match="singular"):
            value_and_gradient(compiled, singular)


def test_one_graph_serves_every_batch():
    compiled = traced(lambda a: cuinv.inv(a).sin(), dynamic=True)
    value_and_gradient(compiled, tensor((4,), 3))
    with torch.compiler.set_stance("fail_on_recompile"):
        a = tensor((9,), 3)
        expected = value_and_gradient(lambda a: a.inverse().sin(), a)
        torch.testing.assert_close(value_and_gradient(compiled, a), expected)


@pytest.mark.parametrize("transform", [grad, jacfwd, hessian, lambda f: vmap(grad(f))])
def test_transforms_compile(transform):
    ours, theirs = (transform(lambda a, f=f: f(a).sin().sum()) for f in (cuinv.inv, torch.inverse))
    a = tensor((2,), 2)
    torch.testing.assert_close(traced(ours)(a), theirs(a))


@pytest.mark.parametrize("dtype", HALVES if FULL else HALVES[:1])
def test_a_compiled_function_follows_a_change_of_policy(device, dtype):
    compiled, a = traced(lambda a: cuinv.inv(a)), tensor((2,), 3, device=device).to(dtype)
    for _ in range(2):
        assert compiled(a).dtype == dtype
        with cuinv.precision.policy(half="float32"):
            assert torch.equal(compiled(a), cuinv.inv(a.float()))
        with torch.autocast(device, dtype):
            assert compiled(a).dtype == torch.float32
        with cuinv.precision.policy(half="error"), pytest.raises(RuntimeError, match="refuses"):
            compiled(a)


def test_a_policy_can_be_set_inside_a_compiled_function():
    def function(a):
        with cuinv.precision.policy(half="float32"):
            wide = cuinv.inv(a)
        return wide, cuinv.inv(a)

    a = tensor((2,), 3).half()
    assert [x.dtype for x in traced(function)(a)] == [torch.float32, torch.float16]
    assert cuinv.inv(a).dtype == torch.float16


def test_a_policy_can_decorate_a_compiled_method():
    class Model(torch.nn.Module):
        @cuinv.precision.policy(half="float32")
        def forward(self, a):
            return cuinv.inv(a)

    assert traced(Model())(tensor((2,), 3).half()).dtype == torch.float32


def test_out_with_a_dynamic_batch():
    a = tensor((5,), 3)
    out = torch.empty_like(a)
    traced(lambda a, out: cuinv.inv(a, out=out), dynamic=True)(a, out)
    assert torch.equal(out, cuinv.inv(a))


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch's own, as it traces
def test_compiled_autograd_takes_an_eager_forward():
    a = tensor((2,), 3).requires_grad_()
    loss = cuinv.inv(a).sum()
    with torch._dynamo.compiled_autograd._enable(
        torch.compile(backend="aot_eager", fullgraph=True)
    ):
        loss.backward()
    torch.testing.assert_close(a.grad, torch.autograd.grad(a.inverse().sum(), a)[0])


def test_a_compiled_function_follows_a_change_of_backend(launches):
    compiled, a = traced(lambda a: cuinv.inv(a)), tensor((2,), 3)
    compiled(a)
    with cuinv.backend("lapack"):
        compiled(a)
    assert [launch.backend for launch in launches] == ["kernel", "lapack"]


@pytest.mark.parametrize("n", [3, 33])
def test_a_compiled_backward_stays_in_single_precision(n):
    a = tensor((2,), n, "float32")
    with torch.autocast("cpu", torch.bfloat16):
        inside = value_and_gradient(traced(lambda a: cuinv.inv(a)), a)
    torch.testing.assert_close(inside, value_and_gradient(cuinv.inv, a), rtol=0, atol=0)


def test_the_first_call_can_be_a_compiled_one(python):
    script = """
        import torch, cuinv
        f = torch.compile(lambda a: cuinv.inv(a), backend="aot_eager", fullgraph=True)
        print(f(4 * torch.eye(1)).item())
    """
    assert python(script) == "0.25\n"


def test_tracing_wakes_no_lazy_module(python):
    """CuPy has such modules, and torch.compile fails if a walk through `sys.modules` wakes one."""
    script = """
        import sys, types, torch, cuinv

        class Lazy(types.ModuleType):
            def __getattribute__(self, name):
                sys.modules[f"woken_{len(sys.modules)}"] = sys
                return super().__getattribute__(name)

        def f(a):
            return cuinv.inv(a) * cuinv.norm(a) * cuinv.cond(a, 1)

        torch.compile(torch.neg, backend="eager")(torch.eye(1))
        sys.modules["lazy"] = Lazy("lazy")
        import dask.array
        print(torch.compile(f, backend="eager", fullgraph=True)(4 * torch.eye(1)).item())
    """
    assert python(script) == "1.0\n"


class Inverter(torch.nn.Module):
    def forward(self, a):
        return cuinv.inv(a)


@pytest.mark.parametrize("strict", [False, True])
class TestExport:
    @pytest.fixture
    def program(self, strict):
        shapes = [{0: torch.export.Dim("batch")}]
        example = (tensor((4,), 3),)
        return torch.export.export(Inverter(), example, dynamic_shapes=shapes, strict=strict)

    def test_it_takes_any_batch_is_differentiable_and_raises(self, program):
        a = tensor((7,), 3)
        for module in program.module(), program.run_decompositions().module():
            expected = value_and_gradient(torch.inverse, a)
            torch.testing.assert_close(value_and_gradient(module, a), expected)
            with pytest.raises(cuinv.LinAlgError):
                module(0 * a)

    def test_it_has_forward_derivatives(self, program):
        a = tensor((2,), 3).requires_grad_()
        assert torch.autograd.gradcheck(program.module(), a, check_forward_ad=True)

    @pytest.mark.torch_internals
    def test_it_can_be_transformed(self, program):
        a = tensor((2,), 3)
        torch.testing.assert_close(jacfwd(program.module())(a), jacfwd(torch.inverse)(a))

    def test_another_process_loads_it(self, program, python, tmp_path):
        torch.export.save(program, tmp_path / "inverter.pt2")
        script = """
            import torch, cuinv.torch
            module = torch.export.load("inverter.pt2").module()
            print(module(4 * torch.eye(3).double().repeat(2, 1, 1)).sum().item())
        """
        assert python(script) == "1.5\n"


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # torch 2.14 warns for any op
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64, torch.complex64])
def test_opcheck(dtype):
    a = tensor((2,), 3).to(dtype).mT.requires_grad_()
    with cuinv.precision.policy(half="float32"):
        x, info = cuinv.inv_ex(a.detach())
    x.requires_grad_()
    ops = torch.ops.cuinv
    for op, operands, check in [
        (ops.inv.default, [a], False),
        (ops.inv.checked, [a], True),
        (ops.inv_backward.default, [x, a, info], False),
        (ops.matmul.default, [x, x.detach().mT.requires_grad_()], False),
    ]:
        report = torch.library.opcheck(op, (*operands, "inv", check, False, None, 0, []))
        assert set(report.values()) == {"SUCCESS"}
