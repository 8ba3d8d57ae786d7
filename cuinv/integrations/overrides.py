"""The patch's Python kernels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cuinv import dispatch
from cuinv.arrays import as_tuple
from cuinv.bridges.torch import TORCH
from cuinv.bridges.torch.differentiation import from_tuple
from cuinv.bridges.torch.versions import support
from cuinv.errors import ShapeError
from cuinv.integrations import aten, decompositions, limits, native
from cuinv.integrations.derivatives import DERIVATIVES, for_plain_tensors, rounded, widened
from cuinv.integrations.recipes import DeclinedError, Recipe, has_kernel
from cuinv.integrations.tally import LEFT, TAKEN, TALLY
from cuinv.ops.declaration import Request
from cuinv.ops.matrix_exp import MATRIX_EXP
from cuinv.views import View

# A Kernel takes the dispatcher's keys, or None if a native kernel calls it, and then the op's
# arguments.
Kernel = Callable[..., Any]

_OPERATIONS = aten.OPERATIONS | decompositions.OPERATIONS
_BY_SPECTRUM = "linalg_eigh", "linalg_eigvalsh", "linalg_svd", "linalg_svdvals"

_MOST_RECIPES = 1024
_recipes: dict[object, Recipe | None] = {}
dispatch.forgetters.append(_recipes.clear)


def kernels() -> dict[str, dict[str, Kernel]]:
    """Makes the kernels, by operation and dispatch key. The patch must not be registered yet."""
    found = {name: _kernels(name) for name in _OPERATIONS}
    found["logdet"] = {"CompositeImplicitAutograd": _logdet(torch.ops.aten.logdet.default)}
    for name in _BY_SPECTRUM:
        found[name] = {"CompositeImplicitAutograd": _differentiated_in_single(name)}
    return found


def torchs_kernel(name: str, key: str) -> Kernel:
    """Returns what torch does at this dispatch key. The patch must not be registered yet."""
    op = getattr(torch.ops.aten, name).default
    if key == "Autograd":
        boxed = torch.library.get_kernel(op, "AutogradCPU").call_boxed  # it serves every device
        return lambda keys, a: boxed(support.keys_of_call(a) if keys is None else keys, a)
    if key.startswith("Autocast") and not op.has_kernel_for_dispatch_key(key):
        return _autocast_kernel(op, key.removeprefix("Autocast").lower(), lambda arg: arg)
    original = _original(op, "CPU" if key == "CompositeImplicitAutograd" else key)
    return lambda keys, *args, **options: original(*args, **options)


def _kernels(name: str) -> dict[str, Kernel]:
    op, kernels = getattr(torch.ops.aten, name).default, {}
    for key in ("CPU", "CUDA") if torch.version.cuda else ("CPU",):
        kernels[key] = _device_kernel(name, _original(op, key))
        kernels[f"Autocast{key}"] = _autocast_kernel(op, key.lower(), widened)
    # Register under the aliases that torch uses, since its compiler remembers which key served an
    # op.
    if name in DERIVATIVES:
        kernels["Autograd"] = _autograd_kernel(name, op)
    if name == "linalg_matrix_exp":
        kernels["Autograd"] = _autograd_kernel_of_exponential(name)
    return kernels


def _original(op: Any, device: str) -> Callable[..., Any]:
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, device))
    return partial(torch.library.get_kernel(op, device).call_boxed, keys)


def _device_kernel(name: str, original: Callable[..., Any]) -> Kernel:
    cell = TALLY.first_cell(name)

    def leave(*args: Any, **options: Any) -> Any:
        TALLY.add(cell + LEFT)
        return original(*args, **options)

    def leave_in_single(*args: Any, **options: Any) -> Any:
        """Lets torch answer in single precision, or raise in the words that its callers expect."""
        return _in_single(leave, *args, **options)

    def kernel(keys: Any, *args: Any, **options: Any) -> Any:
        tensors, is_native = [arg for arg in args if isinstance(arg, Tensor)], keys is None
        try:
            recipe = _find_recipe(name, is_native, tensors, *args[len(tensors) :], **options)
        except (ShapeError, DeclinedError):
            return leave_in_single(*args, **options)
        if is_native:
            native.learn(recipe)
        if not recipe:
            return leave(*args, **options)
        arrays = recipe.run(tensors)
        if not _passes_check(recipe, arrays) or (results := recipe.results(arrays)) is None:
            return leave_in_single(*args, **options)
        TALLY.add(cell + TAKEN)
        return from_tuple(results)

    return kernel


def _find_recipe(
    name: str, is_native: bool, tensors: Sequence[Tensor], *flags: object, **options: object
) -> Recipe | None:
    """Returns the cached recipe for these layouts and options, or None if the call is torch's."""
    layouts = [(x.shape, x.stride(), x.dtype, x.device, x.is_conj(), x.is_neg()) for x in tensors]
    key = name, is_native, *layouts, *flags, *options.items()
    try:
        return _recipes[key]
    except KeyError:
        if len(_recipes) >= _MOST_RECIPES:
            _recipes.clear()
    recipe = _recipes[key] = _make_recipe(name, is_native, tensors, *flags, **options)
    return recipe


def _make_recipe(
    name: str, is_native: bool, tensors: Sequence[Tensor], *flags: object, **options: object
) -> Recipe | None:
    """Returns a recipe, or None if torch should take the call as it is.

    Torch cannot take half precision as it is, so in half precision a declined call raises
    DeclinedError.
    """
    if not limits.is_ours(name, tensors):
        return None
    # The kernels cannot apply the lazy negation and conjugation bits, and torch does so faster than
    # Python would.
    is_lazy = any(x.is_neg() for x in tensors) or any(x.is_conj() for x in tensors[1:])
    is_half, repays = limits.is_half(tensors), limits.repays_python(name, tensors)
    if not is_half and (is_lazy or not (is_native or repays)):
        return None
    views = [View(place, *TORCH.describe(x)[1:]) for place, x in enumerate(tensors)]
    recipe = Recipe(views, tensors[0].is_conj(), is_lazy)
    try:
        _OPERATIONS[name](recipe, *views, *flags, **options)
    except DeclinedError:
        if is_half:
            raise
        return None
    return recipe if is_half or repays or not recipe.finish else None


def _passes_check(recipe: Recipe, arrays: Sequence[Tensor]) -> bool:
    """Returns whether no matrix failed.

    Where `info` can describe a failure, torch's error is raised.
    """
    if not recipe.check:
        return True
    info, function = arrays[recipe.check.place], recipe.check.function
    if not function:
        return not info.any()
    torch.ops.aten._linalg_check_errors(info, function, is_matrix=info.ndim == 0)
    return True


def _autograd_kernel(name: str, op: Any) -> Kernel:
    original = torchs_kernel(name, "Autograd")
    ours = support.autograd_kernel(op, DERIVATIVES[name])

    def kernel(keys: Any, a: Tensor) -> Any:
        is_wrapper = hasattr(a, "__tensor_flatten__")  # a DTensor, say, lacks cuinv's ops
        is_tracked = keys is None or TORCH.is_tracked(a)  # a Gate passes only tracked calls
        is_ours = is_tracked and not is_wrapper and limits.is_ours(name, [a])
        if is_ours and support.is_plain(a) and not limits.is_half([a]):
            return for_plain_tensors(name)(a)
        keys = support.keys_of_call(a) if keys is None else keys
        return ours(keys, a) if is_ours else original(keys, a)

    return kernel


def _autograd_kernel_of_exponential(name: str) -> Kernel:
    """Torch's gradient loses digits as the loss grows, so a plain tensor gets cuinv's own."""
    original, cell = torchs_kernel(name, "Autograd"), TALLY.first_cell(name)

    def kernel(keys: Any, a: Tensor) -> Any:
        is_plain = TORCH.has_values(a) and TORCH.needs_gradient(a)
        if is_plain and limits.is_ours(name, [a]) and has_kernel(MATRIX_EXP, TORCH.describe(a)):
            TALLY.add(cell + TAKEN)
            return TORCH.run(MATRIX_EXP, [a], Request(MATRIX_EXP.name))[0]
        return original(keys, a)

    return kernel


def _logdet(op: Any) -> Kernel:
    """Replaces torch's logdet, which refuses half precision.

    Torch's also gives a singular complex matrix an angle of NaN.
    """
    original = _original(op, "CPU")

    def kernel(keys: Any, a: Tensor) -> Any:
        if not limits.is_ours("_linalg_slogdet", [a]):
            return original(a)
        sign, size = torch.linalg.slogdet(a)
        if a.is_complex():
            return (widened(size) + 1j * widened(sign).angle()).to(sign.dtype)
        return size.masked_fill(sign < 0, math.nan)

    return kernel


def _differentiated_in_single(name: str) -> Kernel:
    """Runs the op in single precision, since its derivative divides by the gaps between values.

    Half precision would round those gaps away.
    """
    original = _original(getattr(torch.ops.aten, name).default, "CPU")

    def kernel(keys: Any, a: Tensor, *args: Any, **options: Any) -> Any:
        is_cast = a.is_cuda and torch.is_autocast_enabled("cuda")  # the op beneath will widen it
        function = original if is_cast else partial(_in_single, original)
        return function(a, *args, **options)

    return kernel


def _in_single(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Calls the function with half precision widened to single, and rounds the results back."""
    dtype = TORCH.floating_dtype(args[0])
    results = function(*map(widened, args), **options)
    if dtype is None or not dtype.is_half:
        return results
    return from_tuple([rounded(x, dtype) for x in as_tuple(results)])


def _autocast_kernel(op: Any, device: str, cast: Callable[[Any], Any]) -> Kernel:
    """Makes an autocast rule that casts each argument before autograd sees it."""

    def rule(keys: Any, *args: Any, **options: Any) -> Any:
        with torch.autocast(device, enabled=False):
            return op(*map(cast, args), **options)

    return rule
