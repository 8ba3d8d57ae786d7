"""A function that is one primitive of one operand.

Unlike a `Call`, it can have the backend write straight into `out`, and it costs less.
"""

from collections.abc import Sequence
from typing import Any

from cuinv import bridges
from cuinv.backends import selection
from cuinv.bridges import foreign
from cuinv.linalg import out_rules
from cuinv.linalg.arguments import require_matrices, require_square
from cuinv.precision import half
from cuinv.primitives import LU_FACTOR, Primitive, Request


def run(
    primitive: Primitive,
    function: str,
    name: str,
    argument: object,
    check_errors: bool,
    out: tuple[object, ...],
    options: int = 0,
) -> Sequence[Any]:
    """`out` receives the first outputs."""
    label = f"cuinv.{function}: {name}"
    bridge, array = bridges.accept(label, argument)
    (require_matrices if primitive is LU_FACTOR else require_square)(label, array)
    widen = half.widens(label, bridge, array)
    request = Request(function, check_errors, widen, selection.forced.value, options)
    if not isinstance(argument, bridge.input_types) and foreign.has_protocols(argument):
        out_rules.refuse(function, out, argument)
        return [foreign.hand_back(x, argument) for x in bridge.run(primitive, (array,), request)]
    if out:
        batch, outputs = primitive.outputs(request, [array.shape], [bridge.dtype(array)])
        labels = out_rules.labels_of(function, bridge, out, [output.name for output in outputs])
        for label, target, output in zip(labels, out, outputs, strict=False):
            bridge.check_out(
                label, target, batch + output.core, bridge.library_dtype(output.dtype), array
            )
        out_rules.require_apart(function, bridge, out)
    return bridge.run(primitive, (array,), request, out)
