"""Fits a diffusion tensor to each voxel of a simulated MRI scan, and finds its fibre's course."""

import numpy as np

from cuinv import numpy as la

rng = np.random.default_rng(0)
voxels, directions = (16, 16, 8), 30


def unit_vectors(*shape):
    vectors = rng.standard_normal((*shape, 3))
    return vectors / la.vector_norm(vectors, axis=-1, keepdims=True)


# Water diffuses fastest along a fibre. The units are µm² per ms, and b is in their reciprocal.
fibres, along, across = unit_vectors(*voxels), 1.7, 0.3
truth = across * np.eye(3) + (along - across) * fibres[..., :, None] * fibres[..., None, :]
g, b = unit_vectors(directions + 3), np.repeat([0.0, 1.0], [3, directions])
signal = 1000 * np.exp(-b * np.einsum("mi,...ij,mj->...m", g, truth, g))
signal = abs(signal + 10 * rng.standard_normal((*signal.shape, 2)) @ [1, 1j])

# The signal's logarithm is linear in the tensor's six entries and in that of the baseline.
rows, columns = np.triu_indices(3)
entries = g[:, rows] * g[:, columns] * np.where(rows == columns, 1, 2)
design = np.column_stack([-b[:, None] * entries, np.ones_like(b)])
logarithms = np.log(signal)[..., None]

# A weak signal has a noisy logarithm, so a first fit gives weights for a second. Then each voxel
# has a matrix of its own, for which NumPy's lstsq would need a loop.
weights = np.exp(design @ la.pinv(design) @ logarithms)
fit, _, rank, _ = la.lstsq(weights * design, weights * logarithms)

tensors = np.empty((*voxels, 3, 3))
tensors[..., rows, columns] = tensors[..., columns, rows] = fit[..., :6, 0]
values, vectors = la.eigh(tensors)
mean = values.mean(-1, keepdims=True)
anisotropy = np.sqrt(1.5) * la.norm(values - mean, axis=-1) / la.norm(values, axis=-1)
cosines = abs(la.vecdot(vectors[..., -1], fibres))  # an eigenvector's sign means nothing
degrees = np.degrees(np.arccos(cosines.clip(max=1)))

print(f"anisotropy {anisotropy.mean():.3f}; directions within {degrees.max():.1f} degrees")
assert (rank == 7).all()
assert degrees.max() < 5
assert abs(anisotropy.mean() - (along - across) / np.sqrt(along**2 + 2 * across**2)) < 0.005
assert abs(mean.mean() - (along + 2 * across) / 3) < 0.005
for voxel in (0, 0, 0), (9, 3, 7):
    alone = np.linalg.lstsq(weights[voxel] * design, weights[voxel] * logarithms[voxel])[0]
    assert np.allclose(fit[voxel], alone, rtol=0, atol=1e-12)
