"""The arguments of the composed functions."""

import numpy as np
import pytest
import torch

import cuinv
from cuinv import library_route
from support.matrices import assert_same_bits, gaussian
from support.sites import assert_close


@pytest.mark.parametrize("n", [0, 1, 5])
def test_powers_of_integers_stay_integers(n):
    a = np.array([[[1, 1], [1, 0]]])
    assert cuinv.matrix_power(a.tolist(), n).dtype == a.dtype
    for given in a, torch.tensor(a):
        found = cuinv.matrix_power(given, np.int64(n))
        assert (found.dtype, found.tolist()) == (given.dtype, np.linalg.matrix_power(a, n).tolist())
    assert cuinv.matrix_power(a, -1).tolist() == [[[0, 1], [1, -1]]]


@pytest.mark.parametrize("n", [0, 1])
@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_a_power_is_always_fresh_and_writable(n, dtype):
    a = np.ones((1, 2, 2), dtype)
    cuinv.matrix_power(a, n)[...] = 7
    assert a.max() == 1


def test_np_matrix_is_kept():
    a = np.diag([2.0, 4.0]).view(np.matrix)
    assert (type(cuinv.solve(a, a)), type(cuinv.pinv(a))) == (np.matrix, np.matrix)
    assert cuinv.cond(a, "fro") == pytest.approx(2.5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"atol": 0.5},
        {"rtol": 0.05},
        {"rcond": 0.05},
        {"atol": 1e-30},
        {"atol": np.array([0.5, 0.0]), "rtol": np.array(0.001)},
    ],
)
def test_pinvs_tolerances(usual_site, options):
    a = np.stack([np.diag([4, 0.1, 1e-17])] * 2)
    theirs = {key: torch.tensor(value, dtype=torch.float64) for key, value in options.items()}
    ours = {k: usual_site.put(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    expected = torch.linalg.pinv(torch.tensor(a), **theirs).numpy()
    np.testing.assert_allclose(usual_site.pinv(a, **ours), expected)


def test_tensorsolve_moves_axes():
    a, b = gaussian((2, 6, 3)), gaussian((6,), seed=1)
    for dims in (0, 2), (-1, 0):
        assert_close(
            cuinv.tensorsolve(a, b, dims), np.linalg.tensorsolve(a, b, [d % 3 for d in dims])
        )


@pytest.mark.parametrize(
    ("shape", "of_other", "dims"),
    [
        ((3, 2, 6), (2, 3), None),
        ((1, 4, 2, 2), (2, 2), None),
        ((6, 1, 6), (2, 3), None),
        ((6, 2, 3), (3, 2), (0,)),
        ((2, 3, 6), (2, 3), (0, 2)),
    ],
)
def test_tensorsolve_needs_only_the_sizes_to_match(shape, of_other, dims):
    a, b = gaussian(shape), gaussian(of_other, seed=1)
    expected = torch.linalg.tensorsolve(torch.tensor(a), torch.tensor(b), dims).numpy()
    np.testing.assert_allclose(cuinv.tensorsolve(a, b, dims), expected, strict=True)


def test_some_functions_cast_into_out():
    a = torch.eye(2, requires_grad=True)
    assert cuinv.cond(a, out=torch.empty((), dtype=torch.float64)).requires_grad
    assert cuinv.cholesky_inverse(np.eye(2), out=np.empty((2, 2), "complex64"))[0, 0] == 1
    with pytest.raises(cuinv.DTypeError, match="must have dtype complex128"):
        cuinv.cholesky_inverse(1j * np.eye(2), out=np.empty((2, 2)))
    with pytest.raises(RuntimeError, match="does not support autograd"):
        cuinv.solve(a, a, out=torch.empty(2, 2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: cuinv.matrix_power(a, 2.0), TypeError, "n must be an integer, got 2.0"),
        (lambda a: cuinv.matrix_power(a, True), TypeError, "n must be an integer"),
        (lambda a: cuinv.cond(a, 3), ValueError, "p must be None"),
        (lambda a: cuinv.cond(a, "max"), ValueError, "p must be None"),
        (lambda a: cuinv.solve(a, a, left=1), TypeError, "left must be a bool"),
        (lambda a: cuinv.cholesky(a, upper="U"), TypeError, "upper must be a bool"),
        (lambda a: cuinv.lu(a, pivot=None), TypeError, "pivot must be a bool"),
        (lambda a: cuinv.lu_factor(a[::-1], pivot=False), ValueError, "Try pivot=True"),
        (lambda a: cuinv.solve(a, a[0, :3]), ValueError, "B must have length 4, got 3"),
        (lambda a: cuinv.solve(a[:3], a[0, :3]), ValueError, "A must be square"),
        (lambda a: cuinv.matrix_power(a, a), TypeError, "n must be an integer"),
        (lambda a: cuinv.pinv(a, rtol=10**400), ValueError, "rtol must be within the range"),
        (lambda a: cuinv.safe_inv(a, ridge=10**400), ValueError, "ridge must be within the range"),
        (lambda a: cuinv.tensorinv(a, 0), ValueError, "ind must be positive"),
        (lambda a: cuinv.tensorsolve(a.reshape(2, 4, 2), a[:2, :2]), ValueError, "as other, 4,"),
        (lambda a: cuinv.tensorsolve(a[:3], a[0]), ValueError, "as other, 4,"),
        (lambda a: cuinv.tensorsolve(a, a[0], (0, -2)), ValueError, "different axes among 2"),
        (lambda a: cuinv.tensorsolve(a, a[0], (2,)), ValueError, "different axes among 2"),
        (lambda a: cuinv.pinv(a, 0.1, rtol=0.1), TypeError, "rcond must not be given together"),
        (lambda a: cuinv.pinv(a, atol=a[0]), ValueError, "atol must broadcast"),
        (lambda a: cuinv.pinv(a, rtol=1j), TypeError, "rtol must be real"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call(np.eye(4))
    assert isinstance(caught.value, RuntimeError)


@pytest.mark.parametrize("dtype", ["float32", "complex64", "float16"])
@pytest.mark.parametrize("n", [6, 33])
def test_spd_inv_is_exactly_hermitian_and_reads_one_triangle(usual_site, n, dtype):
    root = gaussian((20, n, 2 * n), "complex128" if "complex" in dtype else "float64")
    a = (root @ root.conj().mT).astype(dtype)
    x = usual_site.spd_inv(a)
    assert (x == x.conj().mT).all()
    assert (usual_site.spd_inv(np.where(np.tri(n), a, np.nan).astype(dtype)) == x).all()


def test_multivariate_normal_accepts_spd_inv_as_a_precision(device):
    q = np.linalg.qr(gaussian((200, 6, 6)))[0]
    a = torch.tensor(q * np.geomspace(1, 1e-3, 6) @ q.mT, dtype=torch.float32).to(device)
    constraint = torch.distributions.MultivariateNormal.arg_constraints["precision_matrix"]
    assert constraint.check(cuinv.spd_inv(a)).all()
    assert not constraint.check(torch.linalg.inv(a)).all()


@pytest.mark.parametrize(
    ("of_a", "of_b"), [((), (40, 3, 1)), ((2, 1), (5, 3, 40)), ((2,), (1, 3, 0))]
)
@pytest.mark.parametrize("scale", [1, 1e38])
def test_solve_slogdet_gives_the_bits_of_both(kernel_site, of_a, of_b, scale):
    a, b = (m.astype("float32") for m in (gaussian((*of_a, 3, 3)) * scale, gaussian(of_b)))
    expected = kernel_site.solve(a, b), *kernel_site.slogdet(a)
    for found, wanted in zip(kernel_site.solve_slogdet(a, b), expected, strict=True):
        assert_same_bits(found, wanted)


def test_integers_are_held_to_the_same_kinds_of_array():
    a = np.array([[1, 999], [3, 4]])
    with pytest.raises(cuinv.DTypeError, match="must not be masked"):
        cuinv.matrix_power(np.ma.masked_equal(a, 999), 2)
    with pytest.raises(cuinv.DTypeError, match="must be dense"):
        cuinv.matrix_power(torch.tensor(a).to_sparse(), 2)
    assert type(cuinv.matrix_power(a.view(np.recarray), torch.tensor(2))) is np.ndarray


@pytest.mark.simulator
@pytest.mark.parametrize("n", [0, 1])
def test_a_power_of_integers_stays_on_its_device(n):
    import cupy

    with cupy.cuda.Device(1):
        a = cupy.asarray([[1, 2], [3, 4]])
    found = cuinv.matrix_power(a, n)
    assert (found.device.id, found.get()[1, 1]) == (1, 4**n)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rtol": np.nan}, [np.nan, np.nan]),
        ({"atol": np.nan}, [np.nan, np.nan]),
        ({"atol": -1, "rtol": -1}, [0.5, 0]),
        ({"atol": 1e300}, [0, 0]),
    ],
)
def test_pinvs_odd_tolerances(usual_site, options, expected):
    found = usual_site.pinv(np.float32([[2, 0], [0, 0]]), **options)
    np.testing.assert_array_equal(found.diagonal(), expected)


@pytest.mark.parametrize("diagonal", [(1e31, 1e-9), (3e38, 1e-7), (1e-37, 1e-30)])
def test_pinv_of_entries_far_apart(usual_site, diagonal):
    found = usual_site.pinv(np.diag(np.float32(diagonal)), rtol=0)
    expected = 1 / np.array(diagonal)
    # CuPy's arithmetic flushes subnormals.
    np.testing.assert_allclose(found, np.diag(expected), rtol=1e-5, atol=1e-38)


@pytest.mark.parametrize("diagonal", [(1e30, 1e-22), (1e30, 1e-30)])
def test_the_cpu_keeps_entries_still_further_apart(diagonal):
    found = cuinv.pinv(np.diag(np.float32(diagonal)), rtol=0)
    np.testing.assert_allclose(found, np.diag(1 / np.array(diagonal)), rtol=1e-5)


@pytest.mark.parametrize("name", ["pinv", "svdvals"])
@cuinv.backend("library")
def test_an_svd_takes_the_batch_in_parts(usual_site, monkeypatch, name):
    a = gaussian((3, 4, 3, 3))
    whole = getattr(usual_site, name)(a)
    monkeypatch.setattr(library_route, "_MOST_ON_A_GPU", 5)
    monkeypatch.setattr(library_route, "_WORK_PER_PART", 4000)
    assert_same_bits(getattr(usual_site, name)(a), whole)
    assert_close(whole, getattr(np.linalg, name)(a), 100)


@pytest.mark.gpu
@cuinv.backend("library")
def test_a_matrix_on_which_cupys_batched_svd_fails_is_done_alone(monkeypatch):
    import cupy
    from cupy.linalg._util import _check_cusolver_dev_info_if_synchronization_allowed as check

    def failing(a, svd=cupy.linalg.svd, **options):
        u, s, vh = svd(a, **options)
        if a.ndim == 3 and (a.get() == 7).any():
            check("gesvdjBatched", cupy.ones(1, np.int32))
            s[...] = 1
        return u, s, vh

    monkeypatch.setattr(cupy.linalg, "svd", failing)
    a = gaussian((11, 3, 3))
    a[6, 0, 0] = 7
    assert_close(cuinv.pinv(cupy.asarray(a)).get(), np.linalg.inv(a), 100)


@pytest.mark.parametrize(
    "call",
    [
        cuinv.spd_inv,
        cuinv.cholesky_inverse,
        lambda a: cuinv.lu(a).L,
        lambda a: cuinv.matrix_power(a, 0),
        lambda a: cuinv.pinv(a, hermitian=True),
        lambda a: cuinv.eigh(a).eigenvectors,
        lambda a: cuinv.svd(a).U,
        lambda a: cuinv.qr(a).Q,
    ],
)
@pytest.mark.parametrize("empty", [np.empty, torch.empty])
def test_an_empty_batch_may_have_any_n(call, empty):
    assert call(empty((0, 10**7, 10**7))).shape == (0, 10**7, 10**7)
