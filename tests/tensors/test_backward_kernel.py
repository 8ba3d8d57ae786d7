"""The fused backward pass, -X^H G X^H, on every own kernel."""

import itertools

import numpy as np
import pytest
import torch

import cuinv
import gpusim
from cuinv.backends.cpu import simd
from support.libraries import Torch
from support.matrices import (
    DTYPES,
    FULL,
    assert_same_bits,
    dtypes_for,
    epsilon,
    gaussian,
    norm,
    well_conditioned,
    widest,
)

CUDA = pytest.param("cuda", marks=pytest.mark.gpu_torch)


@pytest.fixture(params=[*simd.instruction_sets(), CUDA])
def library(request, monkeypatch):
    if request.param != "cuda":
        monkeypatch.setattr(simd, "instruction_set", request.param)
    return Torch("cuda" if request.param == "cuda" else "cpu")


def gradient(library, a, g):
    a = library.put(a).requires_grad_()
    return library.get(torch.autograd.grad(cuinv.inv_ex(a).inverse, a, library.put(g))[0])


def assert_gradient(found, a, g):
    xh = np.linalg.inv(a.astype(widest(a.dtype))).conj().mT
    exact = -xh @ g.astype(xh.dtype) @ xh
    error = norm(found.astype(exact.dtype) - exact) / norm(exact)
    roundings = 0.55 if a.itemsize == 2 else 2 * (4 + np.sqrt(a.shape[-1]))
    assert found.dtype == a.dtype
    assert error.max() <= roundings * epsilon(a.dtype)


def test_every_size(library):
    pairs = itertools.product(range(1, 34), DTYPES)
    if library.device == "cuda":
        sizes = range(1, 34) if FULL else (1, 2, 3, 4, 7, 8, 9, 13, 16, 17, 26, 32, 33)
        pairs = [(n, dtype) for turn, n in enumerate(sizes, 1) for dtype in dtypes_for(turn)]
    for n, dtype in pairs:
        a = well_conditioned((37 if n < 10 else 5,), n, dtype)
        g = gaussian(a.shape, dtype, 1)
        assert_gradient(gradient(library, a, g), a, g)


def test_a_small_gradient_takes_one_launch(library, launches):
    gradient(library, well_conditioned((5,), 4), gaussian((5, 4, 4), "float32"))
    assert [launch.backend for launch in launches] == ["kernel"] * 2  # with the inverse's


LAYOUTS = {
    "transposed": lambda g: g.mT.copy().mT,
    "batch last": lambda g: np.moveaxis(np.moveaxis(g, 1, -1).copy(), -1, 1),
    "sliced": lambda g: np.repeat(g, 2, axis=1)[:, ::2],
    "offset": lambda g: np.append(g.flat[0], g)[1:].reshape(g.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("n", "dtype"), [(3, "complex128"), (4, "float16"), (6, "float32")])
def test_the_gradients_layout_changes_no_bit(library, layout, n, dtype):
    a, g = well_conditioned((2, 19), n, dtype), gaussian((2, 19, n, n), dtype, 1)
    assert_same_bits(gradient(library, a, LAYOUTS[layout](g)), gradient(library, a, g))


@pytest.mark.parametrize("shape", [(), (6, 6), (700, 1, 1), (2, 1, 1, 6)])
def test_a_broadcast_gradient(library, shape):
    a = well_conditioned((2, 700 if library.device == "cpu" else 3), 6)
    shape = tuple(a.shape[1] if size == 700 else size for size in shape)
    g = np.broadcast_to(gaussian(shape or (1,), "float32", 1), a.shape)
    assert_same_bits(gradient(library, a, g), gradient(library, a, g.copy()))


@pytest.mark.parametrize(("n", "dtype"), [(3, "complex128"), (6, "float32")])
def test_an_item_gives_the_same_bits_alone(library, n, dtype):
    a, g = well_conditioned((35,), n, dtype), gaussian((35, n, n), dtype, 1)
    whole = gradient(library, a, g)
    for i in 0, 13, 34:
        assert_same_bits(gradient(library, a[i], g[i]), whole[i])


@pytest.mark.parametrize(("n", "dtype"), [(4, "float16"), (6, "float32"), (33, "complex128")])
def test_failures_pass_back_zero_and_nan_stays_in_its_item(library, n, dtype):
    a, g = well_conditioned((6,), n, dtype), gaussian((6, n, n), dtype, 1)
    a[1], g[1], a[3, 0, 0], g[4, 0, 0] = 0, np.nan, np.nan, np.inf
    found = gradient(library, a, g)
    assert not found[1].any()
    assert np.isnan(found[3]).all()
    assert not np.isfinite(found[4]).any()
    assert_gradient(found[[0, 2, 5]], a[[0, 2, 5]], g[[0, 2, 5]])


def test_a_gradient_that_overflows_half_precision_is_infinite(library):
    a, g = np.eye(4, dtype="float16") / 512, np.eye(4, dtype="float16")
    assert np.array_equal(gradient(library, a, g), np.diag([-np.inf] * 4))


def test_threads_change_no_bit(monkeypatch):
    def gradient_on(threads):
        """However few the machine has, or the tests are given."""
        monkeypatch.setattr("cuinv.backends.cpu.threads.allowed", lambda limit: threads)
        return gradient(Torch("cpu"), a, g)

    a, g = well_conditioned((100_000,), 4), gaussian((100_000, 4, 4), "float32", 1)
    alone, together = gradient_on(1), gradient_on(3)
    assert_same_bits(together, alone)


@pytest.mark.simulator
@pytest.mark.gpu_torch
@pytest.mark.parametrize(("n", "dtype"), [(3, "complex128"), (6, "float32"), (13, "float64")])
def test_one_launch_reads_and_writes_each_matrix_once(n, dtype):
    a = Torch("cuda").put(well_conditioned((256,), n, dtype)).requires_grad_()
    x = cuinv.inv(a)
    g = torch.ones_like(x)
    gpusim.launches.clear()
    with gpusim.configured(reverse=True):
        torch.autograd.grad(x, a, g)
    (launch,) = gpusim.launches
    assert 1 <= launch["load_sectors"] * 32 / (2 * a.nbytes + 4 * len(a)) <= 1.05
    assert 1 <= launch["store_sectors"] * 32 / a.nbytes <= 1.05
