"""Finds NVIDIA's headers, and asks the compiler what a header declares. Needs no `install`."""

import ctypes
import functools
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import toolchain

Prototype = tuple[Any, Sequence[Any]]  # restype and argtypes

_KINDS = {"?": "bool", "c": "char"}  # by the type codes of ctypes
_KINDS |= dict.fromkeys("bhilq", "int") | dict.fromkeys("BHILQ", "uint")
_KINDS |= dict.fromkeys("fdg", "float")


@functools.cache
def folders() -> tuple[Path, ...]:
    """The folders of NVIDIA's headers that are installed."""
    try:
        from cuda.pathfinder import find_nvidia_header_directory
    except ImportError:
        return ()
    found = map(find_nvidia_header_directory, ("cublas", "cusolver", "cusparse", "cudart", "cccl"))
    return tuple(Path(folder) for folder in dict.fromkeys(found) if folder)


def include_flags() -> list[str]:
    return [f"-I{folder}" for folder in folders()]


def find(header: str) -> Path | None:
    return next((folder / header for folder in folders() if (folder / header).exists()), None)


def constants(header: str, names: Iterable[str], *flags: str) -> dict[str, int]:
    """Returns the values of enumerators and integer macros."""
    expressions = {name: f"std::to_string(static_cast<long long>({name}))" for name in names}
    return {name: int(text) for name, text in _evaluate(header, expressions, flags).items()}


def mismatches(header: str, table: Mapping[str, Prototype], *flags: str) -> dict[str, str]:
    """Returns the symbols of `table` that `header` declares otherwise, each with the reason."""
    text = _preprocessed(header, flags)
    macros = set(re.findall(r"^#define (\w+)", text, re.MULTILINE))
    functions = set(re.findall(r"(\w+)\s*\(", text)) - macros
    # By type alone: taking the address would need the library itself.
    expressions = {
        name: f"gpusim::prototype(decltype(&{name})())" for name in table if name in functions
    }
    declared = _evaluate(header, expressions, flags)

    def reason(name: str) -> str | None:
        if name in declared:
            return _difference(table[name], declared[name].split())
        return "a macro, not a symbol" if name in macros else "not declared"

    return {name: why for name in table if (why := reason(name))}


def _difference(prototype: Prototype, declared: list[str]) -> str | None:
    restype, argtypes = prototype
    if len(argtypes) != len(declared) - 1:
        return f"takes {len(declared) - 1} arguments, not {len(argtypes)}"
    for index, (ctype, real) in enumerate(zip([restype, *argtypes], declared, strict=True)):
        if not _agrees(ctype, real):
            place = f"argument {index}" if index else "the result"
            return f"{place} is {real}, not {getattr(ctype, '__name__', ctype)}"
    return None


def _agrees(ctype: Any, real: str) -> bool:
    """Whether `ctype` can stand for `real`, which is in the words of native/prototypes.hpp."""
    if ctype is None:
        return real == "void"
    if issubclass(ctype, ctypes.c_void_p):
        return real.startswith("*")
    if issubclass(ctype, ctypes.c_char_p):
        return real == "*char8"
    if issubclass(ctype, ctypes._Pointer):
        return real.startswith("*") and _agrees(ctype._type_, real[1:])
    bits = 8 * ctypes.sizeof(ctype)
    if issubclass(ctype, ctypes.Structure):
        return real in ("struct", f"struct{bits}")  # an opaque one has no size
    kind = _KINDS.get(getattr(ctype, "_type_", ""))
    return real == f"{kind}{bits}" or (kind in ("int", "uint") and real == f"enum{bits}")


def _evaluate(header: str, expressions: dict[str, str], flags: Sequence[str]) -> dict[str, str]:
    """Returns the value of each C++ expression, which must be a string of one line."""
    # The digest keeps the cache from answering for a header that has since changed.
    digest = hashlib.sha256(_preprocessed(header, flags).encode()).hexdigest()
    lines = "".join(f' + {expression} + "\\n"' for expression in expressions.values())
    source = f"""// {digest}
        #include "prototypes.hpp"
        #include <{header}>
        extern "C" const char* answers() {{
          static const std::string text = std::string(){lines};
          return text.c_str();
        }}"""
    answers = toolchain.build(source, [*flags, *include_flags()]).answers
    answers.restype = ctypes.c_char_p
    return dict(zip(expressions, answers().decode().splitlines(), strict=True))


def _preprocessed(header: str, flags: Sequence[str]) -> str:
    return toolchain.preprocess(f"#include <{header}>", [*flags, *include_flags()])
