"""A launch as a plain value, which needs no GPU."""

from typing import NamedTuple

from cuinv.backends.cuda import layout
from cuinv.backends.tasks import Task
from cuinv.dtypes import DType


class Configuration(NamedTuple):
    """A kernel gets `arguments`, the arrays' addresses, any workspace, `any_failed`, and the call's
    scalars as a struct of doubles. It need not declare the last two. Every int takes 64 bits.
    """

    file: str  # within cuda_src
    instance: str
    blocks: int  # the grid's limit is out of reach: 2^31 would write more than a terabyte
    threads: int
    arguments: tuple[object, ...]
    absent: tuple[int, ...] = ()  # the kernel's arrays that this operation lacks: they are null
    workspace_bytes: int = 0


def usual_arguments(task: Task, *sizes: int) -> tuple[object, ...]:
    """What every operation's kernel begins with."""
    return *map(layout.pack, task.operands), task.batch, task.options, *sizes


def instance(template: str, *arguments: object) -> str:
    """Its name in C++. A named tuple stands for an instance of the template of that name."""
    return f"cuinv::{template}" + (f"<{', '.join(map(_spelled, arguments))}>" if arguments else "")


def _spelled(argument: object) -> str:
    if isinstance(argument, tuple):
        return instance(type(argument).__name__, *argument)
    if isinstance(argument, int):
        return str(argument).lower()
    return f"cuinv::{argument.name if isinstance(argument, DType) else argument}"
