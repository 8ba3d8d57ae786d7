"""Autograd for plain tensors, without the dispatcher: one node for all the steps of a call.

The steps have run already. All their results are the node's outputs, so that higher derivatives
reach those that the formulas use.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cuinv.bridges.shortcuts import Step, Trace
from cuinv.bridges.torch.versions import support
from cuinv.ops.algebra import Calculus
from cuinv.ops.declaration import Request
from cuinv.ops.derivative import Derivative, Recorded


class _Entry(NamedTuple):
    """A step, by places among the node's inputs and then its outputs."""

    derivative: Derivative
    request: Request
    needs: Sequence[bool]
    operands: Sequence[int]
    results: slice
    saved: slice  # among the saved tensors


class _Tape:
    """It holds no tensor, so one serves every replay of a call."""

    def __init__(self, m: Calculus, inputs: Sequence[Tensor], steps: Sequence[Step]) -> None:
        self.m, self.input_count = m, len(inputs)
        self.entries: list[_Entry] = []  # the last step first
        self.saved: list[int] = []
        values = list(inputs)
        for op, request, operands, results in steps:
            assert op.derivative
            outputs, first = slice(len(values), len(values) + len(results)), len(self.saved)
            values += results
            self.saved += [_place(x, values) for x in op.derivative.save(m, operands, results)]
            needs, places = (
                [x.requires_grad for x in operands],
                [_place(x, values) for x in operands],
            )
            saved = slice(first, len(self.saved))
            self.entries.insert(0, _Entry(op.derivative, request, needs, places, outputs, saved))


def attach(m: Calculus, step: Step) -> Sequence[Tensor]:
    """The step's results, with their derivatives."""
    tape = _Tape(m, step.operands, [step])
    return _node(step.op.name)(*step.operands, (tape, tuple(step.results)))


def attacher(m: Calculus, trace: Trace) -> Callable[[Sequence[Any]], Any] | None:
    """Does the same for each replay. Only a change of shape may come before or after the steps."""
    outputs = [x for step in trace.steps for x in step.results]
    given = len(trace.values) - len(outputs)
    operands = {id(x): x for step in trace.steps for x in step.operands}
    inputs = [x for x in operands.values() if not any(x is output for output in outputs)]
    entering, leaving = _reshapes(inputs, trace), _reshapes(trace.returned, trace)
    if (
        not (entering and leaving)
        or any(place >= given for place, _ in entering)
        or not all(any(x.requires_grad for x in step.operands) for step in trace.steps)
    ):
        return None
    tape, node, pack = _Tape(m, inputs, trace.steps), _node(trace.steps[-1].op.name), trace.pack
    leaving = [(place - given, shape) for place, shape in leaving]

    def finish(values: Sequence[Tensor]) -> Any:
        inputs = [values[i] if shape is None else values[i].view(shape) for i, shape in entering]
        found = node(*inputs, (tape, values[given:]))
        results = [found[i] if shape is None else found[i].view(shape) for i, shape in leaving]
        return pack(results) if pack else results[0]

    return finish


def _reshapes(tensors: Sequence[Tensor], trace: Trace) -> list[tuple[int, Any]]:
    """For each, the place of its source and any new shape. Empty if one has changed otherwise."""
    found = []
    for x in tensors:
        source = trace.values[place := trace.places[x.data_ptr()]]
        if x is not source and _essence(x) != _essence(source):
            return []
        found.append((place, None if x is source else tuple(x.shape)))
    return found


def _essence(x: Tensor) -> object:
    axes = [axis for axis in zip(x.shape, x.stride(), strict=True) if axis[0] != 1]
    return axes, x.dtype, x.requires_grad


def _place(tensor: Tensor, values: Sequence[Tensor]) -> int:
    return next(i for i, value in enumerate(values) if value is tensor)


@cache
def _node(name: str) -> Callable[..., Sequence[Tensor]]:
    """It takes the inputs, and then the tape with the outputs. Profiles show its name."""

    class Node(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *args: Any) -> Any:
            ctx.tape, outputs = args[-1]
            values = args[:-1] + outputs
            ctx.save_for_backward(*[values[place] for place in ctx.tape.saved])
            ctx.set_materialize_grads(False)
            return outputs

        @staticmethod
        def backward(ctx: Any, *gradients: Any) -> Any:
            tape, tensors = ctx.tape, ctx.saved_tensors
            sums = [None] * tape.input_count + list(gradients)
            for derivative, request, needs, operands, results, saved in tape.entries:
                if any(g is not None for g in sums[results]):
                    call = Recorded(tape.m, tensors[saved], request, needs)
                    for place, g in zip(
                        operands, derivative.backward(call, *sums[results]), strict=False
                    ):
                        if g is not None:
                            sums[place] = g if sums[place] is None else sums[place] + g
            return *sums[: tape.input_count], None

    return support.eager_apply(Node, f"cuinv::{name} backward")
