"""Matrices with a structure that exposes an unstable method.

Most are ill-conditioned, of the kinds that statistics makes. Their elimination cancels almost
everything within a few steps, which exposes any rounding that is not the same for all rows.
Matrices with random singular vectors and a smooth spectrum hide it.
"""

import numpy as np

from support.matrices import epsilon, gaussian, widest

COUNT = 4


def loadings(n, dtype, rank=3, seed=0):
    return gaussian((COUNT, n, rank), widest(dtype), seed) / rank**0.5


def ridge(n, dtype):
    """Leaves half of the digits."""
    return epsilon(dtype) ** 0.5 * np.eye(n)


def positive_definite(n, dtype):
    """A dictionary of batches."""
    u, wide = loadings(n, dtype), loadings(n, dtype, rank=n // 2 + 1)
    points = np.random.default_rng(n).random((COUNT, n, 2))
    distances = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1)
    phases = np.sign(loadings(n, dtype, rank=1))
    turned = phases @ phases.conj().mT
    singular = {
        "rank 3": u @ u.conj().mT,
        "half rank": wide @ wide.conj().mT,
        "Gaussian kernel": turned * np.exp(-(distances**2)),
        "exponential kernel": turned * np.exp(-distances / 30),
    }
    return {
        name: ((a + a.conj().mT) / 2 + ridge(n, dtype)).astype(dtype)
        for name, a in singular.items()
    }


def general(n, dtype):
    """The same, and some whose pivots are not on the diagonal."""
    found = positive_definite(n, dtype)
    unsymmetric = loadings(n, dtype) @ loadings(n, dtype, seed=1).mT + ridge(n, dtype)
    found["unsymmetric"] = unsymmetric.astype(dtype)
    found["shuffled kernel"] = found["Gaussian kernel"][:, np.random.default_rng(n).permutation(n)]
    return found


def near_permutations(count, n, dtype):
    """Perfectly conditioned, but any pivot outside the permutation loses digits."""
    rng = np.random.default_rng(n)
    orders = rng.permuted(np.tile(np.arange(n), (count, 1)), axis=1)
    sizes = epsilon(dtype) ** rng.random((count, n, n))
    return (np.eye(n)[orders] + gaussian(sizes.shape, widest(dtype)) * sizes / (3 * n)).astype(
        dtype
    )


def graded_units(n, dtype, share, axis):
    """Falling powers of two for the rows (axis 0) or the columns. They use a share of the range."""
    reach = share * np.finfo(dtype).maxexp
    return np.expand_dims(2 ** np.linspace(reach, -reach, n).round(), 1 - axis)
