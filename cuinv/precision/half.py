"""The dtype of a result whose operand is half precision. The arithmetic is single either way."""

from typing import Any, Literal, get_args

from cuinv.bridges.base import Bridge
from cuinv.errors import DTypeError
from cuinv.settings import Override, ThreadSetting

HalfPolicy = Literal["auto", "float32", "error"]

setting = ThreadSetting[HalfPolicy]("auto")


def policy(*, half: HalfPolicy) -> Override[HalfPolicy]:
    """Choose the result for half-precision input, in this thread: a context manager and decorator.

    Args:
        half: `"auto"`, the default, gives single precision under `torch.autocast` and otherwise
            the input's dtype. `"float32"` always gives single precision. `"error"` refuses half
            input, as torch does.

    Example:
        >>> with cuinv.precision.policy(half="float32"):
        ...     cuinv.inv(np.eye(2, dtype=np.float16)).dtype
        dtype('float32')
    """
    if half not in get_args(HalfPolicy):
        raise ValueError(
            f"cuinv.precision.policy: half must be 'auto', 'float32' or 'error', got {half!r}"
        )
    return Override(setting, half)


def widens(function: str, name: str, bridge: Bridge, array: Any) -> bool:
    """Whether `array` is half precision and its result is to be single."""
    dtype = bridge.dtype(array)
    if not dtype.is_half:
        return False
    if setting.value == "error":
        label = f"cuinv.{function}: {name}"
        raise DTypeError(f'{label} is {dtype.name}, which precision.policy(half="error") refuses')
    return setting.value == "float32" or bridge.autocast_dtype(array) is not None
