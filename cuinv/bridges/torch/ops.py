"""Registers every declared operation with torch's dispatcher, as `torch.ops.cuinv`.

Exported programs refer to these ops, so a released schema must keep its meaning.
"""

from functools import partial
from typing import Any

import torch

from cuinv import dispatch
from cuinv.bridges.torch.bridge import CALCULUS, OVERLOADS, SCHEMAS, TORCH
from cuinv.bridges.torch.differentiation import Differentiation, from_tuple, map_over_batch
from cuinv.bridges.torch.versions import support
from cuinv.ops.declaration import OPS, Op, Request

_library = torch.library.Library("cuinv", "FRAGMENT")  # registrations last as long as it does
_REQUEST = "str function, bool check_errors, bool widen, str? backend, int options, float[] scalars"


def register(op: Op) -> None:
    for checked in (False, True) if op.failure else (False,):
        overload = _define(op, checked)
        _implement(overload, op)
        if op.derivative:
            constant = [i for i, output in enumerate(op.outputs) if output.is_constant]
            rules = Differentiation(CALCULUS, op.derivative, constant)
            overload = support.differentiate(_library, overload, rules)
        OVERLOADS[op.name, checked] = overload


def _define(op: Op, checked: bool) -> Any:
    """The overload that raises must be kept even if its results are unused, and it waits."""
    operands = ", ".join(f"Tensor {name}" for name in op.operands)
    results = ", ".join(["Tensor"] * len(op.outputs))
    name = f"{op.name}.checked" if checked else op.name
    tags = [torch.Tag.pt2_compliant_tag, *[torch.Tag.cudagraph_unsafe] * checked]
    earlier = getattr(torch.ops.cuinv, op.name, None)  # from an import that was cut short
    if not hasattr(earlier, "checked" if checked else "default"):
        SCHEMAS.define(f"{name}({operands}, {_REQUEST}) -> ({results})", tags=tags)
    overloads = getattr(torch.ops.cuinv, op.name)
    return torch.fx.node.has_side_effect(overloads.checked) if checked else overloads.default


def _implement(overload: Any, op: Op) -> None:
    count = len(op.operands)

    def kernel(*args: Any) -> Any:
        return from_tuple(dispatch.run(TORCH, op, args[:count], Request(*args[count:])))

    def fake(*args: Any) -> Any:
        tensors, widen = args[:count], Request(*args[count:]).widen
        results = op.results([t.shape for t in tensors], [TORCH.dtype(t) for t in tensors], widen)
        return from_tuple([TORCH.empty(shape, dtype, args[0]) for shape, dtype in results])

    for device in ("CPU", "CUDA"):
        _library.impl(overload, kernel, device)
    torch.library.register_fake(overload, fake, lib=_library)
    torch.library.register_vmap(overload, partial(map_over_batch, overload), lib=_library)


try:
    for _op in OPS.values():
        if not _op.is_eager_only:
            register(_op)
except BaseException:
    support.unregister(_library)  # the next call imports this again, and nothing registers twice
    raise
