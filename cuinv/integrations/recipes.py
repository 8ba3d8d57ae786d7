"""A recipe lists what one of ATen's operations allocates and launches, for given layouts.

A recipe holds no tensor. In its views, the address is a place: an index among the arguments'
tensors, then the outputs, and then the workspaces.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from cuinv import dispatch
from cuinv.arrays import copy_into
from cuinv.backends import routes, selection
from cuinv.backends.tasks import Launch, Task
from cuinv.bridges.torch import TORCH
from cuinv.dtypes import DType
from cuinv.integrations.derivatives import widened
from cuinv.ops.declaration import Op, Request
from cuinv.ops.methods import Work
from cuinv.views import Shape, View, dense_strides, distinct_batch

# Once items * n^3 exceeds this, factoring every copy of a repeated matrix is the slower way. Python
# then factors one copy, and repeats its results.
_MOST_REPEATED_WORK = 1 << 22


class DeclinedError(Exception):
    """Torch must answer or refuse this call, and every call like it."""


class Step(NamedTuple):
    """One of cuinv's operations in a recipe.

    Its views have one batch shape, as for `dispatch.run`.
    """

    op: Op
    operands: Sequence[View]
    results: Sequence[View]
    options: int
    scalars: tuple[float, ...]

    @property
    def batch(self) -> Shape:
        return self.operands[0].shape[:-2]

    @property
    def distinct(self) -> Shape:
        return distinct_batch(self.batch, [view.strides for view in self.operands])

    @property
    def places(self) -> list[int]:
        return [view.address for view in (*self.operands, *self.results)]


class Check(NamedTuple):
    """Says that the call fails unless the info at `place` is all zero."""

    place: int
    function: str | None  # the name in torch's error, or None if `info` cannot describe the error


class Recipe:
    def __init__(self, given: Sequence[View], is_conj: bool, is_lazy: bool) -> None:
        """Starts an empty recipe for the `given` tensors.

        `is_conj` is the first tensor's conjugate bit, which the steps must apply. `is_lazy` says
        that some other conjugate or negative bit is set.
        """
        self.given, self.is_conj, self._is_lazy = given, is_conj, is_lazy
        self.device = given[0].device
        self.outputs: list[View] = []
        self.workspaces: list[View] = []
        self.steps: list[Step] = []
        self.check: Check | None = None
        self.watched: View | None = None  # evenly spaced real numbers that must not be NaN
        # Makes the results from the arguments' tensors and the outputs, or returns None to leave
        # the call to torch.
        self.finish: Callable[..., Sequence[Tensor] | None] | None = None

    def output(self, shape: Shape, dtype: DType, by_columns: bool = False) -> View:
        """Adds an output. Add the outputs in the order of the results, before any workspace."""
        self.outputs.append(self._new(shape, dtype, by_columns))
        return self.outputs[-1]

    def workspace(self, shape: Shape, dtype: DType, by_columns: bool = False) -> View:
        self.workspaces.append(self._new(shape, dtype, by_columns))
        return self.workspaces[-1]

    def add(
        self,
        op: Op,
        operands: Sequence[View],
        results: Sequence[View],
        options: int = 0,
        scalars: tuple[float, ...] = (),
    ) -> None:
        if any(0 not in view.shape for view in results):
            self.steps.append(Step(op, operands, results, options, scalars))

    def watch(self, result: View, item_rank: int) -> None:
        """Leaves the call to torch if any item starts with NaN. The items must have no gaps."""
        count, length = (
            math.prod(x) for x in (result.shape[:-item_rank], result.shape[-item_rank:])
        )
        strides = (length * result.dtype.itemsize,)
        self.watched = View(result.address, (count,), strides, result.dtype.real_part, self.device)

    @cached_property
    def launches(self) -> Sequence[Launch] | None:
        """A launch for each step, or None unless the CPU's kernels can use the tensors' memory."""
        if self._is_lazy or not all(map(_is_direct, self.steps)):
            return None
        plan = selection.load("cpu", "kernel").plan
        return [plan(_as_task(step)) for step in self.steps]

    def run(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Allocates, runs the steps, and returns the tensor at each place."""
        arrays = [*tensors, *[tensors[0].new_empty_strided(*x, dtype=t) for x, t in self._news]]
        if self.launches is not None:
            context = TORCH.context(self.device)
            for step, launch in zip(self.steps, self.launches, strict=True):
                own = context._replace(scalars=step.scalars) if step.scalars else context
                launch([arrays[place].data_ptr() for place in step.places], own)
        else:
            arrays[0] = arrays[0].conj() if self.is_conj else arrays[0]
            for step in self.steps:
                _dispatch(step, arrays)
        return arrays

    def results(self, arrays: Sequence[Tensor]) -> Sequence[Tensor] | None:
        """Picks the results from what `run` returned, or gives None if torch must take the call."""
        if view := self.watched:
            array = arrays[view.address]
            numbers = array.real if array.is_complex() else array
            if math.isnan(numbers.as_strided(*in_elements(view)).max()):
                return None
        tensors = arrays[: len(self.given) + len(self.outputs)]
        return self.finish(*tensors) if self.finish else tensors[len(self.given) :]

    @cached_property
    def _news(self) -> list[tuple[tuple[Shape, Shape], torch.dtype]]:
        views = *self.outputs, *self.workspaces
        return [(in_elements(view), TORCH.library_dtype(view.dtype)) for view in views]

    def _new(self, shape: Shape, dtype: DType, by_columns: bool) -> View:
        if by_columns and len(shape) >= 2:
            return self._new((*shape[:-2], shape[-1], shape[-2]), dtype, False).transposed()
        place = len(self.given) + len(self.outputs) + len(self.workspaces)
        strides = dense_strides(tuple([size or 1 for size in shape]), dtype.itemsize)
        return View(place, shape, strides, dtype, self.device)


def in_elements(view: View) -> tuple[Shape, Shape]:
    """Returns the shape, and the strides in elements, as torch takes them."""
    return view.shape, tuple([stride // view.dtype.itemsize for stride in view.strides])


def has_cpu_kernel(op: Op, a: View) -> bool:
    """Returns whether a CPU kernel takes the operation with `a` as its first operand."""
    if a.device.kind != "cpu" or selection.why_missing("cpu", "kernel"):
        return False
    largest = routes.largest_n(op, "cpu", "kernel", a.dtype)
    return largest is None or max(a.shape[-2:]) <= largest


def has_kernel(op: Op, a: View) -> bool:
    """Returns whether a decomposition of `a` would take the "kernel" route on its device."""
    kind, shape = a.device.kind, a.shape[-2:]
    if selection.why_missing(kind, "kernel"):
        return False
    work = Work(a.device, a.dtype, shape, max(shape), math.prod(a.shape[:-2]), library="torch")
    return selection.route(op.name, op, work, None)[0].backend == "kernel"


def _is_direct(step: Step) -> bool:
    a = step.operands[0]
    is_large = math.prod(a.shape) * a.shape[-1] > _MOST_REPEATED_WORK
    is_wasteful = is_large and step.distinct != step.batch
    return has_cpu_kernel(step.op, a) and 0 not in a.shape and not is_wasteful


def _as_task(step: Step) -> Task:
    def as_matrices(view: View) -> View:
        missing = len(step.batch) + 2 - len(view.shape)
        strides = view.strides + (view.dtype.itemsize,) * missing
        return View(0, view.shape + (1,) * missing, strides, view.dtype, view.device)

    operands, results = (tuple(map(as_matrices, views)) for views in step[1:3])
    return Task(step.op, operands, results, True, step.options, TORCH.has_thread_pool)


def _dispatch(step: Step, arrays: Sequence[Tensor]) -> None:
    """Runs a step on any route. The results come in their own layout, and are copied into place."""

    def tensor(view: View) -> Tensor:
        return arrays[view.address].detach().as_strided(*in_elements(view))

    cut = tuple(map(slice, step.distinct))
    operands = [tensor(view)[cut].resolve_conj().resolve_neg() for view in step.operands]
    out = [*map(tensor, step.results)]
    if len({step.operands[0].dtype, step.operands[-1].dtype, step.results[0].dtype}) > 1:
        operands = [*map(widened, operands)]
    request = Request(step.op.name, options=step.options, scalars=step.scalars)
    copy_into(out, dispatch.run(TORCH, step.op, operands, request))
