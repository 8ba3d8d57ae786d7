"""Chooses torch's private API if this release has all that we use, and else the public one."""

try:
    from cuinv.bridges.torch import internals as support
except (AttributeError, ImportError):
    from cuinv.bridges.torch import fallback as support  # type: ignore[no-redef]

__all__ = ["support"]
