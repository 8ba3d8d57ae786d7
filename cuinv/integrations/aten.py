"""ATen's operations in terms of cuinv's, with the strides and auxiliary outputs of torch's own.

Torch's derivative formulas read those outputs, and its compiler asserts those strides.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cuinv.arrays import as_tuple
from cuinv.errors import ShapeError
from cuinv.linalg import cholesky, determinants, inverses, lu, solves, systems

Tensors = tuple[Tensor, ...]


def _inv_ex(a: Tensor, *, check_errors: bool = False) -> Tensors:
    x, info = inverses.inv_ex(a)
    _check(check_errors, info, "linalg.inv_ex")
    return _by_columns(x), info


def _solve_ex(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> Tensors:
    if is_vector := systems.holds_vectors(a, b):
        if not left:
            raise ShapeError("vectors need left=True")
        b = b[..., None]
    factors, pivots, info = lu.lu_factor_ex(a)
    x = _lu_solve(factors, pivots, b, left=left)
    _check(check_errors, info, "torch.linalg.solve_ex")
    return _by_columns(x[..., 0]) if is_vector else x, _by_columns(factors), pivots, info


def _lu_solve(
    factors: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """The factors of half-precision matrices are single."""
    x = lu.lu_solve(factors, pivots, b, left=left, adjoint=adjoint).to(b.dtype)
    return _by_columns(x) if left else x


def _with_factors(determinant: Callable[[Tensor], Any]) -> Callable[[Tensor], Tensors]:
    """The factors may be those of the transpose, as torch's are. The determinant never is."""

    def operation(a: Tensor) -> Tensors:
        factors, pivots, _ = lu.lu_factor_ex(
            a.mT if a.is_contiguous() and not a.is_complex() else a
        )
        return *as_tuple(determinant(a)), _by_columns(factors), pivots

    return operation


def _solve_triangular(a: Tensor, b: Tensor, **options: Any) -> Tensor:
    x = solves.solve_triangular(a, b, **options)
    is_adjoint = a.is_conj() and a.expand(*x.shape[:-2], -1, -1).mT.is_contiguous()
    return x if is_adjoint else _by_columns(x)


def _cholesky_ex(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Tensors:
    factor, info = cholesky.cholesky_ex(a, upper=upper)
    _check(check_errors, info, "linalg.cholesky_ex")
    return _by_columns(factor), info


def _in_columns(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *args, **options: _by_columns(function(*args, **options))


def _by_columns(x: Tensor) -> Tensor:
    if x.ndim < 2:
        return x
    return x.new_empty((*x.shape[:-2], x.shape[-1], x.shape[-2])).mT.copy_(x)


def _check(check_errors: bool, info: Tensor, name: str) -> None:
    if check_errors:
        torch.ops.aten._linalg_check_errors(info, name, is_matrix=info.ndim == 0)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "linalg_inv_ex": _inv_ex,
    "_linalg_solve_ex": _solve_ex,
    "linalg_lu_solve": _lu_solve,
    "_linalg_det": _with_factors(determinants.det),
    "_linalg_slogdet": _with_factors(determinants.slogdet),
    "linalg_cholesky_ex": _cholesky_ex,
    "linalg_solve_triangular": _solve_triangular,
    "cholesky_inverse": _in_columns(cholesky.cholesky_inverse),
    "cholesky_solve": _in_columns(cholesky.cholesky_solve),
}
