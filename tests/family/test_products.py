"""Products, diagonals and Vandermonde matrices, beside torch's."""

import itertools

import numpy as np
import pytest
import torch

import cuinv
from support.functions import FIRST
from support.matrices import gaussian

SHAPES = [(), (3,), (2, 3), (3, 3), (3, 20), (20, 3), (4, 3, 3), (2, 1, 3, 2), (0, 3), (3, 0)]
on_the_cpu = pytest.mark.parametrize("wrap", [np.asarray, torch.tensor])


def assert_as_torch(call, wrap, *shapes):
    arrays = [np.asarray(gaussian(shape, "complex128", seed)) for seed, shape in enumerate(shapes)]
    try:
        expected = call(torch.linalg, *map(torch.tensor, arrays)).numpy(force=True)
    except (RuntimeError, IndexError):
        with pytest.raises(cuinv.ShapeError):
            call(cuinv, *map(wrap, arrays))
    else:
        found = np.asarray(call(cuinv, *map(wrap, arrays)))
        np.testing.assert_allclose(found, expected, 1e-12, err_msg=str(shapes), strict=True)


@on_the_cpu
@pytest.mark.parametrize(
    "call",
    [
        lambda m, a, b: m.matmul(a, b),
        lambda m, a, b: m.multi_dot([a, b]),
        lambda m, a, b: m.vecdot(a, b),
        lambda m, a, b: m.vecdot(a, b, dim=0),
        lambda m, a, b: m.cross(a, b),
        lambda m, a, b: m.cross(a, b, dim=0),
        lambda m, a, b: m.diagonal(a, offset=b.ndim - 2, dim1=-1, dim2=0),
        lambda m, a, b: m.vander(a, N=b.ndim + 2),
    ],
)
def test_whatever_shapes_torch_takes_and_no_others(call, wrap):
    for shapes in itertools.product(SHAPES, repeat=2):
        assert_as_torch(call, wrap, *shapes)


@on_the_cpu
def test_chains(wrap):
    for ends, inner in itertools.product(SHAPES[:6], [(3, 3), (3,), (1, 3, 3)]):
        shapes = ends, (3, 40), (40, 3), inner, ends[::-1]
        assert_as_torch(lambda m, *chain: m.multi_dot(chain), wrap, *shapes)
    assert_as_torch(lambda m, a: m.multi_dot([a]), wrap, (3, 3))


def test_a_chain_takes_the_cheapest_order(launches):
    cuinv.multi_dot([np.ones(shape) for shape in [(9, 9), (9, 2), (2, 8), (8, 7)]])
    assert [launch.task.results[0].shape for launch in launches] == [(9, 2), (2, 7), (9, 7)]


@pytest.mark.parametrize("name", ["matmul", "multi_dot", "cross", "diagonal", "vander"])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_stay_exact(usual_site, name, dtype):
    case, size = FIRST[name], 2**56 if dtype == "int64" else 9
    operands = [(a * 9).astype(dtype) for a in case.operands((2,), 3, "float64")]
    operands[0] += size
    (expected,) = case.call(torch.linalg, map(torch.tensor, operands))
    np.testing.assert_array_equal(usual_site.run(case, operands)[0], expected.numpy(), strict=True)


@on_the_cpu
def test_integers_take_out(wrap):
    a, out = wrap([[1, 2], [3, 4]]), wrap([0, 0])
    assert cuinv.vecdot(a, a, out=out) is out
    assert out.tolist() == [5, 25]
    with pytest.raises(cuinv.DTypeError, match="out must have dtype int64"):
        cuinv.matmul(a, a[0], out=wrap([0.0, 0.0]))


@on_the_cpu
def test_a_warm_product_tells_its_operands_apart(wrap):
    a, b = map(wrap, gaussian((2, 3, 3)))
    for left, right in [(a, a)] * 4 + [(a, b)] + [(a, a.mT)] * 4 + [(a, b.mT)]:
        np.testing.assert_allclose(cuinv.matmul(left, right), left @ right, 1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_large_products_follow_the_policy(dtype):
    a = torch.tensor(gaussian((20, 20))).to(dtype)
    expected = a.float() @ a.float()
    torch.testing.assert_close(cuinv.matmul(a, a), expected.to(dtype))
    with torch.autocast("cpu", torch.bfloat16):
        found = cuinv.matmul(a, a)
    torch.testing.assert_close(found, expected)


def test_a_tensors_diagonal_can_be_written_through():
    a = torch.zeros(2, 2, dtype=torch.bool)
    cuinv.diagonal(a).fill_(True)
    assert torch.equal(a, torch.eye(2, dtype=torch.bool))


def test_vander_is_square_by_default_and_may_be_narrow():
    assert cuinv.vander([2, 3]).tolist() == [[1, 2], [1, 3]]
    assert [cuinv.vander([2.0], N=N).tolist() for N in (0, 1)] == [[[]], [[1]]]
    with pytest.raises(ValueError, match="N must not be negative"):
        cuinv.vander([2.0], N=-1)


@on_the_cpu
def test_a_warm_chain_tells_its_operands_apart(wrap):
    a, b, c = map(wrap, gaussian((3, 3, 3)))
    for x, y, z in [(a, a, a)] * 4 + [(a, b, a)] * 4 + [(a, b, c)] * 4 + [(c, c, b)]:
        np.testing.assert_allclose(cuinv.multi_dot([x, y, z]), x @ y @ z, 1e-12)


def test_integers_that_the_library_refuses_are_named():
    a = torch.ones(3, 3, dtype=torch.int32)
    with pytest.raises(cuinv.DTypeError, match=r"cuinv\.cross: .*int32 and torch\.int64"):
        cuinv.cross(a, a.long())
    with pytest.raises(cuinv.DTypeError, match=r"cuinv\.matmul: .*bool"):
        cuinv.matmul(a.bool(), a.bool())
    with pytest.raises(cuinv.DTypeError, match=r"cuinv\.cross: .*bool"):
        cuinv.cross(np.ones(3, bool), np.ones(3, bool))


@pytest.mark.parametrize(
    ("sides", "dtype", "is_ours"),
    [
        ((64, 64, 64), torch.float32, True),
        ((128, 128, 1), torch.float64, True),
        ((65, 65, 65), torch.float32, False),
        ((1, 32, 32), torch.float32, False),
        ((32, 32, 32), torch.complex64, False),
        ((32, 32, 32), torch.bfloat16, False),
    ],
)
def test_the_kernel_takes_the_medium_tensors_that_it_is_faster_for(launches, sides, dtype, is_ours):
    a, b = (torch.tensor(gaussian((9, *shape))).to(dtype) for shape in (sides[:2], sides[1:]))
    found = cuinv.matmul(a, b)
    assert bool(launches) == is_ours
    torch.testing.assert_close(found, a @ b, rtol=1e-4, atol=1e-4)
    assert not is_ours or torch.equal(cuinv.matmul(a[-1], b[-1]), found[-1])
