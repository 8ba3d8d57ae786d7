"""Chooses torch's private API if this release has all that we use, and else the public one."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cuinv.bridges.torch import internals as support
else:
    try:
        from cuinv.bridges.torch import internals as support
    except (AttributeError, ImportError):
        from cuinv.bridges.torch import fallback as support

__all__ = ["support"]
