"""The derivatives of eigenvectors and singular vectors are right, or else NaN."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import cuinv
from support.matrices import epsilon, gaussian

real_and_complex = pytest.mark.parametrize("dtype", ["float64", "complex128"])
fused_or_not = pytest.mark.parametrize("create_graph", [False, True])


def leaf(shape, dtype, seed=0):
    return torch.from_numpy(gaussian(shape, dtype, seed)).requires_grad_()


def gradient(loss, a, create_graph=False):
    a = a.detach().requires_grad_()
    seed = torch.ones((), dtype=a.real.dtype, requires_grad=create_graph)
    return torch.autograd.grad(loss(a), a, seed, create_graph=create_graph)[0]


def check(f, *inputs, forward=True):
    assert gradcheck(f, inputs, check_forward_ad=forward, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(f, inputs, check_fwd_over_rev=forward, fast_mode=True)


def vectors_of_eigh(a):
    return cuinv.eigh((a + a.mH) / 2)[1]


def vectors_of_svd(a):
    return cuinv.svd(a).Vh.mH.flip(-1)


both = pytest.mark.parametrize("vectors", [vectors_of_eigh, vectors_of_svd])


@both
def test_a_loss_may_depend_on_the_phases_that_the_rule_fixes(vectors):
    check(vectors, leaf((2, 3, 3), "complex128"))


@real_and_complex
def test_the_one_null_vector_of_a_wide_matrix(dtype):
    check(lambda a: cuinv.svd(a).Vh[..., -1, :], leaf((2, 4, 5), dtype))


@real_and_complex
@pytest.mark.parametrize(
    "basis",
    [
        lambda a: cuinv.svd(a).U,
        lambda a: cuinv.svd(a.mH).Vh.mH,
        lambda a: cuinv.qr(a, "complete").Q,
    ],
)
def test_the_columns_that_complete_a_basis_count_only_by_their_span(dtype, basis):
    a = leaf((5, 2), dtype)
    check(lambda a: (rest := basis(a)[:, 2:]) @ rest.mH, a, forward=False)
    check(lambda a: basis(a)[:, :2], a)
    assert gradient(lambda a: basis(a)[0, -1].real, a).isnan().all()
    assert torch.func.jvp(basis, (a,), (a,))[1][:, 2:].isnan().all()


@both
@fused_or_not
def test_a_tie_spoils_only_what_depends_on_its_vectors(vectors, create_graph):
    turn = torch.linalg.qr(leaf((3, 3), "float64").detach()).Q
    tied = turn * torch.tensor([2.0, 2, 3]) @ turn.mT
    a = torch.stack(
        [tied, torch.diag(torch.tensor([2.0, 2, 3])), tied + turn[:, :1] * turn[:, 0] / 2]
    )
    assert gradcheck(lambda a: vectors(a)[..., -1], a.requires_grad_(), fast_mode=True)
    assert gradient(lambda a: vectors(a)[..., -1].sum(), a, create_graph).isfinite().all()
    found = gradient(lambda a: vectors(a)[..., 0].sum(), a, create_graph)
    assert found.isnan().any((1, 2)).tolist() == [True, True, False]
    _, tangents = torch.func.jvp(vectors, (a,), (torch.ones_like(a),))
    assert tangents.isnan().any(1).tolist() == [[True, True, False]] * 2 + [[False] * 3]


@fused_or_not
def test_unused_vectors_of_a_matrix_of_low_rank(create_graph):
    def loss(la, a):
        u, s, vh = la.svd(a, full_matrices=False)
        return (u[:, :1] * s[0] @ vh[:1] * torch.arange(12).view(4, 3)).sum()

    a = torch.zeros(4, 3, dtype=torch.float64)
    a[0, 0] = 2
    nearby = a + 1e-9 * leaf((4, 3), "float64").detach()
    expected = gradient(lambda a: loss(torch.linalg, a), nearby)
    torch.testing.assert_close(gradient(lambda a: loss(cuinv, a), a, create_graph), expected)


@real_and_complex
@pytest.mark.parametrize(("m", "n"), [(5, 3), (3, 4)])
def test_least_squares_at_a_constant_low_rank(dtype, m, n):
    factors = leaf((m, 2), dtype), leaf((2, n), dtype, 1), leaf((3, m, 2), dtype, 2)
    check(lambda left, right, b: cuinv.lstsq(left @ right, b, 1e-9).solution, *factors)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(19, 3, 3), (19, 7, 5), (2, 6, 9), (2, 40, 20), (1, 35, 35)])
@pytest.mark.parametrize(
    "f", [vectors_of_eigh, lambda a: cuinv.svd(a, False), cuinv.qr], ids=["eigh", "svd", "qr"]
)
def test_a_fused_backward_pass_is_its_formula(f, shape, dtype):
    a = leaf(shape, dtype)
    results = [f(a[..., : min(shape[1:]), : min(shape[1:])])] if f is vectors_of_eigh else f(a)
    seeds = [leaf(x.shape, x.detach().numpy().dtype.name, 1) for x in results]
    (fused,) = torch.autograd.grad(results, a, seeds, retain_graph=True)
    (formula,) = torch.autograd.grad(results, a, seeds, create_graph=True)
    assert (fused - formula).abs().max() <= 100 * epsilon(dtype) * formula.abs().max()
