"""Parses the text of a PTX module into kernels, variables and statements."""

import dataclasses
import math
import re
from collections.abc import Iterator

_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/|^[ \t]*\.(?:loc|file)[ \t].*", re.MULTILINE)
_FUNCTION = re.compile(r"\.(?P<kind>entry|func)\s+(?P<header>[^{;]*)\{")
_RESULT = re.compile(r"^\([^)]*\)")
_BRACE = re.compile(r"[{}]")
_NAME = re.compile(r"[\w$]+")
_SCOPE_OR_LABEL = re.compile(r"[\s{}]+|(?P<label>[\w$]+):(?!:)")
_REGISTERS = re.compile(r"\.reg\s*\.\w+\s+(?P<names>.*)", re.DOTALL)
_THREAD_BOUND = re.compile(r"\.(?:maxntid|reqntid)\s+(?P<extents>[\d, ]+)")
_VARIABLE = re.compile(
    r"""(?:\.(?:visible|weak)\s+)? (?P<extern>\.extern\s+)?
        \.(?P<space>global|const|shared|local|param)\s+
        (?:\.align\s+(?P<alignment>\d+)\s+)?
        \.(?P<type>\w+)\s+
        (?:\.ptr\s*(?:\.(?:global|const|shared|local)\s*)?(?:\.align\s+\d+\s+)?)?
        (?P<name>[\w$]+) (?:\[(?P<length>\d*)\])?
        (?:\s*=\s*\{?(?P<initialiser>[^;}]*))?""",
    re.VERBOSE,
)
_LITERAL = re.compile(
    r"0[fd](?P<float_bits>[\dA-F]+)|(?P<integer>-?(?:0x[\dA-F]+|[1-9]\d*|0))U?", re.IGNORECASE
)


@dataclasses.dataclass(frozen=True)
class Variable:
    name: str
    space: str
    element_bytes: int
    length: int
    alignment: int
    is_extern: bool  # in shared memory, an array whose size is given at launch
    initialiser: str

    @property
    def size(self) -> int:
        return self.element_bytes * self.length

    def initial_bytes(self) -> bytes | None:
        """Returns None if the initialiser holds addresses, which are not simulated."""
        data = bytearray()
        for item in (self.initialiser or "0").split(","):
            value = literal(item.strip())
            if value is None:
                return None
            data += (value % 256**self.element_bytes).to_bytes(self.element_bytes, "little")
        return bytes(data.ljust(self.size, b"\0"))


@dataclasses.dataclass
class Entry:
    """A kernel, or a function, whose first parameter is its result if it has one."""

    name: str
    max_threads: int | None  # from __launch_bounds__
    parameters: list[Variable]
    variables: list[Variable] = dataclasses.field(default_factory=list)
    registers: set[str] = dataclasses.field(default_factory=set)  # `%r` stands for `%r<n>`
    labels: dict[str, int] = dataclasses.field(default_factory=dict)
    statements: list[str] = dataclasses.field(default_factory=list)
    lines: list[int] = dataclasses.field(default_factory=list)  # on which each ends, from 1


@dataclasses.dataclass(frozen=True)
class _Function:
    is_entry: bool
    header: str
    body: str
    span: slice
    first_line: int  # of the body


class Module:
    """Parses each kernel only when asked, so that one that is not simulated spoils no other."""

    def __init__(self, text: str) -> None:
        text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
        self._functions: dict[str, _Function] = {}
        outside, position = [], 0
        for function in _functions(text):
            outside.append(text[position : function.span.start])
            position = function.span.stop
            self._functions[_NAME.findall(_RESULT.sub("", function.header))[0]] = function
        declared = _variables(";".join([*outside, text[position:]]))
        self._shared = [variable for variable in declared if variable.space == "shared"]
        self.globals = [variable for variable in declared if variable.space in ("global", "const")]

    def __contains__(self, name: str) -> bool:
        """Whether it has this kernel."""
        return self.defines(name) and self._functions[name].is_entry

    def defines(self, name: str) -> bool:
        return name in self._functions

    def entry(self, name: str) -> Entry:
        function = self._functions[name]
        bound = _THREAD_BOUND.search(function.header)
        max_threads = math.prod(map(int, bound["extents"].split(","))) if bound else None
        entry = Entry(name, max_threads, parameters=_variables(function.header))
        mentioned = set(_NAME.findall(function.body)) if self._shared else set()
        entry.variables += [variable for variable in self._shared if variable.name in mentioned]
        line = function.first_line
        for statement in function.body.split(";"):
            line += statement.count("\n")
            _add_statement(entry, statement, line)
        entry.statements.append("ret")  # a kernel may end by running off its last statement
        entry.lines.append(line)
        return entry


def literal(text: str) -> int | None:
    """Returns the bits of a number, or None if `text` is something else."""
    if text == "WARP_SZ":
        return 32
    if not (match := _LITERAL.fullmatch(text)):
        return None
    return int(match["float_bits"], 16) if match["float_bits"] else int(match["integer"], 0)


def byte_size(type_name: str) -> int:
    return int(re.sub(r"\D", "", type_name)) // 8


def _functions(text: str) -> Iterator[_Function]:
    for match in _FUNCTION.finditer(text):
        depth = 1
        for brace in _BRACE.finditer(text, match.end()):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                body, span = text[match.end() : brace.start()], slice(match.start(), brace.end())
                line = 1 + text.count("\n", 0, match.end())
                yield _Function(match["kind"] == "entry", match["header"], body, span, line)
                break


def _variables(text: str) -> list[Variable]:
    return [
        Variable(
            name=match["name"],
            space=match["space"],
            element_bytes=byte_size(match["type"]),
            length=int(match["length"] or 1),
            alignment=int(match["alignment"] or byte_size(match["type"])),
            is_extern=bool(match["extern"]),
            initialiser=match["initialiser"] or "",
        )
        for match in _VARIABLE.finditer(text)
    ]


def _add_statement(entry: Entry, text: str, line: int) -> None:
    # Nested scopes are flattened: the compiler uses them only for short-lived names.
    while prefix := _SCOPE_OR_LABEL.match(text):
        if label := prefix["label"]:
            if label in entry.labels:
                raise NotImplementedError(f"gpusim cannot tell apart two labels named {label}")
            entry.labels[label] = len(entry.statements)
        text = text[prefix.end() :]
    if registers := _REGISTERS.match(text):
        entry.registers.update(re.sub(r"<\d+>|\s", "", registers["names"]).split(","))
    elif _VARIABLE.match(text):
        entry.variables += _variables(text)
    elif text and not text.startswith(".pragma"):
        entry.statements.append(" ".join(text.split()))
        entry.lines.append(line)
