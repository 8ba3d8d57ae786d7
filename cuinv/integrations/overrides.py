"""Registers the operations of aten.py with torch's dispatcher, and decides what they take."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from cuinv.backends import routes, selection
from cuinv.bridges.torch import TORCH
from cuinv.bridges.torch.versions import support
from cuinv.errors import DTypeError, LinAlgError, ShapeError
from cuinv.integrations import aten
from cuinv.integrations.derivatives import DERIVATIVES, widened
from cuinv.ops.inv import INV
from cuinv.ops.solve import SOLVE
from cuinv.precision.half import policy
from cuinv.settings import Override

# Above these, the copy into torch's layout eats most of the lead, and torch can spread one matrix
# over threads or a whole GPU. See the figures by size in docs/performance.md.
_LARGEST = dict.fromkeys(aten.OPERATIONS, 32) | {"linalg_inv_ex": 128}
_LARGEST |= {"linalg_solve_triangular": 16, "cholesky_solve": 16}
# Where compiled code falls back to eager, Dynamo would compile any Python that it then calls.
_untraced: Callable[[Any], Any] = torch.compiler.disable


@contextmanager
def registered(count: Callable[[str], None]) -> Iterator[None]:
    """`count` is told of each call that cuinv runs."""
    library = torch.library.Library("aten", "IMPL")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"(?s).*Overriding a previously registered kernel")
            _register(library, count)
        # A graph holds the derivatives that it was compiled with, and is kept on disk.
        with support.compiler_caches_tagged("+cuinv.patch_torch"):
            yield
    finally:
        support.unregister(library)


def _register(library: torch.library.Library, count: Callable[[str], None]) -> None:
    for name in aten.OPERATIONS:
        op = getattr(torch.ops.aten, name).default
        for key in ("CPU", "CUDA") if torch.version.cuda else ("CPU",):
            kernel = _kernel(name, torch.library.get_kernel(op, key), count)
            library.impl(op, _untraced(kernel), key, with_keyset=True)
            library.impl(op, _untraced(_in_single_precision(op, key.lower())), f"Autocast{key}")
        # Under the aliases that torch uses, since its compiler remembers which key served an op.
        if name in DERIVATIVES:
            library.impl(op, _untraced(_autograd_kernel(name, op)), "Autograd", with_keyset=True)
    op = torch.ops.aten.logdet.default
    library.impl(op, _untraced(_logdet(op)), "CompositeImplicitAutograd")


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
                args = tuple(map(widened, args))
            else:
                count(name)
                return results
        return original.call_boxed(keys, *args, **options)

    return kernel


def _autograd_kernel(name: str, op: Any) -> Callable[..., Any]:
    original = torch.library.get_kernel(op, "AutogradCPU")  # which is that of every device
    ours = support.autograd_kernel(op, DERIVATIVES[name])

    def kernel(keys: Any, a: Tensor) -> Any:
        is_wrapper = hasattr(a, "__tensor_flatten__")  # a DTensor, say, lacks cuinv's ops
        if not TORCH.is_tracked(a) or is_wrapper or not _is_ours(name, [a]):
            return original.call_boxed(keys, a)
        return ours(keys, a)

    return kernel


def _logdet(op: Any) -> Callable[..., Any]:
    """Torch's refuses half precision, and gives a singular complex matrix an angle of NaN."""
    original = torch.library.get_kernel(op, "CPU")

    def kernel(a: Tensor) -> Any:
        if not _is_ours("_linalg_slogdet", [a]):
            return original.call_boxed(torch.DispatchKeySet(torch.DispatchKey.CPU), a)
        sign, size = torch.linalg.slogdet(a)
        if a.is_complex():
            return (widened(size) + 1j * widened(sign).angle()).to(sign.dtype)
        return size.masked_fill(sign < 0, math.nan)

    return kernel


def _is_ours(name: str, args: Sequence[Any]) -> bool:
    matrices = args[1] if name == "cholesky_solve" else args[0]
    dtype = TORCH.floating_dtype(matrices)
    if dtype is None or matrices.ndim < 2 or matrices.shape[-1] != matrices.shape[-2]:
        return False
    if name == "linalg_lu_solve" and (sides := TORCH.floating_dtype(args[2])):
        dtype = sides if sides.working is dtype else dtype
    elif any(isinstance(arg, Tensor) and arg.dtype != matrices.dtype for arg in args):
        return False
    if dtype.is_half:  # which torch cannot do at any size
        return True
    n, kind = matrices.shape[-1], matrices.device.type
    if isinstance(n, torch.SymInt):  # comparing it would restrict a dynamic size
        return True
    largest = routes.largest_n(INV if name == "linalg_inv_ex" else SOLVE, kind, "kernel", dtype)
    return bool(
        largest and n <= min(largest, _LARGEST[name]) and not selection.why_missing(kind, "kernel")
    )


def _in_single_precision(op: Any, device: str) -> Callable[..., Any]:
    """The autocast rule. Its casts come before autograd, so the formulas see one dtype."""

    def rule(*args: Any, **options: Any) -> Any:
        with torch.autocast(device, enabled=False):
            return op(*map(widened, args), **options)

    return rule


def _detached(arg: Any) -> Any:
    """Autograd has been passed already, so this takes cuinv's shortest path."""
    return arg.detach() if isinstance(arg, Tensor) and arg.requires_grad else arg
