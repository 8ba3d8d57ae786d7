"""Puts the extension's kernels in front of the Python ones, so that a warm call needs no Python.

On the CPU an Override repeats the recipes that Python has made, or calls torch's own kernel. At
the other dispatch keys a Gate passes on the calls that do not concern the patch. Either reaches
Python through the dispatcher, at a spare key. Without the extension, or for an operation whose
symbols this torch lacks, the Python kernels serve alone.

An InfoCheck speeds up torch's check of `info`. It needs no Python kernel behind it.
"""

import atexit
import ctypes
import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

import torch

from cuinv import dispatch, dtypes
from cuinv.bridges.replays import native
from cuinv.bridges.torch.versions import support
from cuinv.integrations.recipes import Recipe, in_elements
from cuinv.integrations.tally import TALLY
from cuinv.views import View

Kernels = Mapping[str, Callable[..., Any]]  # by dispatch key

INFO_CHECK = "_linalg_check_errors"

_HALF = [dtype.name for dtype in dtypes.FLOATING.values() if dtype.is_half]
_COMPLEX = [dtype.name for dtype in dtypes.FLOATING.values() if dtype.is_complex]
_AUTOGRAD = "AutogradFunctionality", "AutogradOther", "AutogradNestedTensor"
# Each gate has three settings. The first lists the dispatch keys to skip for a call that it passes
# on. The second lists the dtypes that concern Python, and is empty if all do. The third says
# whether they concern Python only when a derivative is needed. Python recognises a gate by its
# first skipped key, if it has any.
_GATES = {
    "AutocastCPU": (["AutocastCPU"], _HALF, False),
    "AutocastCUDA": (["AutocastCUDA"], _HALF, False),
    "Autograd": (_AUTOGRAD, [], True),
    "CompositeImplicitAutograd": ([], _HALF, True),
}
_GATE_OF_LOGDET: tuple[list[str], list[str], bool] = [], _HALF + _COMPLEX, False

# The extension's letter for each type in a schema.
_KINDS = {"Tensor": "T", "bool": "b", "str": "s", "Optional[str]": "S", "Optional[float]": "D"}
_INFINITIES = {
    "float16": 0x7C00,
    "bfloat16": 0x7F80,
    "float32": 0x7F8 << 20,
    "float64": 0x7FF << 52,
}


class Library:
    """Holds registrations of native kernels, as torch's Library holds those of Python kernels."""

    def __init__(self) -> None:
        self._handles: list[ctypes.c_void_p] = []
        # Torch drops the Python kernels as it exits, and the native ones must go first.
        atexit.register(self.close)

    def impl(self, name: str, entry: int, key: str) -> None:
        abi, handle = support.libtorch(), ctypes.c_void_p()
        self._handles.append(handle)
        if abi.aoti_torch_library_init_impl(
            b"aten", key.encode(), b"cuinv.patch_torch", 0, ctypes.byref(handle)
        ) or abi.aoti_torch_library_impl(handle, name.encode(), ctypes.c_void_p(entry)):
            raise RuntimeError(f"cuinv.patch_torch: torch refused a {key} kernel for {name}")

    def close(self) -> None:
        while self._handles:
            support.libtorch().aoti_torch_delete_library_object(self._handles.pop())
        atexit.unregister(self.close)


def entries(name: str, keys: Iterable[str]) -> dict[str, int]:
    """Returns the address of a native kernel for each of these dispatch keys that has one."""
    try:
        return {key: _entry(name, key) for key in keys if key in ("CPU", *_GATES)}
    except (AttributeError, KeyError, OSError, ValueError):
        return {}


def set_dormant(is_dormant: bool) -> None:
    if native:
        native.AtenKernel.set_dormant(is_dormant)


def learn(recipe: Recipe | None) -> None:
    """Tells the Override that passed this call to Python how to handle later calls like it."""
    if recipe is None:
        native.Override.keep(None)
    elif recipe.finish:
        return
    # Other launches are long enough for threads, and only Python knows how many are allowed.
    elif (plans := recipe.launches) is not None and all(type(x) is native.Plan for x in plans):
        outputs = [
            (*in_elements(view), support.dtype_code(view.dtype.name)) for view in recipe.outputs
        ]
        workspaces = [math.prod(view.shape) * view.dtype.itemsize for view in recipe.workspaces]
        checked = recipe.check and recipe.check.place
        steps = [
            (plan, step.places, step.scalars, checked in step.places)
            for plan, step in zip(plans, recipe.steps, strict=True)
        ]
        watch = recipe.watched and _watch(recipe.watched)
        native.Override.keep(native.Recipe(len(recipe.given), outputs, workspaces, steps, watch))


def _watch(numbers: View) -> tuple[int, int, int, int, int]:
    place, (count,), (stride,), dtype, _ = numbers
    return place, count, stride, dtype.itemsize, _INFINITIES[dtype.name]


def reception(kernels: Kernels) -> Callable[..., Any]:
    """Makes the kernel for the spare key, which calls the Python kernel behind the native one."""
    by_keys = {_keys_to_python(key): kernel for key, kernel in kernels.items()}

    def receive(keys: Any, *args: Any, **options: Any) -> Any:
        return by_keys[keys.raw_repr()](None, *args, **options)

    return receive


@cache
def _keys_to_python(key: str) -> int:
    mark = [*_GATES[key][0][:1]] if key in _GATES else [key]
    return support.key_bits([support.SPARE_KEY, *mark])


@cache
def _entry(name: str, key: str) -> int:
    types, results = support.schema_types(getattr(torch.ops.aten, name).default)
    kinds = "".join(_KINDS[kind] for kind in types)
    signature, symbol = (kinds, results), partial(_aten_function, kinds)
    to_python = symbol("_ops", name, "redispatch"), _keys_to_python(key)
    if key == "CPU":
        try:
            own = symbol("cpu", name)
        except AttributeError:
            own = symbol("compositeexplicitautograd", name)
        common = _libtorch(), signature, (own, *to_python)
        if name == INFO_CHECK:
            return native.InfoCheck(*common).make_entry()
        return native.Override(*common, TALLY.first_cell(name)).make_entry()
    skipped, concerning, derivatives = _GATE_OF_LOGDET if name == "logdet" else _GATES[key]
    onward = symbol("_ops", name, "call") if skipped else symbol(key.lower(), name)
    test = support.key_bits(skipped), [*map(support.dtype_code, concerning)], derivatives
    return native.Gate(_libtorch(), signature, (onward, *to_python), *test).make_entry()


def _aten_function(kinds: str, *path: str) -> int:
    """Finds the C++ function at::path with these parameters, by its mangled (Itanium ABI) name."""
    keys = "N3c1014DispatchKeySetE" * (path[-1] == "redispatch")
    # A type or a template that recurs is named by its number among all the names and types so far.
    tensor, text = len(path) + 1 + 2 * bool(keys), "St17basic_string_viewIcSt11char_traitsIcEE"
    optional = f"S{tensor + 1}_" if "D" in kinds else "St8optional"
    types = {
        "T": f"S{tensor}_",
        "b": "b",
        "s": text,
        "D": "St8optionalIdE",
        "S": f"{optional}I{text}E",
    }
    scopes = "".join(f"{len(part)}{part}" for part in path)
    return support.symbol_address(
        f"_ZN2at{scopes}E{keys}RKNS_6TensorE{''.join(map(types.__getitem__, kinds[1:]))}"
    )


@cache
def _libtorch() -> Any:
    library = native.Libtorch(support.symbol_address)
    for name in "library_init_impl", "library_impl", "delete_library_object":
        support.symbol_address(f"aoti_torch_{name}")
    TALLY.share(native.Override.count_in)
    dispatch.forgetters.append(native.Override.forget)
    return library
