"""Stand-ins for cuBLAS, cuSOLVER and MAGMA: shared libraries that call back into the simulator.

Importing this package does nothing. The module of each library is loaded by `install`.
"""

import os

from ..availability import torch_is_built_for_a_gpu
from .records import calls, errors, failing, live_handles

__all__ = ["calls", "errors", "failing", "install", "live_handles"]


def install() -> None:
    from . import cublas, cusolver, magma

    for library in cublas.library, cusolver.library:
        if torch_is_built_for_a_gpu():
            library.offer_through_pathfinder()
        else:
            library.preload()
    os.environ["CUINV_MAGMA_LIBRARY"] = magma.path(32)
