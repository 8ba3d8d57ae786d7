"""Compiles C++ into shared libraries, which are cached on disk."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

SOURCES = Path(__file__).parent / "native"

# Fast, yet every operation rounds once, as written, and signed overflow wraps as on a GPU.
OPTIMISED = ("-O3", "-march=native", "-ffp-contract=off", "-fno-math-errno", "-fwrapv")


class CompileError(RuntimeError):
    """g++ failed; the message is its output."""


def cache_folder(name: str) -> Path:
    root = Path(os.environ.get("GPUSIM_CACHE") or "~/.cache/gpusim")
    folder = root.expanduser().absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@functools.cache
def predefined_macros(*flags: str) -> str:
    """Identifies the compiler and the instruction set that `flags` select. Empty without g++."""
    command = ["g++", *flags, "-dM", "-E", "-xc++", os.devnull]
    try:
        output = subprocess.run(command, capture_output=True, text=True).stdout
    except OSError:
        return ""
    return "\n".join(sorted(output.splitlines()))


def build(source: str, flags: Sequence[str] = ()) -> ctypes.CDLL:
    """Compiles and loads `source`, which may include files from `SOURCES`."""
    compiler = predefined_macros(*(flag for flag in flags if flag.startswith("-march")))
    key = "\0".join([compiler, *flags, _with_includes(source)])
    library = cache_folder("native") / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    if not library.exists():
        # Others may be building the same library, so it appears in one step or not at all.
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            output = Path(scratch) / library.name
            _compile(source, flags, output)
            output.replace(library)
    return ctypes.CDLL(str(library))


def preprocess(source: str, flags: Sequence[str] = ()) -> str:
    """Returns `source` with its includes and macros expanded, and the macros' definitions kept."""
    return _run_compiler(source, ["-E", "-P", "-dD", *flags])


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _compile(source: str, flags: Sequence[str], output: Path) -> None:
    _run_compiler(source, ["-shared", "-fPIC", "-Wl,--as-needed", "-o", str(output), *flags])


def _run_compiler(source: str, flags: Sequence[str]) -> str:
    command = ["g++", "-std=c++17", "-pipe", f"-I{SOURCES}", "-xc++", "-", *flags]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    if result.returncode:
        raise CompileError(result.stderr)
    return result.stdout


def _with_includes(source: str) -> str:
    return source + "".join(map(_included_text, re.findall(r'#include "(.+?)"', source)))


@functools.cache
def _included_text(name: str) -> str:
    return _with_includes((SOURCES / name).read_text())
