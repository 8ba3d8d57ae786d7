"""Aligns pairs of point clouds by Kabsch's method, and estimates the normals of a surface."""

import numpy as np

import cuinv

rng = np.random.default_rng(0)


def centred(points):
    return points - points.mean(-2, keepdims=True)


def align(source, target):
    """The rotations and shifts that bring each source nearest to its target. Points are rows."""
    u, _, vh = cuinv.svd(centred(source).mT @ centred(target))
    u[..., -1] *= np.sign(cuinv.det(u @ vh))[..., None]  # or the best fit could be a reflection
    rotations = u @ vh
    return rotations, (target - source @ rotations).mean(-2, keepdims=True)


def normals(points, neighbours=12):
    """For each point, the direction in which those nearest to it spread least."""
    distances = np.sum((points[:, None] - points) ** 2, -1)
    patches = centred(points[distances.argpartition(neighbours)[:, :neighbours]])
    return cuinv.eigh(patches.mT @ patches).eigenvectors[..., 0]


clouds = rng.standard_normal((2000, 20, 3), np.float32)
clouds[::2, :, 2] = 0  # a flat cloud fits its mirror image just as well
turns = cuinv.qr(rng.standard_normal((2000, 3, 3), np.float32)).Q
turns *= np.sign(cuinv.det(turns))[:, None, None]
moves = rng.standard_normal((2000, 1, 3), np.float32)
scans = clouds @ turns + moves + 0.001 * rng.standard_normal(clouds.shape, np.float32)

rotations, shifts = align(clouds, scans)
print(f"The worst entry of {len(clouds)} rotations is off by {abs(rotations - turns).max():.1e}")
assert np.allclose(rotations, turns, atol=0.005)
assert np.allclose(shifts, moves, atol=0.005)
assert np.allclose(cuinv.det(rotations), 1, atol=1e-5)

sphere = rng.standard_normal((1000, 3), np.float32)
sphere /= np.linalg.norm(sphere, axis=-1, keepdims=True)  # so each point is its own normal
cosines = abs(np.sum(normals(sphere) * sphere, -1))
degrees = np.degrees(np.arccos(cosines.clip(max=1)))
print(f"The normals of a sphere are off by {degrees.mean():.1f} degrees on average")
assert degrees.mean() < 4
assert degrees.max() < 15
