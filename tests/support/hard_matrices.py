"""The matrices that break fast decompositions, and LAPACK's measures of a decomposition's error."""

import numpy as np

LARGEST_RATIO = 30  # LAPACK's own tests accept this many roundings for each row or column


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def one_norm(a):
    return abs(a).sum(-2).max(-1)


def families(rng, m, n, dtype, hermitian=False, count=2):
    """Yields (name, stack) with m x n matrices of that NumPy dtype, `count` of each random kind."""
    dtype = np.dtype(dtype)
    for name, stack in _in_double(rng, m, n, dtype, hermitian, count):
        stack = np.broadcast_to(stack, (len(stack) if stack.ndim == 3 else 1, m, n))
        if hermitian:
            below = np.tril(stack, -1)
            stack = below + adjoint(below) + stack.real * np.eye(n)
        yield name, stack.astype(dtype)


def all_families(rng, m, n, dtype, hermitian=False, count=2):
    """A name for each matrix, and all of them as one stack."""
    found = list(families(rng, m, n, dtype, hermitian, count))
    names = [name for name, stack in found for _ in stack]
    return names, np.concatenate([stack for _, stack in found])


def _in_double(rng, m, n, dtype, hermitian, count):
    limits, k = np.finfo(dtype), min(m, n)
    eps, largest, least = float(limits.eps), float(limits.max), float(limits.tiny)
    (row, column), index, identity = np.indices((m, n)), np.arange(k), np.eye(m, n)

    def normal(rows=m, columns=n):
        real, imaginary = rng.standard_normal((2, count, rows, columns))
        return real + 1j * imaginary if dtype.kind == "c" else real

    def having(values):
        u = np.linalg.qr(normal(m, k))[0]
        v = u if hermitian else np.linalg.qr(normal(n, k))[0]
        return (u * values) @ adjoint(v)

    yield "normal", normal()
    yield "zero", 0 * identity
    yield "identity", identity
    yield "ones", np.ones((m, n))
    yield "exchange", identity[::-1]
    yield "small integers", rng.integers(-1, 2, (3 * count, m, n)) * 1.0
    yield "diagonal", normal() * identity
    yield "almost diagonal", normal() * np.where(row == column, 1, eps)
    yield "almost the identity", identity + 3 * eps * normal()
    yield "two values", having(np.where(index % 2, 2.0, 1.0))
    yield "opposite values", having(np.where(index % 2, -1.0, 1.0))
    yield "clustered values", having(1 + eps**0.5 * index)
    yield "geometric values", having(np.geomspace(1, eps, k))
    yield "rank one", having(np.where(index, 0.0, 1.0))
    yield "one short of full rank", having(np.where(index, 1.0, 0.0))
    yield "an empty row and column", np.where((row == m // 2) | (column == n // 2), 0, normal())
    slope = np.outer(np.geomspace(1, eps, m), np.geomspace(1, eps, n))
    yield "graded down", normal() * slope
    yield "graded up", normal() * slope[::-1, ::-1]
    yield "Wilkinson", identity * abs(row - (m - 1) / 2) + (abs(row - column) == 1)
    yield "huge", normal() * (largest / 64 / max(m, n))
    yield "tiny", normal() * (least / eps)
    yield "one huge entry", normal() + np.where(row + column, 0, largest**0.75)
