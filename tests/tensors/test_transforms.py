"""torch.func, nested in any order."""

from itertools import product

import pytest
import torch
from torch.func import functionalize, grad, hessian, jacfwd, jacrev, jvp, vjp, vmap

import cuinv
from support.tensors import noise_like, tensor


def assert_as_torch(transform, a):
    found = transform(cuinv.inv)(a)
    assert found.abs().max() > 0
    torch.testing.assert_close(found.cpu(), transform(torch.linalg.inv)(a.cpu()))


@pytest.mark.parametrize("order", list(product([jacfwd, jacrev], repeat=3)))
def test_three_jacobians(order):
    assert_as_torch(lambda f: order[0](order[1](order[2](f))), tensor((), 2))


@pytest.mark.parametrize("order", list(product([jacfwd, jacrev, vmap], repeat=2)))
def test_two_transforms(device, order):
    assert_as_torch(lambda f: order[0](order[1](f)), tensor((2, 2), 2, device=device))


@pytest.mark.parametrize("n", [3, 33])
@pytest.mark.parametrize("transform", [grad, hessian])
def test_per_sample_derivatives(n, transform):
    assert_as_torch(lambda f: vmap(transform(lambda a: f(a).sin().sum())), tensor((2,), n))


@pytest.mark.parametrize("n", [3, 33])
@pytest.mark.parametrize("order", list(product(["push", "pull"], repeat=2)))
def test_complex_products(n, order):
    a = tensor((2,), n, "complex128")
    v = noise_like(a)
    by_name = {
        "push": lambda f: lambda a: jvp(f, (a,), (v * a,))[1],
        "pull": lambda f: lambda a: vjp(f, a)[1](v * a)[0],
    }
    assert_as_torch(lambda f: by_name[order[0]](by_name[order[1]](f)), a)


@pytest.mark.parametrize("axis", range(4))
def test_vmap_along_any_axis(axis):
    assert_as_torch(lambda f: vmap(f, axis, axis), tensor((4, 5), 3).movedim(0, axis))


def test_vmap_reports_failures():
    a = tensor((4,), 3)
    a[2] = 0
    assert vmap(cuinv.inv_ex)(a).info.tolist() == [0, 0, 1, 0]
    with pytest.raises(cuinv.LinAlgError) as caught:
        vmap(cuinv.inv)(a)
    assert caught.value.indices.tolist() == [[2]]


def test_a_hessian_under_autocast_is_single_precision():
    function, a = hessian(lambda a: cuinv.inv(a).sum()), tensor((), 33, "float32")
    with torch.autocast("cpu", torch.bfloat16):
        inside = function(a)
    assert torch.equal(inside, function(a))


@pytest.mark.torch_internals
def test_functionalize():
    assert_as_torch(lambda f: functionalize(lambda a: f(a.clone().mul_(2))), tensor((2,), 3))
