"""Tensors: no copies, lazy bits, and derivatives."""

import numpy as np
import pytest
import torch

import cuinv
from support.matrices import assert_inverse, gaussian, well_conditioned

# torch's forward mode scripts some decompositions as it starts, and warns about that itself.
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")


def tensor(batch, n, dtype="float64", device="cpu"):
    return torch.tensor(well_conditioned(batch, n, dtype)).to(device)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_the_kernel_gets_torchs_own_memory(device, launches, requires_grad):
    a = tensor((5,), 3, device=device).requires_grad_(requires_grad)[1::2].mT
    x, info = cuinv.inv_ex(a)
    assert launches[0].addresses == [a.data_ptr(), x.data_ptr(), info.data_ptr()]
    assert x.is_contiguous()
    assert x.untyped_storage().resizable()  # so it is from torch's allocator, not borrowed


def test_conjugate_and_negative_bits(device):
    z = tensor((4,), 3, "complex128", device)
    for lazy in z.conj(), z.mH, (1j * z).conj().imag:
        assert lazy.is_conj() or lazy.is_neg()
        assert_inverse(cuinv.inv(lazy).numpy(force=True), lazy.numpy(force=True))


def test_meta_tensors():
    a = torch.empty(7, 3, 3, device="meta", requires_grad=True)
    x, info = cuinv.inv_ex(a)
    x.sum().backward()
    assert (x.shape, a.grad.shape, info.shape, info.dtype) == (a.shape, a.shape, (7,), torch.int32)


def test_subclasses_are_kept_but_parameters_are_not():
    class Tagged(torch.Tensor):
        pass

    assert {type(x) for x in cuinv.inv_ex(torch.eye(2).as_subclass(Tagged))} == {Tagged}
    assert type(cuinv.inv(torch.nn.Parameter(torch.eye(2)))) is torch.Tensor


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("function", [cuinv.inv, lambda a: cuinv.inv_ex(a).inverse])
def test_derivatives_agree_with_finite_differences(device, function, dtype):
    a = tensor((2,), 2, dtype, device).requires_grad_()
    fast = device == "cuda"
    assert torch.autograd.gradcheck(function, a, check_forward_ad=True, fast_mode=fast)
    assert torch.autograd.gradgradcheck(function, a, fast_mode=fast)


def test_a_failed_matrix_passes_back_zero(device):
    scale = torch.tensor(1.0, device=device, requires_grad=True)
    x, info = cuinv.inv_ex(scale * torch.stack([torch.eye(2), torch.ones(2, 2)]).to(device))
    assert not info.requires_grad
    (x**2).sum().backward()  # the failed matrix's incoming gradient is NaN
    assert scale.grad.item() == -4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_gradient_is_rounded_once(device, dtype):
    a = tensor((8,), 3, device=device).to(dtype).requires_grad_()
    g = torch.tensor(gaussian((8, 3, 3))).to(device, dtype)
    wide = a.detach().float().requires_grad_()
    cuinv.inv(a).backward(g)
    cuinv.inv(wide).backward(g.float())
    assert torch.equal(a.grad, wide.grad.to(dtype))


def test_backward_inside_autocast_stays_in_single_precision(device):
    a = tensor((8,), 3, "float32", device).requires_grad_()
    g = torch.tensor(gaussian((8, 3, 3), "float32")).to(device)
    with torch.autocast(device, torch.bfloat16):
        (inside,) = torch.autograd.grad(cuinv.inv(a), a, g)
    assert torch.equal(inside, torch.autograd.grad(cuinv.inv(a), a, g)[0])


def test_vmap_and_nested_transforms():
    a = tensor((5,), 3)
    assert_inverse(torch.vmap(cuinv.inv, in_dims=2)(a.permute(1, 2, 0)).numpy(), a.numpy())
    for outer in torch.func.jacfwd, torch.func.jacrev:
        ours, theirs = (outer(torch.func.jacfwd(f))(a[0]) for f in (cuinv.inv, torch.linalg.inv))
        torch.testing.assert_close(ours, theirs)


def test_compile_has_no_graph_break_and_still_raises():
    compiled = torch.compile(lambda a: cuinv.inv(a).sum(), backend="aot_eager", fullgraph=True)
    a = tensor((4,), 3).requires_grad_()
    ours, theirs = (torch.autograd.grad(y, a) for y in (compiled(a), torch.linalg.inv(a).sum()))
    torch.testing.assert_close(ours, theirs)
    with pytest.raises(torch.linalg.LinAlgError):
        compiled(torch.zeros_like(a, requires_grad=True))


def test_compile_keeps_a_check_whose_result_is_unused():
    def validate(a):
        cuinv.inv(a)
        return a + 1

    with pytest.raises(torch.linalg.LinAlgError):
        torch.compile(validate, backend="aot_eager", fullgraph=True)(torch.zeros(2, 2))


def test_inference_mode():
    with torch.inference_mode():
        a = tensor((2,), 3)
        assert cuinv.inv(a).is_inference()
    assert np.array_equal(cuinv.inv(a), cuinv.inv(a.numpy()))
