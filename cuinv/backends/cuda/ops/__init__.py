"""The launch configurations. A function in any module here serves the operation of its name.

It maps a Task to a Configuration. A block must fit what every GPU from sm_75 on offers: 65536
registers, and 48 KiB of shared memory.
"""

import importlib
import pkgutil
from typing import Any

_MODULES = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]


def find(name: str) -> Any:
    return next((getattr(module, name) for module in _MODULES if hasattr(module, name)), None)
