"""What happens to half-precision operands."""

from cuinv.precision.half import policy

__all__ = ["policy"]
