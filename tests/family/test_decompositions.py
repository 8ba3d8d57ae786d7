"""The rules of the decompositions on the CPU. tests/cuda has the same for its kernels."""

import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import torch

import cuinv
from cuinv.arrays import as_tuple
from support.hard_matrices import LARGEST_RATIO, adjoint, all_families, one_norm
from support.matrices import SINGLE_AND_DOUBLE, assert_same_bits, epsilon, gaussian, widest
from support.sites import CPU_KERNELS

on_kernels = pytest.mark.parametrize("site", CPU_KERNELS, indirect=True)
on_every_route = pytest.mark.parametrize(
    "site", [*CPU_KERNELS, "numpy-lapack", "cpu-lapack"], indirect=True
)
every_dtype = pytest.mark.parametrize("dtype", SINGLE_AND_DOUBLE)
SIZES = 1, 2, 3, 4, 7, 18, 35
SHAPES = (
    *[(n, n) for n in SIZES],
    (2, 1),
    (1, 3),
    (5, 3),
    (4, 6),
    (65, 7),
    (3, 60),
    (37, 20),
    (259, 19),
    (140, 2),
    (3, 141),
)

FUNCTIONS = {
    "eigh": lambda la, a: la.eigh(a),
    "eigvalsh": lambda la, a: la.eigvalsh(a),
    "svd": lambda la, a: la.svd(a),
    "thin svd": lambda la, a: la.svd(a, False),
    "svdvals": lambda la, a: la.svdvals(a),
    "qr": lambda la, a: la.qr(a),
    "complete qr": lambda la, a: la.qr(a, "complete"),
    "triangle": lambda la, a: la.qr(a, "r")[1],
    "pinv": lambda la, a: la.pinv(a),
    "lstsq": lambda la, a: la.lstsq(a, np.ones_like(a[..., :2]))[::2],
    "matrix_rank": lambda la, a: la.matrix_rank(a),
}
every_function = pytest.mark.parametrize("name", FUNCTIONS)


def hard(shape, dtype, hermitian=False):
    """The matrices; the same in double precision, with entries near 1; and that scale."""
    _, a = all_families(np.random.default_rng(0), *shape, dtype, hermitian)
    scale = 2.0 ** -np.frexp(abs(a).max((1, 2), keepdims=True).astype(float))[1]
    return a, a.astype(complex) * scale, scale


def assert_within_rounding(errors, a, sizes=1):
    unit = max(a.shape[1:]) * epsilon(a.dtype) / 2
    assert (errors <= LARGEST_RATIO * unit * sizes).all()


def assert_orthonormal(q, a):
    q = q.astype(complex)
    assert_within_rounding(one_norm(adjoint(q) @ q - np.eye(q.shape[-1])), a)


def assert_sign_rule(columns):
    is_positive = (columns.imag == 0) & (columns.real > 0)
    largest = abs(columns).max(-2) * (1 - 20 * epsilon(columns.dtype))
    assert (np.where(is_positive, columns.real, 0).max(-2) >= largest).all()


@on_every_route
@every_dtype
def test_eigh_passes_lapacks_tests(site, dtype):
    for n in SIZES:
        a, wide, scale = hard((n, n), dtype, hermitian=True)
        (w, v), size = site.eigh(a), one_norm(wide)
        assert_within_rounding(one_norm(v * (w[:, None] * scale) @ adjoint(v) - wide), a, size)
        for values in w, site.eigvalsh(a):
            assert (np.diff(values) >= 0).all()
            assert_within_rounding(
                abs(values * scale[:, 0] - np.linalg.eigvalsh(wide)).max(1), a, size
            )
        assert_orthonormal(v, a)
        assert_sign_rule(v)


@on_every_route
@every_dtype
def test_svd_passes_lapacks_tests(site, dtype):
    for shape in SHAPES:
        (a, wide, scale), k = hard(shape, dtype), min(shape)
        for u, s, vh in site.svd(a), site.svd(a, False):
            product = u[..., :k] * (s[:, None] * scale) @ vh[:, :k]
            assert_within_rounding(one_norm(product - wide), a, one_norm(wide))
            assert_orthonormal(u, a)
            assert_orthonormal(vh.mT, a)
            assert_sign_rule(vh.mT)
        for values in s, site.svdvals(a):
            assert (np.diff(values, append=0) <= 0).all()
            errors = abs(values * scale[:, 0] - np.linalg.svdvals(wide)).max(1)
            assert_within_rounding(errors, a, one_norm(wide))


@on_kernels
@every_dtype
def test_the_svd_of_a_matrix_too_large_for_lanes(site, dtype):
    a = gaussian((2, 141, 127), dtype)
    u, s, vh = site.svd(a, False)
    assert_within_rounding(one_norm(u * s[:, None] @ vh - a), a, one_norm(a))
    assert_orthonormal(vh.mT, a)
    assert_same_bits(site.svdvals(a[1]), site.svdvals(a)[1])


@on_every_route
@every_dtype
def test_qr_passes_lapacks_tests(site, dtype):
    for shape in *SHAPES, (12, 4), (1000, 9):
        a, wide, scale = hard(shape, dtype)
        for mode in ["reduced"] + ["complete"] * (shape[0] < 100):
            q, r = site.qr(a, mode)
            assert_within_rounding(one_norm(q @ (r * scale) - wide), a, one_norm(wide))
            assert_orthonormal(q, a)
            assert not np.tril(r, -1).any()
            assert not r.diagonal(0, 1, 2).imag.any()


@on_kernels
@every_dtype
def test_qr_and_its_reflections_are_lapacks(site, dtype):
    for shape in (4, 4), (9, 3), (40, 20), (270, 18):
        for a in gaussian(shape, dtype), np.eye(*shape, dtype=dtype), -np.eye(*shape, dtype=dtype):
            (packed, tau), r = scipy.linalg.qr(a, mode="raw")
            q, atol = scipy.linalg.qr(a, mode="economic")[0], 100 * epsilon(dtype)
            for found, expected in zip(site.qr(a), (q, r), strict=True):
                np.testing.assert_allclose(found, expected, atol=atol)
            np.testing.assert_allclose(site.householder_product(packed, tau), q, atol=atol)
            fewer = torch.linalg.householder_product(*map(torch.tensor, (packed, tau[:-1])))
            np.testing.assert_allclose(site.householder_product(packed, tau[:-1]), fewer, atol=atol)


@on_every_route
@every_dtype
def test_least_squares_at_every_rank(site, dtype):
    for m, n in (3, 3), (6, 4), (4, 6), (40, 19), (18, 30), (300, 18), (5, 260):
        ranks = np.arange(19) % (min(m, n) + 1)
        u, _, vh = np.linalg.svd(
            gaussian((19, m, n), dtype).astype(np.result_type(dtype, float)), False
        )
        a = u * (np.arange(min(m, n)) < ranks[:, None, None]) * np.linspace(1, 3, min(m, n)) @ vh
        expected, b = np.linalg.pinv(a, 1e-10), gaussian((19, m, 2), dtype)
        a, rcond, atol = a.astype(dtype), 100 * epsilon(dtype), 200 * epsilon(dtype)
        x, _, found, _ = site.lstsq(a, b, rcond)
        np.testing.assert_allclose(x, expected @ b, atol=atol)
        np.testing.assert_array_equal(found, ranks, strict=True)
        for tolerance in rcond, np.full(19, rcond, a.real.dtype):
            np.testing.assert_allclose(site.pinv(a, tolerance), expected, atol=atol)
            np.testing.assert_array_equal(site.matrix_rank(a, tolerance), ranks, strict=True)


@on_kernels
@every_function
def test_a_matrix_has_the_same_bits_alone(site, name):
    for shape, dtype in zip(SHAPES, itertools.cycle(SINGLE_AND_DOUBLE), strict=False):
        if shape[0] == shape[1] or "eig" not in name:
            a, *_ = hard(shape, dtype)
            whole = as_tuple(FUNCTIONS[name](site, a))
            for i in range(len(a)):
                alone = as_tuple(FUNCTIONS[name](site, a[i : i + 1].mT.copy().mT))
                for x, y in zip(alone, whole, strict=True):
                    assert_same_bits(x, y[i : i + 1])


@on_kernels
@pytest.mark.parametrize("shape", [(7, 3), (5, 9), (40, 20), (257, 3)])
def test_a_shared_matrix_gives_each_system_its_own_bits(site, shape):
    a, b = gaussian((2, 1, *shape), "complex64"), gaussian((2, 900, shape[0], 1), "complex64")
    a[1, 0, :, 0] = a[1, 0, :, 1]
    a[1, 0, 0] = a[1, 0, 1]
    b[:, 5] *= 1e30
    b[:, 7, 0] = np.nan
    x, _, rank, _ = site.lstsq(a, b)
    assert rank.tolist() == [[min(shape)], [min(shape) - 1]]
    assert_same_bits(x, site.lstsq(np.repeat(a, 900, 1), b)[0])
    assert np.isnan(x).all((2, 3)).nonzero()[1].tolist() == [7, 7]


@on_every_route
@every_function
@pytest.mark.parametrize("value", [np.nan, np.inf, complex(0, -np.inf)])
def test_a_matrix_that_is_not_finite_spoils_only_itself(site, name, value):
    for n, count in (3, 19), (9, 19), (20, 3):
        shape = count, n + 2 * ("eig" not in name), n
        a = gaussian(shape, "complex64" if isinstance(value, complex) else "float64")
        sound = as_tuple(FUNCTIONS[name](site, a))
        a[1, -1, 0] = value
        for found, expected in zip(as_tuple(FUNCTIONS[name](site, a)), sound, strict=True):
            assert (found[1] == -1 if found.dtype == np.int64 else np.isnan(found[1])).all()
            np.testing.assert_allclose(np.delete(found, 1, 0), np.delete(expected, 1, 0), atol=1e-5)


@on_kernels
def test_small_values_keep_their_digits_beside_large_ones(site):
    """LAPACK's do on these, although it promises only the digits of the largest."""
    blocks = np.float32(scipy.linalg.block_diag(1e20, [[2, 1], [1, 2]]))
    np.testing.assert_allclose(site.eigvalsh(blocks), [1, 3, 1e20], rtol=1e-6)
    np.testing.assert_allclose(site.svdvals(blocks), [1e20, 3, 1], rtol=1e-6)
    np.testing.assert_allclose(site.eigvalsh(np.float32([[1e16, 1e8], [1e8, 2]]))[0], 1, rtol=1e-5)
    np.testing.assert_allclose(site.cond(np.float32([[1, 1], [0, 1e-10]])), 2e10, rtol=1e-6)
    np.testing.assert_allclose(
        site.qr(np.float32([[1, 1], [1e-25, 2e-25]]))[1][1, 1], 1e-25, rtol=1e-6
    )
    for n in 5, 12:
        graded = (np.eye(n) + np.eye(n, k=1)) * np.geomspace(1, 1e-12, n)[:, None]
        for a in graded, graded[::-1, ::-1].T:
            np.testing.assert_allclose(
                site.svdvals(np.float32(a)), np.linalg.svdvals(graded), rtol=1e-4
            )
    units = np.geomspace(1, 1e-15, 4)
    a = np.float32(gaussian((9, 4)) * units)
    np.testing.assert_allclose(
        site.lstsq(a, np.float32(a @ (1 / units)), driver="gels")[0], 1 / units, rtol=1e-5
    )


@on_every_route
@pytest.mark.parametrize("least", [1e-7, 1e-20])
def test_columns_in_different_units_keep_their_digits(site, least):
    a, units = gaussian((40, 3)), np.array([1, least, 1])
    x = site.lstsq(np.float32(a * units), np.float32(a.sum(1)), 0)[0]
    np.testing.assert_allclose(x * units, 1, rtol=1e-5)
    inverse = site.pinv(np.float32(a * units), rtol=0)
    np.testing.assert_allclose(inverse * units[:, None], np.linalg.pinv(a), atol=1e-6)


@on_every_route
@pytest.mark.parametrize(("dtype", "size"), [("float32", 2.0**75), ("float64", 2.0**720)])
@pytest.mark.parametrize("last", [0, 4])
def test_small_entries_of_a_side_survive_beside_large_ones(site, dtype, size, last):
    a, b = np.diag([2, 8, last]).astype(dtype), np.array([size, 1 / size, 0], dtype)
    np.testing.assert_allclose(site.lstsq(a, b)[0], b / [2, 8, 1], 4 * epsilon(dtype))


@on_every_route
@pytest.mark.parametrize("power", [-120, 120])
def test_an_ordinary_solution_of_an_extreme_system(site, power):
    a, b = np.float32([[1, 1], [1, 1 + 2**-10]]) * 2.0**power, np.float32([2.0**power, 0])
    np.testing.assert_allclose(site.lstsq(a, b)[0], [1025, -1024], 1e-3)


@on_kernels
@pytest.mark.parametrize("n", [16, 33])
def test_a_cluster_does_not_shrink_the_singular_vectors(site, n):
    """Rotations whose errors share a sign would put det(U) hundreds of epsilons from 1."""
    left, right = np.linalg.qr(gaussian((2, 20, n, n)))[0]
    u = site.polar(np.float32(left * (1 + 1e-6 * np.arange(n)) @ right))[0].astype(float)
    assert abs(abs(np.linalg.det(u)) - 1).mean() < n * epsilon("float32")


def test_covariances_in_mixed_units_keep_their_small_eigenvalues(kernel_site):
    """LAPACK keeps them if the large entries come first."""
    x = gaussian((30, 24, 48)) * np.logspace(0, -4, 24)[:, None]
    a = np.float32(x @ x.mT)
    np.testing.assert_allclose(kernel_site.eigvalsh(a), np.linalg.eigvalsh(a.astype(float)), 2e-3)


def graded_blocks(n, dtype, width):
    """Block-diagonal covariances in shuffled units."""
    x = gaussian((20, n, 3 * n), widest(dtype))
    units = np.random.default_rng(n).permuted(np.tile(np.logspace(-1.5, 1.5, n), (20, 1)), axis=1)
    blocks = np.arange(n) // width
    x *= units[..., None]
    return (x @ adjoint(x) * (blocks[:, None] == blocks)).astype(dtype)


# Each size of team on a GPU, and each way to exchange on the CPU.
GRADED = [(3, "float32"), (4, "complex128"), (8, "float32"), (11, "complex64"), (32, "float64")]


@pytest.mark.parametrize(("n", "dtype"), GRADED)
@pytest.mark.parametrize("width", [3, 32], ids=["blocks", "dense"])
def test_the_order_of_the_units_costs_no_small_eigenvalue(kernel_site, n, dtype, width):
    """The peer is LAPACK with each block's units in falling order, which suits it best."""
    a = graded_blocks(n, dtype, width)
    blocks = np.broadcast_to(np.arange(n) // width, a.shape[:2])
    orders = np.lexsort((-a.diagonal(0, 1, 2).real, blocks))
    falling = np.array([m[np.ix_(order, order)] for m, order in zip(a, orders, strict=True)])
    pivots = abs(np.linalg.cholesky(a.astype(complex)).diagonal(0, 1, 2)) ** 2

    def error(w):  # in the determinant, which Cholesky's method finds accurately in any units
        return np.quantile(abs((w / pivots).prod(axis=1) - 1), 0.8)

    w, v = kernel_site.eigh(a)
    assert error(w) < 10 * error(torch.linalg.eigvalsh(torch.tensor(falling)).numpy())
    assert_within_rounding(one_norm(a @ v - v * w[:, None]), a, one_norm(a))
    assert_orthonormal(v, a)
    assert_same_bits(kernel_site.eigvalsh(a, "U"), w)


@pytest.mark.parametrize(("n", "dtype"), GRADED)
def test_the_pivots_of_a_neighbour_change_no_bit(kernel_site, n, dtype):
    a = graded_blocks(n, dtype, n)
    a[::2] = gaussian((10, n, n), dtype)
    together = kernel_site.eigh(a)
    for part in slice(None, None, 2), slice(1, 2):
        for x, y in zip(kernel_site.eigh(a[part]), together, strict=True):
            assert_same_bits(x, y[part])


@on_kernels
@pytest.mark.parametrize("n", [7, 16])
def test_a_diagonal_matrix_needs_no_pivots(site, n):
    """The vectors of equal values come in the same order at any grading."""
    diagonal = np.resize([3e3, -0.7, 0, -0.7, 1e-3], n)
    assert_same_bits(
        site.eigh(np.diag(diagonal))[1], site.eigh(np.diag(np.resize([5.0, 2, 3, 2, 4], n)))[1]
    )


@pytest.mark.parametrize("site", ["numpy-lapack", "cpu-lapack"], indirect=True)
def test_the_library_begins_at_the_end_that_the_triangle_sets(site):
    """With the upper triangle, torch keeps the small eigenvalues if the large entries come last."""
    units = np.logspace(-6, 6, 4)
    a = (0.9 * np.eye(4) + 0.1) * units * units[:, None]
    expected = np.linalg.eigvalsh(a[::-1, ::-1])
    np.testing.assert_allclose(site.eigvalsh(a, "U"), expected, rtol=1e-12)


@on_kernels
@pytest.mark.parametrize("n", [8, 16, 33])
def test_a_pseudo_inverse_is_good_on_both_sides(site, n):
    v, x = gaussian((50, n, 1)), np.sort(np.random.default_rng(0).random((50, n, 1)), 1) * n
    for kernel in v @ v.mT / n, np.exp(-((x - x.mT) ** 2) / 8):
        a = np.float32(kernel + 1e-3 * np.eye(n)).astype(float)
        found, bound = site.pinv(np.float32(a)), 4 * epsilon("float32") * np.linalg.cond(a, "fro")
        for product in found @ a, a @ found:
            assert (abs(product - np.eye(n)).max((1, 2)) <= bound).all()


@on_every_route
def test_an_infinite_tolerance_leaves_nothing(site):
    a = np.stack([np.zeros((2, 2)), np.eye(2)])
    assert site.matrix_rank(a, rtol=np.inf).tolist() == [0, 0]
    assert not site.pinv(a, rtol=np.inf).any()


def test_residuals_under_a_transform_do_not_depend_on_the_rank():
    a, b = torch.zeros(2, 4, 3), torch.ones(2, 4, 1)
    found = torch.vmap(lambda a, b: cuinv.lstsq(a, b, driver="gelsd").residuals)(a, b)
    assert found.tolist() == [[4], [4]]


@on_every_route
@pytest.mark.parametrize("scale", [1e-30, 1e-10, 1e20, 1e37])
@pytest.mark.parametrize("rank", [2, 3])
def test_least_squares_at_any_scale(site, scale, rank):
    a, b = gaussian((5, rank)) @ gaussian((rank, 3), seed=1), gaussian((5, 1))
    for size in 1, scale:
        x, _, found, _ = site.lstsq(np.float32(a * scale), np.float32(b * size))
        np.testing.assert_allclose(x, np.linalg.pinv(a) @ b * (size / scale), rtol=1e-4)
        assert found == rank
    inverse = site.pinv(np.float32(a * scale), atol=scale / 1e4)
    np.testing.assert_allclose(inverse, np.linalg.pinv(a) / scale, rtol=1e-3)


@pytest.mark.parametrize("library", [np, torch])
@pytest.mark.parametrize("ever_converges", [True, False])
def test_a_library_that_does_not_converge(monkeypatch, library, ever_converges):
    def eigh(a, uplo, own=library.linalg.eigh):
        if (a[..., 0, 0] == 1.75).any() and not (ever_converges and a.dtype == library.float64):
            raise library.linalg.LinAlgError("no convergence")
        return own(a, uplo)

    a = np.tile(np.float32([[1.5, 0], [0, 2]]), (2, 3, 1, 1))
    a[1, 1, 0, 0] = 1.75
    monkeypatch.setattr(library.linalg, "eigh", eigh)
    with cuinv.backend("library"):
        w, v = map(np.asarray, cuinv.eigh(library.asarray(a)))
    values, vectors = a.diagonal(0, 2, 3).copy(), np.ones_like(a) * np.eye(2, dtype=a.dtype)
    if not ever_converges:
        values[1, 1] = vectors[1, 1] = np.nan
    np.testing.assert_array_equal(w, values, strict=True)
    np.testing.assert_array_equal(v, vectors, strict=True)


@pytest.mark.parametrize("shape", [(2, 0, 3), (2, 3, 0), (0, 3, 2), (0, 0)])
@pytest.mark.parametrize(
    "name", [name for name in FUNCTIONS if "eig" not in name and name != "lstsq"]
)
def test_empty_matrices_give_what_torch_gives(name, shape):
    found, expected = (FUNCTIONS[name](la, torch.zeros(shape)) for la in (cuinv, torch.linalg))
    torch.testing.assert_close(as_tuple(found), as_tuple(expected))


@pytest.mark.parametrize("driver", [None, "gels", "gelsy", "gelsd", "gelss"])
@pytest.mark.parametrize(
    "shapes", [((2, 5, 3), (2, 5, 2)), ((1, 5, 3), (4, 5, 2)), ((5, 3), (5,)), ((2, 3, 5), (2, 3))]
)
def test_each_driver_returns_what_torchs_does(driver, shapes):
    a, b = (
        torch.from_numpy(gaussian(shape, "complex128", seed)) for seed, shape in enumerate(shapes)
    )
    for _ in range(3):  # the third call may be a replay
        torch.testing.assert_close(
            tuple(cuinv.lstsq(a, b, driver=driver)), tuple(torch.linalg.lstsq(a, b, driver=driver))
        )
    if driver == "gelsd":
        assert cuinv.lstsq(a * 0, b, driver=driver).residuals.shape == (0,)


@pytest.mark.parametrize("name", ["svdvals", "pinv", "lstsq", "svd", "eigh"])
def test_a_kernel_allocates_only_its_results(name):
    a = gaussian((20_000, 3, 3))
    tracemalloc.start()
    try:
        size = sum(x.nbytes for x in as_tuple(FUNCTIONS[name](cuinv, a)))
        given = a[..., :2].nbytes * (name == "lstsq")
        assert size <= tracemalloc.get_traced_memory()[1] - given < 1.1 * size + 30_000
    finally:
        tracemalloc.stop()


@on_kernels
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [2, 4, 6])
def test_entries_of_every_size_do_not_delay_convergence(site, dtype, n):
    """Each needless sweep would add its rounding."""
    rng, reach = np.random.default_rng(0), np.finfo(dtype).maxexp - 30
    sizes = 2.0 ** np.concatenate([rng.integers(-r, r, (3000, n, n)) for r in (8, reach)])
    a = np.triu(sizes).astype(dtype)
    assert_orthonormal(site.svd(a)[0], a)
    assert_orthonormal(site.eigh(a, "U")[1], a)


@on_kernels
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_triangle_of_two_rows_keeps_the_digits_of_both_values(site, mirrored):
    rng = np.random.default_rng(0)
    a = np.float32(np.triu(gaussian((2000, 2, 2)) * 10 ** rng.uniform(-5, 5, (2000, 2, 2))))
    a = a[:, ::-1, ::-1].mT if mirrored else a
    (u, s, vh), wide = site.svd(a), np.float64(a)
    greatest = np.linalg.svdvals(wide)[:, 0]
    least = abs(wide[:, 0, 0] * wide[:, 1, 1]) / greatest
    np.testing.assert_allclose(s, np.stack([greatest, least], 1), rtol=4 * epsilon("float32"))
    assert_within_rounding(one_norm(u * s[:, None] @ vh - wide), a, one_norm(wide))


@on_kernels
@pytest.mark.parametrize("name", ["eigh", "svd", "svdvals", "matrix_rank"])
def test_every_count_of_lanes_gives_the_same_bits(site, name):
    """Small matrices are swept two groups at a time, and the second may be short or absent."""
    a = gaussian((70, 3, 3), "float32")
    a[::9] = np.eye(3)
    a[11] = np.nan
    whole = as_tuple(FUNCTIONS[name](site, a))
    for count in range(1, 35):
        for x, y in zip(as_tuple(FUNCTIONS[name](site, a[-count:])), whole, strict=True):
            assert_same_bits(x, y[-count:])


@pytest.mark.parametrize(("dtype", "least"), [("float32", 1e-27), ("float64", 1e-230)])
def test_a_tiny_sine_does_not_stall_the_sweeps(kernel_site, dtype, least):
    a = np.array([[0, 1e-20, 1], [1e-20, 0, least], [1, least, 0]], dtype)
    np.testing.assert_allclose(kernel_site.eigvalsh(a), [-1, 0, 1], atol=4 * epsilon(dtype), rtol=0)
