"""The exceptions. All are RuntimeErrors, as torch's are."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray


class ShapeError(ValueError, RuntimeError):
    """An argument has the wrong shape or layout."""


class ArgumentError(ValueError, RuntimeError):
    """An argument that is not an array has a wrong value."""


class DTypeError(TypeError, RuntimeError):
    """An argument has the wrong dtype, or is the wrong kind of array."""


class BackendError(RuntimeError):
    """No route can do the work as it was asked for."""


class UnfitRouteError(BackendError):
    """Holds a backend's name, and why it has found, before any work, that it cannot serve."""


class LinAlgError(RuntimeError):
    """Some matrices could not be inverted or factored.

    The exception raised is also a `torch.linalg.LinAlgError` for tensors, and a
    `numpy.linalg.LinAlgError` for arrays.

    Attributes:
        indices: The batch index of every failed matrix, one row each.
        info: Their codes: k if step k failed, or n + 1 if the inverse overflows half precision.
    """

    def __init__(self, *args: object) -> None:
        # A DataLoader rebuilds a worker's exception from its message alone.
        super().__init__(*args)
        self.indices: NDArray[np.intp] = np.empty((0, 0), np.intp)
        self.info: NDArray[np.int32] = np.empty(0, np.int32)
        self._function = self._diagnosis = ""

    @classmethod
    def _from_info(
        cls, function: str, primitive: str, info: NDArray[np.int32], n: int, dtype: str
    ) -> Self:
        error = cls()
        error.indices, error.info = np.argwhere(info), info[info != 0]
        error._function = function
        error._diagnosis = _diagnosis(function, primitive, error.info[0], n, dtype)
        return error._worded(f"{len(error.info)} of {info.size} matrices failed")

    def _within_whole(self, corner: Sequence[int]) -> Self:
        """For a chunk that starts at this index of a larger batch."""
        self.indices = self.indices + np.array(corner, np.intp)
        return self._worded(f"{len(self.info)} of one chunk's matrices failed")

    def _worded(self, summary: str) -> Self:
        subject = "the matrix"
        if first := tuple(self.indices[0].tolist()):
            subject = f"{summary}. The first, at batch index {first if first[1:] else first[0]},"
        self.args = (f"cuinv.{self._function}: {subject} {self._diagnosis}.",)
        return self


def _diagnosis(function: str, primitive: str, code: int, n: int, dtype: str) -> str:
    if primitive == "unpivoted":
        return f"has no such factors: pivot {code} is exactly zero. Try pivot=True"
    if primitive == "lu_solve":
        return f"has a pivot outside 1 to {n}, at step {code}. Pass those of cuinv.lu_factor"
    if primitive == "solve_triangular":
        return f"is singular: diagonal entry {code} is exactly zero"
    cause, remedy = f"is singular: pivot {code} is exactly zero", "a ridge (A + eps * I)"
    if dtype not in ("float64", "complex128"):
        remedy += f" or {'complex128' if 'complex' in dtype else 'float64'}"
    if primitive == "cholesky":
        cause = f"is not positive-definite: its leading minor of order {code} is not positive"
    elif code > n:
        cause = f"has an inverse too large for {dtype}"
        remedy = 'cuinv.precision.policy(half="float32") to get the result in single precision'
    quiet = f"cuinv.{primitive.removesuffix('_slogdet')}_ex"
    if function.endswith("_ex"):
        quiet = "check_errors=False"
    elif primitive == "inv":
        quiet += " (or cuinv.safe_inv)"
    return f"{cause}. Try {remedy}, or {quiet}, which reports failures instead of raising"


class ArrayLinAlgError(LinAlgError, np.linalg.LinAlgError):
    """The LinAlgError for everything but tensors."""
