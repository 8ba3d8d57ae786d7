"""The matrix functions on the CPU, at hard matrices, and their derivatives at ties."""

from functools import partial

import mpmath
import numpy as np
import pytest
import torch
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.autograd.functional import jacobian
from torch.func import hessian, jvp

import cuinv
from cuinv.arrays import as_tuple
from support.hard_matrices import LARGEST_RATIO, adjoint, all_families, one_norm
from support.matrices import SINGLE_AND_DOUBLE, assert_same_bits, epsilon, gaussian
from support.sites import CPU_KERNELS

on_kernels = pytest.mark.parametrize("site", CPU_KERNELS, indirect=True)
on_every_route = pytest.mark.parametrize(
    "site", [*CPU_KERNELS, "numpy-lapack", "cpu-lapack"], indirect=True
)
every_dtype = pytest.mark.parametrize("dtype", SINGLE_AND_DOUBLE)
real_dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])

# Each function of Hermitian matrices: its name and further arguments, and the same for a number.
OF_VALUES = {
    "root": ("matrix_sqrth", (), mpmath.sqrt),
    "log": ("matrix_logh", (), mpmath.log),
    "exp": ("matrix_exph", (), mpmath.exp),
    **{f"power {p}": ("matrix_powerh", (p,), lambda w, p=p: w**p) for p in (-0.25, 1e-3, 1.7, -2)},
}
of_values = pytest.mark.parametrize(("name", "args", "f"), OF_VALUES.values(), ids=OF_VALUES)


def hard(shape, dtype):
    """The matrices, and a power of two that brings the largest entry of each near 1."""
    _, a = all_families(np.random.default_rng(0), *shape, dtype, False)
    return a, 2.0 ** -np.frexp(abs(a).max((1, 2), keepdims=True).astype(float))[1]


def assert_within_rounding(differences, a, sizes=1):
    unit = max(a.shape[1:]) * epsilon(a.dtype) / 2
    assert (one_norm(differences) <= LARGEST_RATIO * unit * sizes).all()


def assert_orthonormal(q):
    assert_within_rounding(adjoint(q.astype(complex)) @ q - np.eye(q.shape[-1]), q)


def frames(count, n, dtype="float64", seed=0):
    """The real ones are rotations."""
    q = np.linalg.qr(gaussian((count, n, n), dtype, seed)).Q
    q[..., 0] /= np.linalg.det(q)[:, None]
    return q


@on_every_route
@every_dtype
def test_polar_at_any_rank_and_scale(site, dtype):
    for shape in (1, 1), (2, 2), (3, 3), (7, 7), (35, 35), (5, 3), (65, 7), (260, 3):
        a, scale = hard(shape, dtype)
        (u, h), wide = site.polar(a), a.astype(complex) * scale
        assert_within_rounding(u @ (h * scale) - wide, a, one_norm(wide))
        assert_orthonormal(u)
        np.testing.assert_array_equal(h, adjoint(h))
        values = np.linalg.eigvalsh(h * scale)[:, None, ::-1]
        assert_within_rounding(values - np.linalg.svdvals(wide)[:, None], a, one_norm(wide))


@on_every_route
@real_dtypes
def test_no_rotation_is_nearer(site, dtype):
    for n in 1, 2, 3, 4, 7, 18:
        a, scale = hard((n, n), dtype)
        a, scale = np.concatenate([a, a[:, ::-1], -a]), np.tile(scale, (3, 1, 1))
        rotation, wide = site.nearest_rotation(a), a * scale
        assert_orthonormal(rotation)
        assert (np.linalg.det(rotation) > 0).all()
        values = np.linalg.svdvals(wide)
        best = values.sum(1) - 2 * values[:, -1] * (np.linalg.slogdet(wide).sign < 0)
        found = (rotation * wide).sum((1, 2))
        assert_within_rounding((found - best)[:, None, None], a, values.sum(1))


@on_every_route
@real_dtypes
@of_values
def test_the_function_of_a_number_is_right_over_the_whole_range(site, dtype, name, args, f):
    limits = np.finfo(dtype)
    w = np.concatenate(
        [2 ** np.linspace(limits.minexp, limits.maxexp - 1, 97), 1 + limits.eps * np.arange(-3, 4)]
    )
    if name == "matrix_exph":
        w = np.linspace(-1, 1, 97) * -np.log(limits.tiny)
    w = w.astype(dtype)
    with mpmath.workprec(100):
        expected = np.array([float(f(mpmath.mpf(float(x)))) for x in w])
    fits = (abs(expected) < limits.max) & ((abs(expected) > limits.tiny) | (w == 1))
    # NumPy and torch round the power to the array's precision, which costs them its logarithm.
    roundings = 4 + (site.backend != "kernel") * bool(args) * abs(
        np.log(abs(expected[fits]) + 1e-320)
    )
    found = getattr(site, name)(w[:, None, None], *args)[fits, 0, 0]
    assert fits.sum() > 40
    assert (abs(found - expected[fits]) <= roundings * limits.eps * abs(expected[fits])).all()


@on_every_route
def test_domains(site):
    q = frames(1, 3)
    a = q * np.array([[1, 2, 4], [0, 1, 4], [-1, 1, 4], [0, 0, 0], [-4, -2, -1]])[:, None] @ q.mT
    a[1] = np.diag([0, 1, 4])

    def defined(results):
        assert (np.isnan(results).all((1, 2)) == np.isnan(results).any((1, 2))).all()
        return np.flatnonzero(~np.isnan(results[:, 0, 0])).tolist()

    assert defined(site.matrix_sqrth(a)) == defined(site.matrix_powerh(a, 1.5)) == [0, 1, 3]
    assert defined(site.matrix_logh(a)) == defined(site.matrix_powerh(a, -0.5)) == [0]
    assert defined(site.matrix_powerh(a, -1)) == [0, 2, 4]
    for p in 0, 1, 2, 3, -1, -2:
        rows = [0, 2, 4] if p < 0 else slice(None)
        expected = np.linalg.matrix_power(a[rows], p)
        np.testing.assert_allclose(site.matrix_powerh(a, p)[rows], expected, atol=1e-13)


@on_every_route
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "complex128"])
def test_a_singular_covariance_has_a_root(site, dtype):
    for n in 2, 3, 12:
        x = gaussian((200, n, n // 2), "complex128" if "complex" in dtype else "float64")
        a = (x @ adjoint(x)).astype(dtype)
        root, wide = site.matrix_sqrth(a).astype(complex), a.astype(complex)
        assert (one_norm(root @ root - wide) <= 8 * n * epsilon(dtype) * one_norm(wide)).all()


@on_every_route
@every_dtype
def test_exponentials_beside_exact_ones(site, dtype):
    """The last three are far from normal: scaling by their norms would lose twice the digits."""
    noise = gaussian((3, 3), dtype)
    a = [noise * 1e-9, noise, noise * 5, 20 * (noise - noise.T), -30 * np.eye(3), 0 * noise]
    a += [np.diag([1, -1, 0.5]) + np.eye(3, k=2) * size for size in (1e4, 1e7)]
    a = np.array([*a, np.eye(3, k=1) * 1e6], dtype)
    with mpmath.workprec(200):
        expected = np.array([mpmath.expm(mpmath.matrix(x.tolist())).tolist() for x in a], complex)
    # The root of the square's norm bounds the squarings, each of which may double the error.
    growth = np.maximum(1, one_norm(np.linalg.matrix_power(a.astype(complex), 2)) ** 0.5)
    errors = one_norm(site.matrix_exp(a) - expected) / one_norm(expected)
    assert (errors <= 8 * growth * epsilon(dtype)).all()


@on_kernels
@every_dtype
def test_a_matrix_has_the_same_bits_alone(site, dtype):
    for n in 2, 3, 7, 18:
        a, scale = hard((n, n), dtype)
        mild = (a * scale * 2.0 ** (np.arange(len(a)) % 9 - 5)[:, None, None]).astype(dtype)
        positive = mild @ adjoint(mild)
        calls = [(site.polar, a), (site.matrix_exp, mild), (site.matrix_exph, mild)]
        calls += [(site.matrix_sqrth, positive), (lambda a: site.matrix_powerh(a, 0.3), positive)]
        for function, given in calls + [(site.nearest_rotation, a)] * (a.dtype.kind == "f"):
            whole = as_tuple(function(given))
            for i in range(len(a)):
                for x, y in zip(as_tuple(function(given[i])), whole, strict=True):
                    assert_same_bits(x, y[i])


def test_bad_arguments_name_their_cause():
    with pytest.raises(cuinv.DTypeError, match=r"must be real.*use cuinv\.polar"):
        cuinv.nearest_rotation(np.eye(2, dtype=complex))
    with pytest.raises(ValueError, match="p must be finite, got nan"):
        cuinv.matrix_powerh(np.eye(2), np.nan)
    with pytest.raises(cuinv.DTypeError, match="p must be one real number"):
        cuinv.matrix_powerh(np.eye(2), 1j)


def hermitian_part(a):
    return (a + a.mH) / 2


@real_dtypes
@of_values
@pytest.mark.parametrize("gap", [0, 1e-14, 1e-7, 1e-3, 0.9, 30])
def test_first_derivatives_are_accurate_at_any_gap(device, dtype, name, args, f, gap):
    w = np.array([0.75, 0.75 * (1 + gap), 0.75 * (1 + gap) ** 0.5, 2], dtype)
    with mpmath.workprec(200):
        exact = [mpmath.mpf(float(x)) for x in w]
        slopes = [
            [mpmath.diff(f, a) if a == b else (f(a) - f(b)) / (a - b) for a in exact] for b in exact
        ]
    a, change = torch.tensor(np.diag(w)), hermitian_part(torch.tensor(gaussian((4, 4), dtype)))
    expected = torch.tensor(np.array(slopes, dtype)) * change
    a, change = a.to(device).requires_grad_(), change.to(device)

    def function(a):
        return getattr(cuinv, name)(a, *args)

    for found in grad(function(a), a, change)[0], jvp(function, (a,), (change,))[1]:
        torch.testing.assert_close(found.cpu(), expected, rtol=8 * epsilon(dtype), atol=0)


def ties(dtype):
    """The identity, a rotation of it, and a matrix with two values of three equal."""
    q = torch.tensor(frames(2, 3, dtype))
    return torch.stack(
        [torch.eye(3, dtype=q.dtype), q[0] @ q[0].mH, q[1] * torch.tensor([1, 1, 3]) @ q[1].mH]
    )


@pytest.mark.parametrize("route", ["kernel", "library"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_second_derivatives_are_right_at_ties(route, dtype):
    positive, turn = ties(dtype), torch.tensor(frames(1, 5, dtype))
    problems = [(lambda a: cuinv.matrix_sqrth(hermitian_part(a)), positive)]
    problems += [(cuinv.polar, positive), (cuinv.polar, turn[..., :3] @ positive)]
    problems += [(cuinv.matrix_exp, positive - positive[0])]
    if dtype == "float64":
        u, v = (torch.tensor(frames(3, 3, seed=seed)) for seed in (1, 2))
        values = torch.tensor([[1, 1, 1], [2, 2, 0], [2, 2, -1]])[:, None]
        flat = torch.diag(torch.tensor([1.0, 1, 0], dtype=u.dtype))[None]
        problems += [(cuinv.nearest_rotation, torch.cat([u * values @ v, flat]))]
    with cuinv.backend(route):
        for function, a in problems:
            a = a.clone().requires_grad_()
            assert gradcheck(function, a, check_forward_ad=True, fast_mode=True)
            assert gradgradcheck(function, a, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("name", ["matrix_logh", "matrix_exph", "matrix_powerh"])
def test_other_second_derivatives_are_nan_at_ties_and_never_finite_and_wrong(name):
    function = partial(getattr(cuinv, name), **{"p": 1.5} if "power" in name else {})
    weights = torch.tensor(gaussian((3, 3)))

    def loss(a):
        return (function(hermitian_part(a)) * weights).sum()

    for a in ties("float64")[::2]:
        assert hessian(loss)(a).isnan().any()
        (first,) = grad(loss(a := a.clone().requires_grad_()), a, create_graph=True)
        assert grad((first * weights).sum(), a)[0].isnan().any()


@pytest.mark.parametrize("p", [0, 1, 2, 3])
def test_whole_powers_have_derivatives_at_zero_and_at_opposite_values(p):
    a = torch.diag(torch.tensor([-2, -1, 0, 0, 1 + 1e-9, 2], dtype=torch.float64)).requires_grad_()
    change = hermitian_part(torch.tensor(gaussian((6, 6))))
    functions = cuinv.matrix_powerh, cuinv.matrix_power
    torch.testing.assert_close(*[grad(f(a, p), a, change) for f in functions])


def test_an_item_outside_the_domain_spoils_only_its_own_gradient():
    a = (torch.tensor([1.0, -1, 2])[:, None, None] * torch.eye(2)).requires_grad_()
    for function in cuinv.matrix_logh, cuinv.matrix_sqrth, partial(cuinv.matrix_powerh, p=0.3):
        (g,) = grad(function(a), a, torch.ones_like(a))
        assert g.isnan().sum((1, 2)).tolist() == [0, 4, 0]


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**16, 2.0**100])
def test_the_exponentials_gradient_is_linear_in_the_loss(device, scale):
    a, seed = torch.tensor(gaussian((2, 5, 3, 3), "float32")).to(device)
    plain, scaled = (grad(cuinv.matrix_exp(a.requires_grad_()), a, seed * s)[0] for s in (1, scale))
    assert torch.equal(plain * scale, scaled)


SKEWED = [[2, 1], [-1, 3]]
# A function; its matrix; and the size of the gradient that is passed back.
EXTREMES = [
    (partial(cuinv.matrix_powerh, p=-8), np.diag([1e3, 1e-2]), 1),
    (partial(cuinv.matrix_powerh, p=-8), np.diag([1e5, 10]), 1),
    (partial(cuinv.matrix_powerh, p=-3), np.diag([1e5, -10]), 1),
    (partial(cuinv.matrix_powerh, p=-1), 1e25 * np.eye(2), 1e20),
    (partial(cuinv.matrix_powerh, p=3), 1e-25 * np.eye(2), 1e20),
    *[(lambda a: cuinv.polar(a).H, np.multiply(SKEWED, s), s) for s in (1e-25, 1e20)],
    *[(cuinv.pinv, np.multiply(SKEWED, s), 1) for s in (1e-14, 1e16)],
    (lambda a: cuinv.lstsq(a, torch.ones_like(a))[0], np.multiply(SKEWED, 1e20), 1e20),
]


@pytest.mark.parametrize(("function", "a", "size"), EXTREMES)
@pytest.mark.parametrize("is_fused", [True, False])
def test_a_gradient_that_fits_is_right_at_any_scale(device, function, a, size, is_fused):
    def gradient(dtype, device):
        leaf = torch.tensor(a, dtype=dtype, device=device).requires_grad_()
        seed = size * torch.tensor([[0.0, 2], [3, 0]], dtype=dtype, device=device)
        return grad(function(leaf), leaf, seed, create_graph=not is_fused)[0].detach().cpu()

    found, expected = gradient(torch.float32, device), gradient(torch.float64, "cpu")
    assert (found - expected).abs().max() < 1e-5 * expected.abs().max()


@pytest.mark.parametrize("p", [-8, -3, 5])
def test_whole_powers_of_values_that_are_far_apart(p):
    a = torch.diag(torch.tensor([1e3, 1e-2, -7], dtype=torch.float64)).requires_grad_()
    found, expected = (grad(f(a, p).sum(), a)[0] for f in (cuinv.matrix_powerh, torch.matrix_power))
    torch.testing.assert_close(found, expected, rtol=1e-13, atol=0)


@pytest.mark.parametrize(
    "name", ["matrix_exp", "polar", "nearest_rotation", "matrix_sqrth", "matrix_logh"]
)
def test_batched_gradients_and_a_dynamic_size(name):
    class Model(torch.nn.Module):
        def forward(self, a):
            return as_tuple(getattr(cuinv, name)(a @ a.mT))[-1]

    a, larger = (torch.tensor(gaussian((n, n))) / 3 + torch.eye(n) for n in (3, 5))
    torch.testing.assert_close(*[jacobian(Model(), a, vectorize=flag) for flag in (True, False)])
    n = torch.export.Dim("n", max=32)
    program = torch.export.export(Model(), (a,), dynamic_shapes=({0: n, 1: n},))
    torch.testing.assert_close(program.module()(larger), Model()(larger))
