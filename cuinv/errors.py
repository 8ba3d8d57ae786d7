"""The exceptions. All are RuntimeErrors, as torch's are."""

import pkgutil
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_ERRORS = {
    "numpy": "cuinv.errors:ArrayLinAlgError",
    "torch": "cuinv.bridges.torch.memory:TensorLinAlgError",
}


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

    def __reduce__(self) -> tuple[Any, ...]:
        """Its class is private, so a pickle names the library instead."""
        if library := vars(type(self)).get("_library"):
            return LinAlgError._of_library, (library, *self.args), vars(self)
        return type(self), self.args, vars(self)

    @classmethod
    def _of_library(cls, library: str, *args: object) -> "LinAlgError":
        kind: type[LinAlgError] = pkgutil.resolve_name(_ERRORS[library])
        return kind(*args)

    @classmethod
    def _from_info(cls, function: str, info: NDArray[np.int32], diagnosis: str) -> Self:
        error = cls()
        error.indices, error.info = np.argwhere(info), info[info != 0]
        error._function, error._diagnosis = function, diagnosis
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


class ArrayLinAlgError(LinAlgError, np.linalg.LinAlgError):
    """The LinAlgError for everything but tensors."""

    _library = "numpy"
