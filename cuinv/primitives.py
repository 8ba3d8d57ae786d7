"""The operations that backends provide. Every public function is composed of these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cuinv import dtypes
from cuinv.dtypes import DType
from cuinv.views import Shape


class Operand(NamedTuple):
    core: Shape  # the shape of one item
    dtype: DType


class Output(NamedTuple):
    name: str
    core: Shape
    dtype: DType
    neutral: int = 0  # its value if the matrices have no entries


class Request(NamedTuple):
    """What a call asks for besides its operands, thread-local settings included."""

    function: str  # the public name, for messages
    check_errors: bool = False
    widen: bool = False  # whether half input gives a single-precision result
    backend: str | None = None
    options: int = 0  # from options.py
    scalars: Sequence[float] = ()  # these reach a launch, and no plan depends on them


@dataclass(frozen=True, eq=False)
class Primitive:
    """Maps operands of one batch shape to outputs of that shape, item by item.

    The first operand is a matrix, and decides the route.
    """

    name: str
    ranks: dict[str, int]  # of an item of each operand
    output_count: int
    rule: Callable[..., tuple[Output, ...]]  # given the request, then each Operand
    can_fail: bool = False  # then the last output is info

    def outputs(
        self, request: Request, shapes: list[Shape], types: list[DType]
    ) -> tuple[Shape, tuple[Output, ...]]:
        """The batch shape, and the outputs."""
        batch = tuple(shapes[0][:-2])
        cores = [tuple(shape[len(batch) :]) for shape in shapes]
        return batch, self.rule(request, *map(Operand, cores, types))


_INFO = Output("info", (), dtypes.int32)


def _result_dtype(request: Request, a: Operand) -> DType:
    return a.dtype.working if request.widen else a.dtype


def _inv(request: Request, a: Operand) -> tuple[Output, ...]:
    return Output("inverse", a.core, _result_dtype(request, a)), _INFO


def _safe_inv(request: Request, a: Operand) -> tuple[Output, ...]:
    """Its scalars: the threshold, the ridge, the fill's two parts, and a term for its diagonal."""
    rcond = Output("rcond", (), a.dtype.working.real_part, neutral=1)
    return _inv(request, a)[0], Output("ok", (), dtypes.boolean, neutral=1), rcond


def _inv_backward(request: Request, x: Operand, g: Operand, info: Operand) -> tuple[Output, ...]:
    """-X^H G X^H where info is 0, and zero elsewhere. G may be half precision, but not X."""
    return (Output("gradient", *g),)


def _lu_factor(request: Request, a: Operand) -> tuple[Output, ...]:
    pivots = Output("pivots", (min(a.core[0], a.core[1]),), dtypes.int32)
    return Output("LU", a.core, a.dtype.working), pivots, _INFO


def _row_order(request: Request, pivots: Operand) -> tuple[Output, ...]:
    """Given a row of as many pivots as A has rows, order[i] is the row that became row i."""
    return (Output("order", pivots.core[1:], dtypes.int32),)


def _cholesky(request: Request, a: Operand) -> tuple[Output, ...]:
    return Output("L", a.core, _result_dtype(request, a)), _INFO


def _solve(request: Request, *operands: Operand) -> tuple[Output, ...]:
    """info is the first zero on a diagonal; but for `lu_solve`, the first pivot out of range."""
    b = operands[-1]
    return Output("result", b.core, _result_dtype(request, b)), _INFO


def _det(request: Request, a: Operand) -> tuple[Output, ...]:
    return (Output("det", (), _result_dtype(request, a), neutral=1),)


def _slogdet(request: Request, a: Operand) -> tuple[Output, ...]:
    dtype = _result_dtype(request, a)
    return Output("sign", (), dtype, neutral=1), Output("logabsdet", (), dtype.real_part)


def _solve_slogdet(request: Request, a: Operand, b: Operand) -> tuple[Output, ...]:
    return _solve(request, a, b)[0], *_slogdet(request, a), _INFO


def _cofactor(request: Request, a: Operand) -> tuple[Output, ...]:
    return (Output("cofactors", *a),)


def _matmul(request: Request, a: Operand, b: Operand) -> tuple[Output, ...]:
    return (Output("product", (a.core[0], b.core[1]), a.dtype),)


def _pinv(request: Request, a: Operand, atol: Operand, rtol: Operand) -> tuple[Output, ...]:
    return (Output("inverse", (a.core[1], a.core[0]), a.dtype),)


def _svdvals(request: Request, a: Operand) -> tuple[Output, ...]:
    return (Output("values", (min(a.core[0], a.core[1]),), a.dtype.real_part),)


INV = Primitive("inv", {"A": 2}, 2, _inv, can_fail=True)
SAFE_INV = Primitive("safe_inv", {"A": 2}, 3, _safe_inv)
INV_BACKWARD = Primitive("inv_backward", {"X": 2, "G": 2, "info": 0}, 1, _inv_backward)
LU_FACTOR = Primitive("lu_factor", {"A": 2}, 3, _lu_factor, can_fail=True)
ROW_ORDER = Primitive("row_order", {"pivots": 2}, 1, _row_order)
CHOLESKY = Primitive("cholesky", {"A": 2}, 2, _cholesky, can_fail=True)
SOLVE = Primitive("solve", {"A": 2, "B": 2}, 2, _solve, can_fail=True)
LU_SOLVE = Primitive("lu_solve", {"LU": 2, "pivots": 1, "B": 2}, 2, _solve, can_fail=True)
SOLVE_TRIANGULAR = Primitive("solve_triangular", {"A": 2, "B": 2}, 2, _solve, can_fail=True)
DET = Primitive("det", {"A": 2}, 1, _det)
SLOGDET = Primitive("slogdet", {"A": 2}, 2, _slogdet)
SOLVE_SLOGDET = Primitive("solve_slogdet", {"A": 2, "B": 2}, 4, _solve_slogdet, can_fail=True)
# The rest take no half precision.
COFACTOR = Primitive("cofactor", {"A": 2}, 1, _cofactor)
MATMUL = Primitive("matmul", {"A": 2, "B": 2}, 1, _matmul)
# These two have no backend: see bridges/spectral.py.
SVDVALS = Primitive("svdvals", {"A": 2}, 1, _svdvals)
PINV = Primitive("pinv", {"A": 2, "atol": 0, "rtol": 0}, 1, _pinv)
