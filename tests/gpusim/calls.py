"""Replaces each call of a function by a copy of it. Its arguments pass through local memory."""

import dataclasses
import re

from .ptx import Entry, Module

_CALL = re.compile(
    r"call(?:\.uni)? (?:\((?P<result>[^)]*)\), )?(?P<name>[\w$]+)(?:, \((?P<arguments>[^)]*)\))?"
)
_WORD = re.compile(r"(?<![.\w$%])[%\w$]+")
_PARAMETER_ACCESS = re.compile(r"\b(ld|st)\.param(?=[^\[]*\[ ?([%\w$]+))")
_RETURN = re.compile(r"\bret(?:\.uni)?$")


def inlined(module: Module, name: str, callers: tuple[str, ...] = ()) -> Entry:
    """A call that is recursive, or whose function the module lacks, stays as it is."""
    source, callers = module.entry(name), (*callers, name)
    whole = dataclasses.replace(source, labels={}, statements=[], lines=[])
    passed = _move_arguments_to_local_memory(whole)

    def redirected(access: re.Match[str]) -> str:
        return f"{access[1]}.local" if len(callers) > 1 or access[2] in passed else access[0]

    starts = []
    for statement, line in zip(source.statements, source.lines, strict=True):
        starts.append(len(whole.statements))
        call = _CALL.fullmatch(statement)
        if call and module.defines(call["name"]) and call["name"] not in callers:
            arguments = _WORD.findall(f"{call['result'] or ''} {call['arguments'] or ''}")
            _append(whole, inlined(module, call["name"], callers), arguments)
        else:
            whole.statements.append(_PARAMETER_ACCESS.sub(redirected, statement))
            whole.lines.append(line)
    whole.labels |= {label: starts[index] for label, index in source.labels.items()}
    return whole


def _move_arguments_to_local_memory(caller: Entry) -> set[str]:
    """Returns their names. Calls reuse those, so each gets room for its largest use."""
    by_size = sorted(caller.variables, key=lambda variable: variable.size)
    passed = {
        variable.name: dataclasses.replace(variable, space="local", alignment=16)
        for variable in by_size
        if variable.space == "param"
    }
    caller.variables = [v for v in caller.variables if v.space != "param"] + [*passed.values()]
    return set(passed)


def _append(caller: Entry, callee: Entry, arguments: list[str]) -> None:
    start = len(caller.statements)
    prefix = f"call{start}$"
    given = dict(zip((p.name for p in callee.parameters), arguments, strict=True))
    private = {v.name for v in callee.variables if v.space == "local"}
    private |= {*callee.labels, *callee.registers}

    def renamed(word: re.Match[str]) -> str:
        is_private = word[0] in private or word[0].rstrip("0123456789") in callee.registers
        return prefix + word[0] if is_private else given.get(word[0], word[0])

    for statement in callee.statements:
        caller.statements.append(_RETURN.sub(f"bra {prefix}", _WORD.sub(renamed, statement)))
    caller.lines += callee.lines
    caller.labels |= {prefix + label: start + index for label, index in callee.labels.items()}
    caller.labels[prefix] = len(caller.statements)
    caller.registers |= {prefix + register for register in callee.registers}
    for variable in callee.variables:
        if variable.name in private:
            caller.variables.append(dataclasses.replace(variable, name=prefix + variable.name))
        elif variable not in caller.variables:
            caller.variables.append(variable)
