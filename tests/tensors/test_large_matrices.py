"""Above the CPU kernels, tensors go to torch's LAPACK, under the same rules as SciPy's."""

import numpy as np
import pytest
import torch

import cuinv
from cuinv.arrays import as_tuple
from cuinv.ops.methods import MOST_TO_FACTOR
from cuinv.testing.table import CASES, FIRST
from support.sites import on

N = MOST_TO_FACTOR + 1
NAMES = (
    "inv_ex solve_ex solve_slogdet lu_factor_ex det slogdet cholesky_ex cholesky_inverse spd_inv"
)
NAMES = NAMES.split()
ROWS = [
    case for case in CASES if case.name in (*NAMES, "solve", "cholesky") and not any(case.excess)
]


@on((["cpu"], ROWS))
def test_ordinary_matrices_never_reach_scipy(launches, site, case):
    for dtype, batch in ("float32", ()), ("complex128", (2,)):
        operands = case.operands(batch, N, dtype)
        assert cuinv.explain(site.put(operands[0]), case.name).backend == "library"
        results = case.call(cuinv, map(site.put, operands))
        assert all(x.is_contiguous() and not x.is_conj() for x in results)
        with cuinv.backend("lapack"):
            assert not launches
            expected = case.call(cuinv, map(site.put, operands))
            launches.clear()
        if "lu" in case.name:  # the table's reference for it takes too long
            torch.testing.assert_close(results, expected, atol=1e-4, rtol=0)
        else:
            case.judge(operands, [*map(site.get, results)], N)


def outcome(case, a, others):
    try:
        return as_tuple(case.call(cuinv, map(torch.tensor, (a, *others))))
    except cuinv.LinAlgError as error:
        return error.indices, error.info


@pytest.mark.parametrize("name", NAMES)
def test_the_rules_hold_for_unusual_matrices(name):
    a, *others = FIRST[name].operands((5,), N, "float32")
    a[0, 7], a[0, :, 7] = 0, 0
    a[1, -1, 0], a[2, 3, 3] = np.nan, np.inf
    a[3] *= 1e-38
    found = outcome(FIRST[name], a, others)
    with cuinv.backend("lapack"):
        expected = outcome(FIRST[name], a, others)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_partial_products_of_a_determinant_stay_in_range(dtype):
    diagonal = torch.tensor([2.0**200] * 256 + [2.0**-200] * 256 + [-3], dtype=dtype)
    for entries, expected in (diagonal, -3), (diagonal * 8, -np.inf), (diagonal / 8, 0):
        assert cuinv.det(entries.diag()) == expected


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", [torch.float16, torch.complex32])
def test_an_inverse_that_overflows_half_precision_is_flagged(dtype):
    x, info = cuinv.inv_ex((torch.eye(N) * torch.tensor([1e-6, 0.5])[:, None, None]).to(dtype))
    assert (info.tolist(), x[1, 0, 0].item()) == ([N + 1, 0], 2)


def test_gradients_solve_with_the_adjoint():
    a, b = map(torch.tensor, FIRST["solve"].operands((), N, "complex128"))
    leaves = a.requires_grad_(), b.mT.requires_grad_()
    found, expected = (
        torch.autograd.grad(la.solve(*leaves, left=False), leaves, b.mT.detach())
        for la in (cuinv, torch.linalg)
    )
    torch.testing.assert_close(found, expected)
