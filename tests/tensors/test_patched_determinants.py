"""Under patch_torch, torch's determinants and their derivatives are cuinv's own."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from torch.autograd import grad
from torch.func import jacfwd, jacrev, jvp, vmap
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import cuinv
from cuinv.integrations import limits
from support.tensors import noise_like, tensor

EQUAL_ROWS = [[3.0, 1, 2], [1, 4, 1], [3, 1, 2]]
COFACTORS = [[7.0, 1, -11], [0, 0, 0], [-7, -1, 11]]
every_function = pytest.mark.parametrize("name", ["det", "slogdet", "logdet"])


@pytest.fixture(autouse=True)
def patch(monkeypatch):
    monkeypatch.setitem(limits.FEWEST, "cuda", 0)
    with cuinv.patch_torch() as handle:
        yield handle


def by_columns(a):
    return a.mT.contiguous().mT


def of_every_rank(dtype=torch.float64, device="cpu"):
    """No determinant is negative, where torch's logdet has a gradient of zero by design."""
    regular, rank_one = [[4.0, 1, 2], [1, 5, 1], [3, 1, 6]], [[1.0, 2, 3], [2, 4, 6], [4, 8, 12]]
    a = torch.tensor([regular, EQUAL_ROWS, rank_one, [[0.0] * 3] * 3], dtype=torch.float64)
    return (a * torch.tensor([1, 1j, 1 + 1j]) if dtype.is_complex else a).to(device, dtype)


def as_one(library, name):
    """The function, with the two results of slogdet stacked."""

    def function(a):
        found = getattr(library, name)(a)
        return torch.stack([found[0], found[1].to(a.dtype)], -1) if name == "slogdet" else found

    return function


@pytest.mark.parametrize("layout", [torch.clone, by_columns])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_the_gradient_at_a_singular_matrix_is_its_cofactors(device, layout, dtype):
    a = layout(torch.tensor(EQUAL_ROWS).to(device, dtype)).requires_grad_()
    assert_close(grad(a.det(), a)[0], torch.tensor(COFACTORS).to(a))


@pytest.mark.parametrize("layout", [torch.clone, by_columns])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_matrix_that_inv_refuses_has_no_determinant(layout, mode):
    a = tensor((200,), 4, "float32")
    a[:, 3] = a[:, 0]
    a = layout(a).requires_grad_()
    with mode():
        assert torch.linalg.inv_ex(a).info.all()
        assert not a.det().any()
        assert not a.slogdet().sign.any()
        assert a.logdet().isneginf().all()


@every_function
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128, torch.float16, torch.bfloat16])
def test_values_and_first_derivatives(device, name, dtype):
    def run(function):
        a = of_every_rank(dtype, device).requires_grad_()
        y = function(a)
        _, tangent = jvp(function, (a.detach(),), (noise_like(a),))
        return y, grad(y, a, noise_like(y)), tangent

    assert_close(run(as_one(torch, name)), run(as_one(cuinv, name)), equal_nan=True)


@every_function
@pytest.mark.parametrize("outer", [jacfwd, jacrev])
@pytest.mark.parametrize("inner", [jacfwd, jacrev])
@pytest.mark.parametrize("is_complex", [False, True])
def test_second_derivatives(name, outer, inner, is_complex):
    def curvature(function):
        if not is_complex:
            return vmap(outer(inner(function)))(a)
        in_parts = outer(inner(lambda m: torch.view_as_real(function(torch.view_as_complex(m)))))
        return vmap(in_parts)(torch.view_as_real(a))

    a = of_every_rank(torch.complex128 if is_complex else torch.float64)
    a = a if name == "det" else a[:1]  # a logarithm has none at a singular matrix
    assert_close(curvature(as_one(torch, name)), curvature(as_one(cuinv, name)))


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", [torch.float16, torch.complex32])
def test_half_derivatives_are_computed_in_single(dtype):
    """The determinant underflows, and its derivatives do not."""
    a = (torch.eye(3) / 1024).to(dtype).requires_grad_()
    det = a.det()
    (first,) = grad(det, a, torch.ones(()).to(dtype), create_graph=True)
    (second,) = grad(first, a, torch.eye(3).to(dtype))
    found = [x.detach().to(torch.complex64) for x in (det, first, second)]
    eye = torch.eye(3, dtype=torch.complex64)
    assert_close(found, [0 * eye[0, 0], eye / 2**20, eye / 512], rtol=0, atol=0)


@every_function
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_an_unused_singular_matrix_poisons_nothing(name, dtype):
    a = of_every_rank(dtype).requires_grad_()
    (found,) = grad(as_one(torch, name)(a)[0].real.sum(), a)
    assert found[0].any()
    assert not found[1:].any()


def test_a_gradient_taken_outside_vmap():
    a = torch.tensor([EQUAL_ROWS], requires_grad=True)
    assert_close(grad(vmap(torch.det)(a), a)[0][0], torch.tensor(COFACTORS))


def test_logdet_of_a_negative_determinant_is_nan():
    assert (-torch.eye(3)).logdet().isnan()


def test_half_logdet_gives_single_under_autocast(device):
    with torch.autocast(device, torch.float16):
        found = (2 * torch.eye(2, device=device)).half().logdet()
    assert_close(found.cpu(), torch.tensor(4.0).log())


@every_function
def test_compiled_code(patch, name):
    def run(function):
        a = of_every_rank().requires_grad_()
        y = function(a)
        return y, grad(y, a, noise_like(y))

    torch.compiler.reset()
    compiled = torch.compile(as_one(torch, name), backend="aot_eager", fullgraph=True, dynamic=True)
    for _ in range(2):
        assert_close(run(compiled), run(as_one(cuinv, name)), equal_nan=True)
    assert patch.calls == {"_linalg_det" if name == "det" else "_linalg_slogdet": 2}


@pytest.mark.filterwarnings("ignore:`torch._prims_common.check` is deprecated")  # within Inductor
def test_patched_and_plain_code_do_not_share_the_compilers_cache(patch):
    def compiled_gradient():
        torch.compiler.reset()
        a = torch.tensor([[1.0, 2], [2, 4]], requires_grad=True)
        return grad(torch.compile(lambda a: a.det(), fullgraph=True)(a), a)[0].tolist()

    patch.undo()
    plain = compiled_gradient()
    with cuinv.patch_torch(), ThreadPoolExecutor(1) as other:
        assert other.submit(compiled_gradient).result() == [[4, -2], [-2, 1]] != plain
    assert compiled_gradient() == plain


@every_function
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("patched_first", [True, False])
def test_a_checkpoint_recomputed_on_the_other_side_of_a_patch(patch, name, dtype, patched_first):
    def loss(a):
        return as_one(torch, name)(a).real.square().sum() + a.exp().real.sum()

    patch.undo()
    a = of_every_rank(dtype)[0].requires_grad_()
    with cuinv.patch_torch() if patched_first else nullcontext():
        y = checkpoint(loss, a, use_reentrant=False)
    with nullcontext() if patched_first else cuinv.patch_torch():
        (found,) = grad(y, a)
    assert_close(found, grad(loss(a), a)[0])


@every_function
def test_export_with_a_dynamic_size(name):
    class Model(torch.nn.Module):
        forward = staticmethod(as_one(torch, name))

    n = torch.export.Dim("n", min=2, max=64)
    program = torch.export.export(Model(), (torch.eye(4),), dynamic_shapes=[(n, n)])
    a = 1.5 * torch.eye(40)
    assert_close(program.run_decompositions().module()(a), Model()(a))


def test_the_compilers_tag_ends_with_the_patch(patch):
    with torch.compiler.config.patch(cache_key_tag="mine"):
        pass
    patch.undo()
    assert torch.compiler.config.cache_key_tag == ""
