"""Test matrices as torch tensors."""

import torch

from support.matrices import gaussian, well_conditioned

HALVES = torch.float16, torch.bfloat16


def tensor(batch, n, dtype="float64", device="cpu"):
    return torch.tensor(well_conditioned(batch, n, dtype)).to(device)


def noise_like(a, seed=1):
    values = gaussian(tuple(a.shape), "complex128" if a.is_complex() else "float64", seed)
    return torch.tensor(values).to(a.device, a.dtype)
