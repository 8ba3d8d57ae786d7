"""Infinity in an operand never becomes a finite answer, though dividing by it gives zero."""

import itertools

import numpy as np
import pytest
import torch

import cuinv
from support.functions import CASES, DECOMPOSITIONS, DIRECT, FIRST, torchs_module
from support.sites import BRIDGES, ROUTES, on

DIVIDING = [
    case
    for case in CASES
    if case.name
    in ("lu_solve", "solve_triangular", "cholesky_solve", "cholesky_inverse", "spd_inv")
    and not case.options.get("unitriangular")
]
# The zeroth power reads no entry, and nor does a view.
READING = [case for case in CASES if case.options.get("n") != 0 and not case.is_view]
# Torch's lu_factor raises no LinAlgError, so its `_ex` form stands for it.
UNPATCHED = "cond", "lu", "lu_factor", *[case.name for case in DECOMPOSITIONS]
PATCHED = [
    case
    for case in READING
    if torchs_module(case) and case.name not in UNPATCHED and not case.is_passed_on
]


def sizes(site):
    """One for each kind of kernel."""
    return [3] if site.on_gpu else [1, 3, 9, 40]


@on((ROUTES, DIVIDING), (["cpu"], DIVIDING))
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_an_infinite_diagonal_makes_its_item_nan_and_no_other(site, case, dtype):
    for n in sizes(site):
        operands = case.operands((5,), n, dtype)
        (before,) = site.run(case, operands)
        a = operands[case.matrices]
        a[1, 0, 0] = a[2, -1, -1] = np.inf
        if case.name == "spd_inv":  # which refuses the others, or does not read them
            a[3, n // 2, n // 2] = np.inf
        else:
            a[3, n // 2, n // 2] = complex(1, np.inf) if a.dtype.kind == "c" else -np.inf
        (after,) = site.run(case, operands)
        assert np.isnan(after[1:4]).all()
        np.testing.assert_allclose(after[::4], before[::4], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("columns", [1, 40])
def test_with_any_number_of_right_hand_sides(site, columns):
    a, b = np.diag(np.float32([1, np.inf, 1])), np.ones((3, columns), "float32")
    assert np.isnan(site.solve_triangular(a, b, upper=True)).all()
    assert np.isnan(site.lu_solve(a, np.int32([1, 2, 3]), b)).all()


@pytest.mark.parametrize("upper", [False, True])
def test_what_is_not_read_may_be_infinite(site, upper):
    a, b = np.full((3, 3), np.inf, "float32"), np.ones((3, 2), "float32")
    a = np.tril(a) if upper else np.triu(a)
    assert np.array_equal(site.solve_triangular(a, b, upper=upper, unitriangular=True), b)


def with_one_infinity(case, n, dtype):
    """Operands with an infinity at each place in turn. The zeros around it tempt a shortcut."""
    operands = case.operands((), n, dtype)
    sparse = [a if a.dtype == np.int32 else np.zeros_like(a) for a in operands]
    a = sparse[case.matrices]
    a[...] = np.eye(*a.shape) if case.batched else operands[0]
    for base, (which, a) in itertools.product([operands, sparse], enumerate(operands)):
        corners = itertools.product(*[{0, size - 1} for size in a.shape])
        for place in corners if a.dtype != np.int32 else ():
            if a is not operands[case.matrices] or is_read(case, *place[-2:]):
                changed = [x.copy() for x in base]
                changed[which][place] = np.inf
                yield changed


def is_read(case, row, column):
    if not case.triangular:
        return True
    if case.name == "householder_product":
        return row > column
    if row == column:
        return not case.options.get("unitriangular")
    return (row < column) == case.options.get("upper", case.options.get("UPLO") == "U")


def assert_never_finite(run, case, n, dtype):
    for operands in with_one_infinity(case, n, dtype):
        try:
            results = run(operands)
        except (cuinv.LinAlgError, torch.linalg.LinAlgError):
            continue
        if case.name == "matrix_rank":
            assert results[0] == -1, operands
        else:
            assert not all(np.isfinite(x).all() for x in results), operands


@on(
    (ROUTES, DIRECT), (BRIDGES, [case for case in READING if case not in DIRECT]), (["cpu"], DIRECT)
)
def test_every_function(site, case):
    for n in sizes(site):
        assert_never_finite(lambda operands: site.run(case, operands), case, n, "float32")


@pytest.mark.parametrize("case", PATCHED, ids=str)
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_every_patched_function(case, dtype):
    def run(operands):
        results = case.call(torchs_module(case), map(torch.tensor, operands))
        return [x.numpy(force=True) for x in results]

    with cuinv.patch_torch() as patch:
        for n in 1, 3, 16 if case.batched else 8:  # torch keeps a lone matrix above n = 19
            assert_never_finite(run, case, n, dtype)
    assert patch.calls or case.name == "matrix_power"


@pytest.mark.parametrize(
    "name", ["det", "logdet", "inv", "spd_inv", "cholesky", "cholesky_inverse"]
)
def test_gradients(tensor_site, name):
    case = FIRST[name]
    for n in sizes(tensor_site)[-3:]:
        a = tensor_site.put(np.diag(np.float32([np.inf] + [2] * (n - 1)))).requires_grad_()
        with tensor_site.forcing(case):
            (y,) = case.call(cuinv, [a])
            (gradient,) = torch.autograd.grad(y, a, torch.ones_like(y))
        assert not np.isfinite(tensor_site.get(gradient)).all()
