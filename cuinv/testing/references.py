"""Reference results for the functions of cuinv that NumPy lacks, or defines differently."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from cuinv.testing.measures import Array

_RTOL = 1e-10  # the samples' singular values are zero, or else near 1


def solve(a: Array, b: Array, left: bool = True) -> Array:
    if b.ndim < a.ndim:
        return solve(a, b[..., None])[..., 0]
    return np.linalg.solve(a, b) if left else np.linalg.solve(a.mT, b.mT).mT


def solve_slogdet(a: Array, b: Array) -> tuple[Array, ...]:
    return solve(a, b), *np.linalg.slogdet(a)


def substitute(a: Array, b: Array, upper: bool, unitriangular: bool = False, **side: bool) -> Array:
    a = np.where(np.eye(a.shape[-1]) * unitriangular, 1, a)
    return solve(np.triu(a) if upper else np.tril(a), b, **side)


def cholesky_inverse(root: Array, upper: bool) -> Array:
    return np.linalg.inv(root.conj().mT @ root if upper else root @ root.conj().mT)


def cholesky_solve(b: Array, root: Array, upper: bool) -> Any:
    return cholesky_inverse(root, upper) @ b


def cond(a: Array, p: Any) -> Any:
    return np.linalg.cond(a, p).real if a.size else np.zeros(a.shape[:-2])  # as in torch


def safe_inv(a: Array, ridge: float = 0, equilibrate: bool = False) -> Any:
    a = a + ridge * np.eye(a.shape[-1])
    scaled = _equilibrated(a) if equilibrate and a.size else a
    rcond = 1 / cond(scaled, 1) if a.size else np.ones(a.shape[:-2])
    return np.linalg.inv(a), rcond > 0, rcond


def _equilibrated(a: Array) -> Array:
    def exponents(x: Array) -> Array:
        parts = np.maximum(abs(x.real), abs(x.imag))
        return np.where(parts > 0, np.frexp(parts)[1] - 1, -4096)

    own = exponents(a)
    roots = np.diagonal(own, 0, -2, -1)[..., None] // 2
    by_roots = np.ptp(roots, (-2, -1), keepdims=True) > 2
    by_roots &= (own <= roots + roots.mT + 1).all((-2, -1), keepdims=True)
    rows, columns = own.max(-1, keepdims=True), own.max(-2, keepdims=True)
    imbalance = (rows - columns.mT).mean(-2, keepdims=True)
    by_roots &= imbalance <= 1
    rows = (own - columns * (imbalance >= 0)).max(-1, keepdims=True)
    a = a * 2.0 ** -np.where(by_roots, roots, rows)
    return np.asarray(a * 2.0 ** -exponents(a).max(-2, keepdims=True))


def lu_factor(a: Array, pivot: bool = True) -> tuple[Array, Array]:
    """Factors by textbook elimination, with LAPACK's rule for pivots."""
    a, pivots = a.copy(), np.empty((*a.shape[:-2], min(a.shape[-2:])), np.int32)
    for k in range(pivots.shape[-1]):
        sizes = abs(a[..., k:, k].real) + abs(a[..., k:, k].imag)
        pivots[..., k] = 1 + k + pivot * sizes.argmax(-1)
        _exchange_rows(a, pivots, k)
        a[..., k + 1 :, k] /= a[..., k, k, None]
        a[..., k + 1 :, k + 1 :] -= a[..., k + 1 :, k, None] * a[..., k, None, k + 1 :]
    return a, pivots


def lu(a: Array, pivot: bool = True) -> tuple[Array, Array, Array]:
    p, lower, upper = _unpack(*lu_factor(a, pivot))
    return p if pivot else np.empty(0, a.dtype), lower, upper


def lu_solve(lu: Array, pivots: Array, b: Array, left: bool = True, adjoint: bool = False) -> Array:
    a = reduce(np.matmul, _unpack(lu, pivots))
    return solve(a.conj().mT if adjoint else a, b, left)


def pinv(a: Array, hermitian: bool = False, rtol: float = _RTOL) -> Array:
    """Refines NumPy's result from each side, since LAPACK's SVD can be dozens of roundings out.

    The steps square the condition number, so they are taken only where that is small.
    """
    rough, ah = np.linalg.pinv(a, rtol, hermitian), a.conj().mT
    x = rough + rough @ rough.conj().mT @ (ah - ah @ a @ rough)
    x = x + (ah - x @ a @ ah) @ x.conj().mT @ x
    sizes = [abs(y).max((-2, -1), keepdims=True, initial=0) for y in (a, rough)]
    return np.where((sizes[0] * sizes[1] < 10) & np.isfinite(x), x, rough)


def hermitian(a: Array) -> Array:
    """Builds Hermitian matrices from the lower triangles of `a`."""
    below = np.tril(a, -1)
    return np.asarray(below + below.conj().mT + a.real * np.eye(a.shape[-1]))


def eigh(a: Array, UPLO: Any = "L") -> tuple[Array, None]:
    return np.linalg.eigvalsh(a, UPLO), None


def svd(a: Array, full_matrices: bool = True) -> tuple[None, Array, None]:
    return None, np.linalg.svdvals(a), None


def qr(a: Array, mode: Any = "reduced") -> tuple[Array, ...]:
    found: Any = np.linalg.qr(a, mode)
    return (np.empty(0, a.dtype), found) if mode == "r" else tuple(found)


def householder_product(a: Array, tau: Array) -> Array:
    identity = np.eye(*a.shape[-2:])
    vectors, product = np.tril(a, -1) + identity, np.zeros_like(a) + identity
    for i in reversed(range(tau.shape[-1])):
        v = vectors[..., i, None]
        product -= tau[..., i, None, None] * v * (v.conj().mT @ product)
    return np.asarray(product)


def matrix_rank(a: Array, hermitian: bool = False, atol: float = 0, rtol: float = _RTOL) -> Array:
    values = abs(np.linalg.eigvalsh(a)) if hermitian else np.linalg.svdvals(a)
    cutoff = np.maximum(atol, rtol * values.max(-1, keepdims=True, initial=0))
    return np.asarray((values > cutoff).sum(-1, np.int64))


def lstsq(a: Array, b: Array, driver: str = "gelsy", rtol: float = _RTOL) -> tuple[Array, ...]:
    """Follows torch's lstsq, but gives residuals whatever the rank."""
    sides = b[..., None] if b.ndim < a.ndim else b
    x, none = pinv(a, rtol=rtol) @ sides, np.empty(0)
    has_residuals = driver != "gelsy" and a.shape[-2] > a.shape[-1]
    return (
        x[..., 0] if b.ndim < a.ndim else x,
        (abs(a @ x - sides) ** 2).sum(-2) if has_residuals else none,
        np.empty(0, np.int64) if driver == "gels" else matrix_rank(a, rtol=rtol),
        np.linalg.svdvals(a) if driver in ("gelsd", "gelss") else none,
    )


def of_eigenvalues(f: Callable[..., Array]) -> Callable[..., Array]:
    def function(a: Array, **options: float) -> Array:
        w, v = np.linalg.eigh(a)
        return np.asarray(v * f(w, *options.values())[..., None, :] @ v.conj().mT)

    return function


def matrix_exp(a: Array) -> Array:
    """Sums the Taylor series, which is enough for the samples, since their norm is near 1."""
    total = identity = np.zeros_like(a) + np.eye(a.shape[-1])
    for k in range(30, 0, -1):
        total = identity + a @ total / k
    return total


def polar(a: Array) -> tuple[Array, Array]:
    u = _refined_factor(a, *np.linalg.svd(a, full_matrices=False))
    return u, u.conj().mT @ a


def nearest_rotation(a: Array) -> Array:
    left, values, right = np.linalg.svd(a)
    sign = np.sign(np.linalg.det(left @ right))[..., None]
    left[..., -1:], values[..., -1:] = left[..., -1:] * sign[..., None], values[..., -1:] * sign
    return _refined_factor(a, left, values, right)


def symmetric(a: Array, hermitian: bool) -> Array:
    """Builds symmetric or Hermitian matrices from the lower triangles, as LDL reads them."""
    below = np.tril(a, -1).mT
    return np.asarray(np.tril(a) + (below.conj() if hermitian else below))


def ldl_product(ld: Array, pivots: Array, hermitian: bool) -> Array:
    """Rebuilds the matrices, by undoing the steps of the factorisation from last to first."""
    product = np.zeros_like(ld)
    for item in np.ndindex(ld.shape[:-2]):
        a, end = product[item], ld.shape[-1]
        while end > 0:
            pivot = pivots[item][end - 1]
            start = end - 1 - (pivot < 0)
            columns = np.vstack([np.eye(end - start), ld[item][end:, start:end]])
            block = symmetric(ld[item][start:end, start:end], hermitian)
            a[start:, start:] += columns @ block @ (columns.conj() if hermitian else columns).T
            pair = [end - 1, abs(pivot) - 1]
            a[pair] = a[pair[::-1]]
            a[:, pair], end = a[:, pair[::-1]], start
    return product


def ldl_solve(ld: Array, pivots: Array, b: Array, hermitian: bool = False) -> Array:
    return np.linalg.solve(ldl_product(ld, pivots, hermitian), b)


def norm(a: Array, ord: Any = None, dim: Any = (-2, -1), keepdim: bool = False) -> Any:
    return np.asarray(np.linalg.norm(a, ord, dim, keepdim))


def vander(x: Array, N: int) -> Array:
    return np.asarray(x[..., None] ** np.arange(N))


def _refined_factor(a: Array, left: Array, values: Array, right: Array) -> Array:
    """Refines U V^H by a Newton step, since LAPACK's SVD can be dozens of roundings out."""
    inner, sums = left.conj().mT @ a @ right.conj().mT, values[..., None] + values[..., None, :]
    u = (left + left @ ((inner - inner.conj().mT) / sums)) @ right
    return np.asarray(u @ (3 * np.eye(a.shape[-1]) - u.conj().mT @ u) / 2)


def _unpack(lu: Array, pivots: Array) -> tuple[Array, Array, Array]:
    m, k = lu.shape[-2], pivots.shape[-1]
    rows = np.zeros((*lu.shape[:-1], m), lu.dtype) + np.eye(m)
    for step in range(k):
        _exchange_rows(rows, pivots, step)
    return rows.mT, np.tril(lu, -1)[..., :k] + np.eye(m, k), np.triu(lu)[..., :k, :]


def _exchange_rows(a: Array, pivots: Array, k: int) -> None:
    other, row = pivots[..., k, None, None] - 1, a[..., k, None, :].copy()
    a[..., k, None, :] = np.take_along_axis(a, other, -2)
    np.put_along_axis(a, other, row, -2)
