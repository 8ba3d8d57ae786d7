"""Everything about a call that does not depend on where its arrays lie, worked out once."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from cuinv.backends import selection
from cuinv.backends.routes import Work
from cuinv.backends.tasks import Launch, Task
from cuinv.primitives import SAFE_INV, Output, Primitive, Request
from cuinv.views import Device, Shape, View, dense_strides, distinct_batch

_MOST_PLANS = 1024


class Plan(NamedTuple):
    device: Device
    batch: Shape
    distinct: Shape  # the batch, with each axis that only repeats an item cut to one
    outputs: tuple[Output, ...]
    launch: Launch | None  # of the distinct items, unless there is nothing to compute
    is_composed: bool  # safe_inv off cuinv's kernels, which bridges/safe_inverse.py serves


cache: dict[Hashable, Plan] = {}


def make(key: Hashable, primitive: Primitive, views: Sequence[View], request: Request) -> Plan:
    """Plans the call, and keeps the plan in `cache`."""
    first = views[0]
    shapes, types = [view.shape for view in views], [view.dtype for view in views]
    batch, outputs = primitive.outputs(request, shapes, types)
    distinct = distinct_batch(batch, [view.strides for view in views])
    work = Work.of(
        primitive.name, first.device, first.dtype, shapes, math.prod(distinct), request.options
    )
    route = selection.route(request.function, work, request.backend)

    has_work = 0 not in first.shape and any(0 not in output.core for output in outputs)
    is_composed = has_work and primitive is SAFE_INV and route.backend != "kernel"
    launch = None
    if has_work and not is_composed:
        operands = tuple(_as_matrices(view, distinct) for view in views)
        results = tuple(_dense(output, distinct, first.device) for output in outputs)
        task = Task(primitive.name, operands, results, request.check_errors, request.options)
        launch = selection.load(first.device.kind, route.backend).plan(task)
    if len(cache) >= _MOST_PLANS:
        cache.clear()
    plan = cache[key] = Plan(first.device, batch, distinct, outputs, launch, is_composed)
    return plan


def avoid(device: Device, backend: str, reason: str) -> None:
    selection.unfit[device, backend] = reason
    cache.clear()


def _dense(output: Output, batch: Shape, device: Device) -> View:
    shape = batch + output.core
    view = View(0, shape, dense_strides(shape, output.dtype.itemsize), output.dtype, device)
    return _as_matrices(view, batch)


def _as_matrices(view: View, batch: Shape) -> View:
    core = view.shape[len(batch) :]
    missing = 2 - len(core)
    strides = view.strides + (view.dtype.itemsize,) * missing
    return View(0, batch + core + (1,) * missing, strides, view.dtype, view.device)
