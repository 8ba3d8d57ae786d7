"""Batched linear algebra for CuPy arrays, torch tensors and NumPy arrays.

The public API is the names in `__all__`, here and in `cuinv.precision` and `cuinv.numpy`. In a
shape such as `(*, n, n)`, the star stands for any number of batch axes.
"""

from cuinv import precision
from cuinv.backends.cpu.threads import get_num_threads, set_num_threads
from cuinv.backends.selection import backend
from cuinv.errors import ArgumentError as _ArgumentError
from cuinv.errors import BackendError, DTypeError, LinAlgError, ShapeError
from cuinv.integrations.patching import patch_if_asked as _patch_if_asked
from cuinv.integrations.patching import patch_torch
from cuinv.linalg.cholesky import cholesky, cholesky_ex, cholesky_inverse, cholesky_solve, spd_inv
from cuinv.linalg.conditioning import cond, matrix_rank, pinv
from cuinv.linalg.decompositions import eigh, eigvalsh, householder_product, qr, svd, svdvals
from cuinv.linalg.determinants import det, logdet, slogdet
from cuinv.linalg.eig import eig, eigvals
from cuinv.linalg.explanation import explain
from cuinv.linalg.inverses import inv, inv_ex, inverse, tensorinv
from cuinv.linalg.ldl import ldl_factor, ldl_factor_ex, ldl_solve
from cuinv.linalg.least_squares import lstsq
from cuinv.linalg.lu import lu, lu_factor, lu_factor_ex, lu_solve
from cuinv.linalg.matrix_functions import (
    matrix_exp,
    matrix_exph,
    matrix_logh,
    matrix_powerh,
    matrix_sqrth,
    nearest_rotation,
    polar,
)
from cuinv.linalg.norms import matrix_norm, norm, vector_norm
from cuinv.linalg.powers import matrix_power
from cuinv.linalg.products import cross, matmul, multi_dot, vecdot
from cuinv.linalg.safe import safe_inv
from cuinv.linalg.solves import solve, solve_ex, solve_slogdet, solve_triangular, tensorsolve
from cuinv.linalg.structured import diagonal, vander
from cuinv.wrappers import publish as _publish

__version__ = "0.2.0"

__all__ = [
    "BackendError",
    "DTypeError",
    "LinAlgError",
    "ShapeError",
    "backend",
    "cholesky",
    "cholesky_ex",
    "cholesky_inverse",
    "cholesky_solve",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "explain",
    "get_num_threads",
    "householder_product",
    "inv",
    "inv_ex",
    "inverse",
    "ldl_factor",
    "ldl_factor_ex",
    "ldl_solve",
    "logdet",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_factor_ex",
    "lu_solve",
    "matmul",
    "matrix_exp",
    "matrix_exph",
    "matrix_logh",
    "matrix_norm",
    "matrix_power",
    "matrix_powerh",
    "matrix_rank",
    "matrix_sqrth",
    "multi_dot",
    "nearest_rotation",
    "norm",
    "patch_torch",
    "pinv",
    "polar",
    "precision",
    "qr",
    "safe_inv",
    "set_num_threads",
    "slogdet",
    "solve",
    "solve_ex",
    "solve_slogdet",
    "solve_triangular",
    "spd_inv",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]

_publish(globals(), _ArgumentError)
_patch_if_asked()
