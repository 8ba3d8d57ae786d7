"""Registers the operations of aten.py with torch's dispatcher, and decides what they take."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from cuinv.backends import selection
from cuinv.bridges.torch.memory import MEMORY
from cuinv.errors import DTypeError, LinAlgError, ShapeError
from cuinv.integrations import aten
from cuinv.precision.half import policy
from cuinv.settings import Override

# Above these, the copy into torch's layout eats most of the lead, and torch can spread one matrix
# over threads or a whole GPU. See the figures by size in docs/performance.md.
_LARGEST = dict.fromkeys(aten.OPERATIONS, 32) | {"linalg_inv_ex": 128}
_LARGEST |= {"linalg_solve_triangular": 16, "cholesky_solve": 16}
# Where compiled code falls back to eager, Dynamo would compile any Python that it then calls.
_untraced: Callable[[Any], Any] = torch.compiler.disable


class Registration:
    """`count` is told of each call that cuinv runs."""

    def __init__(self, count: Callable[[str], None]) -> None:
        self._library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"(?s).*Overriding a previously registered kernel")
            for name in aten.OPERATIONS:
                op = getattr(torch.ops.aten, name).default
                for key in ("CPU", "CUDA") if torch.version.cuda else ("CPU",):
                    kernel = _kernel(name, torch.library.get_kernel(op, key), count)
                    self._library.impl(op, _untraced(kernel), key, with_keyset=True)
                    self._library.impl(
                        op, _untraced(_in_single_precision(op, key.lower())), f"Autocast{key}"
                    )

    def undo(self) -> None:
        del self._library  # whose only reference this is; its registrations go with it


def _kernel(name: str, original: Any, count: Callable[[str], None]) -> Callable[..., Any]:
    operation = aten.OPERATIONS[name]

    def kernel(keys: Any, *args: Any, **options: Any) -> Any:
        if _is_ours(name, args):
            try:
                # cuinv's settings are for its own callers. Torch's formulas expect their own dtype.
                with policy(half="auto"), Override(selection.forced, None):
                    results = operation(*map(_detached, args), **options)
            except (DTypeError, LinAlgError, ShapeError):
                # Torch is about to refuse it too, in the words that its callers expect.
                args = tuple(map(_widened, args))
            else:
                count(name)
                return results
        return original.call_boxed(keys, *args, **options)

    return kernel


def _is_ours(name: str, args: Sequence[Any]) -> bool:
    matrices = args[1] if name == "cholesky_solve" else args[0]
    dtype = MEMORY.floating_dtype(matrices)
    if dtype is None or matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2]:
        return False
    if name == "linalg_lu_solve" and (sides := MEMORY.floating_dtype(args[2])):
        dtype = sides if sides.working is dtype else dtype
    elif any(isinstance(arg, Tensor) and arg.dtype != matrices.dtype for arg in args):
        return False
    if dtype.is_half:  # which torch cannot do at any size
        return True
    n, primitive = matrices.shape[-1], "inv" if name == "linalg_inv_ex" else "solve"
    return n <= _LARGEST[name] and selection.has_kernel(
        primitive, MEMORY.device(matrices), dtype, n
    )


def _in_single_precision(op: Any, device: str) -> Callable[..., Any]:
    """The autocast rule. Its casts come before autograd, so the formulas see one dtype."""

    def rule(*args: Any, **options: Any) -> Any:
        with torch.autocast(device, enabled=False):
            return op(*map(_widened, args), **options)

    return rule


def _widened(arg: Any) -> Any:
    dtype = MEMORY.floating_dtype(arg) if isinstance(arg, Tensor) else None
    return arg if dtype is None else MEMORY.as_dtype(arg, dtype.working)


def _detached(arg: Any) -> Any:
    """Autograd has been passed already, so this takes cuinv's shortest path."""
    return arg.detach() if isinstance(arg, Tensor) and arg.requires_grad else arg
