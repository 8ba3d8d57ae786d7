"""What safe_inv trusts, on each design of kernel and where it is composed."""

import math

import ml_dtypes
import numpy as np
import pytest
import torch
from scipy.linalg import block_diag, hadamard
from torch.autograd import grad, gradcheck

import cuinv
import gpusim
from support import structured
from support.matrices import (
    DTYPES,
    FULL,
    assert_inverse,
    assert_same_bits,
    epsilon,
    gaussian,
    norm,
    well_conditioned,
    widest,
)
from support.sites import CPU_KERNELS
from support.tensors import noise_like, tensor

# One for each design of kernel, on either device.
DESIGNS = [(3, "float32"), (9, "complex64"), (17, "float64"), (23, "complex128"), (70, "float32")]
every_design = pytest.mark.parametrize(("n", "dtype"), DESIGNS)


def scales_of(a):
    """Returns what equilibration divides each entry of a tensor by, as the manual says."""

    def powers(sizes):
        return torch.where(sizes > 0, sizes / torch.frexp(sizes).mantissa / 2, 0)

    own = powers(torch.stack([a.real, (a * 1j).real]).detach().abs().amax(0))
    roots = powers(own.diagonal(0, -2, -1)[..., None].sqrt())
    spread, excess = (x.amax((-2, -1), True) for x in (roots / roots.mT, own / roots / roots.mT))
    rows, columns = own.amax(-1, True), own.amax(-2, True)
    imbalance = (rows.log2() - columns.mT.log2()).round().mean(-2, True)
    rows = torch.where(imbalance >= 0, (own / columns).amax(-1, True), rows)
    rows = torch.where((spread > 4) & (excess <= 2) & (imbalance <= 1), roots, rows)
    return rows * (own / rows).amax(-2, True)


def exact_rcond(a):
    return 1 / np.linalg.cond(a.astype(widest(a.dtype)), 1).real


def assert_trusted(site, a, ridge=0.0):
    x, ok, rcond = site.safe_inv(a, ridge=ridge)
    shifted = a.astype(widest(a.dtype)) + ridge * np.eye(a.shape[-1])
    assert ok.dtype == bool
    assert ok.all()
    assert rcond.dtype == np.result_type(a.real.dtype, np.float32)
    assert_inverse(x, shifted, a.dtype)
    np.testing.assert_allclose(
        rcond, exact_rcond(shifted), (8 + a.shape[-1]) * epsilon(rcond.dtype)
    )


def at_sizes(sizes, usual_on_the_gpu):
    """Parametrises `kernel_site`, `n` and `dtypes`. On the GPU each pair is a kernel to compile."""
    params = [(name, n, DTYPES) for name in CPU_KERNELS for n in sizes]
    for n in sizes if FULL else usual_on_the_gpu:
        fitting = [dtype for dtype in DTYPES if n <= 64 or dtype != "complex128"]
        dtypes = fitting if FULL else [fitting[n % 5]]
        params.append(pytest.param("cupy-kernel", n, dtypes, marks=pytest.mark.gpu))
    return pytest.mark.parametrize(("kernel_site", "n", "dtypes"), params, indirect=["kernel_site"])


@at_sizes([*range(1, 35), 47, 64, 65, 128], (1, 2, 8, 11, 13, 27, 33, 128))
def test_rcond_is_exact_at_every_size(kernel_site, n, dtypes):
    for dtype in dtypes:
        assert_trusted(kernel_site, well_conditioned((35 if n < 10 else 3,), n, dtype), ridge=0.25)


@every_design
def test_the_inverse_has_the_bits_of_invs(site, n, dtype):
    a = well_conditioned((5,), n, dtype).mT
    assert_trusted(site, a)
    assert_same_bits(site.safe_inv(a)[0], site.inv(a))


@every_design
@pytest.mark.parametrize("fill", [math.nan, 0, -2.5, "identity"])
def test_each_kind_of_trouble_is_flagged_and_filled(method_site, n, dtype, fill):
    a = well_conditioned((37,), n, dtype)
    sound = method_site.safe_inv(a)
    limits = np.finfo(dtype)
    a[1], a[17, -1, 0], a[18, 0, -1] = 0, np.nan, np.inf
    a[30], a[36] = (np.diag([1] * (n - 1) + [last]) for last in (limits.eps / 4, limits.tiny / 16))
    x, ok, rcond = method_site.safe_inv(a, fill=fill)

    assert np.flatnonzero(~ok).tolist() == [1, 17, 18, 30, 36]
    np.testing.assert_array_equal(rcond[~ok], [0, np.nan, np.nan, limits.eps / 4, 0])
    expected = np.eye(n) if fill == "identity" else fill
    np.testing.assert_array_equal(x[~ok], np.broadcast_to(expected, (5, n, n)))
    assert_same_bits(x[ok], sound[0][ok])
    assert_same_bits(rcond[ok], sound[2][ok])


def test_the_threshold(site):
    eps = epsilon("float32")
    a = np.float32([np.diag([1, 1, 1, last]) for last in (8 * eps, 4 * eps, 2 * eps, 0.5, 0)])
    assert site.safe_inv(a)[1].tolist() == [True, True, False, True, False]
    assert site.safe_inv(a, rcond=0.5)[1].tolist() == [False, False, False, True, False]
    assert site.safe_inv(a, rcond=0)[1].tolist() == [True, True, True, True, False]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_singular_integer_matrix_passes(kernel_site, dtype):
    left, right = (3 * gaussian((3000, *core), seed=core[0]) for core in [(3, 2), (2, 3)])
    assert not kernel_site.safe_inv((left.round() @ right.round()).astype(dtype))[1].any()


@every_design
@pytest.mark.parametrize("power", [-0.92, -0.55, 0.55, 0.985])
def test_rcond_does_not_depend_on_the_scale(method_site, n, dtype, power):
    a = well_conditioned((3,), n, dtype)
    scale = 2.0 ** int(power * np.finfo(dtype).maxexp - 1)
    if abs(power) > 0.9 and method_site.on_gpu and method_site.backend != "kernel":
        scale *= 2.0 ** (-30 if power > 0 else 30)  # CuPy's arithmetic would flush subnormals
    _, ok, rcond = method_site.safe_inv(a * scale)
    assert ok.all()
    np.testing.assert_allclose(rcond, exact_rcond(a), rtol=1e-2 if power > 0.9 else 1e-5)


@pytest.mark.parametrize(("n", "dtype"), [(3, "float32"), (9, "complex64"), (70, "float32")])
def test_the_ridge_reaches_a_second_try(kernel_site, n, dtype):
    a = np.zeros((n, n), dtype)
    a[0, 1], a[1, 0] = 2.0**127, -(2.0**127)
    x, ok, rcond = kernel_site.safe_inv(a, ridge=2.0**127)
    expected = np.linalg.inv(a.astype(widest(dtype)) + 2.0**127 * np.eye(n))
    assert (ok, rcond) == (True, 0.5)
    assert norm(x - expected) == 0


@pytest.mark.parametrize("n", [3, 9, 33])
def test_half_precision_is_judged_before_rounding_but_must_fit(method_site, n):
    a = np.float16([np.eye(n) * 2.0**-17, np.diag([2**14] * (n - 1) + [0])])
    x, ok, rcond = method_site.safe_inv(a, fill=0)
    assert (x.any(), ok.tolist(), rcond.tolist()) == (False, [False, False], [1, 0])
    with cuinv.precision.policy(half="float32"):
        assert method_site.safe_inv(a)[1].tolist() == [True, False]
    x, ok, rcond = method_site.safe_inv(a[1], ridge=2.0**-15, rcond=0)
    assert (x[-1, -1], ok, rcond) == (2**15, True, 2.0**-29)


@pytest.mark.parametrize("n", [3, 9, 33])
@pytest.mark.parametrize("equilibrate", [False, True])
def test_a_half_inverse_must_not_underflow(method_site, n, equilibrate):
    a = np.float16([np.zeros((n, n)), well_conditioned((), n)])
    for ridge in 1e9, 1e6:  # to zero, and to five bits
        x, ok, rcond = method_site.safe_inv(a, ridge=ridge, fill=7, equilibrate=equilibrate)
        assert ((x == 7).all(), ok.any()) == (True, False)
        np.testing.assert_allclose(rcond, 1, rtol=1e-3)
    with cuinv.precision.policy(half="float32"):
        assert method_site.safe_inv(a, ridge=1e9, equilibrate=equilibrate)[1].all()


@pytest.mark.parametrize("n", [3, 9, 33])
@pytest.mark.parametrize("equilibrate", [False, True])
def test_subnormal_halves_that_lose_little_are_ok(method_site, n, equilibrate):
    a = np.float16([np.eye(n) * 65504, np.eye(n) * 60000, np.diag([1] * (n - 1) + [60000])])
    a[2, 0, -1] = 2.0**-14  # this entry of the inverse rounds to zero
    x, ok, _ = method_site.safe_inv(a, equilibrate=equilibrate)
    assert ok.all()
    np.testing.assert_array_equal(x, np.linalg.inv(np.float64(a)).astype("float16"))


@pytest.mark.parametrize(
    ("n", "dtype"),
    [(8, "float16"), (16, "bfloat16"), (64, "bfloat16")]
    + [(8, "bfloat16"), (16, "float16"), (64, "float16")] * FULL,
)
def test_underflow_is_weighed_in_the_units_of_rcond(method_site, n, dtype):
    """The huge block's inverse loses half a subnormal. In bfloat16 it takes a GPU's second try."""
    limits, signs = ml_dtypes.finfo(dtype), hadamard(n // 2)
    entry = 2 / n / float(limits.max) + float(limits.smallest_subnormal) / 2
    huge = signs * 2 / n / entry
    a = np.array([block_diag(huge, huge), block_diag(huge, signs), np.eye(n)], dtype)
    assert method_site.safe_inv(a, rcond=0)[1].tolist() == [False, True, True]
    _, ok, rcond = method_site.safe_inv(a, equilibrate=True)
    assert ok.tolist() == [False, False, True]
    assert (rcond >= 1 / n).all()


def test_bfloat16_can_underflow_within_the_reach_of_the_first_scaling(kernel_site):
    """The roots of the diagonal scale the huge block by 2^63 on each side."""
    signs = hadamard(8)
    a = np.array([block_diag(signs * size * 2.0**126, signs) for size in (1.9, 1)], "bfloat16")
    x, ok, _ = kernel_site.safe_inv(a, equilibrate=True)
    assert ok.tolist() == [False, True]
    np.testing.assert_array_equal(x[1], block_diag(signs * 2.0**-129, signs / 8).astype(a.dtype))


def in_mixed_units(batch, n, dtype, reach):
    """Rows and columns are scaled by up to 2^reach, either way."""
    rng = np.random.default_rng(1)
    rows, columns = (2 ** rng.uniform(-reach, reach, (*batch, *s)) for s in [(n, 1), (1, n)])
    dense = np.linalg.qr(gaussian((*batch, n, n), widest(dtype)))[0]
    return (dense * rows * columns).astype(dtype)


def assert_equilibrated(site, a, ridge=0.0):
    """rcond is the scaled matrix's, and in those units the inverse is as good as it says."""
    x, ok, rcond = site.safe_inv(a, ridge=ridge, equilibrate=True)
    working = np.result_type(a.dtype, np.float32)
    m = (a.astype(working) + ridge * np.eye(a.shape[-1], dtype=working)).astype(widest(working))
    scales = scales_of(torch.tensor(m)).numpy()
    exact, expected = np.linalg.inv(m / scales), exact_rcond(m / scales)
    allowed = 4 * epsilon(working) / expected
    assert ok.all()
    assert (abs(rcond / expected - 1) <= allowed).all()
    error = norm(x.astype(m.dtype) * scales.mT - exact) / norm(exact)
    assert (error <= allowed + epsilon(a.dtype)).all()


@at_sizes([*range(1, 21), 31, 32, 33, 47, 128], (1, 2, 11, 13))
def test_equilibration_at_every_size(kernel_site, n, dtypes):
    for dtype in dtypes:
        a = in_mixed_units((35 if n < 10 else 3,), n, dtype, 2 if dtype == "float16" else 15)
        assert_equilibrated(kernel_site, a)


@every_design
def test_equilibration_over_the_whole_range(method_site, n, dtype):
    """The last two reaches take a GPU's second try."""
    for share in 0.1, 0.35, 0.45:
        assert_equilibrated(
            method_site, in_mixed_units((3,), n, dtype, share * np.finfo(dtype).maxexp).mT
        )


@every_design
@pytest.mark.parametrize("axis", [0, 1], ids=["rows", "columns"])
@pytest.mark.parametrize("share", [0.2, 0.7])
def test_units_on_one_side_cost_no_digit(method_site, n, dtype, axis, share):
    """Scaling the other side first would mislead the pivoting. A GPU needs two tries for 0.7."""
    plain = structured.near_permutations(36 if n < 10 else 3, n, dtype)
    units = structured.graded_units(n, dtype, share, axis)
    x, ok, rcond = method_site.safe_inv((plain * units).astype(dtype), equilibrate=True)
    assert ok.all()
    assert (rcond > exact_rcond(plain) / 4).all()
    assert (
        norm(x * units.T - np.linalg.inv(plain.astype(widest(dtype)))) < 8 * epsilon(dtype)
    ).all()


@every_design
@pytest.mark.parametrize("share", [0, 0.6])
def test_graded_columns_do_not_pass_for_a_covariance(method_site, n, dtype, share):
    """The roots of this diagonal bound the entries, but would move the first pivot."""
    tiny = epsilon(dtype) ** 0.5
    plain = np.eye(n)
    plain[1:, 0], plain[0, 1:] = 1.3 * tiny, 0.7 / n
    units = np.r_[tiny**-2, np.ones(n - 1)] * 2.0 ** (share * np.finfo(dtype).maxexp // 1)
    a = (plain * units).astype(dtype)
    x, _, rcond = method_site.safe_inv(a, equilibrate=True)
    exact, theirs = np.linalg.inv(a / units), torch.tensor(a).inverse().numpy()
    error, peer = (norm(y * units[:, None] - exact) for y in (x, theirs))
    assert error < 8 * max(peer, epsilon(dtype))
    assert rcond > exact_rcond(plain) / 2


def covariances(n, dtype, reach):
    """Makes dense and banded correlations, and standard deviations of up to 2^reach, either way."""
    x = gaussian((4 if n > 9 else 36, n, 2 * n), widest(dtype))
    correlations = x @ x.conj().mT / (2 * n)
    correlations[::2] = np.eye(n) + 0.4 * (np.eye(n, k=1) + np.eye(n, k=-1))
    deviations = np.tile(np.linspace(-reach, reach, n), (len(x), 1))
    return correlations, 2 ** np.random.default_rng(0).permuted(deviations, axis=1)[..., None]


@every_design
@pytest.mark.parametrize("share", [0.1, 0.48])
def test_a_covariance_in_mixed_units_keeps_the_digits_of_its_correlations(
    method_site, n, dtype, share
):
    if method_site.on_gpu and method_site.backend != "kernel":
        share = min(share, 0.35)  # CuPy would flush the inverse's subnormals, and so reject it
    correlations, units = covariances(n, dtype, share * np.finfo(dtype).maxexp)
    a = (correlations * units * units.mT).astype(dtype)
    x, _, rcond = method_site.safe_inv(a, equilibrate=True)
    exact, expected = np.linalg.inv(correlations), exact_rcond(correlations)
    assert (rcond > expected / 8).all()
    assert (norm(x * units * units.mT - exact) / norm(exact) < 4 * epsilon(dtype) / expected).all()
    assert_equilibrated(method_site, a)


@pytest.mark.parametrize(("n", "dtype"), [(3, "float32"), (9, "complex64"), (70, "float32")])
def test_a_covariance_is_scaled_alike_on_a_second_try(kernel_site, n, dtype):
    """A column's exponent is then beyond the reach of a GPU's first try."""
    a, reach = covariances(n, dtype, 0)[0][:2], np.finfo(dtype).maxexp // 2 - 1
    a /= a[:, :1, :1].real / 3
    a[:, 0] *= 2.0**reach
    a[:, :, 0] *= 2.0**reach
    assert_equilibrated(kernel_site, a.astype(dtype))


@every_design
def test_the_ridge_is_equilibrated_too(method_site, n, dtype):
    a = in_mixed_units((3,), n, dtype, 0) * np.float32(2.0 ** (np.arange(n) % 3 * 12))[:, None]
    assert_equilibrated(method_site, a, ridge=3000.0)
    assert_equilibrated(method_site, a * 2.0**70, ridge=3000 * 2.0**70)


@every_design
@pytest.mark.parametrize("axis", [0, 1], ids=["rows", "columns"])
def test_the_units_of_the_side_that_goes_first_change_no_bit(kernel_site, n, dtype, axis):
    units = structured.graded_units(n, dtype, 0.15, axis).astype(np.finfo(dtype).dtype)
    a = in_mixed_units((3,), n, dtype, 2) * units
    x, _, rcond = kernel_site.safe_inv(a, equilibrate=True)
    found = kernel_site.safe_inv(a * units, equilibrate=True)
    assert_same_bits(found[0] * units.T, x)
    assert_same_bits(found[2], rcond)


def test_a_pose_in_millimetres_is_exact(site):
    a = np.tile(np.eye(4, dtype="float32"), (3, 1, 1))
    a[:2, :3, 3] = 1000, 500, 200
    a[1, :2, :2] = [[0, -1], [1, 0]]
    a[2, :2, :2] = [[1000, 3000], [3000, 9000.001]]
    assert not site.safe_inv(a)[1].any()
    x, ok, _ = site.safe_inv(a, equilibrate=True)
    assert ok.tolist() == [True, True, False]
    assert (x[:2] @ a[:2] == np.eye(4)).all()


@every_design
def test_equilibration_hides_no_trouble(method_site, n, dtype):
    a = in_mixed_units((9,), n, dtype, 10)
    sound = method_site.safe_inv(a, equilibrate=True)
    a[1], a[2, 1], a[3, :, 1], a[4, -1, 0], a[5, 0, -1] = 0, 0, 0, np.nan, np.inf
    tiny = np.finfo(dtype).tiny
    a[6] = np.eye(n)
    a[6, :2, :2] = [[tiny, tiny], [tiny, tiny * (1 + 2.0**-4)]]  # only its inverse is out of range
    a[7] = np.eye(n)
    a[7, :2, :2] = [[1, 1], [2.0**40, 2.0**40 * (1 + epsilon(dtype))]]
    x, ok, rcond = method_site.safe_inv(a, fill="identity", equilibrate=True)

    assert np.flatnonzero(ok).tolist() == [0, 8]
    expected = [0, 0, 0, np.nan, np.nan, 1 / 16 / (2 + 1 / 16) ** 2, epsilon(dtype) / 4]
    np.testing.assert_allclose(rcond[~ok], expected, rtol=1e-5)
    assert (x[~ok] == np.eye(n)).all()
    assert_same_bits(x[ok], sound[0][ok])
    assert_same_bits(rcond[ok], sound[2][ok])


@every_design
def test_subnormal_entries_are_equilibrated_exactly(kernel_site, n, dtype):
    limits, a = np.finfo(dtype), np.eye(n, dtype=dtype)
    a[:2, :2] = [[limits.max, limits.tiny / 2], [limits.max, -limits.tiny / 2]]
    x, ok, rcond = kernel_site.safe_inv(a, equilibrate=True)
    assert (ok, x[1, 0], x[1, 1]) == (True, 1 / limits.tiny, -1 / limits.tiny)
    np.testing.assert_allclose(rcond, 1 / 4, rtol=1e-6)


def test_a_complex_fill(site):
    assert (site.safe_inv(np.zeros((9, 9), "complex64"), fill=1 - 2j)[0] == 1 - 2j).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rcond": -1}, ValueError, "rcond must be at least 0"),
        ({"rcond": math.nan}, ValueError, "rcond must be at least 0"),
        ({"rcond": "1"}, cuinv.DTypeError, "rcond must be one real number, got str"),
        ({"ridge": math.inf}, ValueError, "ridge must be finite"),
        ({"ridge": np.ones(2)}, cuinv.DTypeError, "ridge must be one real number"),
        ({"ridge": True}, cuinv.DTypeError, "ridge must be one real number"),
        ({"fill": "eye"}, ValueError, "fill must be a number or 'identity'"),
        ({"fill": 1j}, cuinv.DTypeError, "fill must be one real number, got complex"),
        ({"equilibrate": 1}, cuinv.DTypeError, "equilibrate must be a bool"),
        ({"fill": None}, cuinv.DTypeError, "fill must be one real number"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=f"cuinv.safe_inv: {message}"):
        cuinv.safe_inv(np.eye(2), **options)


def test_a_changing_ridge_needs_no_new_plan():
    cuinv.safe_inv(np.eye(2))
    plans = len(cuinv.dispatch.plans)
    found = [cuinv.safe_inv(np.eye(2), ridge=ridge).inverse[0, 0] for ridge in (1, 3)]
    assert (found, len(cuinv.dispatch.plans)) == ([0.5, 0.25], plans)


@pytest.mark.simulator
@every_design
@pytest.mark.parametrize("equilibrate", [False, True])
def test_one_launch_in_either_order_of_warps(cuda, n, dtype, equilibrate):
    a = well_conditioned((70 if n < 10 else 3,), n, dtype)
    a[1] = np.nan
    given = cuda.library.put(a)
    expected = [x.get() for x in cuinv.safe_inv(given, fill=1, equilibrate=equilibrate)]
    gpusim.launches.clear()
    with gpusim.configured(reverse=True):
        found = cuinv.safe_inv(given, fill=1, equilibrate=equilibrate)
    assert len(gpusim.launches) == 1
    for result, wanted in zip(found, expected, strict=True):
        assert_same_bits(result.get(), wanted)


@pytest.mark.simulator
@every_design
def test_equilibration_moves_no_more_memory(cuda, n, dtype):
    a = in_mixed_units((5,), n, dtype, 3)
    a[1] = 0  # as a masked pixel is
    traffic = []
    for equilibrate in False, True:
        cuinv.safe_inv(cuda.library.put(a), rcond=0, equilibrate=equilibrate).ok.get()
        traffic.append([gpusim.launches[-1][f"{kind}_sectors"] for kind in ("load", "store")])
    assert traffic[0] == traffic[1]


@pytest.mark.parametrize(
    ("fill", "equilibrate"), [(math.nan, False), (0, False), ("identity", False), (math.nan, True)]
)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_items_that_are_not_ok_have_no_derivative(tensor_site, fill, equilibrate, dtype):
    def function(a):
        x, _, rcond = cuinv.safe_inv(a, fill=fill, rcond=1e-3, equilibrate=equilibrate)
        return x, rcond

    a = tensor((4,), 3).to(dtype)
    a[1], a[2, 0, 0], a[3] = 0, math.nan, torch.tensor([1, 1, 1e-4]).diag()
    if equilibrate:
        a[3] = torch.tensor([[1, 1, 0], [1, 1.001, 0], [0, 0, 1]])
    a = a.to(tensor_site.library.device).requires_grad_()
    with tensor_site.forcing():
        (first,) = grad(sum(x.square().sum() for x in function(a)), a, create_graph=True)
        (second,) = grad(first.square().sum(), a)
        _, tangents = torch.func.jvp(function, (a,), (noise_like(a),))
    for derivative in first, second, *tangents:
        assert not derivative[1:].any()
        assert derivative[0].any()
        assert derivative.isfinite().all()


def test_rconds_gradient_is_that_of_torchs_norms_even_at_ties():
    a = torch.stack([tensor((), 3), torch.eye(3).double()]).requires_grad_()
    ours = grad(cuinv.safe_inv(a).rcond.sum(), a)
    norms = [torch.linalg.matrix_norm(m, 1) for m in (a, a.inverse())]
    torch.testing.assert_close(ours, grad((1 / norms[0] / norms[1]).sum(), a))
    assert gradcheck(lambda a: cuinv.safe_inv(a, ridge=2).rcond, a[0])


def equilibrating(a):
    x, _, rcond = cuinv.safe_inv(a, equilibrate=True)
    return x, rcond


@pytest.mark.parametrize(("dtype", "reach"), [("float32", 55), ("complex128", 200)])
def test_derivatives_in_mixed_units_are_torchs(tensor_site, dtype, reach):
    """In float32, the ratios of these rows' scales are out of range."""
    units = 2.0 ** torch.tensor([[-1.2 * reach], [0], [1.2 * reach]], dtype=torch.float64).round()
    plain = torch.tensor(in_mixed_units((4,), 3, dtype, 2))
    noise = noise_like(plain)

    def derivatives(function, a, units):
        def loss(a):
            x, rcond = function(a)
            return (x * units.mT).real.sum() + rcond.sum()

        _, (dx, d_rcond) = torch.func.jvp(function, (a,), (noise.to(a) * units,))
        return torch.func.vmap(torch.func.grad(loss))(a) * units, dx * units.mT, d_rcond

    def reference(a):
        scaled = a / scales_of(a)
        norms = [torch.linalg.matrix_norm(m, 1) for m in (scaled, scaled.inverse())]
        return a.inverse(), 1 / norms[0] / norms[1]

    units = units.to(tensor_site.library.device, plain.real.dtype)
    with tensor_site.forcing():
        found = derivatives(equilibrating, plain.to(units.device) * units, units)
    units = units.cpu().double()
    expected = derivatives(reference, plain.to(getattr(torch, widest(dtype))) * units, units)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.cpu() - theirs).abs().max() <= 100 * epsilon(dtype) * theirs.abs().max()


@pytest.mark.parametrize("strict", [False, True])
def test_equilibration_survives_export_and_compilation(tmp_path, strict):
    class Model(torch.nn.Module):
        def forward(self, a):
            return equilibrating(a)

    a = torch.tensor(in_mixed_units((2,), 3, "float32", 20), requires_grad=True)
    torch.export.save(torch.export.export(Model(), (a,), strict=strict), tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2").module()
    compiled = torch.compile(Model(), backend="aot_eager", fullgraph=True, dynamic=strict)
    expected, *found = [(*f(a), *grad(f(a)[1].sum(), a)) for f in (equilibrating, loaded, compiled)]
    assert (expected[1] > 1e-3).all()
    torch.testing.assert_close(found, [expected] * 2, rtol=0, atol=0)


def test_equilibration_reaches_dasks_chunks():
    da = pytest.importorskip("dask.array")
    a = in_mixed_units((4,), 3, "float32", 20)
    lazy = cuinv.safe_inv(da.from_array(a, (2, 3, 3)), equilibrate=True)
    for found, expected in zip(lazy, cuinv.safe_inv(a, equilibrate=True), strict=True):
        assert_same_bits(found.compute(), expected)


@pytest.mark.parametrize("strict", [False, True])
def test_its_options_survive_export(tmp_path, strict):
    class Model(torch.nn.Module):
        def forward(self, a):
            return cuinv.safe_inv(a, ridge=1)[:2]

    a = torch.stack([torch.eye(2), -torch.eye(2)])
    torch.export.save(torch.export.export(Model(), (a,), strict=strict), tmp_path / "model.pt2")
    x, ok = torch.export.load(tmp_path / "model.pt2").module()(a)
    assert (x[0, 0, 0], x[1].isnan().all(), ok.tolist()) == (0.5, True, [True, False])
