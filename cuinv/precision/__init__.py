"""What happens to half-precision operands, in cuinv's functions and in other people's."""

from cuinv.precision.casts import cached_casts, disable_casts
from cuinv.precision.half import policy
from cuinv.precision.registration import register
from cuinv.precision.rules import (
    float_function,
    forbid_half,
    half_function,
    match_first_function,
    promote_function,
)
from cuinv.wrappers import publish as _publish

__all__ = [
    "cached_casts",
    "disable_casts",
    "float_function",
    "forbid_half",
    "half_function",
    "match_first_function",
    "policy",
    "promote_function",
    "register",
]

_publish(globals())
