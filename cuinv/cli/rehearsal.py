"""Finds the kernels that a call would launch on a GPU, by making it on the CPU."""

import ctypes
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

import cuinv
from cuinv import bridges, dispatch
from cuinv.backends import routes
from cuinv.backends.cuda import ops
from cuinv.backends.cuda.configuration import Configuration
from cuinv.backends.tasks import Task
from cuinv.bridges import shortcuts
from cuinv.bridges.base import Bridge
from cuinv.bridges.replays import Step
from cuinv.errors import BackendError
from cuinv.ops.algebra import Algebra
from cuinv.ops.declaration import Op, Request, Values
from cuinv.ops.methods import Work
from cuinv.testing.table import FIRST, Case
from cuinv.views import Device, View

_PARTLY_OURS = "matmul", "matrix_norm"  # no other passed-on function launches our kernels
FUNCTIONS = [
    name
    for name, case in FIRST.items()
    if case.batched
    and (name in _PARTLY_OURS or not case.is_passed_on)
    and name != "inverse"
    and not name.endswith("_ex")
]
_GPU = Device("cuda")
# NumPy lacks these two dtypes, so their samples are made in a wider one and then rounded.
_ONLY_IN_TORCH = {"bfloat16": "float32", "complex32": "complex64"}


class Job(NamedTuple):
    function: str
    dtype: str
    n: int | tuple[int, int]  # or the rows and columns
    gradient: bool = False
    sides: int = 0  # columns of the last operand; by default 1 for a solve and n for a product

    @property
    def needs_torch(self) -> bool:
        return self.gradient or self.dtype in _ONLY_IN_TORCH


class Kernel(NamedTuple):
    task: Task
    memory: list[bytes]  # the contents of each operand
    scalars: Sequence[float]
    is_composed: bool = False  # whether it is only a part of its operation's route


def configure(task: Task) -> Configuration:
    configuration: Configuration = ops.find(task.op.name)(task)
    return configuration


def kernels(job: Job, batch: int = 2, case: Case | None = None) -> dict[str, Kernel]:
    """Returns the job's kernels by their C++ names.

    The options are those of `case`, which by default is the function's first row in the table.
    """
    with shortcuts.recording() as steps:
        _call(job, batch, case or FIRST[job.function])
    found: dict[str, Kernel] = {}
    for kernel in _on_a_gpu(steps):
        found.setdefault(configure(kernel.task).instance, kernel)
    return found


def own_kernels(job: Job) -> dict[str, Kernel]:
    """Returns the job's kernels, but for a gradient only those that the forward pass lacks."""
    forward = kernels(job._replace(gradient=False)) if job.gradient else {}
    return {name: kernel for name, kernel in kernels(job).items() if name not in forward}


def _call(job: Job, batch: int, case: Case) -> None:
    dtype = _ONLY_IN_TORCH.get(job.dtype, job.dtype)
    make = partial(case.operands, (batch,), dtype=dtype, is_mild=True)
    operands: list[Any] = make(job.n, width=job.sides or 1)
    if case.name == "matmul":  # its B has a row for each column of A
        depth = operands[0].shape[-1]
        operands[1] = make(depth, width=job.sides or depth)[1]
    if job.needs_torch:
        torch = import_module("torch")
        operands = [
            x if x.dtype == torch.int32 else x.requires_grad_(job.gradient)
            for x in [_in_torch(torch, a, job.dtype) for a in operands]
        ]
    results = case.call(cuinv, operands)
    if job.gradient and (tracked := [x for x in results if x.requires_grad and x.numel()]):
        torch.autograd.backward(tracked, [torch.ones_like(x) for x in tracked])


def _in_torch(torch: Any, a: Any, dtype: str) -> Any:
    is_narrowed = dtype in _ONLY_IN_TORCH and a.dtype == _ONLY_IN_TORCH[dtype]
    return torch.from_numpy(a).to(getattr(torch, dtype) if is_narrowed else None)


def _on_a_gpu(steps: Iterable[Step]) -> Iterator[Kernel]:
    """Yields the kernels that the recorded steps would launch on a GPU.

    There a step may be composed of other steps, or take a route that launches no kernel of cuinv's.
    """
    for op, request, operands, _ in steps:
        bridge = bridges.find(operands[0])
        assert bridge
        own = [*map(bridge.describe, operands)]
        views = [view._replace(device=_GPU) for view in own]
        _, shape, _, dtype, _ = views[0]
        n = op.longest_side([view.shape for view in views])
        work = Work(_GPU, dtype, shape[-2:], n, shape[0], request.options)
        try:
            method, _ = routes.choose(op, work, None, lambda backend: None)
        except BackendError:  # the step is only ever taken on a CPU
            continue
        if method.compose:
            with shortcuts.recording() as inner, np.errstate(all="ignore"):
                method.compose(_Recorded(bridge, op.name), request, *map(bridge.detach, operands))
            yield from (kernel._replace(is_composed=True) for kernel in _on_a_gpu(inner))
        elif method.backend == "kernel":
            task = dispatch.task_for(op, views, request).map_views(View.merge_batch_axes)
            yield Kernel(task, [*map(_memory, own)], request.scalars)


class _Recorded(Algebra):
    """Runs the steps of a composition through the bridge, since only those steps are recorded."""

    arrays: Bridge

    def apply(self, op: Op, operands: Values, request: Request) -> Values:
        return self.arrays.run(op, operands, request)


def _memory(view: View) -> bytes:
    last = sum((size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True))
    return ctypes.string_at(view.address, last + view.dtype.itemsize)
