"""Autograd for plain tensors, without the dispatcher: one node for all the steps of a call.

The steps have run already. All their results are the node's outputs, so that higher derivatives
reach those that the formulas use.
"""

from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cuinv.bridges.shortcuts import Step, Trace
from cuinv.bridges.torch.calculus import TensorCalculus
from cuinv.bridges.torch.versions import support


class _Entry(NamedTuple):
    """A step, by places among the node's inputs and then its outputs."""

    constants: tuple[Any, ...]  # the first arguments of TensorCalculus.backward
    operands: Sequence[int]
    results: slice
    saved: slice  # among the saved tensors


class _Tape:
    """It holds no tensor, so one serves every replay of a call."""

    def __init__(self, m: TensorCalculus, steps: Sequence[Step]) -> None:
        inputs, outputs = _inputs_and_outputs(steps)
        values, unused = [*inputs, *outputs], iter(range(len(inputs)))
        self.m, self.input_count = m, len(inputs)
        self.entries: list[_Entry] = []  # the last step first
        saves = [op.derivative.save(m, ins, outs) for op, _, ins, outs in steps if op.derivative]
        self.saved = [_place(x, values) for tensors in saves for x in tensors]
        end = len(self.saved)
        for (op, request, operands, results), tensors in zip(steps[::-1], saves[::-1], strict=True):
            places = [next(unused) if _is_among(x, inputs) else _place(x, values) for x in operands]
            first, needs = _place(results[0], values), tuple(x.requires_grad for x in operands)
            slices = slice(first, first + len(results)), slice(end - len(tensors), end)
            self.entries.append(_Entry((op.name, request, needs, len(tensors)), places, *slices))
            end -= len(tensors)


def _inputs_and_outputs(steps: Sequence[Step]) -> tuple[list[Tensor], list[Tensor]]:
    """Each use is an input, so that gradients are summed as they are with a node for each step."""
    outputs = [x for step in steps for x in step.results]
    return [x for step in steps[::-1] for x in step.operands if not _is_among(x, outputs)], outputs


def attach(m: TensorCalculus, step: Step) -> Sequence[Tensor]:
    """The step's results, with their derivatives."""
    tape = _Tape(m, [step])
    return _node(step.op.name)(*step.operands, (tape, tuple(step.results)))


def attacher(m: TensorCalculus, trace: Trace) -> Callable[[Sequence[Any]], Any] | None:
    """Does the same for each replay. Only a change of shape may come before or after the steps."""
    if any(x is None for x in trace.returned):
        return None
    inputs, outputs = _inputs_and_outputs(trace.steps)
    given = len(trace.values) - len(outputs)
    entering, leaving = _reshapes(inputs, trace), _reshapes(trace.returned, trace)
    if (
        not (entering and leaving)
        or any(place >= given for place, _ in entering)
        or not all(step.op.derivative for step in trace.steps)
        or not all(any(x.requires_grad for x in step.operands) for step in trace.steps)
    ):
        return None
    tape, node, pack = _Tape(m, trace.steps), _node(trace.steps[-1].op.name), trace.pack
    enter, leave = _picker(entering), _picker([(place - given, shape) for place, shape in leaving])

    def finish(values: Sequence[Tensor]) -> Any:
        results = leave(node(*enter(values), (tape, values[given:])))
        return pack(results) if pack else results[0]

    return finish


def _picker(reshapes: list[tuple[int, Any]]) -> Callable[[Sequence[Tensor]], Sequence[Tensor]]:
    places = [place for place, shape in reshapes if shape is None]
    if len(places) < len(reshapes):
        return lambda xs: [xs[i] if shape is None else xs[i].view(shape) for i, shape in reshapes]
    return itemgetter(*places) if places[1:] else itemgetter(slice(places[0], places[0] + 1))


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
            ctx.save_for_backward(*map((args[:-1] + outputs).__getitem__, ctx.tape.saved))
            ctx.set_materialize_grads(False)
            return outputs

        @staticmethod
        def backward(ctx: Any, *gradients: Any) -> Any:
            tape, tensors = ctx.tape, ctx.saved_tensors
            sums, backward = [None] * tape.input_count + list(gradients), tape.m.backward
            for constants, operands, results, saved in tape.entries:
                given = sums[results]
                if given[0] is None and all(g is None for g in given):
                    continue
                found = backward(*constants, *tensors[saved], *given)
                for place, g in zip(operands, found, strict=False):
                    if g is not None:
                        sums[place] = g if sums[place] is None else sums[place] + g
            return *sums[: tape.input_count], None

    return support.eager_apply(Node, f"cuinv::{name} backward")
