"""Rules for the arguments that name axes, and for shapes that broadcast."""

from itertools import zip_longest

from cuinv.errors import ShapeError
from cuinv.linalg import arguments
from cuinv.views import Shape


def named(label: str, dim: object, rank: int, count: int | None = None) -> tuple[int, ...]:
    """One axis or several, counted from the front."""
    axes = arguments.axes(label, dim if isinstance(dim, (tuple, list)) else (dim,), rank)
    if count is not None and len(axes) != count:
        raise ShapeError(f"{label} must name {count} of the axes, got {dim!r}")
    return axes


def broadcast(label: str, one: Shape, other: Shape, what: str = "shapes") -> Shape:
    """NumPy's own function would fix the sizes that a compiler keeps as symbols."""
    if one == other:
        return tuple(one)
    pairs = [*zip_longest(one[::-1], other[::-1], fillvalue=1)][::-1]
    if any(a != b and a != 1 and b != 1 for a, b in pairs):
        raise ShapeError(
            f"{label} must have {what} that broadcast, got {tuple(one)} and {tuple(other)}"
        )
    return tuple([b if a == 1 else a for a, b in pairs])
