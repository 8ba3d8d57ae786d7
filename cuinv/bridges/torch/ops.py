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
    _library.define(f"{name}({operands}, {_REQUEST}) -> ({results})", tags=tags)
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


_register(primitives.INV, inverses.Inverse())
_register(primitives.SAFE_INV, inverses.SafeInverse())
_register(primitives.INV_BACKWARD, inverses.InverseBackward())
_register(primitives.PINV, spectral.PseudoInverse())
_register(primitives.SVDVALS, spectral.SingularValues())
_register(primitives.LU_FACTOR, factorisations.LuFactor())
_register(primitives.CHOLESKY, factorisations.Cholesky())
_register(primitives.SOLVE, solves.Solve())
_register(primitives.SOLVE_SLOGDET, solves.SolveSlogdet())
_register(primitives.LU_SOLVE, solves.LuSolve())
_register(primitives.SOLVE_TRIANGULAR, solves.SolveTriangular())
_register(primitives.DET, determinants.Det())
_register(primitives.SLOGDET, determinants.Slogdet())
_register(primitives.COFACTOR, determinants.Cofactor())
_register(primitives.MATMUL, algebra.Matmul())
_register(primitives.ROW_ORDER, None)
