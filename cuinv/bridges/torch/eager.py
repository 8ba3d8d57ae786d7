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

    def __init__(self, m: Calculus, steps: Sequence[Step]) -> None:
        inputs, outputs = _inputs_and_outputs(steps)
        values, unused = [*inputs, *outputs], iter(range(len(inputs)))
        self.m, self.input_count = m, len(inputs)
        self.entries: list[_Entry] = []  # the last step first
        saves = [op.derivative.save(m, ins, outs) for op, _, ins, outs in steps if op.derivative]
        self.saved = [_place(x, values) for tensors in saves for x in tensors]
        end = len(self.saved)
        for (op, request, operands, results), tensors in zip(steps[::-1], saves[::-1], strict=True):
            assert op.derivative
            places = [next(unused) if _is_among(x, inputs) else _place(x, values) for x in operands]
            first, needs = _place(results[0], values), [x.requires_grad for x in operands]
            slices = slice(first, first + len(results)), slice(end - len(tensors), end)
            self.entries.append(_Entry(op.derivative, request, needs, places, *slices))
            end -= len(tensors)


def _inputs_and_outputs(steps: Sequence[Step]) -> tuple[list[Tensor], list[Tensor]]:
    """Each use is an input, so that gradients are summed as they are with a node for each step."""
    outputs = [x for step in steps for x in step.results]
    return [x for step in steps[::-1] for x in step.operands if not _is_among(x, outputs)], outputs


def attach(m: Calculus, step: Step) -> Sequence[Tensor]:
    """The step's results, with their derivatives."""
    tape = _Tape(m, [step])
    return _node(step.op.name)(*step.operands, (tape, tuple(step.results)))


def attacher(m: Calculus, trace: Trace) -> Callable[[Sequence[Any]], Any] | None:
    """Does the same for each replay. Only a change of shape may come before or after the steps."""
    inputs, outputs = _inputs_and_outputs(trace.steps)
    given = len(trace.values) - len(outputs)
    entering, leaving = _reshapes(inputs, trace), _reshapes(trace.returned, trace)
    if (
        not (entering and leaving)
        or any(place >= given for place, _ in entering)
        or not all(any(x.requires_grad for x in step.operands) for step in trace.steps)
    ):
        return None
    tape, node, pack = _Tape(m, trace.steps), _node(trace.steps[-1].op.name), trace.pack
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


def _is_among(tensor: Tensor, values: Sequence[Tensor]) -> bool:
    return id(tensor) in map(id, values)


def _place(tensor: Tensor, values: Sequence[Tensor]) -> int:
    return [*map(id, values)].index(id(tensor))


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
