"""What is installed, and what can run."""

import platform
from collections.abc import Iterator
from importlib import metadata

import cuinv
from cuinv import dtypes
from cuinv.backends import routes, selection
from cuinv.backends.cuda import cache
from cuinv.errors import BackendError
from cuinv.ops.inv import INV

_PACKAGES = ("numpy", "scipy", "ml_dtypes", "torch", "cupy", "jax")

Rows = Iterator[tuple[str, str]]


def report() -> None:
    for title, rows in collect().items():
        print(title)
        for name, value in rows.items():
            print(f"  {name:<17}{value}")


def collect() -> dict[str, dict[str, str]]:
    sections = {"Versions": _versions(), "CPU": _cpu(), "GPU": _gpus(), "Routes": _routes()}
    return {title: dict(rows) for title, rows in sections.items()}


def _versions() -> Rows:
    yield "cuinv", cuinv.__version__
    yield "python", f"{platform.python_version()} on {platform.platform()}"
    distributions = metadata.packages_distributions()  # CuPy's is named after its CUDA release
    for package in _PACKAGES:
        found = [metadata.version(name) for name in dict.fromkeys(distributions.get(package, ()))]
        yield package, ", ".join(found) or "not installed"


def _cpu() -> Rows:
    has_kernels = selection.state("cpu", "kernel").available
    in_use = selection.load("cpu", "kernel").instruction_set if has_kernels else "none"
    yield "instruction set", in_use
    yield "threads", str(cuinv.get_num_threads())


def _gpus() -> Rows:
    if selection.why_missing("cuda", "kernel"):
        yield "devices", "none in use"
        return
    from cupy.cuda import runtime

    from cuinv.backends.cuda import devices

    for ordinal in range(runtime.getDeviceCount()):
        name = runtime.getDeviceProperties(ordinal)["name"].decode()
        try:
            target = devices.architecture(ordinal)
        except BackendError as error:
            target = f"unusable: {error}"
        yield f"cuda:{ordinal}", f"{name}, {target}"
    driver = runtime.driverGetVersion()
    yield "driver", f"CUDA {driver // 1000}.{driver % 1000 // 10}"
    yield "kernel cache", str(cache.folder())


def _routes() -> Rows:
    for kind, names in routes.BACKENDS.items():
        for name in names:
            available, detail = selection.state(kind, name)
            state = f"available, {_sizes(kind, name)}" if available else "unavailable"
            yield f"{kind} {name}", f"{state}: {detail}"


def _sizes(kind: str, name: str) -> str:
    usual, widest = (
        routes.largest_n(INV, kind, name, d) for d in (dtypes.float32, dtypes.complex128)
    )
    if usual is None:
        return "every n"
    return f"n <= {usual}" + (f" ({widest} for complex128)" if widest != usual else "")
