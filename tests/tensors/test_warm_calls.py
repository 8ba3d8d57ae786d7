"""A replayed call on tensors must notice all that is watching, and differentiate as any other."""

import itertools

import pytest
import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import cuinv
from cuinv import dispatch
from cuinv.bridges.torch.bridge import CALCULUS
from cuinv.ops.entrywise import ENTRYWISE, formula
from cuinv.options import (
    CONJUGATED,
    DOUBLED,
    HALF_DIAGONAL,
    HERMITIAN,
    LOWER,
    NEGATED,
    TRIANGLE,
    UNIT_DIAGONAL,
    UPPER,
)

FUNCTIONS = {
    "inv": lambda a, b: cuinv.inv(a),
    "safe_inv": lambda a, b: cuinv.safe_inv(a).rcond,
    "det": lambda a, b: cuinv.det(a),
    "slogdet": lambda a, b: cuinv.slogdet(a).logabsdet,
    "cholesky": lambda a, b: cuinv.cholesky(a @ a.mH),
    "lu_factor": lambda a, b: cuinv.lu_factor(a).LU,
    "solve": lambda a, b: cuinv.solve(a, b),
    "vectors": lambda a, b: cuinv.solve_ex(a, b[..., 0]).result,
    "on the right": lambda a, b: cuinv.solve(a, b.mT, left=False),
    "broadcast": lambda a, b: cuinv.solve(a, b[0]),
    "solve_triangular": lambda a, b: cuinv.solve_triangular(a, b, upper=True),
    "cholesky_solve": lambda a, b: cuinv.cholesky_solve(b, a),
    "matrix_power": lambda a, b: cuinv.matrix_power(a, -3),
}


def operands(dtype=torch.float64, device="cpu", seed=0):
    random = torch.Generator().manual_seed(seed)
    a, b = (torch.randn(2, 3, k, dtype=dtype, generator=random) for k in (3, 1))
    return (a + 4 * torch.eye(3)).to(device), b.to(device)


def warm(function, *args):
    return [function(*args) for _ in range(4)][-1]


def gradients(function, a, b):
    x = function(a, b)
    tracked = [operand for operand in (a, b) if operand.requires_grad]
    found = torch.autograd.grad(x, tracked, x.detach(), materialize_grads=True)
    return [x.detach(), *found]


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_keep_their_bits(name, dtype, device):
    first, second = ([x.requires_grad_() for x in operands(dtype, device, seed)] for seed in (0, 1))
    cold = gradients(FUNCTIONS[name], *second)
    warm(gradients, FUNCTIONS[name], *first)
    torch.testing.assert_close(gradients(FUNCTIONS[name], *second), cold, rtol=0, atol=0)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_and_second_derivatives_are_right(name):
    a, b = (x.requires_grad_() for x in operands())
    warm(gradients, FUNCTIONS[name], a, b)
    assert torch.autograd.gradcheck(FUNCTIONS[name], (a, b), fast_mode=True)
    assert torch.autograd.gradgradcheck(FUNCTIONS[name], (a, b), fast_mode=True)


@pytest.mark.parametrize("name", ["solve", "cholesky_solve"])
def test_which_operands_are_tracked_is_noticed(name):
    function, (a, b) = FUNCTIONS[name], operands()
    assert not warm(function, a, b).requires_grad
    x, ga, gb = warm(gradients, function, a.requires_grad_(), b.requires_grad_())
    torch.testing.assert_close(warm(gradients, function, a.detach(), b), [x, gb])
    torch.testing.assert_close(warm(gradients, function, a, b.detach()), [x, ga])
    with torch.no_grad():
        assert not function(a, b).requires_grad


def test_operands_that_share_memory_get_their_own_gradients():
    a = operands()[0].requires_grad_()
    b = a.detach().requires_grad_()
    found, expected = (warm(gradients, f, a, b) for f in (cuinv.solve, torch.linalg.solve))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
@pytest.mark.parametrize("shape", [(3, 3), (2, 7), (7, 3), (45, 45)], ids=str)
def test_the_entrywise_kernel_agrees_with_its_formula(dtype, shape):
    a = torch.randn(5, *shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
    triangles = [
        TRIANGLE | side | diagonal
        for side in (LOWER, UPPER)
        for diagonal in (0, UNIT_DIAGONAL, HALF_DIAGONAL)
    ]
    for kept, sign in itertools.product(
        [0, *[HERMITIAN] * (shape[0] == shape[1]), *triangles],
        [0, NEGATED, CONJUGATED, NEGATED | CONJUGATED, DOUBLED],
    ):
        found = CALCULUS.first(ENTRYWISE, a.mT, options=kept | sign)
        assert torch.equal(found, formula(CALCULUS, a.mT, kept | sign))
    a[:, 0, 2] = torch.nan
    assert torch.equal(CALCULUS.first(ENTRYWISE, a, options=TRIANGLE), a.tril())


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
def test_slogdets_kernel_agrees_with_its_formula(dtype):
    a = torch.cat([operands(dtype)[0], torch.zeros(2, 3, 3)]).requires_grad_()
    results = cuinv.slogdet(a)[not dtype.is_complex :]
    seeds = [torch.tensor([0.3, -2, 1, 0], dtype=x.dtype) for x in results]
    found, expected = (
        torch.autograd.grad(results, a, seeds, True, graph)[0] for graph in (False, True)
    )
    torch.testing.assert_close(found, expected, equal_nan=True)
    assert (found[2].isnan().all(), found[3].any()) == (True, False)


def test_a_saved_result_may_not_change_in_place():
    a = operands()[0].requires_grad_()
    warm(cuinv.det, a).mul_(2).sum().backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        warm(cuinv.inv, a).mul_(2).sum().backward()


@pytest.mark.parametrize("earlier_calls", range(3))
def test_a_checkpoint_may_be_recomputed_by_a_replay(earlier_calls):
    function, (a, b) = FUNCTIONS["cholesky_solve"], (x.requires_grad_() for x in operands())
    expected = gradients(function, a, b)
    dispatch.forget_plans()
    for _ in range(earlier_calls):
        function(a, b)
    found = gradients(lambda *args: checkpoint(function, *args, use_reentrant=False), a, b)
    torch.testing.assert_close(found, expected)


def test_results_are_ordinary_tensors():
    a, _ = operands()
    with torch.inference_mode():
        assert warm(cuinv.inv, a).is_inference()
    x = cuinv.inv(a)
    assert not x.is_inference()
    assert x.resize_(100).shape == (100,)


def test_out_counts_its_changes_and_may_not_be_an_inference_tensor():
    a, out = operands()[0], operands()[0]
    warm(lambda: cuinv.inv(a, out=out))
    before = out._version
    assert cuinv.inv(a, out=out)._version > before
    with torch.inference_mode():
        frozen = a.clone()
    with pytest.raises(RuntimeError, match="inference tensor"):
        cuinv.inv(a, out=frozen)


def test_inference_mode_overrules_grad_mode():
    a = operands()[0].requires_grad_()
    warm(cuinv.inv, a)
    with torch.inference_mode(), torch.enable_grad():
        assert not warm(cuinv.inv, a).requires_grad


def test_autocast_is_noticed(device):
    a = operands(torch.float32, device)[0].bfloat16()
    assert warm(cuinv.inv, a).dtype == torch.bfloat16
    with torch.autocast(device, torch.bfloat16):
        assert warm(cuinv.inv, a).dtype == torch.float32
    assert cuinv.inv(a).dtype == torch.bfloat16


def test_lazy_tensors_are_noticed():
    a = operands(torch.complex128)[0]
    for plain, lazy in (a, a.conj()), (a.imag, a.conj().imag):
        warm(cuinv.inv, plain)
        torch.testing.assert_close(warm(cuinv.inv, lazy), torch.linalg.inv(lazy))


def test_tensors_without_plain_memory_are_noticed():
    a, _ = operands()
    warm(cuinv.inv_ex, a)
    assert warm(cuinv.inv_ex, a.to("meta")).inverse.is_meta
    zeros = torch._efficientzerotensor((3, 3, 3), dtype=a.dtype)[1:]
    assert warm(cuinv.inv_ex, zeros).info.tolist() == [1, 1]
    with pytest.raises(cuinv.DTypeError, match="must be dense"):
        cuinv.inv_ex(a.to_sparse())


@pytest.mark.parametrize("kind", [TorchDispatchMode, TorchFunctionMode])
def test_a_mode_sees_the_op(kind):
    seen = []

    def watch(self, function, types, args=(), kwargs=None):
        seen.append(str(function))
        return function(*args, **kwargs or {})

    hook = "__torch_dispatch__" if kind is TorchDispatchMode else "__torch_function__"
    warm(cuinv.det, a := operands()[0])
    with type("Watcher", (kind,), {hook: watch})():
        warm(cuinv.det, a)
    assert seen.count("cuinv.det.default") == 4


def test_a_subclass_is_kept():
    kind = type("Subclass", (torch.Tensor,), {})
    warm(cuinv.inv, a := operands()[0])
    assert type(warm(cuinv.inv, a.as_subclass(kind))) is kind


def test_transforms_are_noticed():
    a, _ = operands()
    warm(cuinv.det, a[0]), warm(cuinv.det, a[0].clone().requires_grad_())
    torch.testing.assert_close(warm(torch.vmap(cuinv.det), a), torch.linalg.det(a))
    expected = torch.func.grad(torch.linalg.det)(a[0])
    torch.testing.assert_close(warm(torch.func.grad(cuinv.det), a[0]), expected)
    with forward_ad.dual_level():
        x = warm(cuinv.det, forward_ad.make_dual(a[0].clone(), a[1]))
        torch.testing.assert_close(forward_ad.unpack_dual(x).tangent, (expected * a[1]).sum())


@pytest.mark.parametrize("function", [cuinv.det, lambda a: cuinv.det(a)])
def test_a_compiled_graph_holds_the_op(function):
    graphs = []
    warm(cuinv.det, a := operands()[0])
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    torch.testing.assert_close(warm(compiled, a), torch.linalg.det(a))
    assert ["cuinv.det" in graph.code for graph in graphs] == [True]
