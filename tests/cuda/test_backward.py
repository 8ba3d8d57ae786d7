"""The fused backward passes of the decompositions, against the formulas that they stand for."""

import numpy as np
import pytest
import torch

import cuinv
import gpusim
from cuinv import bridges
from cuinv.bridges.base import Bridge
from cuinv.bridges.torch.bridge import CALCULUS
from cuinv.ops.declaration import OPS, Recorded, Request
from support.layouts import Arrangement
from support.libraries import CuPy
from support.matrices import FULL, SINGLE_AND_DOUBLE, assert_same_bits, gaussian, well_conditioned

pytestmark = pytest.mark.gpu_torch

# A lane, teams with rows to spare, and a block with the most shared memory that any needs.
SQUARES = [(1, 1, "complex64"), (3, 3, "float32"), (9, 9, "float64"), (32, 32, "complex128")]
SQUARES += [(n, n, SINGLE_AND_DOUBLE[(n + n // 4) % 4]) for n in range(1, 33)] * FULL
SHAPES = [*SQUARES, (7, 5, "complex64"), (31, 2, "float32")]
SHAPES += [(m, 1 + m * 7 % (m - 1), SINGLE_AND_DOUBLE[m % 4]) for m in range(2, 33)] * FULL
squares, shapes = (pytest.mark.parametrize(("m", "n", "dtype"), x) for x in (SQUARES, SHAPES))


def matrices(m, n, dtype):
    return gaussian((35 if n < 10 else 11, m, n), dtype)


def gradients_of(results):
    return [gaussian(x.shape, x.dtype.name, seed) for seed, x in enumerate(results, 1)]


def spaced(like):
    """Values that are far from any tie."""
    return np.broadcast_to(np.linspace(2, 1, like.shape[-1]), like.shape).astype(like.dtype)


def scattered(a):
    """By columns, with gaps. Only floating operands may be unaligned."""
    order, offset = list(range(a.ndim))[::-1], int(a.dtype != np.int32)
    return Arrangement(order, [2] * a.ndim, [0] * a.ndim, offset, True, False).apply(a)


def run(name, operands):
    given = [CuPy().put(a) for a in operands]
    return CuPy().get(bridges.accept(name, given[0])[0].run(OPS[name], given, Request(name))[0])


@pytest.fixture
def compare(monkeypatch):
    """Checks the kernel that a formula calls against its steps on the CPU. Returns the gradient."""

    def compare(formula, kernel, saved, gradients):
        def on(device):
            tensors = [torch.tensor(x.copy(), device=device) for x in (*saved, *gradients)]
            call = Recorded(CALCULUS, tensors[: len(saved)], Request(kernel), [True])
            found = formula(call, *tensors[len(saved) :])
            return (found if torch.is_tensor(found) else found[0]).cpu().numpy()

        calls, first = [], CALCULUS.first

        def spy(op, *operands, **options):
            if op.name == kernel:
                calls.append([x.cpu().resolve_conj().numpy() for x in operands])
            return first(op, *operands, **options)

        with monkeypatch.context() as patch:
            patch.setattr(CALCULUS, "first", spy)
            found = on("cuda")
            patch.setattr(Bridge, "can_fuse", lambda *_: False)
            expected = on("cpu")
        (operands,) = calls

        is_finite = np.isfinite(expected)
        np.testing.assert_array_equal(np.isfinite(found), is_finite)
        x, y = np.where(is_finite, [found, expected], 0)
        allowed = (30 + 4 * x.shape[-2]) * np.finfo(x.dtype).eps * abs(y).max((-2, -1))
        assert (abs(x - y).max((-2, -1)) <= allowed).all()

        assert_same_bits(run(kernel, [a[-1:] for a in operands]), found[-1:])
        with gpusim.configured(reverse=True):
            assert_same_bits(run(kernel, map(scattered, operands)), found)
        return found

    return compare


def spoiled(gradient):
    return np.flatnonzero(~np.isfinite(gradient).all((-2, -1))).tolist()


def tie(values, item, epsilons):
    values[item, 1] = values[item, 0] * (1 + epsilons * np.finfo(values.dtype).eps)


@squares
def test_eigh(compare, m, n, dtype):
    w, v = np.linalg.eigh(matrices(m, n, dtype))
    w, (gw, gv) = -spaced(w), gradients_of([w, v])
    w[0], v[0] = np.nan, np.nan
    gv[1, -1, 0] = np.nan
    if n > 1:
        for item, epsilons in (2, 0), (3, 14), (4, 0), (5, 0), (6, 18):
            tie(w, item, epsilons)
        gv[3, :-1], gv[3, :, 0] = 0, 0  # one entry is enough to use a vector
        gv[4, :, :2], gv[5] = 0, 0
    found = compare(OPS["eigh"].derivative.backward, "eigh_backward", [w, v], [gw, gv])
    assert spoiled(found) == ([0, 1, 2, 3] if n > 1 else [0])


@shapes
def test_svd(compare, m, n, dtype):
    u, s, vh = np.linalg.svd(matrices(m, n, dtype), full_matrices=False)
    s, (gu, gs, gvh) = spaced(s), gradients_of([u, s, vh])
    u[0], s[0], vh[0] = np.nan, np.nan, np.nan
    s[1:4, -1] = 0
    gu[2:4, :, -1], gvh[3, -1] = 0, 0
    if n > 1:
        for item, epsilons in (4, 14), (5, 0), (6, 0), (7, 18):
            tie(s, item, epsilons)
        gu[4], gvh[4, 0], gvh[5] = 0, 0, 0  # either side is enough to use a pair
        gu[6, :, :2], gvh[6, :2] = 0, 0
        s[8, -2:], gu[8, :, -2:], gvh[8, -2:] = 0, 0, 0
    found = compare(OPS["svd"].derivative.backward, "svd_backward", [u, s, vh], [gu, gs, gvh])
    is_complex = u.dtype.kind == "c"
    assert spoiled(found) == [0] + [1] * (is_complex or m > n) + [2] * is_complex + [4, 5] * (n > 1)


@shapes
def test_qr(compare, m, n, dtype):
    a = matrices(m, n, dtype)
    q, r = np.linalg.qr(a + np.eye(m, n, dtype=dtype) * 3 * m)
    gq, gr = gradients_of([q, r])
    gr = np.where(np.tri(n, k=-1), np.nan, gr)
    q[0], r[1, n // 2, n // 2], r[2, 0, 0] = np.nan, 0, np.inf
    found = compare(OPS["qr"].derivative.backward, "qr_backward", [q, r], [gq, gr])
    assert spoiled(found) == [0, 1, 2]


@squares
def test_lu_and_its_product(compare, m, n, dtype):
    a = np.roll(well_conditioned((len(matrices(m, n, dtype)),), n, dtype), n // 2, -2)
    a[1], a[2, 0, 0] = 0, np.nan
    packed, pivots, info = cuinv.lu_factor_ex(a)
    g = gradients_of([packed])
    found = compare(OPS["lu_factor"].derivative.backward, "lu_backward", [packed, pivots, info], g)
    assert not found[1].any()
    pivots[3, 0], pivots[4, -1] = 0, n + 1
    compare(OPS["lu_solve"].derivative.from_matrix, "lu_product_backward", [packed, pivots], g)


def eigh_loss(a):
    w, v = cuinv.eigh(a + a.mT)
    return (w.float() ** 2).sum() + (v.float() ** 3).sum()


def lu_loss(a):
    return cuinv.lu_factor(a)[0].sum()


def lu_solve_loss(a):
    pivots = torch.tensor([[2, 3, 3]] * len(a), dtype=torch.int32, device=a.device)
    return cuinv.lu_solve(a, pivots, torch.ones_like(a)).sum()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("loss", "kernel"),
    [
        (eigh_loss, "eigh_backward"),
        (lu_loss, "lu_backward"),
        (lu_solve_loss, "lu_product_backward"),
    ],
)
def test_autograd_reaches_the_kernel(launches, loss, kernel, dtype):
    a = torch.tensor(gaussian((4, 3, 3), "float32") + np.diag([4, 8, 12])).to(dtype)
    leaf, wide = a.cuda().requires_grad_(), a.double().requires_grad_()
    loss(leaf).backward()
    assert kernel in [launch.task.op.name for launch in launches]
    with cuinv.backend("library" if loss is eigh_loss else "lapack"):
        loss(wide).backward()
    allowed = 30 * torch.finfo(dtype).eps * wide.grad.abs().max()
    assert (leaf.grad.cpu() - wide.grad).abs().max() < allowed


def test_the_largest_sheets_fit_in_a_block():
    a = torch.tensor(gaussian((3, 32, 16), "complex128"), requires_grad=True)
    found, expected = (
        torch.autograd.grad(pinv(x).real.sum(), a)[0]
        for pinv, x in [(cuinv.pinv, a.cuda()), (torch.linalg.pinv, a)]
    )
    torch.testing.assert_close(found, expected)
