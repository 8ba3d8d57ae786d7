"""Turns a parsed kernel into the table of instructions that the interpreter runs."""

import dataclasses
import re
from collections.abc import Iterable, Mapping

from . import core, ptx
from .core import Instruction, Kind, Space
from .handlers import TYPE, handler

_STATEMENT = re.compile(r"(?:@(?P<negated>!?)(?P<guard>\S+) )?(?P<opcode>[\w.:]+) ?(?P<rest>.*)")
_ADDRESS = re.compile(r"\[ ?(?P<base>[^\]+ ]+) ?\+? ?(?P<offset>[^\] ]*) ?\]")
_OPERAND = re.compile(r"[^\s,{}|]+")
_SPACES = {
    "global": Space.GLOBAL,
    "const": Space.GLOBAL,
    "shared": Space.SHARED,
    "shared::cta": Space.SHARED,
    "local": Space.LOCAL,
    "param": Space.PARAM,
}
# Hints about caching and ordering mean nothing where one warp runs at a time.
_HINT = re.compile(
    r"nc|ca|cg|cs|lu|cv|wb|wt|L[12]::.*|volatile|weak|relaxed|acquire|release|acq_rel|cta|gpu|sys"
)
_BLOCK_BARRIERS = {"bar.sync", "barrier.sync", "barrier.sync.aligned"}

# Two rows that no kernel declares: PTX's name for an unwanted result, and one for atomics.
_SINK = "_"
_SCRATCH = "<scratch>"


@dataclasses.dataclass(frozen=True)
class Kernel:
    name: str
    max_threads: int | None
    parameters: list[slice]  # where each argument lies in the parameter space
    param_bytes: int
    shared_bytes: int  # static only; dynamic shared memory follows it
    local_bytes: int
    program: core.Program
    statements: list[str]  # the text of each instruction, for messages
    lines: list[int]


def decode(entry: ptx.Entry, global_addresses: Mapping[str, int]) -> Kernel:
    """Raises NotImplementedError for anything in the kernel that is not simulated."""
    addresses = dict(global_addresses)
    sizes = {"param": 0, "shared": 0, "local": 0}
    variables = entry.parameters + entry.variables
    for variable in sorted(variables, key=lambda variable: variable.is_extern):
        start = sizes[variable.space] + -sizes[variable.space] % variable.alignment
        addresses[variable.name] = start
        sizes[variable.space] = start + (0 if variable.is_extern else variable.size)

    return Kernel(
        name=entry.name,
        max_threads=entry.max_threads,
        parameters=[
            slice(addresses[parameter.name], addresses[parameter.name] + parameter.size)
            for parameter in entry.parameters
        ],
        param_bytes=sizes["param"],
        shared_bytes=sizes["shared"],
        local_bytes=sizes["local"],
        program=_Decoder(entry, addresses).program(),
        statements=entry.statements,
        lines=entry.lines,
    )


class _Decoder:
    """Gives every register, constant and address a row, so that handlers see only rows."""

    def __init__(self, entry: ptx.Entry, addresses: Mapping[str, int]) -> None:
        self._entry = entry
        self._addresses = addresses
        self._constants: list[core.Constant] = []
        built_in = [*core.SPECIAL_REGISTERS, _SINK, _SCRATCH]
        self._rows = {name: row for row, name in enumerate(built_in)}

    def program(self) -> core.Program:
        instructions = [self._statement(text) for text in self._entry.statements]
        return core.Program(
            instructions=(Instruction * len(instructions))(*instructions),
            constants=(core.Constant * len(self._constants))(*self._constants),
            constant_count=len(self._constants),
            row_count=len(self._rows),
        )

    def _statement(self, text: str) -> Instruction:
        match = _STATEMENT.fullmatch(text)
        if not match or not (instruction := self._instruction(match["opcode"], match["rest"])):
            raise NotImplementedError(f"gpusim does not simulate `{text}` in {self._entry.name}")
        instruction.guard = self._row(match["guard"]) if match["guard"] else core.UNGUARDED
        instruction.guard_negated = bool(match["negated"])
        return instruction

    def _instruction(self, opcode: str, rest: str) -> Instruction | None:
        name, *suffixes = opcode.split(".")
        operands = _OPERAND.findall(_ADDRESS.sub("", rest))
        match name:
            case "ret" | "exit":
                return Instruction(Kind.EXIT)
            case "trap":
                return Instruction(Kind.TRAP)
            case "call":
                return Instruction(Kind.TRAP) if "__assertfail" in operands else None
            case "bra":
                return Instruction(Kind.BRANCH, target=self._entry.labels[rest])
            case "bar" | "barrier":
                return self._barrier(opcode, operands)
            case "membar" | "fence":  # memory is always coherent
                return self._compute("mov.b32", [_SINK, _SINK])
            case "ld" | "st" | "atom" | "red":
                return self._memory_access(name, suffixes, operands, rest)
            case "cvta":
                return self._address_conversion(suffixes, operands)
            case "shfl" if "|" not in rest:
                return self._collective(opcode, [operands[0], _SINK, *operands[1:]])
            case "shfl" | "vote" | "redux":
                return self._collective(opcode, operands)
            case "mov" if rest.startswith("{"):
                return self._compute(f"unpack.{suffixes[0]}", operands)
            case "mov" if "{" in rest:
                return self._compute(f"pack{len(operands) - 1}.{suffixes[0]}", operands)
            case _:  # a second destination, as in `p|q`, would pass for a source
                return None if "|" in rest else self._compute(opcode, operands)

    def _compute(self, opcode: str, operands: list[str]) -> Instruction:
        return Instruction(
            Kind.COMPUTE, handler=handler(opcode, len(operands)), operands=self._each_row(operands)
        )

    def _collective(self, opcode: str, operands: list[str]) -> Instruction:
        instruction = self._compute(opcode, operands)
        instruction.kind = Kind.COLLECTIVE
        instruction.members = self._row(operands[-1])
        return instruction

    def _barrier(self, opcode: str, operands: list[str]) -> Instruction | None:
        if opcode == "bar.warp.sync":
            return Instruction(Kind.SYNC_WARP, members=self._row(operands[0]))
        if opcode in _BLOCK_BARRIERS and operands == ["0"]:
            return Instruction(Kind.BARRIER)
        return None

    def _address_conversion(self, suffixes: list[str], operands: list[str]) -> Instruction | None:
        *direction, space, _ = suffixes
        if space not in _SPACES:
            return None
        window = str(_SPACES[space] << core.SPACE_SHIFT)
        return self._compute("sub.s64" if direction == ["to"] else "add.s64", [*operands, window])

    def _memory_access(
        self, name: str, suffixes: list[str], operands: list[str], rest: str
    ) -> Instruction | None:
        *modifiers, element = [suffix for suffix in suffixes if not _HINT.fullmatch(suffix)]
        space = next((_SPACES[word] for word in modifiers if word in _SPACES), Space.GENERIC)
        modifiers = [word for word in modifiers if word not in _SPACES]
        address = _ADDRESS.search(rest)
        offset = ptx.literal(address["offset"] or "0") if address else None
        if not address or offset is None or not TYPE.fullmatch(element):
            return None

        access = Instruction(
            space=space,
            base=self._row(address["base"]),
            offset=offset,
            width=ptx.byte_size(element),
        )
        if name in ("ld", "st"):
            if modifiers != ([f"v{len(operands)}"] if len(operands) > 1 else []):
                return None
            access.kind = Kind.LOAD if name == "ld" else Kind.STORE
            access.count = len(operands)
            access.sign_extends = element.startswith("s")
            access.operands = self._each_row(operands)
        else:
            result, *arguments = operands if name == "atom" else [_SINK, *operands]
            if element == "f32" and space != Space.SHARED:  # as the hardware does
                modifiers.append("ftz")
            access.kind = Kind.ATOMIC
            access.count = 1
            access.handler = handler(".".join([*modifiers, element]), 2 + len(arguments))
            access.operands = self._each_row([result, _SCRATCH, _SCRATCH, *arguments])
        return access

    def _each_row(self, operands: Iterable[str]) -> tuple[int, ...]:
        return tuple(map(self._row, operands))

    def _row(self, operand: str) -> int:
        if operand not in self._rows:
            if self._entry.registers.isdisjoint([operand, operand.rstrip("0123456789")]):
                self._constants.append(core.Constant(len(self._rows), self._value(operand)))
            self._rows[operand] = len(self._rows)
        return self._rows[operand]

    def _value(self, operand: str) -> int:
        value = self._addresses.get(operand, ptx.literal(operand))
        if value is None:
            raise NotImplementedError(
                f"gpusim does not simulate the PTX operand {operand} in {self._entry.name}"
            )
        return value
