"""Errors on structured matrices, beside those of LAPACK or torch on the same input.

A small XA - I says nothing about AX - I, and a product such as a Kalman gain needs both.
"""

import numpy as np
import pytest
import scipy.linalg
import torch
from torch.autograd import forward_ad, grad

import cuinv
from support import structured
from support.functions import one_thread
from support.libraries import NumPy
from support.matrices import FULL, SINGLE_AND_DOUBLE, epsilon, gaussian, norm, widest
from support.sites import largest_n

# Equally stable methods seldom differ by more than 3. An unstable one loses by hundreds.
MARGIN = 10
# Each design of the GPU's kernels, and on the CPU whole panels and parts of them.
SIZES = [
    (8, "float32"),
    (16, "complex128"),
    *((n, dtype) for n in (17, 32, 33, 64) for dtype in SINGLE_AND_DOUBLE),
    (128, "float32"),
]
FACTOR_SIZES = [(17, "float32"), (32, "complex64"), *((45, dtype) for dtype in SINGLE_AND_DOUBLE)]


def by_getri(a):
    getrf, getri = scipy.linalg.get_lapack_funcs(("getrf", "getri"), dtype=a.dtype)
    return np.array([getri(*getrf(matrix)[:2])[0] for matrix in a])


def by_getrs(a, b=None, trans=0):
    """With the identity for B, this is the inverse of torch, NumPy, cuBLAS and MAGMA."""
    getrf, getrs = scipy.linalg.get_lapack_funcs(("getrf", "getrs"), dtype=a.dtype)
    b = np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape) if b is None else b
    return np.array([getrs(*getrf(m)[:2], sides, trans)[0] for m, sides in zip(a, b, strict=True)])


def by_transposed_getrs(a):
    """The cuSOLVER route's method. On a kernel matrix its AX - I can be 20 times getri's."""
    return by_getrs(a, trans=1).mT


def by_potri(a):
    potrf, potri = scipy.linalg.get_lapack_funcs(("potrf", "potri"), dtype=a.dtype)
    upper = np.triu([potri(potrf(matrix)[0])[0] for matrix in a])
    return upper + np.triu(upper, 1).conj().mT


def residual(left, right, product):
    """|left right - product| for each matrix, in units of eps |left| |right|."""
    unit = epsilon(left.dtype)
    left, right = (x.astype(widest(x.dtype)) for x in (left, right))
    return norm(left @ right - product) / (unit * norm(left) * norm(right))


def both_residuals(a, x):
    identity = np.eye(a.shape[-1])
    return {"XA - I": residual(x, a, identity), "AX - I": residual(a, x, identity)}


def assert_no_worse(families, ours, theirs):
    """Each function takes all the matrices, and gives a dictionary of errors for each of them."""
    a = np.concatenate(list(families.values()))
    found, expected = ours(a), theirs(a)
    losses = {}
    for measure in expected:
        worst = (e[measure].reshape(len(families), -1).max(axis=1) for e in (found, expected))
        for family, error, peer in zip(families, *worst, strict=True):
            if not error <= MARGIN * max(peer, 1):
                losses[family, measure] = f"{error:.3g} against {peer:.3g}"
    assert losses == {}


def assert_inverts_as_well(families, invert, peer):
    assert_no_worse(
        families, lambda a: both_residuals(a, invert(a)), lambda a: both_residuals(a, peer(a))
    )


@pytest.mark.parametrize(("n", "dtype"), SIZES)
def test_the_inverse(route, n, dtype):
    methods = {"cublas": by_getrs, "magma": by_getrs, "cusolver": by_transposed_getrs}
    peer = methods.get(route.name, by_getri)
    assert_inverts_as_well(structured.general(n, dtype), route.inv, peer)


@pytest.mark.parametrize("dtype", SINGLE_AND_DOUBLE)
def test_the_inverse_with_every_length_of_the_last_panel(cpu_route, dtype):
    for n in [*range(18, 26), 100]:
        assert_inverts_as_well(structured.general(n, dtype), cpu_route.inv, by_getri)


def test_the_largest_inverse_of_the_cpu_kernels():
    a = structured.general(largest_n(NumPy(), "inv", "float64"), "float64")["unsymmetric"]
    assert_inverts_as_well({"unsymmetric": a[:2]}, cuinv.inv, by_getri)


@pytest.mark.parametrize(("n", "dtype"), [(17, "float32"), (33, "complex128")])
def test_safe_inv(kernel_site, n, dtype):
    def invert(a):
        x, ok, _ = kernel_site.safe_inv(a, rcond=0)
        assert ok.all()
        return x

    assert_inverts_as_well(structured.general(n, dtype), invert, by_getri)


def test_an_inverse_that_needs_a_second_try(cpu_route):
    """A block that overflows on the way has the whole matrix equilibrated, and inverted again."""

    def invert(a):
        block = 1e308 * np.array([[1, 1], [-1, 1]])
        bordered = np.array([scipy.linalg.block_diag(matrix, block) for matrix in a])
        return cpu_route.inv(bordered)[:, :-2, :-2]

    assert_inverts_as_well(structured.general(20, "float64"), invert, by_getri)


@pytest.mark.parametrize(("n", "dtype"), [(3, "float32"), (9, "complex64"), (33, "float64")])
def test_a_second_try_keeps_the_pivots_of_graded_columns(route, n, dtype):
    """LAPACK is indifferent to the scale of columns. Scaling the rows first would not be."""
    plain = structured.near_permutations(6, n, dtype)
    units = structured.graded_units(n, dtype, 0.6, axis=1)
    overflowing = 0.9 * float(np.finfo(dtype).max) * np.array([[1, 1], [-1, 1]])
    a = np.array([scipy.linalg.block_diag(matrix * units, overflowing) for matrix in plain], dtype)
    error = route.inv(a)[:, :n, :n] * units.T - np.linalg.inv(plain.astype(widest(dtype)))
    assert (norm(error) < 8 * epsilon(dtype)).all()


@pytest.mark.parametrize("axis", [0, 1], ids=["rows", "columns"])
def test_sparse_matrices_with_extreme_units_on_one_side(route, axis):
    """Scaling the other side first would take the inverse out of range."""
    plain = np.array([[0, 1, 1], [1, 0, 1], [1, 1, 0]])
    units = np.expand_dims(2.0 ** np.array([-90, 90, -90]), 1 - axis)
    x = route.inv(np.float32(plain * units))
    assert norm(x * units.T - np.linalg.inv(plain)) < 8 * epsilon("float32")


def test_a_covariance_of_extreme_units_keeps_its_digits(route):
    """The LAPACK route equilibrates it, since its pivots are far apart."""
    noise = structured.near_permutations(6, 20, "float64")
    correlations, units = noise @ noise.mT, structured.graded_units(20, "float32", 0.3, axis=0)
    x = route.inv(np.float32(correlations * units * units.T))
    assert (norm(x * units * units.T - np.linalg.inv(correlations)) < 8 * epsilon("float32")).all()


def test_the_comparison_rejects_an_inverse_that_is_good_on_one_side():
    def refined_on_the_left(a):
        noise = epsilon(a.dtype) * gaussian(a.shape)
        x = by_getri(a)
        return x + norm(x)[:, None, None] * noise @ x

    with pytest.raises(AssertionError, match="AX - I") as caught:
        assert_inverts_as_well(structured.general(8, "float64"), refined_on_the_left, by_getri)
    assert "XA - I" not in str(caught.value)


@pytest.mark.parametrize(("n", "dtype"), FACTOR_SIZES)
class TestFactors:
    @pytest.fixture
    def site(self, array_site, n):
        if array_site.on_gpu and array_site.backend == "kernel" and n > 32:
            array_site.backend = None  # too large for it, so the usual choice serves
        return array_site

    @pytest.mark.parametrize("left", [True, False])
    def test_solve(self, site, n, dtype, left):
        def errors(solve):
            def measure(a):
                b = a @ gaussian((n, 2), dtype)  # a small solution leaves errors nowhere to hide
                return {"AX - B": residual(a, solve(a, b), b)}

            return measure

        def ours(a, b):
            return site.solve(a, b) if left else site.solve(a.mT, b.mT, left=False).mT

        assert_no_worse(structured.general(n, dtype), errors(ours), errors(by_getrs))

    def test_lu(self, site, n, dtype):
        def errors(a, p, lower, upper):
            return {"PLU - A": residual((p @ lower).astype(dtype), upper, a)}

        assert_no_worse(
            structured.general(n, dtype),
            lambda a: errors(a, *site.lu(a)),
            lambda a: errors(a, *map(np.array, zip(*map(scipy.linalg.lu, a), strict=True))),
        )

    def test_cholesky_and_its_inverse(self, site, n, dtype):
        def errors(a, factor, x):
            return {"LL^H - A": residual(factor, factor.conj().mT, a), **both_residuals(a, x)}

        if site.backend in ("cublas", "magma"):
            site.backend = None  # they have no Cholesky
        assert_no_worse(
            structured.positive_definite(n, dtype),
            lambda a: errors(a, site.cholesky(a), site.spd_inv(a)),
            lambda a: errors(a, np.array([scipy.linalg.cholesky(m, True) for m in a]), by_potri(a)),
        )


def log_determinant(la, a, u):
    return la.slogdet(a)[1]


def log_of_the_determinant(la, a, u):
    scale = (-torch.linalg.slogdet(a.detach())[1] / a.shape[-1]).exp()  # keeps it in range
    return la.det(a * scale[..., None, None]).abs().log()


def likelihood(la, a, u):
    y = u.detach()[..., :1]
    if la is cuinv:
        x, _, logarithm = cuinv.solve_slogdet(a, y)
    else:
        x, logarithm = la.solve(a, y), la.slogdet(a)[1]
    return (y.mH @ x).real[..., 0, 0] + logarithm


def gain(la, a, u):
    return (u.detach().mH @ la.inv(a)).real[..., 0, :].sum(-1)


@pytest.mark.parametrize("loss", [log_determinant, log_of_the_determinant, likelihood, gain])
@pytest.mark.parametrize(
    ("n", "dtype"), [(17, "float32"), (33, "complex64"), *[(64, "float32")] * FULL]
)
@one_thread()
def test_derivatives_of_a_factor_model(device, loss, n, dtype):
    """With respect to U in U U^H + ridge, in both modes. The truth is from double precision."""
    u = torch.tensor(structured.loadings(n, dtype).astype(dtype))
    mixing = torch.tensor(gaussian((3, 3), dtype, seed=1))

    def derivatives(la, u):
        def function(u):
            return loss(la, u @ u.mH + 1e-3 * torch.eye(n, device=u.device), u)

        with forward_ad.dual_level():
            dual = forward_ad.make_dual(u, u @ mixing.to(u))
            tangent = forward_ad.unpack_dual(function(dual)).tangent
        u = u.detach().requires_grad_()
        return grad(function(u).sum(), u)[0].cpu(), tangent.cpu()

    exact = derivatives(torch.linalg, u.to(getattr(torch, widest(dtype))))
    ours, theirs = derivatives(cuinv, u.to(device)), derivatives(torch.linalg, u)
    for found, peer, truth in zip(ours, theirs, exact, strict=True):
        assert (found - truth).abs().max() <= MARGIN * (peer - truth).abs().max()
