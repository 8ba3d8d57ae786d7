"""Joins the routing rules to what is installed and to the caller's choice."""

import importlib
import warnings
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Literal, NamedTuple

from cuinv.backends import interrupts, routes, source_folder
from cuinv.backends.routes import Route
from cuinv.errors import BackendError
from cuinv.ops.declaration import Op
from cuinv.ops.methods import Method, Work
from cuinv.settings import Override, ThreadSetting
from cuinv.views import Device

Name = Literal["kernel", "library", "lapack", "cublas", "cusolver", "magma"]

# Each module has two functions. `plan` prepares a Task. `start` describes the backend, or raises an
# error that says what it lacks.
_MODULES = {
    ("cpu", "kernel"): "cuinv.backends.cpu.simd",
    ("cpu", "lapack"): "cuinv.backends.cpu.lapack",
    ("cuda", "kernel"): "cuinv.backends.cuda.kernels",
    ("cuda", "cusolver"): "cuinv.backends.cuda.vendors.cusolver",
    ("cuda", "cublas"): "cuinv.backends.cuda.vendors.cublas",
    ("cuda", "magma"): "cuinv.backends.cuda.vendors.magma",
}
_IF_NOT_IMPORTED: dict[tuple[str, str], Callable[[], str]] = {
    ("cpu", "kernel"): source_folder.why_no_extension,
    ("cuda", "kernel"): lambda: "CuPy cannot be imported; install cuinv's cuda12 or cuda13 extra",
}

forced = ThreadSetting[str | None](None)
unfit: dict[tuple[Device, str], str] = {}  # why a backend that started cannot serve a device


class State(NamedTuple):
    available: bool
    detail: str  # a description of the backend, or the reason why it is unavailable


def backend(name: Name) -> Override[str | None]:
    """Force cuinv's functions to take one route, in the current thread.

    A route is the code that does a function's work. cuinv normally chooses it for each call, and
    `explain` shows the choice. What happens if the forced route cannot take a call depends on the
    function:

    - Inverses, solves, determinants, LU and Cholesky raise `BackendError`, which says why.
    - The other decompositions, such as `eigh`, `svd` and `qr`, and the functions such as `pinv`,
      `lstsq` and `matrix_exp`, have only the routes `"kernel"` and `"library"`. Under `"kernel"`,
      a matrix that is too large for the kernel takes `"library"`, with no error. Every other name
      selects `"library"`.
    - The 2-norm of a vector and the Frobenius norm also have only these two routes. `"kernel"`
      leaves cuinv's own choice as it is, and every other name selects `"library"`.
    - `eig`, `eigvals`, `matmul` and the LDL functions ignore the forced route.

    Args:
        name: On either device, `"kernel"` selects cuinv's own kernels, and `"library"` selects the
            function of the array's own library. On the CPU, `"lapack"` selects SciPy's LAPACK. On
            a GPU, `"cublas"`, `"cusolver"` and `"magma"` select those libraries.

    Returns:
        A context manager, which also works as a decorator.

    Raises:
        BackendError: `name` is not the name of a route.

    Example:
        >>> with cuinv.backend("lapack"):
        ...     cuinv.explain(np.eye(3)).backend
        'lapack'
        >>> with cuinv.backend("kernel"):
        ...     cuinv.explain(np.eye(600), "eigh").backend
        'library'
    """
    names = sorted({routes.LIBRARY, *(name for _, name in _MODULES)})
    if name not in names:
        known = ", ".join(map(repr, names))
        raise BackendError(f"cuinv.backend: name must be one of {known}, got {name!r}")
    return Override(forced, name)


def route(function: str, op: Op, work: Work, forced: str | None) -> tuple[Method, Route]:
    kind = work.device.kind
    try:
        chosen = routes.choose(op, work, forced, partial(_why_unavailable, work.device))
    except BackendError as error:
        if kind == "cuda" and (reason := why_missing(kind, "kernel")):  # vendors need our kernels
            raise BackendError(f"cuinv.{function}: the GPU cannot be used: {reason}") from None
        raise BackendError(f"cuinv.{function}: {error}") from None
    if not forced and chosen[1].backend == "lapack" and (reason := why_missing(kind, "kernel")):
        _warn_once(f"cuinv is using LAPACK, which is far slower, because {reason}")
    return chosen


def _why_unavailable(device: Device, name: str) -> str | None:
    reason = name != routes.LIBRARY and (
        unfit.get((device, name)) or why_missing(device.kind, name)
    )
    return f"is unavailable: {reason}" if reason else None


@cache
def load(kind: str, name: str) -> ModuleType:
    with interrupts.deferred():
        return importlib.import_module(_MODULES[kind, name])


def why_missing(kind: str, name: str) -> str | None:
    available, detail = state(kind, name)
    return None if available else detail


@cache
def state(kind: str, name: str) -> State:
    if kind == "cuda" and name != "kernel" and not state(kind, "kernel").available:
        return state(kind, "kernel")
    try:
        return State(True, load(kind, name).start())
    except ImportError as error:
        explain = _IF_NOT_IMPORTED.get((kind, name), lambda: "an import failed")
        return State(False, f"{explain()} ({error})")
    except BackendError as error:
        return State(False, str(error).removeprefix("cuinv: "))


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
