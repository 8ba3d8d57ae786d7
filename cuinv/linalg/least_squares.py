"""Least squares, with torch's drivers as names for what is returned."""

from typing import Any, Generic, Literal, NamedTuple, get_args

from cuinv import dtypes
from cuinv.bridges import shortcuts
from cuinv.errors import ArgumentError
from cuinv.linalg import arguments, systems
from cuinv.linalg.call import Call
from cuinv.linalg.hints import Array, Operand
from cuinv.linalg.public import MATRICES, MATRICES_OR_VECTORS, public
from cuinv.ops.lstsq import LSTSQ
from cuinv.ops.svdvals import SVDVALS
from cuinv.settings import ThreadSetting

_Driver = Literal["gels", "gelsy", "gelsd", "gelss"]
_DRIVERS = None, *get_args(_Driver)

# Dask must know a result's shape before its values, so in its tasks the ranks play no part.
keeps_residuals = ThreadSetting(False)


class LstsqResult(NamedTuple, Generic[Array]):
    solution: Array
    residuals: Array
    rank: Array
    singular_values: Array


@public(LSTSQ, input=MATRICES, b=MATRICES_OR_VECTORS)
def lstsq(
    input: Operand[Array],
    b: Operand[Array],
    rcond: float | None = None,
    *,
    driver: _Driver | Literal["GELS", "GELSY", "GELSD", "GELSS"] | None = None,
    out: tuple[Array, Array, Array, Array] | None = None,
) -> LstsqResult[Array]:
    """For each system, the shortest `X` that minimises the norm of `input @ X - b`, at any rank.

    Args:
        input: Matrices of shape `(*, m, n)`. One that the batch shares is factored once.
        b: Matrices of shape `(*, m, k)`, whose batch broadcasts; or vectors, as for `solve`.
        rcond: Singular values up to this times the largest count as zero. By default it is
            `max(m, n)` times the epsilon of the working precision; if negative, that epsilon.
        driver: One of torch's names, on any device. The method is always the same, and the name
            says what is returned. None and `"gelsy"` give the rank. `"gelsd"` and `"gelss"` add the
            singular values and the residuals. `"gels"` gives the residuals, and takes `rcond` as 0.

    Returns:
        The named tuple `(solution, residuals, rank, singular_values)`, in which those that the
        driver lacks are empty. `rank` is int64, and has the batch of `input`. `residuals` has each
        column's sum of squares if m > n. As in torch, `"gelsd"` and `"gelss"` leave it empty if any
        matrix has less than full rank, so they wait for a GPU. A matrix that is not finite gives
        NaN, and the rank -1. Derivatives are those at constant rank.

    Raises:
        ShapeError, DTypeError, ValueError: An argument does not fit.

    Example:
        >>> x, _, rank, _ = cuinv.lstsq(np.ones((3, 2)), np.array([1.0, 2.0, 3.0]))
        >>> x.round(6), int(rank)
        (array([1., 1.]), 1)
    """
    with Call("lstsq", input=input, b=b) as call:
        a, sides, bridge = call.matrices(square=False), call.operands[1], call.bridge
        method = driver.lower() if isinstance(driver, str) else driver
        arguments.choice(call.label("driver"), method, _DRIVERS)
        is_vector, (m, n) = systems.holds_vectors(a, sides), a.shape[-2:]
        sides = sides[..., None] if is_vector else sides
        systems.check_sides(call, ("input", "b"), a, sides, left=True, square=False)
        cutoff = _cutoff(call, rcond, int(max(m, n))) * (method != "gels")
        has_residuals = m > n and method in ("gels", "gelsd", "gelss")
        x, rank = systems.solve(
            call, LSTSQ, [a], sides, 0, last=not has_residuals, scalars=(cutoff,)
        )

        residuals, values = (bridge.empty((0,), call.dtype.real_part, a) for _ in range(2))
        if method == "gels":
            rank = bridge.empty((0,), dtypes.int64, a)
        elif method in ("gelsd", "gelss"):
            (values,) = call.run(SVDVALS, a)
            if has_residuals and bridge.has_values(rank) and not keeps_residuals.value:
                shortcuts.forgo()
                has_residuals = not bool(((rank >= 0) & (rank < n)).any())
        if has_residuals:
            residuals = sums_of_squares(call, a, x, sides)
        return call.finish_all(
            LstsqResult, (x[..., 0] if is_vector else x, residuals, rank, values), out
        )


def _cutoff(call: Call, rcond: object, longer_side: int) -> float:
    if rcond is None:
        return longer_side * call.dtype.epsilon
    given = arguments.real(call.label("rcond"), rcond)
    if given != given:
        raise ArgumentError(f"{call.label('rcond')} must not be NaN")
    return call.dtype.epsilon if given < 0 else min(given, 1.0)


def sums_of_squares(call: Call, a: Any, x: Any, b: Any) -> Any:
    whole = call.xp.broadcast_to(call.widened(a), (*x.shape[:-2], *a.shape[-2:]))
    differences = call.product(whole, x) - call.widened(b)
    return (differences * call.conjugate(differences)).real.sum(-2)
