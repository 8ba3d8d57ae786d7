"""The backward kernels of least squares, reflections and values, against their formulas."""

import pytest
import torch

import cuinv
from cuinv.bridges.base import Bridge
from support.matrices import FULL, gaussian

SHAPES = [(1, 1, "float64"), (3, 3, "float32"), (32, 16, "complex128"), (9, 2, "complex64")]


def reflections(a, count):
    unread = torch.ones_like(a, dtype=bool).triu()
    return cuinv.householder_product(a.masked_fill(unread, torch.nan) / 8, a[..., 0, :count] / 4)


CASES = {
    "eigvalsh": ("values_backward", lambda a: cuinv.eigvalsh(a[..., : a.shape[-1], :])),
    "svdvals": ("values_backward", cuinv.svdvals),
    "wide svdvals": ("values_backward", lambda a: cuinv.svdvals(a.mT)),
    "pinv": ("pinv_backward", cuinv.pinv),
    "wide pinv": ("pinv_backward", lambda a: cuinv.pinv(a.mT)),
    "lstsq": ("lstsq_backward", lambda a: cuinv.lstsq(a, a[..., :4].flip(-2) ** 2)[0]),
    "wide lstsq": ("lstsq_backward", lambda a: cuinv.lstsq(a.mT, a.mT[..., :4] ** 2)[0]),
    "reflections": ("householder_backward", lambda a: reflections(a, a.shape[-1])),
    "few reflections": ("householder_backward", lambda a: reflections(a, (a.shape[-1] + 1) // 2)),
    "lu": ("lu_unpack", lambda a: sum(x.flatten(1).cumsum(1)[:, -1] for x in cuinv.lu(a))),
    "wide lu": ("lu_unpack", lambda a: torch.cat([x.flatten(1) for x in cuinv.lu(a.mT)], 1)),
}


def gradient(function, a):
    result = function(a := a.clone().requires_grad_())
    seed = torch.tensor(gaussian(result.shape[1:], str(result.dtype)[6:], 1), device=a.device)
    return torch.autograd.grad(result, a, seed.expand_as(result))[0].cpu()


def instances():
    """On a GPU, each case takes every other shape."""
    for i, name in enumerate(CASES):
        yield from (("cpu", name, *shape) for shape in SHAPES)
        for shape in SHAPES if FULL else SHAPES[(i + 1) % 2 :: 2]:
            yield pytest.param("cuda", name, *shape, marks=pytest.mark.gpu_torch)


@pytest.mark.parametrize(("device", "name", "m", "n", "dtype"), list(instances()))
def test_a_kernel_agrees_with_its_steps(monkeypatch, launches, device, name, m, n, dtype):
    kernel, function = CASES[name]
    a = torch.tensor(gaussian((19, m, n), dtype)) + 4 * torch.eye(m, n).flip(0)
    found = gradient(function, a.to(device))
    assert kernel in [launch.task.op.name for launch in launches]
    tolerance = 30 * m * torch.finfo(a.dtype).eps * float(found.abs().max())
    alone = gradient(function, a[-1:].to(device))
    torch.testing.assert_close(alone, found[-1:], rtol=0, atol=tolerance)

    monkeypatch.setattr(Bridge, "can_fuse", lambda *_: False)
    with cuinv.backend("lapack"):
        torch.testing.assert_close(found, gradient(function, a), rtol=0, atol=tolerance)
