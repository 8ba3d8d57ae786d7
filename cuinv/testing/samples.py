"""Seeded random operands."""

from typing import Any, NamedTuple

import numpy as np

from cuinv.testing import references
from cuinv.testing.measures import Array, widest

Shape = tuple[int, ...]


def gaussian(shape: Shape, dtype: str = "float64", seed: int = 0) -> Array:
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(shape)
    return (x + 1j * rng.standard_normal(shape) if "complex" in str(dtype) else x).astype(dtype)


def well_conditioned(
    batch: Shape, n: int, dtype: str = "float32", seed: int = 0, damping: int = 2
) -> Array:
    """No two alike, not symmetric, and each with its own order of pivots."""
    a = gaussian((*batch, n, n), widest(dtype), seed) / (damping * np.sqrt(n)) + 3 * np.eye(n)
    order = np.random.default_rng(seed).random((*batch, n, 1)).argsort(axis=-2)
    return np.take_along_axis(a, order, axis=-2).astype(dtype)


class Sampler(NamedTuple):
    """Makes well-conditioned operands for one call, with singular values near 1."""

    batch: Shape
    rows: int
    columns: int
    dtype: str
    options: dict[str, Any]  # of the call
    width: int = 2  # the number of right-hand sides
    is_mild: bool = False  # less noise, as in the benchmarks

    def general(self) -> Array:
        n, damping = min(self.rows, self.columns), 4 if self.is_mild else 2
        return self._padded(well_conditioned(self.batch, n, self.dtype, damping=damping) / 3)

    def dominant(self) -> Array:
        """Needs no pivoting, and each triangle is well conditioned."""
        n, damping = min(self.rows, self.columns), 12 if self.is_mild else 4
        noise = gaussian((*self.batch, n, n), self.dtype) / (damping * np.sqrt(n))
        return self._padded(noise + np.eye(n))

    def positive(self) -> Array:
        return np.asarray((root := self.dominant()) @ root.conj().mT)

    def root(self) -> Array:
        return np.linalg.cholesky(self.positive(), upper=self.options["upper"])

    def factors(self) -> tuple[Array, Array]:
        return references.lu_factor(self.general())

    def tensor(self) -> Array:
        """One matrix of twice the size, with each axis split in two."""
        return (well_conditioned((), 2 * self.rows, self.dtype) / 3).reshape(2, *[self.rows] * 2, 2)

    def tensor_equation(self) -> tuple[Array, Array]:
        return self.tensor(), gaussian((2, self.rows), self.dtype)

    def sides(self) -> Array:
        core = (self.rows, self.width)[:: 1 if self.options.get("left", True) else -1]
        return gaussian((*self.batch, *core), self.dtype, seed=1)

    def vectors(self) -> Array:
        return self.sides()[..., 0]

    def _padded(self, square: Array) -> Array:
        if self.rows == self.columns:
            return square
        a = gaussian((*self.batch, self.rows, self.columns), self.dtype, seed=2) / 20
        a[..., : square.shape[-2], : square.shape[-1]] = square
        return a
