"""Tensors as memory: no copies, lazy bits, and tensors that have none."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import cuinv
from support.matrices import assert_inverse
from support.tensors import tensor


@pytest.mark.parametrize("requires_grad", [False, True])
def test_the_kernel_gets_torchs_own_memory(device, launches, requires_grad):
    a = tensor((5,), 3, device=device).requires_grad_(requires_grad)[1::2].mT
    x, info = cuinv.inv_ex(a)
    assert launches[0].addresses == [a.data_ptr(), x.data_ptr(), info.data_ptr()]
    assert x.is_contiguous()
    assert x.untyped_storage().resizable()  # so it is from torch's allocator, not borrowed


def test_conjugate_and_negative_bits(device):
    z = tensor((4,), 3, "complex128", device)
    for lazy in z.conj(), z.mH, (1j * z).conj().imag:
        assert lazy.is_conj() or lazy.is_neg()
        assert_inverse(cuinv.inv(lazy).numpy(force=True), lazy.numpy(force=True))


@pytest.mark.parametrize("n", [3, 40])
def test_meta_tensors(n):
    a = torch.empty(7, n, n, device="meta", requires_grad=True)
    x, info = cuinv.inv_ex(a)
    x.sum().backward()
    assert (x.shape, a.grad.shape, info.shape, info.dtype) == (a.shape, a.shape, (7,), torch.int32)


@pytest.mark.parametrize("dtype", [torch.float16, torch.complex128])
def test_fake_tensors_launch_nothing(device, launches, dtype):
    with FakeTensorMode():
        a = torch.empty(7, 3, 3, dtype=dtype, device=device, requires_grad=True)
        x = cuinv.inv(a.mT)
        (gradient,) = torch.autograd.grad(x, a, x)
    assert (x.shape, x.stride(), x.dtype, x.device) == (a.shape, a.stride(), dtype, a.device)
    assert (gradient.shape, gradient.dtype) == (a.shape, dtype)
    assert not launches


def test_subclasses_are_kept_but_parameters_are_not():
    class Tagged(torch.Tensor):
        pass

    assert {type(x) for x in cuinv.inv_ex(torch.eye(2).as_subclass(Tagged))} == {Tagged}
    assert type(cuinv.inv(torch.nn.Parameter(torch.eye(2)))) is torch.Tensor


def test_inference_mode():
    with torch.inference_mode():
        a = tensor((2,), 3)
        assert cuinv.inv(a).is_inference()
    assert np.array_equal(cuinv.inv(a), cuinv.inv(a.numpy()))
