"""How often each machine instruction of a kernel runs.

The simulator runs PTX, and counts the warps that reach each line of it. With -lineinfo, every SASS
instruction names the line that it came from, so those counts carry over to its basic block.
"""

import re
import statistics
import subprocess
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

_LINE = re.compile(r'\s+//## File ".*", line (\d+)')
_LABEL = re.compile(r"(\S+):$")
_INSTRUCTION = re.compile(r"\s+/\*\w+\*/\s+(?P<guard>@\S+ )?\s*(?P<opcode>[\w.]+)(?P<operands>.*);")
_CONTROL_WORD = re.compile(
    r"\s+/\* 0x(\w{16}) \*/$"
)  # an instruction's second half, on its own line
_TARGET = re.compile(r"\.L_x_\d+")
_BRANCHES = "BRA", "BRX"  # the second lists the targets of its table
_ENDS_A_BLOCK = *_BRANCHES, "EXIT", "CALL", "RET"


class Instruction(NamedTuple):
    opcode: str  # with its modifiers, as in LDS.128
    operands: str
    is_guarded: bool
    ptx_line: int
    stall: int = 1  # the clocks before its warp may start the next

    @property
    def name(self) -> str:
        return self.opcode.partition(".")[0]


@dataclass
class Block:
    labels: list[str] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)


def disassemble(cubin: bytes) -> str:
    from cuda.pathfinder import find_nvidia_binary_utility

    if not (nvdisasm := find_nvidia_binary_utility("nvdisasm")):
        raise FileNotFoundError("nvdisasm was not found; install nvidia-cuda-nvdisasm")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "kernel.cubin")
        path.write_bytes(cubin)
        command = [nvdisasm, "--print-code", "--print-line-info-ptx", "-hex", str(path)]
        return subprocess.check_output(command, text=True)


def executions(listing: str, visits: Mapping[int, int]) -> tuple[Counter[str], int]:
    """The warp instructions that run, by opcode, and the sum of their stalls.

    `visits` has the warps that reach each line of the PTX.
    """
    counts: Counter[str] = Counter()
    stalls = 0
    for block in _fast_path(_blocks(listing)):
        # The assembler moves a few instructions between blocks, so the majority decides.
        lines = [i.ptx_line for i in block.instructions if i.ptx_line in visits]
        times = max(statistics.multimode(visits[line] for line in lines), default=0)
        for instruction in block.instructions:
            counts[instruction.opcode] += times
            stalls += times * instruction.stall
    return +counts, stalls


def words(opcode: str) -> int:
    """The registers that a memory access moves for each lane."""
    modifiers = opcode.split(".")
    return 4 if "128" in modifiers else 2 if "64" in modifiers else 1


def _blocks(listing: str) -> list[Block]:
    blocks, ptx_line = [Block()], 0
    latest: list[Instruction] = []
    for text in listing.splitlines():
        if match := _LINE.match(text):
            ptx_line = int(match[1])
        elif match := _CONTROL_WORD.match(text):
            latest[-1] = latest[-1]._replace(stall=max(1, int(match[1], 16) >> 41 & 15))
        elif match := _LABEL.match(text):
            if blocks[-1].instructions:
                blocks.append(Block())
            blocks[-1].labels.append(match[1])
        elif match := _INSTRUCTION.match(text):
            found = Instruction(match["opcode"], match["operands"], bool(match["guard"]), ptx_line)
            latest = blocks[-1].instructions
            latest.append(found)
            if found.name in _ENDS_A_BLOCK:
                blocks.append(Block())
    return [block for block in blocks if block.instructions]


def _fast_path(blocks: list[Block]) -> list[Block]:
    """Leaves out what the assembler adds for rare cases, under the line of the usual one.

    Those are the calls that divide extreme numbers, and the shuffles of warps that have diverged.
    """
    numbers = {label: number for number, block in enumerate(blocks) for label in block.labels}
    reached: set[int] = set()
    waiting = [0]
    while waiting:
        number = waiting.pop()
        last = blocks[number].instructions[-1]
        if number in reached or (last.name == "CALL" and not last.is_guarded):
            continue
        reached.add(number)
        if last.name in _BRANCHES and last.opcode != "BRA.DIV":
            waiting += [numbers[label] for label in _TARGET.findall(last.operands)]
        is_conditional = last.is_guarded or (last.name == "BRA" and "," in last.operands)
        if last.name not in (*_BRANCHES, "EXIT") or is_conditional:
            waiting.append(number + 1)
    return [blocks[number] for number in sorted(reached)]
