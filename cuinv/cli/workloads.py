"""The matrices of the benchmarks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import cuinv
from cuinv import bridges
from cuinv.cli.reference import gaussian, well_conditioned
from cuinv.errors import DTypeError, ShapeError
from cuinv.linalg import arguments


class Workload(NamedTuple):
    title: str
    matrices: NDArray[Any]


class UnusableFileError(Exception):
    pass


def generate() -> Iterator[Workload]:
    rng = np.random.default_rng(0)
    yield Workload("Window covariances of a 1080p picture", covariances(picture(1080, 1920, rng)))
    yield Workload("Channel matrices", channels(50_000, rng))
    yield Workload("Camera poses", poses(500_000, rng))


def load(path: Path) -> Workload:
    try:
        with path.open("rb") as file:
            if file.peek(2).startswith(b"PK"):
                raise ValueError("it is an archive, such as an .npz; save one array with np.save")
            stored = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise UnusableFileError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # a damaged header can raise nearly anything
        raise UnusableFileError(f"{path} is not a usable .npy file of numbers: {error}") from None
    try:
        _, matrices = bridges.accept(f"the array in {path}", stored)
        arguments.require_square(f"the array in {path}", matrices)
    except (DTypeError, ShapeError) as error:
        raise UnusableFileError(str(error)) from None
    if not matrices.size:
        raise UnusableFileError(f"the array in {path} is empty: its shape is {matrices.shape}")
    return Workload(str(path), matrices)


def operands(op: str, dtype: str, n: int, batch: int) -> tuple[NDArray[Any], ...]:
    """Well conditioned, with pivots in any order. A large batch repeats, to be made quickly."""
    count = min(batch, max(2, (1 << 18) // n**2))
    a, sides = (
        well_conditioned(count, n, dtype) / np.dtype(dtype).type(3),
        gaussian(count, n, dtype)[..., :1],
    )
    made: tuple[NDArray[Any], ...] = (a, sides) if "solve" in op else (a,)
    if op in ("cholesky", "spd_inv", "solve_triangular"):
        made = a @ a.conj().mT, *made[1:]
    elif op == "lu_solve":
        made = *cuinv.lu_factor(a), sides
    return tuple(np.resize(operand, (batch, *operand.shape[1:])) for operand in made)


def picture(height: int, width: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """8-bit colour planes, scaled to 1: gradients, flat discs with sharp edges, and some grain."""
    y, x = np.ogrid[:height, :width]
    phases = rng.uniform(0, 6, (3, 1, 1))
    planes = 0.5 + 0.2 * np.sin(9 * x / width + phases) + 0.2 * np.cos(5 * y / height + 2 * phases)
    planes += rng.normal(0, 0.01, planes.shape)
    for row, column, radius in rng.uniform(0, (height, width, height / 6), (12, 3)):
        planes[:, (y - row) ** 2 + (x - column) ** 2 < radius**2] = rng.uniform(0, 1, (3, 1))
    return np.asarray(np.round(planes.clip(0, 1) * 255) / 255)


def covariances(planes: NDArray[np.float64], ridge: float = 1e-7) -> NDArray[np.float64]:
    """The colour covariance in each pixel's 3 x 3 window, as the matting Laplacian inverts it.

    Along an edge it is nearly of rank one, which is where closed-form inverses lose their digits.
    """

    def window_mean(plane: NDArray[np.float64]) -> NDArray[np.float64]:
        padded = np.pad(plane, 1, mode="edge")
        rows = padded[:-2] + padded[1:-1] + padded[2:]
        return (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 9

    means = [window_mean(plane) for plane in planes]
    result = np.empty((*planes.shape[1:], 3, 3))
    for i, j in zip(*np.triu_indices(3), strict=True):
        entry = window_mean(planes[i] * planes[j]) - means[i] * means[j] + ridge / 9 * (i == j)
        result[..., i, j] = result[..., j, i] = entry
    return result


def channels(count: int, rng: np.random.Generator) -> NDArray[np.complex64]:
    """8 x 8 Rayleigh-fading channels."""
    return rng.standard_normal((count, 8, 16), np.float32).view(np.complex64)


def poses(count: int, rng: np.random.Generator) -> NDArray[np.float16]:
    """Rigid 4 x 4 transforms. Two reflections make each rotation."""
    normals = rng.standard_normal((2, count, 3, 1))
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    first, second = np.eye(3) - 2 * normals * normals.mT
    result = np.zeros((count, 4, 4), np.float16)
    result[:, :3, :3] = first @ second
    result[:, :3, 3] = rng.normal(0, 3, (count, 3))
    result[:, 3, 3] = 1
    return result
