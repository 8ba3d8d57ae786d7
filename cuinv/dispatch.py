"""Runs an operation on any library's arrays: finds its plan, allocates its outputs, launches."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from cuinv import library_route
from cuinv.arrays import Arrays, copy_into
from cuinv.backends import selection
from cuinv.backends.routes import Route
from cuinv.backends.tasks import Launch, Task
from cuinv.dtypes import DType
from cuinv.errors import ArgumentError, UnfitRouteError
from cuinv.ops.algebra import Algebra
from cuinv.ops.declaration import Op, Request, Values
from cuinv.ops.failures import Failed
from cuinv.ops.methods import Method, Work
from cuinv.views import Device, Shape, View, dense_strides, distinct_batch

_MOST_PLANS = 1024

_Outputs = Sequence[tuple[Shape, DType]]


class Plan(NamedTuple):
    """Everything about a call that does not depend on its arrays' addresses."""

    device: Device
    batch: Shape
    distinct: Shape  # the batch, with each axis that only repeats an item cut to one
    outputs: _Outputs  # their batch is `distinct`
    method: Method | None  # None if there is nothing to compute
    launch: Launch | None  # None too if the method is a composition


plans: dict[Hashable, Plan] = {}
# Each of these functions clears a cache that holds plans.
forgetters: list[Callable[[], None]] = [plans.clear]


def run(arrays: Arrays, op: Op, operands: Values, request: Request, out: Values = ()) -> Values:
    """Returns the op's outputs. The first outputs are written into the arrays in `out`."""
    like = operands[0]
    if (guard := arrays.device_guard(like)) is not None:
        with guard:
            return run(arrays, op, operands, request, out)
    views = [*map(arrays.describe, operands)]
    device, batch, distinct, outputs, method, launch = find_plan(arrays, op, views, request)

    failed = False
    if method and method.compose:
        if distinct != batch:
            operands = [x[tuple(map(slice, distinct))] for x in operands]
        m = _Direct(arrays, request.function)
        results = library_route.run(m, method, request, operands, outputs)
        failed = request.check_errors and bool(results[-1].any())
    else:
        is_direct = (
            out and distinct == batch and all(_can_fill(arrays.describe(x), views) for x in out)
        )
        results = list(out) if is_direct else []
        results += [arrays.empty(shape, dtype, like) for shape, dtype in outputs[len(results) :]]
    if launch:
        context = arrays.context(device)
        if request.scalars:
            context = context._replace(scalars=tuple(request.scalars))
        try:
            failed = launch([*map(arrays.address, (*operands, *results))], context)
        except UnfitRouteError as error:
            backend, reason = error.args
            selection.unfit[device, backend] = reason
            forget_plans()
            return run(arrays, op, operands, request, out)
    elif not method:
        copy_into(results, [output.neutral for output in op.outputs])

    if distinct != batch:
        whole = [arrays.empty(batch + shape[len(batch) :], dtype, like) for shape, dtype in outputs]
        results = copy_into(whole, results)
    if failed and request.check_errors and op.failure:
        info = arrays.to_numpy(results[-1])
        first = Failed(info[info != 0][0], like.shape[-1], arrays.dtype(like), request)
        raise arrays.error_type._from_info(request.function, info, op.failure.diagnosis(first))
    return copy_into(out, results) if out else results


def find_plan(arrays: Arrays, op: Op, views: Sequence[View], request: Request) -> Plan:
    key = op, arrays, request[:-1], len(request.scalars), *[view[1:] for view in views]
    if (plan := plans.get(key)) is None:
        if len(plans) >= _MOST_PLANS:
            plans.clear()
        plan = plans[key] = _make_plan(arrays, op, views, request)
    return plan


def forget_plans() -> None:
    for forget in forgetters:
        forget()


def route(arrays: Arrays, op: Op, views: Sequence[View], request: Request) -> tuple[Method, Route]:
    """Chooses how to run the op. `views` may describe only the first few operands."""
    _, shape, _, dtype, device = views[0]
    n = op.longest_side([view.shape for view in views])
    batch = math.prod(distinct_batch(shape[:-2], [view.strides for view in views]))
    work = Work(device, dtype, shape[-2:], n, batch, request.options, arrays.namespace.__name__)
    return selection.route(request.function, op, work, request.backend)


def _make_plan(arrays: Arrays, op: Op, views: Sequence[View], request: Request) -> Plan:
    if request.options & ~op.options or len(request.scalars) != len(op.scalars):
        raise ArgumentError(f"cuinv: {op.name} does not take the options and scalars of {request}")
    method, _ = route(arrays, op, views, request)
    device, batch = views[0].device, views[0].shape[:-2]
    distinct, outputs = _distinct_outputs(op, views, request)
    if 0 in views[0].shape or all(0 in shape for shape, _ in outputs):
        return Plan(device, batch, distinct, outputs, None, None)

    launch = None
    if not method.compose:
        backend = selection.load(device.kind, method.backend)
        task = _task(op, views, request, distinct, outputs)
        launch = backend.plan(task._replace(has_thread_pool=arrays.has_thread_pool))
    return Plan(device, batch, distinct, outputs, method, launch)


def task_for(op: Op, views: Sequence[View], request: Request) -> Task:
    return _task(op, views, request, *_distinct_outputs(op, views, request))


def _task(
    op: Op, views: Sequence[View], request: Request, distinct: Shape, outputs: _Outputs
) -> Task:
    operands = tuple([_as_matrices(view, distinct) for view in views])
    results = [_dense(shape, len(distinct), dtype, views[0].device) for shape, dtype in outputs]
    return Task(op, operands, tuple(results), request.check_errors, request.options)


def _distinct_outputs(op: Op, views: Sequence[View], request: Request) -> tuple[Shape, _Outputs]:
    distinct = distinct_batch(views[0].shape[:-2], [view.strides for view in views])
    shapes = [distinct + view.shape[len(distinct) :] for view in views]
    return distinct, op.results(shapes, [view.dtype for view in views], request.widen)


def _as_matrices(view: View, batch: Shape) -> View:
    core = view.shape[len(batch) :]
    missing = 2 - len(core)
    strides = view.strides + (view.dtype.itemsize,) * missing
    return View(0, batch + core + (1,) * missing, strides, view.dtype, view.device)


def _dense(shape: Shape, rank: int, dtype: DType, device: Device) -> View:
    shape += (1,) * (rank + 2 - len(shape))
    return View(0, shape, dense_strides(shape, dtype.itemsize), dtype, device)


def _can_fill(out: View, operands: Sequence[View]) -> bool:
    """Says whether a backend can write straight into `out`, with no copy."""
    return out.is_dense and out.address % 16 == 0 and not any(map(out.overlaps, operands))


class _Direct(Algebra):
    """Runs the steps of a composition directly, so that no autograd sees them."""

    def apply(self, op: Op, operands: Values, request: Request) -> Values:
        return run(self.arrays, op, operands, request)
