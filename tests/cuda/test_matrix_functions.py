"""The kernels of the exponential, the polar decomposition and functions of Hermitian matrices."""

import numpy as np
import pytest

import cuinv
import gpusim
from cuinv import bridges
from cuinv.ops.declaration import Request
from cuinv.ops.sylvester import SYLVESTER
from cuinv.options import HERMITIAN
from cuinv.testing.measures import widen
from support.hard_matrices import adjoint, all_families, one_norm
from support.matrices import (
    FULL,
    SINGLE_AND_DOUBLE,
    assert_all_nan,
    assert_same_bits,
    gaussian,
)
from support.rectangles import (
    assert_bits_depend_on_the_matrix_alone,
    assert_one_launch,
    assert_ratios,
    hard,
    orthogonality,
    relative,
    scale_of,
)

pytestmark = pytest.mark.gpu

# A lane alone, and teams with rows to spare. Most tests share these few kernels.
A_FEW = [(3, "float32"), (7, "complex64"), (13, "float64")]
# The last of the usual ones takes the most shared memory.
SIZES = [*A_FEW, (32, "complex128")]
SIZES += [(n, SINGLE_AND_DOUBLE[(n + n // 4) % 4]) for n in range(1, 33)] * FULL
sizes, a_few = (pytest.mark.parametrize(("n", "dtype"), cases) for cases in (SIZES, A_FEW))

FUNCTIONS = {
    "matrix_exp": (),
    "polar": (),
    "nearest_rotation": (),
    "matrix_sqrth": (),
    "matrix_logh": (),
    "matrix_exph": (),
    "matrix_powerh": (-0.25,),
}
CALLS = [(name, *size) for name in FUNCTIONS for size in A_FEW]
CALLS.remove(("nearest_rotation", 7, "complex64"))


@pytest.fixture
def cuda(kernels_only):
    return kernels_only


def hard_hermitian(n, dtype):
    return all_families(np.random.default_rng(n), n, n, dtype, True, count=4 if n < 10 else 1)


def having(values, n, dtype):
    """Hermitian matrices. Each row of `values` is repeated to give the eigenvalues of one."""
    w = np.array([np.resize(row, n) for row in values])
    v = np.linalg.qr(widen(gaussian((len(w), n, n), dtype)))[0]
    a = v * w[:, None] @ adjoint(v)
    return (a / 2 + adjoint(a) / 2).astype(dtype)


def by_eigh(f, a):
    w, v = np.linalg.eigh(widen(a))
    return v * f(w)[:, None] @ adjoint(v)


def by_series(a):
    """exp(A) in extended precision. SciPy's loses three digits on a matrix of ones."""
    small, x = a.astype(np.clongdouble) / 128, np.eye(a.shape[-1])
    for k in range(18, 0, -1):
        x = np.eye(a.shape[-1]) + small @ x / k
    return np.linalg.matrix_power(x, 128).astype(complex)


def assert_near(found, expected, condition=1.0, names=None):
    scale = scale_of(expected)
    error = relative(widen(found) * scale - expected * scale, expected * scale)
    assert_ratios(names or range(len(found)), found, error=error / condition)


def assert_hermitian(x):
    assert (x == adjoint(x)).all()


@sizes
def test_exponentials_of_hard_matrices(cuda, n, dtype):
    names, a = hard(n, n, dtype)
    is_kept = one_norm(widen(a)) < 80  # or the answer may overflow
    names, a = list(np.array(names)[is_kept]), a[is_kept]
    assert_near(cuda.matrix_exp(a), by_series(a), 1 + one_norm(a) / n, names)


@a_few
def test_exponentials_of_large_skew_matrices_are_rotations(cuda, n, dtype):
    g = widen(gaussian((12, n, n), dtype)) * np.geomspace(1e-3, 1e3, 12)[:, None, None]
    a = (g - adjoint(g)).astype(dtype)
    expected = by_eigh(lambda w: np.exp(-1j * w), 1j * widen(a))
    assert_near(cuda.matrix_exp(a), expected, 1 + one_norm(a) / n)


@a_few
def test_an_exponential_far_from_normal_is_not_overscaled(cuda, n, dtype):
    a = np.zeros((3, n, n), dtype)
    a[:, 0, 0], a[:, -1, -1], a[:, 0, -1] = 1, -1, [1e2, 1e5, 1e8]
    expected = np.eye(n) + (np.cosh(1) - 1) * widen(a @ a) + np.sinh(1) * widen(a)  # as A^3 = A
    # The cube's norm still asks for up to nine squarings, where A's own would ask for 27.
    np.testing.assert_allclose(cuda.matrix_exp(a), expected, rtol=2**10 * np.finfo(dtype).eps)


@a_few
def test_exponentials_at_the_ends_of_the_range(cuda, n, dtype):
    limits, corner = np.finfo(dtype), np.eye(n, k=n - 1)
    a = np.stack([corner * limits.max, corner * limits.tiny, -np.eye(n) * limits.max]).astype(dtype)
    np.testing.assert_array_equal(cuda.matrix_exp(a), [*(a[:2] + np.eye(n)), 0 * corner])


@pytest.mark.parametrize(
    ("m", "n", "dtype"),
    [*[(n, n, d) for n, d in SIZES], (1, 1, "float64"), (9, 4, "complex64"), (300, 5, "float32")],
)
def test_polar_factors_of_hard_matrices(cuda, m, n, dtype):
    names, a = hard(m, n, dtype)
    u, h = cuda.polar(a)
    assert_hermitian(h)
    scaled, h = widen(a) * scale_of(a), widen(h) * scale_of(a)
    values = np.linalg.svd(scaled, compute_uv=False)[:, None, ::-1]
    assert_ratios(
        names,
        a,
        residual=relative(u @ h - scaled, scaled),
        values=relative(np.linalg.eigvalsh(h)[:, None] - values, scaled),
        orthogonality=orthogonality(u),
    )


@pytest.mark.parametrize(
    ("n", "dtype"),
    [(1, "float32"), (2, "float64"), (3, "float32"), (13, "float64"), (22, "float64")]
    + [(n, "float32") for n in range(4, 33)] * FULL,
)
def test_nearest_rotations_of_hard_matrices_and_their_mirror_images(cuda, n, dtype):
    names, a = hard(n, n, dtype)
    names, a = names * 2, np.concatenate([a, a * np.r_[-1, np.ones(n - 1)].astype(dtype)])
    found, scaled = widen(cuda.nearest_rotation(a)), widen(a) * scale_of(a)
    s = np.linalg.svd(scaled, compute_uv=False)
    s[:, -1] *= np.linalg.slogdet(scaled)[0]
    shortfall = s.sum(-1) - (found * scaled).sum((-2, -1))  # the nearest has the largest trace
    assert_ratios(
        names,
        a,
        orthogonality=orthogonality(found),
        determinant=abs(np.linalg.det(found) - 1),
        distance=abs(shortfall) / np.maximum(abs(s).sum(-1), 0.5),
    )


@sizes
def test_integer_powers_of_hard_matrices(cuda, n, dtype):
    names, a = hard_hermitian(n, dtype)
    assert_near(cuda.matrix_powerh(a, 1), widen(a), names=names)
    a = (a * scale_of(a)).astype(dtype)
    for p in 0, 2, 3:
        assert_hermitian(found := cuda.matrix_powerh(a, p))
        assert_near(found, np.linalg.matrix_power(widen(a), p), max(p, 1), names)


@a_few
def test_roots_of_hard_semidefinite_matrices(cuda, n, dtype):
    names, a = hard_hermitian(n, dtype)
    a = (by_eigh(abs, a * scale_of(a)) / scale_of(a)).astype(dtype)
    assert_hermitian(root := cuda.matrix_sqrth(a))
    assert_near((widen(root) @ root).astype(dtype), widen(a), names=names)


@a_few
def test_functions_at_any_scale(cuda, n, dtype):
    limits = np.finfo(dtype)
    whole = np.round(having([[8, 16, 24]], n, dtype) * 4)  # so that it is exact when subnormal
    exponents = np.array([limits.minexp - limits.nmant, -41, -6, 0, 30, limits.maxexp - 7])
    a = (widen(whole) * np.ldexp(1.0, exponents)[:, None, None]).astype(dtype)
    shift = exponents[:, None, None]
    assert_near(cuda.matrix_sqrth(a), by_eigh(np.sqrt, whole) * 2 ** (shift / 2))
    assert_near(cuda.matrix_logh(a), by_eigh(np.log, whole) + shift * np.log(2) * np.eye(n))
    for p in -0.25, 0.7:
        factor = (2 ** (shift * np.longdouble(p))).astype(float)
        assert_near(cuda.matrix_powerh(a, p), by_eigh(lambda w, p=p: w**p, whole) * factor)


@a_few
def test_hermitian_exponentials(cuda, n, dtype):
    a = having([[0], [1e-30, 0], [-3, 2, 2], [70, -70, 69], [-60, -61]], n, dtype)
    assert_hermitian(found := cuda.matrix_exph(a))
    assert_near(found, by_eigh(np.exp, a), 1 + one_norm(a) / n)


@a_few
def test_domains(cuda, n, dtype):
    a = np.stack([np.eye(n, dtype=dtype)] * 6)
    a[:, 1, 1] = 2, 0, -np.finfo(dtype).eps, -0.01, 1, 1
    a[4], a[5] = 0, -a[5]
    for found, outside in [
        (cuda.matrix_sqrth(a), [3, 5]),
        (cuda.matrix_logh(a), [1, 2, 3, 4, 5]),
        (cuda.matrix_powerh(a, 1.5), [3, 5]),
        (cuda.matrix_powerh(a, -1.5), [1, 2, 3, 4, 5]),
        (cuda.matrix_powerh(a, -3), [1, 4]),
    ]:
        assert_all_nan(found[outside])
        assert np.isfinite(np.delete(found, outside, 0)).all()
    assert cuda.matrix_sqrth(a)[2, 1, 1] == cuda.matrix_powerh(a, 1.5)[2, 1, 1] == 0
    assert_near(cuda.matrix_powerh(a[3::2], -3), np.linalg.matrix_power(widen(a[3::2]), -3))


@a_few
def test_a_huge_power_vanishes_or_stays_one(cuda, n, dtype):
    diagonal = np.resize([0.7, 1, -1, 0.999, 1e-9], n)
    found = cuda.matrix_powerh(np.diag(diagonal).astype(dtype), 1e308)
    np.testing.assert_array_equal(found, np.diag(abs(diagonal) == 1))


def as_tuple(cuda, name):
    def call(a):
        found = getattr(cuda, name)(a, *FUNCTIONS[name])
        return found if isinstance(found, tuple) else (found,)

    return call


def definite(n, dtype):
    """Their norms differ, so that neighbours need different numbers of steps."""
    return having(np.outer(np.geomspace(1e-3, 9, 35 if n < 10 else 7), [1, 2, 2, 5]), n, dtype)


@pytest.mark.parametrize(("name", "n", "dtype"), CALLS)
def test_matrices_are_independent(cuda, name, n, dtype):
    function, a = as_tuple(cuda, name), definite(n, dtype)
    assert_bits_depend_on_the_matrix_alone(function, a)
    expected = function(a)
    a[1, -1, 0], a[3, 0, 0], a[5, -1, -1] = np.nan, np.inf, -np.inf
    if name.endswith("h"):
        a[:, 0, 1:] = np.nan  # which is not read
    with gpusim.configured(reverse=True):
        for found, sound in zip(function(a), expected, strict=True):
            assert_all_nan(found[1:6:2])
            assert_same_bits(*(np.delete(x, [1, 3, 5], 0) for x in (found, sound)))


@pytest.mark.parametrize(
    ("name", "n", "dtype"),
    [("matrix_exp", 13, "float16"), ("polar", 3, "bfloat16"), ("matrix_logh", 3, "float16")],
)
def test_half_precision_is_single_precision_rounded(cuda, name, n, dtype):
    function, a = as_tuple(cuda, name), having([[1, 2, 3]] * 35, n, "float32").astype(dtype)
    for found, wide in zip(function(a), function(a.astype("float32")), strict=True):
        assert_same_bits(found, wide.astype(dtype))


@pytest.mark.simulator
@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_launch(cuda, name):
    function = getattr(cuinv, name)
    assert_one_launch(cuda, lambda a: function(a, *FUNCTIONS[name]), definite(3, "float32"))


def sylvester(cuda, h, c, options):
    given, request = [cuda.put(h), cuda.put(c)], Request("sylvester", options=options)
    return cuda.get(bridges.accept("sylvester", given[0])[0].run(SYLVESTER, given, request)[0])


@sizes
@pytest.mark.parametrize(("options", "sign"), [(0, -1), (HERMITIAN, 1)])
def test_sylvesters_equation(cuda, options, sign, n, dtype):
    h = definite(n, dtype)
    c = gaussian(h.shape, dtype, 1)
    x = sylvester(cuda, h, c, options)
    assert_near((widen(h) @ x + x @ widen(h)).astype(dtype), widen(c + sign * adjoint(c)) / 2, 5)

    h[0, 0, 0], h[1], h[2], c[2] = np.nan, 0, 0, 0
    with gpusim.configured(reverse=True):
        found = sylvester(cuda, h, c, options)
    undefined = 2 if (c + sign * adjoint(c))[1].any() else 1  # a real number has no skew part
    assert_all_nan(found[:undefined])
    assert not found[undefined:3].any()
    assert_same_bits(found[3:], x[3:])
