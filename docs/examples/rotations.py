"""Learns a thousand rotations from pairs of points, starting from the identity.

Each rotation is held as nine free numbers, and projected with `nearest_rotation`. The usual recipe,
`U @ Vh` from an SVD, has a NaN gradient at that start, because its singular values are all equal.
"""

import torch

import cuinv

torch.manual_seed(0)
turns = torch.randn(1000, 3, 3) / 2
true = cuinv.matrix_exp(turns - turns.mT)  # the exponential of a skew matrix is a rotation
points = torch.randn(1000, 3, 20)
seen = true @ points + 1e-3 * torch.randn_like(points)


def misfit(rotations: torch.Tensor) -> torch.Tensor:
    return (rotations @ points - seen).square().mean((1, 2)).sum()


free = torch.eye(3).repeat(1000, 1, 1).requires_grad_()
u, _, vh = torch.linalg.svd(free)
assert torch.autograd.grad(misfit(u @ vh), free)[0].isnan().any()

optimizer = torch.optim.SGD([free], lr=0.5)
for _ in range(150):
    optimizer.zero_grad()
    misfit(cuinv.nearest_rotation(free)).backward()
    optimizer.step()

learned = cuinv.nearest_rotation(free.detach())
best = cuinv.nearest_rotation(seen @ points.mT)  # this problem also has a closed form
print(f"The worst entry is {(learned - best).abs().max():.1e} from the best fit")
assert (learned - best).abs().max() < 1e-4
assert (learned - true).abs().max() < 3e-3
assert torch.allclose(torch.linalg.det(learned), torch.ones(1000))
