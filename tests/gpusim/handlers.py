"""Compiles a handler for each distinct opcode, from the functions in native/arithmetic.hpp.

Kernels share their opcodes, so once the cache is warm a new kernel needs no run of g++.
"""

import functools
import re

from . import toolchain

TYPE = re.compile(r"[usb](?:8|16|32|64)|f(?:16|32|64)|bf16|pred")

_WHOLE_WARP = {"shfl", "vote", "redux", "activemask"}
_BOOLEAN = {"and", "or", "xor", "not"}
_DIRECTED_ROUNDING = {"rz", "rm", "rp"}
# These ask for nothing more than the correctly rounded result.
_NEAREST_ROUNDING = {"rn", "approx", "full"}


@functools.cache
def handler(opcode: str, operand_count: int) -> int:
    """Returns the address of the handler. Raises if anything about the opcode is not understood."""
    source = f"""
        #include "handler.hpp"
        extern "C" void run(Operands operands, LaneMask lanes) {{
          {_expression(opcode, operand_count)}(operands, lanes);
        }}"""
    try:
        return toolchain.address_of(toolchain.build(source, toolchain.OPTIMISED).run)
    except toolchain.CompileError as error:
        raise _unknown(opcode) from error


def _expression(opcode: str, operand_count: int) -> str:
    """Translates, say, `mul.wide.s32` to `lanewise<ptx::mul_wide<s32>, false, 1, 2>`."""
    name, *suffixes = opcode.split(".")
    types = [suffix for suffix in suffixes if TYPE.fullmatch(suffix)]
    modifiers = [suffix for suffix in suffixes if suffix not in types]
    if name in _WHOLE_WARP:
        return _function(name, modifiers, types)
    if name == "unpack":
        return f"unpack<{types[0]}, {operand_count - 1}>"

    ftz = "ftz" in modifiers
    rounding = _DIRECTED_ROUNDING.intersection(modifiers)
    # Neither of the two reaches the half types, which are converted in software.
    if (ftz and not {"f32", "f64"} & set(types)) or (rounding and types[:1] in (["f16"], ["bf16"])):
        raise _unknown(opcode)
    applied = {"ftz", *rounding, *_NEAREST_ROUNDING}
    function = _function(name, [word for word in modifiers if word not in applied], types)

    arguments = [function, str(ftz).lower(), *map(str, range(1, operand_count))]
    lanewise = f"lanewise<{', '.join(arguments)}>"
    return f"rounded<Rounding::{rounding.pop()}, {lanewise}>" if rounding else lanewise


def _function(name: str, modifiers: list[str], types: list[str]) -> str:
    if name == "setp" and modifiers[-1] in _BOOLEAN:
        compare = _function(name, modifiers[:-1], types)
        combine = _function(modifiers[-1], [], ["pred"])
        return f"ptx::setp_combined<{compare}, {combine}, {types[0]}>"
    if name == "set":
        return f"ptx::set<{_function('setp', modifiers, types[1:])}, {', '.join(types)}>"
    if name in _BOOLEAN:
        name = f"bit_{name}"
    return f"ptx::{'_'.join([name, *modifiers])}<{', '.join(types)}>"


def _unknown(opcode: str) -> NotImplementedError:
    return NotImplementedError(f"gpusim does not simulate the PTX instruction {opcode}")
