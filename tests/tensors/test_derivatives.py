"""Autograd in both modes and to higher orders, on the fused kernels and above them."""

import pytest
import torch
from torch.autograd import forward_ad, grad, gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import cuinv
from support.tensors import HALVES, noise_like, tensor

FUSED_AND_NOT = pytest.mark.parametrize("n", [3, 33])


def inv_ex(a):
    return cuinv.inv_ex(a).inverse


def tangent(function, a, direction):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(a, direction))).tangent


def derivatives(function, a):
    """First and second, in both modes."""
    a, g, v = a.detach().requires_grad_(), noise_like(a, 1), noise_like(a, 2)

    def gradient(a):
        x = function(a)
        return grad(x, a, g.to(x.dtype), create_graph=True)[0]

    forward = tangent(function, a, v)
    return (
        gradient(a),
        forward,
        grad(gradient(a), a, v)[0],
        tangent(gradient, a, v),
        grad(forward, a, g.to(forward.dtype))[0],
    )


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("function", [cuinv.inv, inv_ex])
def test_they_agree_with_finite_differences(device, function, dtype):
    a, fast = tensor((2,), 2, dtype, device).requires_grad_(), device == "cuda"
    assert gradcheck(function, a, check_forward_ad=True, fast_mode=fast)
    assert gradgradcheck(function, a, check_fwd_over_rev=True, fast_mode=fast)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_the_third_order(dtype):
    def gradient(a, g):
        return grad(cuinv.inv(a), a, g, create_graph=True)[0]

    a = tensor((), 2, dtype).requires_grad_()
    assert gradgradcheck(gradient, (a, noise_like(a).requires_grad_()), check_fwd_over_rev=True)


@FUSED_AND_NOT
def test_batched_gradients(n):
    a = tensor((2,), n).requires_grad_()
    g = torch.stack([noise_like(a, seed) for seed in range(3)])
    ours, theirs = (grad(f(a), a, g, is_grads_batched=True) for f in (inv_ex, torch.linalg.inv))
    torch.testing.assert_close(ours, theirs)


@FUSED_AND_NOT
@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.mH, lambda a: a[0].expand(2, -1, -1)])
def test_they_follow_torchs_complex_conventions(device, n, view):
    a = tensor((2,), n, "complex128", device)
    ours = derivatives(lambda a: cuinv.inv(view(a)).conj(), a)
    theirs = derivatives(lambda a: torch.linalg.inv(view(a)).conj(), a.cpu())
    torch.testing.assert_close(ours, theirs, check_device=False, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (0, 40, 40)])
def test_empty_input(device, shape):
    found = derivatives(cuinv.inv, torch.empty(shape, device=device))
    assert {tuple(derivative.shape) for derivative in found} == {shape}


@FUSED_AND_NOT
def test_all_are_zero_for_a_failed_matrix(device, n):
    a = tensor((3,), n, device=device)
    sound = derivatives(inv_ex, a)
    a[1] = 1
    for found, expected in zip(derivatives(inv_ex, a), sound, strict=True):
        assert not found[1].any()
        assert torch.equal(found[::2], expected[::2])


@FUSED_AND_NOT
def test_a_failed_matrix_does_not_poison_a_shared_parameter(device, n):
    scale = torch.tensor(1.0, device=device, requires_grad=True)
    x, info = cuinv.inv_ex(scale * torch.stack([torch.eye(n), torch.ones(n, n)]).to(device))
    assert not info.requires_grad
    (first,) = grad((x**2).sum(), scale, create_graph=True)  # the failed item's gradient is NaN
    assert (first.item(), grad(first, scale)[0].item()) == (-2 * n, 6 * n)


@FUSED_AND_NOT
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("policy", ["auto", "float32"])
def test_a_half_derivative_is_rounded_once(device, n, dtype, policy):
    a = tensor((4,), n, device=device).to(dtype).requires_grad_()
    wide, g = a.detach().float().requires_grad_(), noise_like(a)
    with cuinv.precision.policy(half=policy):
        x, forward = cuinv.inv(a), tangent(cuinv.inv, a, g)
    assert torch.equal(forward, tangent(cuinv.inv, wide, g.float()).to(x.dtype))
    expected = grad(cuinv.inv(wide), wide, g.float())[0].to(dtype)
    with cuinv.precision.policy(half="error"):  # only the forward pass reads the policy
        assert torch.equal(grad(x, a, g.to(x.dtype))[0], expected)


@FUSED_AND_NOT
@pytest.mark.parametrize("dtype", HALVES)
def test_they_stay_in_single_precision_inside_autocast(device, n, dtype):
    a = tensor((4,), n, "float32", device)
    with torch.autocast(device, dtype):
        inside = derivatives(cuinv.inv, a)
    torch.testing.assert_close(inside, derivatives(cuinv.inv, a), rtol=0, atol=0)


def test_changing_the_result_in_place_is_noticed():
    x = cuinv.inv(tensor((), 3).requires_grad_()).mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        x.sum().backward()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("dtype", HALVES)
def test_checkpointing_under_autocast(device, reentrant, dtype):
    def gradient(wrap):
        a = tensor((4,), 3, "float32", device).requires_grad_()
        with torch.autocast(device, dtype):
            x = wrap(lambda a: cuinv.inv(a @ a).sin(), a)
        x.sum().backward()
        return a.grad

    found = gradient(lambda f, a: checkpoint(f, a, use_reentrant=reentrant))
    assert torch.equal(found, gradient(lambda f, a: f(a)))


def test_a_policy_on_the_checkpointed_function_holds_when_it_runs_again(device):
    function = cuinv.precision.policy(half="float32")(lambda a: cuinv.inv(a).sin().sum())
    a = tensor((4,), 3, device=device).half().requires_grad_()
    found = grad(checkpoint(function, a, use_reentrant=False), a)
    torch.testing.assert_close(found, grad(function(a), a), rtol=0, atol=0)
