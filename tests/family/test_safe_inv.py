"""safe_inv's verdicts, on every route and each design of kernel."""

import math

import numpy as np
import pytest
import torch
from torch.autograd import grad, gradcheck

import cuinv
import gpusim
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
from support.tensors import noise_like, tensor

# A thread, some lanes, one warp and several for a matrix; and each kernel of the CPU's.
DESIGNS = [(3, "float32"), (9, "complex64"), (17, "float64"), (23, "complex128"), (70, "float32")]
every_design = pytest.mark.parametrize(("n", "dtype"), DESIGNS)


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


@pytest.mark.parametrize("n", [*range(1, 35), 47, 64, 65, 128])
def test_rcond_is_exact_at_every_size(kernel_site, n):
    chosen = DTYPES
    if kernel_site.on_gpu:
        fitting = [dtype for dtype in DTYPES if n <= 64 or dtype != "complex128"]
        chosen = fitting if FULL else [fitting[n % 5]] * (n in (1, 2, 8, 11, 13, 27, 33, 128))
    for dtype in chosen:
        assert_trusted(kernel_site, well_conditioned((35 if n < 10 else 3,), n, dtype), ridge=0.25)


@every_design
def test_the_inverse_has_the_bits_of_invs(site, n, dtype):
    a = well_conditioned((5,), n, dtype).mT
    assert_trusted(site, a)
    assert_same_bits(site.safe_inv(a)[0], site.inv(a))


@every_design
@pytest.mark.parametrize("fill", [math.nan, 0, -2.5, "identity"])
def test_each_kind_of_trouble_is_flagged_and_filled(site, n, dtype, fill):
    a = well_conditioned((37,), n, dtype)
    sound = site.safe_inv(a)
    limits = np.finfo(dtype)
    a[1], a[17, -1, 0], a[18, 0, -1] = 0, np.nan, np.inf
    a[30], a[36] = (np.diag([1] * (n - 1) + [last]) for last in (limits.eps / 4, limits.tiny / 16))
    x, ok, rcond = site.safe_inv(a, fill=fill)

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
def test_rcond_does_not_depend_on_the_scale(site, n, dtype, power):
    a = well_conditioned((3,), n, dtype)
    scale = 2.0 ** int(power * np.finfo(dtype).maxexp - 1)
    if abs(power) > 0.9 and site.on_gpu and site.backend != "kernel":
        scale *= 2.0 ** (-30 if power > 0 else 30)  # CuPy's arithmetic would flush subnormals
    _, ok, rcond = site.safe_inv(a * scale)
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
def test_half_precision_is_judged_before_rounding_but_must_fit(site, n):
    a = np.float16([np.eye(n) * 2.0**-17, np.diag([2**14] * (n - 1) + [0])])
    x, ok, rcond = site.safe_inv(a, fill=0)
    assert (x.any(), ok.tolist(), rcond.tolist()) == (False, [False, False], [1, 0])
    with cuinv.precision.policy(half="float32"):
        assert site.safe_inv(a)[1].tolist() == [True, False]
    x, ok, rcond = site.safe_inv(a[1], ridge=2.0**-15, rcond=0)
    assert (x[-1, -1], ok, rcond) == (2**15, True, 2.0**-29)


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
        ({"fill": None}, cuinv.DTypeError, "fill must be one real number"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=f"cuinv.safe_inv: {message}"):
        cuinv.safe_inv(np.eye(2), **options)


def test_a_changing_ridge_needs_no_new_plan():
    cuinv.safe_inv(np.eye(2))
    plans = len(cuinv.plans.cache)
    found = [cuinv.safe_inv(np.eye(2), ridge=ridge).inverse[0, 0] for ridge in (1, 3)]
    assert (found, len(cuinv.plans.cache)) == ([0.5, 0.25], plans)


@pytest.mark.simulator
@every_design
def test_one_launch_in_either_order_of_warps(cuda, n, dtype):
    a = well_conditioned((70 if n < 10 else 3,), n, dtype)
    a[1] = np.nan
    given = cuda.library.put(a)
    expected = [x.get() for x in cuinv.safe_inv(given, fill=1)]
    gpusim.launches.clear()
    with gpusim.configured(reverse=True):
        found = cuinv.safe_inv(given, fill=1)
    assert len(gpusim.launches) == 1
    for result, wanted in zip(found, expected, strict=True):
        assert_same_bits(result.get(), wanted)


@pytest.mark.parametrize("fill", [math.nan, 0, "identity"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_items_that_are_not_ok_have_no_derivative(tensor_site, fill, dtype):
    def function(a):
        x, _, rcond = cuinv.safe_inv(a, fill=fill, rcond=1e-3)
        return x, rcond

    a = tensor((4,), 3).to(dtype)
    a[1], a[2, 0, 0], a[3] = 0, math.nan, torch.tensor([1, 1, 1e-4]).diag()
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


@pytest.mark.parametrize("strict", [False, True])
def test_its_options_survive_export(tmp_path, strict):
    class Model(torch.nn.Module):
        def forward(self, a):
            return cuinv.safe_inv(a, ridge=1)[:2]

    a = torch.stack([torch.eye(2), -torch.eye(2)])
    torch.export.save(torch.export.export(Model(), (a,), strict=strict), tmp_path / "model.pt2")
    x, ok = torch.export.load(tmp_path / "model.pt2").module()(a)
    assert (x[0, 0, 0], x[1].isnan().all(), ok.tolist()) == (0.5, True, [True, False])
