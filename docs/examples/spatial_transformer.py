"""A spatial transformer under autocast: a network predicts each warp, and its inverse undoes it."""

import torch
from torch import nn
from torch.nn import functional

import cuinv

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
count, size = 32, 16


def warp(images, poses):
    with torch.autocast(device, enabled=False):  # the grid needs more than bfloat16's three digits
        grid = functional.affine_grid(poses[:, :2], images.shape, align_corners=False)
    return functional.grid_sample(images, grid, align_corners=False)


def as_poses(offsets):
    identity = torch.eye(3, dtype=offsets.dtype, device=device)
    return identity + functional.pad(offsets.view(-1, 2, 3), (0, 0, 0, 1))


x = torch.linspace(-1, 1, size, device=device)
upright = torch.exp(-8 * x[:, None] ** 2 - 4 * x**2).expand(count, 1, size, size)
warped = warp(upright, as_poses(0.1 * torch.randn(count, 6).to(device)))

locate = nn.Linear(size**2, 6).to(device)
nn.init.zeros_(locate.weight)
nn.init.zeros_(locate.bias)
optimizer, losses = torch.optim.Adam(locate.parameters(), lr=3e-3), []
for _ in range(100):
    with torch.autocast(device, torch.bfloat16):
        poses = as_poses(locate((warped - upright).flatten(1)))
        # A pose whose axes nearly coincide leaves its image alone, and passes back no gradient.
        inverses, ok, _ = cuinv.safe_inv(poses, rcond=1e-2, fill="identity", equilibrate=True)
        loss = functional.mse_loss(warp(warped, inverses), upright)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

print(
    f"{poses.dtype} poses gave {inverses.dtype} inverses; loss {losses[0]:.1e} to {losses[-1]:.1e}"
)
assert (poses.dtype, inverses.dtype, bool(ok.all())) == (torch.bfloat16, torch.float32, True)
assert losses[-1] < losses[0] / 10
