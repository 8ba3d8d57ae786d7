"""Joins the routing rules to what is installed and to the caller's choice."""

import importlib
import warnings
from contextlib import _GeneratorContextManager
from functools import cache, lru_cache
from types import ModuleType

from cuinv.backends import routes
from cuinv.backends.routes import Route
from cuinv.dtypes import DType
from cuinv.errors import BackendError
from cuinv.settings import ThreadSetting
from cuinv.views import Device

_MODULES = {
    ("cpu", "kernel"): "cuinv.backends.cpu.simd",
    ("cpu", "lapack"): "cuinv.backends.cpu.lapack",
    ("cuda", "kernel"): "cuinv.backends.cuda.kernels",
}

forced = ThreadSetting[str | None](None)


def backend(name: str) -> _GeneratorContextManager[None]:
    """Force a route in this thread: a context manager and decorator.

    A call that the route cannot serve raises `BackendError`, and says why.

    Args:
        name: `"kernel"` for cuinv's own kernels on either device, or `"lapack"` on the CPU.

    Example:
        >>> with cuinv.backend("lapack"):
        ...     cuinv.explain(np.eye(3)).backend
        'lapack'
    """
    names = sorted({name for _, name in _MODULES})
    if name not in names:
        known = ", ".join(map(repr, names))
        raise BackendError(f"cuinv.backend: name must be one of {known}, got {name!r}")
    return forced.override(name)


@lru_cache(maxsize=1024)
def route(function: str, device: Device, dtype: DType, n: int, forced: str | None) -> Route:
    absent = missing(device.kind)
    try:
        chosen = routes.choose(device.kind, dtype, n, forced, absent)
    except BackendError as error:
        raise BackendError(f"cuinv.{function}: {error}") from None
    if "kernel" in absent and not forced:
        _warn_once(f"cuinv is using LAPACK, which is far slower, because {absent['kernel']}")
    return chosen


@cache
def load(kind: str, name: str) -> ModuleType:
    return importlib.import_module(_MODULES[kind, name])


@cache
def missing(kind: str) -> dict[str, str]:
    """The backends of this kind of device that cannot run here, each with the reason."""
    reason = _why_no_cuda() if kind == "cuda" else _why_no_simd()
    return {"kernel": reason} if reason else {}


def _why_no_simd() -> str | None:
    try:
        load("cpu", "kernel")
    except ImportError as error:
        return f"the C++ extension is missing; reinstall with GCC or Clang at hand ({error})"
    return None


def _why_no_cuda() -> str | None:
    try:
        reason: str | None = load("cuda", "kernel").why_unavailable()
    except ImportError as error:
        return f"CuPy cannot be imported; install cuinv's cuda12 or cuda13 extra ({error})"
    return reason


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
