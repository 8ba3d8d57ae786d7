"""The kernel of eigh and eigvalsh."""

import numpy as np
import pytest

import cuinv
import gpusim
from cuinv.testing.measures import widen
from support.hard_matrices import LARGEST_RATIO, adjoint, all_families, one_norm
from support.layouts import Arrangement
from support.matrices import (
    FULL,
    HALVES,
    SINGLE_AND_DOUBLE,
    assert_all_nan,
    assert_same_bits,
    gaussian,
)

pytestmark = pytest.mark.gpu

# A lane that is alone, and teams of each size, with rows to spare and without.
SIZES = [
    (1, "complex64"),
    (2, "float64"),
    (3, "float32"),
    (4, "complex128"),
    (7, "complex64"),
    (8, "float32"),
    (13, "float32"),
    (16, "float64"),
    (29, "float32"),
    (32, "complex128"),
]
SIZES += [(n, SINGLE_AND_DOUBLE[(n + n // 4) % 4]) for n in range(1, 33)] * FULL
A_FEW = [(3, "float32"), (7, "complex64"), (16, "float64")]
sizes, a_few = (pytest.mark.parametrize(("n", "dtype"), cases) for cases in (SIZES, A_FEW))


@pytest.fixture
def cuda(cuda_kernel_site):
    return cuda_kernel_site


def hard(n, dtype):
    rng = np.random.default_rng(n)
    return all_families(rng, n, n, dtype, hermitian=True, count=8 if n < 10 else 1)


def hermitian(batch, n, dtype):
    a = widen(gaussian((*batch, n, n), dtype))
    return a + adjoint(a)


def assert_follows_the_sign_rule(v):
    """Turning a vector rounds its entries again, so the tolerance is known only roughly."""
    squares, eps = abs(widen(v)) ** 2, np.finfo(v.dtype).eps
    shares = squares / squares.max(-2, keepdims=True)
    is_large = shares >= 1 - 24 * eps
    is_not_later = is_large.cumsum(-2) - is_large == 0
    assert ((v.real > 0) & (v.imag == 0) & (shares >= 1 - 40 * eps) & is_not_later).any(-2).all()


@sizes
def test_hard_matrices_pass_lapacks_tests(cuda, n, dtype):
    names, a = hard(n, dtype)
    w, v = cuda.eigh(a)
    assert (w.dtype, v.dtype) == (a.real.dtype, a.dtype)
    assert (w[:, :-1] <= w[:, 1:]).all()
    assert_follows_the_sign_rule(v)

    scale = 2.0 ** -np.frexp(abs(widen(a)).max((-2, -1), keepdims=True))[1]
    a, w, v = widen(a) * scale, widen(w) * scale[:, 0], widen(v)
    norm = np.maximum(one_norm(a), 0.5)
    errors = {
        "residual": one_norm(v * w[:, None] @ adjoint(v) - a) / norm,
        "orthogonality": one_norm(adjoint(v) @ v - np.eye(n)),
        "values": abs(w - np.linalg.eigvalsh(a)).max(-1) / norm,
    }
    for kind, error in errors.items():
        ratios = error / (n * np.finfo(dtype).eps / 2)
        assert ratios.max() < LARGEST_RATIO, (kind, names[ratios.argmax()])


@pytest.mark.parametrize(("n", "dtype"), SIZES if FULL else [*A_FEW, SIZES[0]])
def test_the_values_alone_have_the_same_bits(cuda, n, dtype):
    _, a = hard(n, dtype)
    a[1, -1, 0] = np.nan
    assert_same_bits(cuda.eigvalsh(a), cuda.eigh(a)[0])


@sizes
def test_a_matrix_has_the_same_bits_among_any_neighbours(cuda, n, dtype):
    a = hard(n, dtype)[1][:: 1 if n < 20 else 4]
    expected = cuda.eigh(a)
    order = np.random.default_rng(0).permutation(len(a))
    for chosen in order, order[:1], 0:
        for found, whole in zip(cuda.eigh(a[chosen]), expected, strict=True):
            assert_same_bits(found, whole[chosen])


@sizes
def test_a_matrix_that_is_not_finite_fails_alone(cuda, n, dtype):
    a = hermitian((9,), n, dtype).astype(dtype)
    expected = cuda.eigh(a)
    a[1, -1, 0], a[3, 0, 0], a[5, -1, -1] = np.nan, np.inf, -np.inf
    a[7, -1, n // 3] = complex(1, np.nan) if n > 1 and a.dtype.kind == "c" else np.inf
    for found, sound in zip(cuda.eigh(a), expected, strict=True):
        assert_all_nan(found[1::2])
        assert_same_bits(found[::2], sound[::2])


@a_few
def test_one_triangle_is_read_in_any_layout(cuda, n, dtype):
    a = hermitian((2, 19 if n < 10 else 3), n, dtype).astype(dtype)
    expected = cuda.eigh(a)
    if a.dtype.kind == "c":
        a.imag[..., range(n), range(n)] = np.nan
    lower, upper = (np.where(read, a, np.nan) for read in (np.tri(n), np.tri(n).T))
    scattered = Arrangement([2, 0, 3, 1], [1, -1, 2, -2], [0, 3, 0, 0], 1, True, False)
    for given, letter in (lower, "L"), (upper, "U"), (scattered.apply(upper), "U"):
        with gpusim.configured(reverse=True):
            for found, whole in zip(cuda.eigh(given, letter), expected, strict=True):
                assert_same_bits(found, whole)


@a_few
def test_a_power_of_two_changes_only_the_values(cuda, n, dtype):
    """Even where the entries are subnormal, or the values overflow."""
    a, limits = np.round(hermitian((3,), n, dtype) * 4).astype(dtype), np.finfo(dtype)
    a[:, :2, :2] = 63
    w, v = cuda.eigh(a)
    for factor in limits.smallest_subnormal, w.dtype.type(2.0 ** (limits.maxexp - 6)):
        values, vectors = cuda.eigh(a * factor)
        assert_same_bits(vectors, v)
        with np.errstate(over="ignore"):
            assert_same_bits(values, w * factor)


@a_few
@pytest.mark.parametrize("large", [1e8, 1e24])
def test_small_values_survive_beside_large_ones(cuda, n, dtype, large):
    a = np.stack([np.eye(n) * large] * 3).astype(dtype)
    a[0, :2, :2] = a[1, -2:, -2:] = a[2, -2:, -2:] = [[2, 1], [1, 2]]
    a[2, -2, -3] = 1e-3
    np.testing.assert_allclose(
        cuda.eigvalsh(a)[:, :2], [[1, 3]] * 3, 4 * np.finfo(dtype).eps, 1e-14
    )


@a_few
def test_a_diagonal_matrix_is_only_sorted(cuda, n, dtype):
    diagonal = np.resize([3e15, -0.7, 0, -0.7, 1e-25], n).astype(dtype)
    w, v = cuda.eigh(np.diag(diagonal))
    order = np.argsort(diagonal.real, kind="stable")
    assert_same_bits(w, diagonal.real[order])
    assert_same_bits(v, np.eye(n, dtype=dtype)[:, order])


@pytest.mark.parametrize(("n", "dtype"), [*A_FEW, (8, "float32"), (13, "float32")])
def test_links_of_any_size_converge(cuda, n, dtype):
    """The bulge of a QR step can underflow between small links, and then the step does nothing."""
    rng, shape = np.random.default_rng(n), (2, 600 // n, n)
    d, e = 2.0 ** rng.uniform(np.finfo(dtype).minexp, 0, shape) * rng.choice([-1, 1], shape)
    d[::2] = 0
    a = (d[:, None] * np.eye(n) + e[:, None] * np.eye(n, k=-1)).astype(dtype)
    expected = np.linalg.eigvalsh(widen(a))
    error = abs(cuda.eigvalsh(a) - expected).max(-1) / abs(expected).max(-1)
    assert error.max() < 4 * n * np.finfo(dtype).eps


@pytest.mark.parametrize(("n", "dtype"), [*zip((3, 13), HALVES, strict=False)])
def test_half_precision_is_single_precision_rounded(cuda, n, dtype):
    a = hermitian((35,), n, dtype).astype(dtype)
    a[1, 0, 0] = np.inf
    for found, wide in zip(cuda.eigh(a), cuda.eigh(a.astype(np.float32)), strict=True):
        assert found.dtype == a.dtype
        np.testing.assert_array_equal(widen(found), widen(wide.astype(dtype)))


@pytest.mark.simulator
@a_few
def test_it_takes_one_launch_and_no_wait_and_the_values_take_less(cuda, n, dtype):
    a = cuda.put(hermitian((40,), n, dtype).astype(dtype))
    gpusim.launches.clear()
    with gpusim.configured(deferred=True):
        _results = cuinv.eigh(a), cuinv.eigvalsh(a)
        assert not gpusim.launches
    both, values = (launch["warp_instructions"] for launch in gpusim.launches)
    assert values < 0.85 * both
