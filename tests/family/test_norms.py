"""Norms: torch's rules for their arguments, and the whole range of each dtype."""

import itertools
from math import inf, nan

import numpy as np
import pytest
import torch
from torch.func import grad, hessian, vmap

import cuinv
from cuinv.backends.cpu import simd
from support.matrices import gaussian

ORDERS = [None, "fro", "nuc", 0, 1, -1, 2, -2, 3, 0.5, inf, -inf]
DIMS = [None, 0, -1, 3, (), (1,), (0, 1), (-1, 0), (1, 1), (0, 1, 2)]
SCALES = [("float32", 1e25), ("float32", 1e-25), ("complex64", 1e37), ("complex128", 1e-300)]


@pytest.mark.parametrize("name", ["norm", "vector_norm", "matrix_norm"])
@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 3, 4), (0, 3), (2, 0, 3)], ids=str)
@pytest.mark.parametrize("wrap", [np.asarray, torch.tensor])
@pytest.mark.filterwarnings("ignore:Casting complex values")  # torch's own, for a lone number
def test_whatever_torch_takes_and_nothing_else(name, shape, wrap):
    a = np.asarray(gaussian(shape, "complex128"))
    for args in itertools.product(ORDERS, DIMS, [False, True]):
        try:
            expected = getattr(torch.linalg, name)(torch.tensor(a), *args).numpy()
        except (RuntimeError, TypeError, IndexError):
            with pytest.raises(RuntimeError, match=f"^cuinv.{name}: "):
                getattr(cuinv, name)(wrap(a), *args)
        else:
            found = np.asarray(getattr(cuinv, name)(wrap(a), *args))
            np.testing.assert_allclose(found, expected, 1e-13, err_msg=str(args), strict=True)


@pytest.mark.parametrize(("dtype", "scale"), SCALES)
@pytest.mark.parametrize("p", [2, 3, 150, -1, -2])
def test_a_norm_that_fits_is_right_beside_any_other(usual_site, dtype, scale, p):
    a, scales = gaussian((4, 5), dtype), np.array([1, scale, 0, 1])
    expected = np.linalg.vector_norm(a.astype(complex), ord=p, axis=1) * scales
    a, rtol = (a * scales[:, None]).astype(dtype), 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(usual_site.vector_norm(a, p, -1), expected, rtol)
    np.testing.assert_allclose(usual_site.vector_norm(a.T, p, 0), expected, rtol)
    np.testing.assert_allclose(usual_site.vector_norm(a[1], p), expected[1], rtol)


@pytest.mark.parametrize(("dtype", "scale"), SCALES)
@pytest.mark.parametrize("p", [2, 3, -1])
@pytest.mark.parametrize("weight", [2.0**-10, 2.0**16])
def test_so_is_its_gradient_under_a_loss_scale(dtype, scale, p, weight):
    def gradient(module):
        return grad(lambda x: module.vector_norm(x, p) * weight)

    scaled = (torch.tensor(gaussian((2, 5), dtype)) * scale).requires_grad_()
    wide = scaled.detach().to(torch.promote_types(scaled.dtype, torch.float64))
    expected = vmap(gradient(torch.linalg))(wide / scale).to(scaled.dtype)
    torch.testing.assert_close(vmap(gradient(cuinv))(scaled), expected)
    cuinv.vector_norm(scaled, p, 1).backward(torch.full((2,), weight))
    torch.testing.assert_close(scaled.grad, expected)


@pytest.mark.parametrize("wrap", [np.float32, torch.tensor])
@pytest.mark.parametrize("tiny", [0.0, 2.0**-100])
def test_a_tiny_vector_is_not_taken_for_zeros(wrap, tiny):
    a = wrap([[3.0, 4], [0, tiny]])
    assert cuinv.vector_norm(a, dim=-1).tolist() == [5, tiny]
    assert cuinv.vector_norm(a.T, dim=0).tolist() == [5, tiny]


@pytest.mark.parametrize("instruction_set", simd.instruction_sets())
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_the_kernel_is_right_at_any_length_and_scale(monkeypatch, launches, instruction_set, dtype):
    monkeypatch.setattr(simd, "instruction_set", instruction_set)
    limits = np.finfo(dtype)
    scales = np.array([1, 2.0 ** (limits.maxexp - 12), limits.tiny * 2.0**12, 0, 1, 1])
    for length in *range(1, 70), 511, 1025, 1 << 17:
        a = np.round(16 * gaussian((6, length), dtype)) / 16
        expected = np.linalg.norm(a.astype(complex), axis=1) * scales
        a = (a * scales[:, None]).astype(dtype)
        a[4, -1], a[5, 0], a[5, -1], expected[4:] = -inf, inf, nan, (inf, nan)
        found = cuinv.vector_norm(a, dim=-1)
        np.testing.assert_allclose(found, expected, 4 * limits.eps)
        np.testing.assert_array_equal(found, [cuinv.vector_norm(x) for x in a])
    assert {launch.task.op.name for launch in launches} == {"frobenius"}


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(2, 3, 4), (20, 30, 4), (60, 70, 4)], ids=str)
def test_any_axes_of_any_layout_when_warm(wrap, dtype, shape):
    for dim, order in itertools.product([None, 0, 1, -1, (0, 2), (2, 1), (0, 1, 2)], "CF"):
        for a in gaussian((4, *shape), dtype):
            found = cuinv.vector_norm(wrap(np.array(a, order=order)), dim=dim, keepdim=True)
            expected = np.sqrt(np.sum(abs(a) ** 2, dim, keepdims=True))
            np.testing.assert_allclose(np.asarray(found), expected, 1e-13, strict=True)


@pytest.mark.parametrize("name", ["norm", "vector_norm", "matrix_norm"])
@pytest.mark.parametrize("backend", ["kernel", "lapack"])
def test_explain_says_whether_the_kernel_runs(launches, name, backend):
    small, large = np.ones((3, 3)), np.ones((600, 600))
    arrays = [small, small.astype(int), large, large[:8, :8], large[:60, :60], large[:60]]
    arrays += [torch.nn.Parameter(torch.ones(3, 3)), np.ones((9, 3, 3), complex, order="F")]
    arrays += [np.ones((18, 18), np.float16)[::2, ::2], torch.ones(3, 3).half().expand(5, 3, 3)]
    arrays += [np.ones(3), np.ones(())] * (name != "matrix_norm")
    for a, has_gradients in itertools.product(arrays, [True, False]):
        launches.clear()
        with cuinv.backend(backend), torch.set_grad_enabled(has_gradients):
            getattr(cuinv, name)(a)
            assert cuinv.explain(a, name).backend == ("kernel" if launches else "library")


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("norm", [cuinv.matrix_norm, lambda a: cuinv.vector_norm(a, dim=-1)])
def test_the_length_of_a_strided_batch_changes_no_bits(wrap, norm):
    poses = wrap(gaussian((3000, 4, 4), "float32"))
    for a in poses[:, :3, :3], poses.mT, poses[::2]:
        np.testing.assert_array_equal(norm(a)[:50], norm(a[:50]))
        np.testing.assert_array_equal(norm(a)[:50], [norm(matrix) for matrix in a[:50]])
        np.testing.assert_array_equal(norm(a)[:50], [norm(matrix[None])[0] for matrix in a[:50]])


def test_a_numpy_integer_names_an_axis_for_the_kernel(launches):
    cuinv.vector_norm(torch.ones(10_000, 30), dim=np.int64(-1))
    assert [launch.task.op.name for launch in launches] == ["frobenius"]


@pytest.mark.parametrize("vector", [np.ones(200)[::2], torch.ones(3, requires_grad=True)])
def test_explain_refuses_a_vector_as_matrix_norm_does(vector):
    with pytest.raises(cuinv.ShapeError):
        cuinv.explain(vector, "matrix_norm")


@pytest.mark.parametrize("ndim", [62, 63, 64])
@pytest.mark.parametrize("dim", [None, -1, (-2, -1)])
def test_as_many_axes_as_numpy_allows(ndim, dim):
    assert cuinv.vector_norm(np.array([3.0, 4.0], ndmin=ndim), dim=dim).item() == 5


def test_derivatives_at_zeros(device):
    zeros = torch.zeros(2, 2, device=device, requires_grad=True)
    assert not torch.autograd.grad(cuinv.matrix_norm(zeros), zeros)[0].any()
    assert not grad(cuinv.matrix_norm)(zeros).any()
    x = torch.tensor([0.0, 2], device=device)
    found = hessian(lambda x: cuinv.vector_norm(x * 1j))(x)
    assert found.tolist() == [[0.5, 0], [0, 0]]


def test_infinity_is_nan_only_in_the_norms_of_singular_values(usual_site):
    a = np.float32([[[3, 0], [0, 4]], [[inf, 0], [0, 1]]])
    for p, expected in {"fro": [5, nan], "nuc": [7, nan], 2: [4, nan], 1: [4, inf]}.items():
        np.testing.assert_array_equal(usual_site.matrix_norm(a, p), expected)
    np.testing.assert_array_equal(usual_site.vector_norm(a, 2, (1, 2)), [5, inf])


@pytest.mark.parametrize("xp", [np, torch])
def test_dtype_may_only_widen(xp):
    a = xp.full((4,), 60000, dtype=xp.float16)
    found = cuinv.vector_norm(a, dtype=xp.float64)
    assert (found.dtype, found.item()) == (xp.float64, 120000)
    for dtype in xp.float32, xp.complex128, xp.int64, "wide":
        with pytest.raises(cuinv.DTypeError, match="dtype must be float64 or a wider"):
            cuinv.norm(found, dtype=dtype)


@pytest.mark.parametrize("p", ["nuc", 2, -2])
@pytest.mark.parametrize("dim", [(-2, -1), (2, 0)])
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_warm_norm_of_singular_values_follows_its_input(p, dim, needs_gradient):
    for a in gaussian((4, 2, 3, 3), "float64"):
        x = torch.nn.Parameter(torch.tensor(a), needs_gradient)
        found, expected = cuinv.matrix_norm(x, p, dim), torch.linalg.matrix_norm(x, p, dim)
        torch.testing.assert_close(found, expected)
        if needs_gradient:
            torch.testing.assert_close(
                *[torch.autograd.grad(y.sum(), x) for y in (found, expected)]
            )


@pytest.mark.parametrize("p", [None, -2, "nuc", "fro", 1, -1, inf, -inf])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_cond_and_its_gradient_are_right_beside_any_other_matrix(p, dtype):
    a = torch.tensor(gaussian((3, 3), dtype), requires_grad=True)
    norm = torch.linalg.matrix_norm
    expected = norm(a, p or 2) * norm(torch.linalg.inv(a), p or 2)
    (slope,) = torch.autograd.grad(expected, a)
    for scale in 1, 1, 1, 2.0**80, 2.0**-80, 0, inf, nan:  # the third call is warm
        x = torch.stack([a, a * scale]).detach().requires_grad_()
        found = cuinv.cond(x, p)
        (gradient,) = torch.autograd.grad(found, x, torch.ones(2))
        torch.testing.assert_close((found[0], gradient[0]), (expected, slope), rtol=1e-4, atol=1e-4)
        if 0 < scale < inf:
            other = found[1], gradient[1] * scale
            torch.testing.assert_close(other, (expected, slope), rtol=1e-4, atol=1e-4)
        else:
            assert found[1].isnan() if x.isnan().any() else found[1] == inf


@pytest.mark.parametrize("scale", [0, 1, 1e200])
@pytest.mark.parametrize("dim", [0, (0, 1)])
def test_a_complex_array_with_every_axis_that_numpy_allows(scale, dim):
    x = scale * np.array([3, 4j]).reshape(2, *[1] * 63).repeat(2, -1)
    np.testing.assert_allclose(cuinv.norm(x, dim=dim).ravel(), [5 * scale] * 2)
