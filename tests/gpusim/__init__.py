"""Runs the real CuPy and PyTorch on a simulated GPU. The manual is docs/simulator.md.

Importing this package does nothing, on any platform. The modules that compile, map memory or
import CuPy and torch are loaded by `install`.
"""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator
from typing import Any

from . import headers, toolchain, vendors
from .availability import why_unavailable
from .state import DeviceFault, config, launches

__all__ = [
    "DeviceFault",
    "config",
    "configured",
    "headers",
    "install",
    "launches",
    "vendors",
    "why_unavailable",
]


def install(torch: bool = False) -> None:
    """Gives CuPy, and torch if asked, simulated devices for the rest of the process."""
    for name in ["cupy", "torch"] if torch else ["cupy"]:
        if name in sys.modules:
            raise RuntimeError(f"gpusim.install() must come before the first import of {name}")
    if reason := why_unavailable(torch):
        raise RuntimeError(f"the simulated GPU cannot run: {reason}")

    # Simulated and real binaries must never meet in a cache, whatever the user has chosen.
    os.environ["CUPY_CACHE_DIR"] = str(toolchain.cache_folder("cupy"))
    os.environ["CUINV_CACHE_DIR"] = str(toolchain.cache_folder("cuinv"))

    vendors.install()

    from . import cupy_backend

    cupy_backend.install()

    from . import cupy_spectral

    cupy_spectral.install()
    if torch:
        from . import torch_backend

        torch_backend.install()


@contextlib.contextmanager
def configured(**settings: Any) -> Iterator[None]:
    """Changes `config` for a block, at whose end all pending work runs and may raise its fault."""
    before = dataclasses.asdict(config)
    try:
        config.update(**settings)
        yield
    finally:
        try:
            if streams := sys.modules.get(f"{__name__}.streams"):  # no work without `install`
                streams.drain()
        finally:
            config.update(**before)
