"""Registers the primitives with torch's dispatcher, as `torch.ops.cuinv`.

Exported programs refer to these ops, so a released schema must keep its meaning.
"""

from functools import partial
from typing import Any

import torch

from cuinv import primitives
from cuinv.bridges.torch import calls, kernels
from cuinv.bridges.torch.derivatives import (
    algebra,
    determinants,
    factorisations,
    inverses,
    solves,
    spectral,
)
from cuinv.bridges.torch.differentiation import Derivative, from_tuple, map_over_batch
from cuinv.bridges.torch.memory import MEMORY
from cuinv.bridges.torch.versions import support
from cuinv.primitives import Primitive, Request

_library = torch.library.Library("cuinv", "FRAGMENT")  # registrations last as long as it does
_REQUEST = "str function, bool check_errors, bool widen, str? backend, int options, float[] scalars"


def _register(primitive: Primitive, derivative: Derivative | None) -> None:
    for checked in (False, True) if primitive.can_fail else (False,):
        op = _define(primitive, checked)
        _implement(op, primitive)
        if derivative:
            op = support.differentiate(_library, op, derivative)
        calls.OPS[primitive.name, checked] = op


def _define(primitive: Primitive, checked: bool) -> Any:
    """The overload that raises must be kept even if its results are unused, and it waits."""
    operands = ", ".join(f"Tensor {name}" for name in primitive.ranks)
    results = ", ".join(["Tensor"] * primitive.output_count)
    name = f"{primitive.name}.checked" if checked else primitive.name
    tags = [torch.Tag.pt2_compliant_tag, *[torch.Tag.cudagraph_unsafe] * checked]
    earlier = getattr(torch.ops.cuinv, primitive.name, None)  # from an import that was cut short
    if not hasattr(earlier, "checked" if checked else "default"):
        calls.SCHEMAS.define(f"{name}({operands}, {_REQUEST}) -> ({results})", tags=tags)
    overloads = getattr(torch.ops.cuinv, primitive.name)
    return torch.fx.node.has_side_effect(overloads.checked) if checked else overloads.default


def _implement(op: Any, primitive: Primitive) -> None:
    count = len(primitive.ranks)

    def kernel(*args: Any) -> Any:
        return from_tuple(kernels.run(primitive, args[:count], Request(*args[count:])))

    def fake(*args: Any) -> Any:
        tensors, request = args[:count], Request(*args[count:])
        shapes, types = [t.shape for t in tensors], [MEMORY.dtype(t) for t in tensors]
        batch, outputs = primitive.outputs(request, shapes, types)
        return from_tuple([MEMORY.empty(batch + o.core, o.dtype, args[0]) for o in outputs])

    for device in ("CPU", "CUDA"):
        _library.impl(op, kernel, device)
    torch.library.register_fake(op, fake, lib=_library)
    torch.library.register_vmap(op, partial(map_over_batch, op), lib=_library)


_DERIVATIVES: dict[Primitive, Derivative | None] = {
    primitives.INV: inverses.Inverse(),
    primitives.SAFE_INV: inverses.SafeInverse(),
    primitives.INV_BACKWARD: inverses.InverseBackward(),
    primitives.PINV: spectral.PseudoInverse(),
    primitives.SVDVALS: spectral.SingularValues(),
    primitives.LU_FACTOR: factorisations.LuFactor(),
    primitives.CHOLESKY: factorisations.Cholesky(),
    primitives.SOLVE: solves.Solve(),
    primitives.SOLVE_SLOGDET: solves.SolveSlogdet(),
    primitives.LU_SOLVE: solves.LuSolve(),
    primitives.SOLVE_TRIANGULAR: solves.SolveTriangular(),
    primitives.DET: determinants.Det(),
    primitives.SLOGDET: determinants.Slogdet(),
    primitives.COFACTOR: determinants.Cofactor(),
    primitives.MATMUL: algebra.Matmul(),
    primitives.ROW_ORDER: None,
}

try:
    for _entry in _DERIVATIVES.items():
        _register(*_entry)
except BaseException:
    support.unregister(_library)  # the next call imports this again, and nothing registers twice
    raise
