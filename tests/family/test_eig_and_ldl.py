"""cuinv's rules, around the libraries' `eig` and LDL."""

import numpy as np
import pytest
import torch
from torch.func import grad

import cuinv
from support.functions import FIRST
from support.matrices import gaussian


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_eig_at_any_scale(usual_site, scale):
    (a,) = FIRST["eig"].operands((2,), 3, "float32")
    usual_site.assert_right(FIRST["eig"], [a * np.float32(scale)])


def test_a_matrix_that_does_not_converge_spoils_only_itself(monkeypatch):
    def eig(a, own=np.linalg.eig):
        if (a[..., 0, 0] == 7).any() or a.dtype == np.float32:
            raise np.linalg.LinAlgError
        return own(a)

    monkeypatch.setattr(np.linalg, "eig", lambda a: eig(a) if a.any() else np.linalg.eigh(a))
    w, v = cuinv.eig(np.float32([[[0, -1], [1, 0]], [[7, 0], [0, 1]]]))
    assert w[0].tolist() == [1j, -1j]
    assert np.isnan(w[1]).all()
    assert np.isnan(v[1]).all()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_eigs_gradient_is_torchs_and_a_nan_stays_in_its_item(dtype):
    def loss(a, module):
        w, v = module.eig(a)
        return (w.abs()[..., None, :] * v.abs() ** 3).sum()

    a = torch.tensor(gaussian((3, 4, 4), dtype))
    expected = grad(loss)(a, torch.linalg)
    a[1, 0, 0] = torch.nan
    found = grad(loss)(a, cuinv)
    torch.testing.assert_close(found[::2], expected[::2])
    assert found[1].isnan().all()


def test_only_tied_vectors_that_are_used_have_no_gradient():
    a = torch.tensor([1.0, 1, 2]).diag()
    assert torch.equal(grad(lambda a: cuinv.eigvals(a).real.sum())(a), torch.eye(3))
    first, last = (grad(lambda a, j=j: cuinv.eig(a)[1][:, j].real.sum())(a) for j in (0, 2))
    assert first.isnan().any()
    assert last.tolist() == [[0, 0, 1], [0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize("hermitian", [False, True])
@pytest.mark.parametrize("wrap", [np.asarray, torch.tensor])
def test_ldl_is_torchs_with_blocks_of_two(wrap, hermitian):
    a, b = gaussian((2, 4, 6, 6), "complex128")
    a *= 1 - np.eye(6)
    ours, theirs = (
        [
            *(f := m.ldl_factor(put(a), hermitian=hermitian)),
            m.ldl_solve(*f, put(b), hermitian=hermitian),
        ]
        for m, put in ((cuinv, wrap), (torch.linalg, torch.tensor))
    )
    assert (theirs[1] < 0).any()
    torch.testing.assert_close([*map(torch.as_tensor, ours)], theirs)


@pytest.mark.parametrize(
    "bad", [[1, 2, 4], [0, 2, 3], [1, 2, -3], [-2, 2, -3], [-(2**31)] * 2 + [3]]
)
@pytest.mark.parametrize("wrap", [np.asarray, torch.tensor])
def test_impossible_pivots_never_reach_lapack(wrap, bad):
    operands = np.array([np.eye(3)] * 2), np.int32([[1, 2, 3], bad]), np.ones((3, 1))
    with pytest.raises(cuinv.LinAlgError, match="batch index 1, has pivots"):
        cuinv.ldl_solve(*map(wrap, operands))


def test_ldl_refuses_to_be_differentiated():
    ld, _ = cuinv.ldl_factor(torch.eye(2, requires_grad=True))
    with pytest.raises(NotImplementedError, match="ldl_factor has no derivative"):
        ld.sum().backward()


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name, case in FIRST.items() if not case.in_cupy])
def test_cupy_is_refused_by_name(name):
    import cupy

    with pytest.raises(cuinv.BackendError, match=f"^cuinv.{name}: .*CuPy has no LDL"):
        FIRST[name].call(cuinv, map(cupy.asarray, FIRST[name].operands((2,), 3, "float32")))


def test_a_small_matrix_is_scaled_up_to_keep_its_tiny_eigenvalues():
    block = torch.tensor([[1.0, 2], [3, 4]])
    found = cuinv.eigvals(torch.block_diag(torch.tensor(2.0**-9), block * 2.0**-106))
    torch.testing.assert_close(
        found.real.sort()[0][:2] * 2.0**106, torch.linalg.eigvals(block).real
    )


def test_tiny_entries_beside_huge_ones_still_decide_eigenvalues():
    values = cuinv.eigvals(np.float32([[0, 1e30], [1e-30, 0]]))
    np.testing.assert_allclose(np.sort(values), [-1, 1], rtol=1e-6)
