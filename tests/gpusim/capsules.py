"""Redirects the functions that a Cython module exports to Python functions.

Other Cython modules bind to the capsules in the module's `__pyx_capi__`. A capsule's name is the C
signature of its function, so trampolines can be generated for whichever wheel is installed. They
are compiled C because a ctypes callback cannot propagate an exception.
"""

import ctypes
import re
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from . import toolchain


class _CType(NamedTuple):
    name: str
    format: str  # for Py_BuildValue
    unbox: str  # converts a Python result
    error_value: int  # the result by which Cython code usually signals an exception


_OBJECT = _CType("void*", "O", "", 0)
_INT = _CType("int", "i", "PyLong_AsLong", -1)
_SIZE = _CType("unsigned long", "k", "PyLong_AsLong", 0)
_C_TYPES = {
    "PyObject *": _OBJECT,
    "int": _INT,
    "cudaMemcpyKind": _INT,
    "CUdevice": _INT,
    "size_t": _SIZE,
    "uintmax_t": _SIZE,
    "unsigned int": _CType("unsigned", "I", "PyLong_AsLong", 0),
    "intptr_t": _CType("long", "l", "PyLong_AsLong", 0),
    "float": _CType("float", "f", "PyFloat_AsDouble", 0),
}
# A signature does not show its `except?` value, and these are not the usual ones.
_ERROR_VALUES = {"funcGetAttribute": -2, "streamGetPriority": 0, "deviceGetLimit": -1}

_SIGNATURE = re.compile(r"(?P<result>.*?) ?\((?P<parameters>.*)\)")
_HIDDEN_PARAMETER = re.compile(r"skip_dispatch|optional_args|^void$")  # these always come last

# Declared here so that Python's headers need not be installed.
_PYTHON_API = """
    void* PyObject_CallFunction(void*, const char*, ...);
    void Py_DecRef(void*);
    long PyLong_AsLong(void*);
    double PyFloat_AsDouble(void*);
"""

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_set_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)


def redirect(
    module: ModuleType, replacements: Mapping[str, Callable[..., Any]], keep: Collection[str]
) -> None:
    """Sends each export that is not in `keep` to its replacement, or else makes it raise."""
    capsules = module.__pyx_capi__
    trampolines = {
        name: source
        for name in sorted(capsules)
        if name not in keep
        if (source := _trampoline(name, _capsule_name(capsules[name]).decode()))
    }
    library = toolchain.build(f'extern "C" {{ {_PYTHON_API} {"".join(trampolines.values())} }}')
    for name in trampolines:
        function = replacements.get(name) or _not_simulated(name)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(function))  # it is called even during shutdown
        ctypes.c_void_p.in_dll(library, f"target_{name}").value = id(function)
        _set_capsule_pointer(capsules[name], toolchain.address_of(library[f"call_{name}"]))
        setattr(module, name, function)


def bind(module: ModuleType, name: str, function: Any) -> None:
    """Other Cython modules then call this C function, as cheaply as they would call the export."""
    _set_capsule_pointer(module.__pyx_capi__[name], toolchain.address_of(function))


def _trampoline(name: str, signature: str) -> str | None:
    """Returns None for variables, and for the texture functions, which pass structs by value."""
    if not (match := _SIGNATURE.fullmatch(signature)):
        return None
    visible = [
        text for text in match["parameters"].split(", ") if not _HIDDEN_PARAMETER.search(text)
    ]
    try:
        result, *parameters = map(_c_type, [match["result"], *visible])
    except KeyError:
        return None

    declarations = ", ".join(f"{kind.name} arg{index}" for index, kind in enumerate(parameters))
    formats = "".join(kind.format for kind in parameters)
    arguments = "".join(f", arg{index}" for index in range(len(parameters)))
    conversion = f"""
        if (!result) return {_ERROR_VALUES.get(name, result.error_value)};
        const auto value = {result.unbox}(result);
        Py_DecRef(result);
        return value;"""
    return f"""
        void* target_{name};
        {result.name} call_{name}({declarations}) {{
          void* result = PyObject_CallFunction(target_{name}, "({formats})"{arguments});
          {"return result;" if result is _OBJECT else conversion}
        }}"""


def _c_type(text: str) -> _CType:
    return _OBJECT if text.startswith("struct __pyx_obj") else _C_TYPES[text]


def _not_simulated(name: str) -> Callable[..., NoReturn]:
    def fail(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"gpusim does not simulate {name}")

    return fail
