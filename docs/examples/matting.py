"""Closed-form matting (Levin, Lischinski and Weiss): one 3 x 3 inverse for each pixel.

The inverse is a small part of this job. Most of its time goes to the sparse solve.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from scipy.sparse.linalg import spsolve

import cuinv

# A red disc with a soft edge, over a blue gradient.
size = 48
y, x = np.mgrid[:size, :size] / (size - 1)
truth = np.clip(4 - 12 * np.hypot(x - 0.5, y - 0.5), 0, 1).reshape(-1, 1)
background = np.stack([0.1 + 0.1 * x, 0.3 * y, 0.8 - 0.2 * x], -1).reshape(-1, 3)
picture = truth * [0.9, 0.2, 0.1] + (1 - truth) * background

# Flat windows have nearly singular covariances, so this needs float64.
windows = sliding_window_view(np.arange(size**2).reshape(size, size), (3, 3)).reshape(-1, 9)
colours = picture[windows] - picture[windows].mean(axis=1, keepdims=True)
inverses, ok, _ = cuinv.safe_inv(colours.mT @ colours / 9, ridge=1e-9, equilibrate=True)
blocks = np.eye(9) - (1 + colours @ inverses @ colours.mT) / 9
places = np.repeat(windows, 9, axis=1).ravel(), np.tile(windows, 9).ravel()
laplacian = sparse.coo_array((blocks.ravel(), places)).tocsc()

# The user marks what is surely foreground or background, and the Laplacian fills in the edge.
marked = 100.0 * np.isin(truth[:, 0], (0, 1))
alpha = spsolve(laplacian + sparse.diags_array(marked), marked * truth[:, 0])

error = abs(alpha - truth[:, 0]).max()
print(f"worst error in alpha, over {np.sum(marked == 0)} unmarked pixels: {error:.1e}")
assert ok.all()
assert error < 0.01
