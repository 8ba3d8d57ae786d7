"""A call of a function that has several operands, or is composed of several steps."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from cuinv import bridges, dtypes
from cuinv.backends import selection
from cuinv.bridges import foreign
from cuinv.bridges.base import type_name
from cuinv.errors import DTypeError
from cuinv.linalg import out_rules
from cuinv.precision import half
from cuinv.primitives import MATMUL, ROW_ORDER, Primitive, Request


class Call:
    """Accepts the operands, and at the end hands over the results. Use it in a `with` block.

    Attributes:
        operands: Of one library, device and dtype.
        xp: Their library's module.
        dtype: That of the result, under the precision policy.
    """

    def __init__(self, function: str, **operands: object) -> None:
        self.function = function
        self._first_name, self._first = next(iter(operands.items()))
        self.bridge, self._like = bridges.accept(self.label(self._first_name), self._first)
        self.xp = self.bridge.namespace
        arrays = [self._like]
        for name, operand in list(operands.items())[1:]:
            bridge, array = bridges.accept(self.label(name), operand)
            self.check_beside_first(name, operand, bridge, array)
            arrays.append(array)

        types = [self.bridge.dtype(array) for array in arrays]
        common = dtypes.promote(types)
        if not self.bridge.promotes and any(t.working is not common.working for t in types):
            found = " and ".join(dtype.name for dtype in types)
            raise DTypeError(
                f"{self.label(' and '.join(operands))} must have the same dtype, got {found}"
            )
        widens = [
            half.widens(self.label(n), self.bridge, a)
            for n, a in zip(operands, arrays, strict=True)
        ]
        self.dtype = common.working if any(widens) else common
        # The operators of np.matrix mean something else.
        arrays = [np.asarray(a) if type(a) is np.matrix else a for a in arrays]
        self.operands = [self.bridge.as_dtype(array, common) for array in arrays]

    def __enter__(self) -> Self:
        self._scope = self.bridge.scope(self._like)
        if self._scope is not None:
            self._scope.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._scope is not None:
            self._scope.__exit__(*exception)

    def label(self, name: str) -> str:
        return f"cuinv.{self.function}: {name}"

    def check_beside_first(self, name: str, operand: object, bridge: object, array: Any) -> None:
        label, first = self.label(name), self._first_name
        if bridge is not self.bridge or self._library(operand) != self._library(self._first):
            raise DTypeError(
                f"{label} must be from the same library as {first}, got a {type_name(operand)} "
                f"beside a {type_name(self._first)}"
            )
        if array.device != self._like.device:
            raise DTypeError(
                f"{label} must be on the same device as {first}, {self._like.device}, "
                f"got {array.device}"
            )

    def widened(self) -> list[Any]:
        """The operands in working precision, for a function that rounds only at its end."""
        return [self.bridge.as_dtype(array, self.dtype.working) for array in self.operands]

    def run(
        self,
        primitive: Primitive,
        *arrays: Any,
        options: int = 0,
        check: bool = False,
        last: bool = False,
        scalars: tuple[float, ...] = (),
    ) -> Sequence[Any]:
        """Only the `last` step rounds to half precision. `cuinv.backend` skips mere products."""
        backend = None if primitive is MATMUL or primitive is ROW_ORDER else selection.forced.value
        widen = not (last and self.dtype.is_half)
        request = Request(self.function, check, widen, backend, options, scalars)
        return self.bridge.run(primitive, arrays, request)

    def multiply(self, a: Any, b: Any) -> Any:
        return self.run(MATMUL, a, b)[0]

    def identity(self, like: Any) -> Any:
        """Broadcast to the shape of `like`."""
        if 0 in like.shape:  # an empty batch may have any n
            return self.xp.zeros_like(like)
        eye = self.bridge.cast(self.bridge.diagonal_mask(like), self.bridge.dtype(like))
        return self.xp.broadcast_to(eye, like.shape)

    def adjoint(self, a: Any) -> Any:
        return self.bridge.conjugate(a).mT

    def hermitian_from_lower(self, a: Any) -> Any:
        if 0 in a.shape:
            return a
        indices = self.bridge.arange(a.shape[-1], a)
        whole = self.xp.where(indices[:, None] >= indices, a, self.adjoint(a))
        if not self.dtype.is_complex:
            return whole
        real = self.bridge.as_dtype(a.real, self.bridge.dtype(a))
        return self.xp.where(indices[:, None] == indices, real, whole)

    def finish(self, result: Any, out: object, rules: out_rules.OutRules = out_rules.STRICT) -> Any:
        return self.finish_all([result], () if out is None else (out,), (), rules)[0]

    def finish_all(
        self,
        results: Sequence[Any],
        out: tuple[object, ...],
        fields: tuple[str, ...],
        rules: out_rules.OutRules = out_rules.STRICT,
    ) -> Sequence[Any]:
        """Rounds the results, and hands them over."""
        return self.hand_over([self._rounded(result) for result in results], out, fields, rules)

    def hand_over(
        self,
        results: Sequence[Any],
        out: tuple[object, ...] = (),
        fields: tuple[str, ...] = (),
        rules: out_rules.OutRules = out_rules.STRICT,
    ) -> Sequence[Any]:
        """Makes them row-major arrays of the caller's kind."""
        results = [self.bridge.row_major(result) for result in results]
        if self._library(self._first):
            out_rules.refuse(self.function, out, self._first)
            return [foreign.hand_back(result, self._first) for result in results]
        if out:
            out_rules.check(self.function, self.bridge, out, fields, results, rules)
            return self.bridge.deliver(self.function, results, out)
        if type(self._first) is np.matrix:
            return [x.view(np.matrix) if x.ndim == 2 else x for x in results]
        return results

    def _rounded(self, result: Any) -> Any:
        dtype = self.bridge.floating_dtype(result)
        if dtype is None:
            return result
        return self.bridge.as_dtype(
            result, self.dtype if dtype.is_complex else self.dtype.real_part
        )

    def _library(self, operand: object) -> str | None:
        """The name of a library that is reached only through DLPack."""
        own = isinstance(operand, self.bridge.input_types) or not foreign.has_protocols(operand)
        return None if own else type(operand).__module__.partition(".")[0]
