"""Stand-ins for cuBLAS, cuSOLVER and MAGMA: shared libraries that call back into the simulator.

Importing this package does nothing. The module of each library is loaded by `install`.
"""

import os

from .records import calls, errors, failing, live_handles

__all__ = ["calls", "errors", "failing", "install", "live_handles"]


def install() -> None:
    from . import cublas, cusolver, magma

    for library in cublas.library, cusolver.library:
        library.preload()
    os.environ["CUINV_MAGMA_LIBRARY"] = magma.path(32)
