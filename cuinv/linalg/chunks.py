"""Maps a batched function over the chunks of Dask arrays: one eager call for each chunk."""

import inspect
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from cuinv import bridges
from cuinv.arrays import as_tuple
from cuinv.backends import selection
from cuinv.backends.cpu import threads
from cuinv.bridges import array_likes
from cuinv.bridges.base import type_name
from cuinv.errors import DTypeError, LinAlgError, ShapeError
from cuinv.linalg import arguments, systems
from cuinv.linalg.public import FUNCTIONS, MATRICES, MATRICES_OR_VECTORS, NUMBERS, VECTORS
from cuinv.precision import half
from cuinv.settings import Override

_NO_ITEMS = 0, 0  # a batch that no other output's shape starts with


@dataclass(frozen=True)
class _Task:
    """Its settings are those of the call that made it, since it runs in another thread."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    options: dict[str, Any]
    kept: tuple[int, ...]  # the outputs that have a batch
    result_rank: int  # of an item of the first
    policy: half.HalfPolicy
    backend: str | None

    @property
    def __name__(self) -> str:
        """Dask names the tasks after this."""
        return self.function.__name__

    def __call__(self, *blocks: Any) -> Any:
        """After the operands come the chunk's indices along each batch axis of the first."""
        operands, positions = dict(zip(self.names, blocks, strict=False)), blocks[len(self.names) :]
        try:
            # Dask has a task running on every core already.
            with (
                Override(threads.within_a_task, True),
                Override(selection.forced, self.backend),
                half.policy(half=self.policy),
            ):
                results = as_tuple(self.function(**operands, **self.options))
        except LinAlgError as error:
            raise error._within_whole([int(numbers.flat[0]) for numbers in positions]) from None
        first, *others = (results[i] for i in self.kept)
        if others and len(self.names) > 1:  # these have the batch of A, and Dask wants the whole
            batch = first.shape[: first.ndim - self.result_rank]
            others = [np.broadcast_to(numbers, batch) for numbers in others]
        return (first, *others) if others else first


def map_function(name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    function = getattr(sys.modules["cuinv"], name)
    options = dict(inspect.signature(function).bind(*args, **options).arguments)  # in its order
    if options.get("out") is not None:
        raise DTypeError(f"cuinv.{name}: out is not supported for a Dask array")
    declared = FUNCTIONS[name].ranks
    ranks = {
        key: declared[key]
        for key, value in options.items()
        if key in declared and (declared[key] != NUMBERS or _is_array(value))
    }
    operands = _accept(name, {key: options.pop(key) for key in ranks})
    if ranks.get("B") == MATRICES_OR_VECTORS:
        a, b = operands.values()
        ranks["B"] = VECTORS if systems.holds_vectors(a, b) else MATRICES
        # No chunk of matrices may pass for vectors.
        if ranks["B"] == MATRICES and 1 < b.ndim < a.ndim:
            operands["B"] = b[(None,) * (a.ndim - b.ndim)]
    operands = {
        key: _whole_items(f"cuinv.{name}: {key}", a, ranks[key]) for key, a in operands.items()
    }

    sample = _rehearse(function, operands, ranks, options)
    outputs = as_tuple(sample)
    kept = tuple(i for i, x in enumerate(outputs) if x.shape[:2] == _NO_ITEMS)
    settings = half.setting.value, selection.forced.value
    task = _Task(function, tuple(operands), options, kept, outputs[0].ndim - 2, *settings)
    results = dict(zip(kept, _map(task, operands, ranks, [outputs[i] for i in kept]), strict=True))
    found = [results[i] if i in results else _empty(operands, x) for i, x in enumerate(outputs)]
    return type(sample)(*found) if isinstance(sample, tuple) else found[0]


def _is_array(value: object) -> bool:
    return hasattr(value, "__len__") or bridges.is_array_like(value)


def _accept(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """All as Dask arrays. One that is in memory must be of the chunks' own library."""
    kinds = set()
    for key, value in given.items():
        label, chunk = f"cuinv.{name}: {key}", getattr(value, "_meta", value)
        if bridges.is_array_like(value):
            given[key] = chunk = array_likes.read(label, value, indices=key == "pivots")
        bridge, _ = bridges.accept(label, chunk, indices=key == "pivots")
        if not isinstance(chunk, bridge.input_types) or not bridge.promotes:
            raise DTypeError(f"{label} must hold NumPy or CuPy arrays, got {type_name(chunk)}")
        kinds.add(bridge.description)
    if len(kinds) > 1:
        raise DTypeError(
            f"cuinv.{name}: {' and '.join(given)} must be from the same library, got "
            f"{' and '.join(sorted(kinds))}"
        )
    return {key: da.asarray(value) for key, value in given.items()}


def _whole_items(label: str, array: Any, rank: int) -> Any:
    if any(math.isnan(size) for size in array.shape):
        raise ShapeError(f"{label} must have a known shape: call its compute_chunk_sizes() first")
    if rank == 2:
        arguments.require_matrices(label, array)
    batch = array.ndim - rank
    # Dask takes an axis of one element for a broadcast one, and then trips over its empty chunks.
    array = array.rechunk(tuple(tuple(filter(None, sizes)) or (0,) for sizes in array.chunks))
    if all(count == 1 for count in array.numblocks[batch:]):
        return array
    # The batch is cut finer as the items grow, so that chunks keep their size.
    limit = max(1, math.prod(array.chunksize) * array.itemsize)
    return array.rechunk(("auto",) * batch + (-1,) * rank, block_size_limit=limit)


def _rehearse(
    function: Callable[..., Any], operands: dict[str, Any], ranks: dict[str, int], options: Any
) -> Any:
    """A call on no items checks the arguments now, and gives the results' dtypes and shapes."""
    batches = _batches(operands, ranks)
    try:
        np.broadcast_shapes(*batches)
    except ValueError:
        raise ShapeError(
            f"cuinv.{function.__name__}: {' and '.join(operands)} must have batches that "
            f"broadcast, got {' and '.join(map(str, batches))}"
        ) from None
    if "pivots" in operands and operands["pivots"].shape != operands["LU"].shape[:-1]:
        wanted, got = operands["LU"].shape[:-1], operands["pivots"].shape
        raise ShapeError(f"cuinv.{function.__name__}: pivots must have shape {wanted}, got {got}")
    empty = {
        key: np.empty(_NO_ITEMS + a.shape[len(batch) :], a.dtype)
        for (key, a), batch in zip(operands.items(), batches, strict=True)
    }
    try:
        with Override(selection.forced, None):
            return inspect.unwrap(function)(**empty, **options)
    except ShapeError as error:
        error.add_note(f"The batch of a Dask array is shown as {_NO_ITEMS}.")
        raise


def _map(task: _Task, operands: dict[str, Any], ranks: dict[str, int], outputs: Any) -> list[Any]:
    batches = _batches(operands, ranks)
    batch = np.broadcast_shapes(*batches)
    if 0 in batch and not all(0 in own for own in batches):  # Dask cannot broadcast one to none
        a, *_ = operands.values()
        of_a = task.function(a, a[..., :0])[1:] if outputs[1:] else ()
        return [_empty(operands, outputs[0], batch), *of_a]

    cores = [[f"{key}{axis}" for axis in range(ranks[key])] for key in operands]
    labelled = []
    for a, core in zip(operands.values(), cores, strict=True):
        labelled += [a, (*map(str, range(len(core) - a.ndim, 0)), *core)]
    _, (first, *rest) = da.unify_chunks(*labelled)
    own = first.shape[:-2]
    positions = [
        da.arange(size, chunks=(first.chunks[axis],))[(..., *[None] * (len(own) - 1 - axis))]
        for axis, size in enumerate(own)
    ]
    sizes = [
        {f"out{i}_{axis}": n for axis, n in enumerate(x.shape[2:])} for i, x in enumerate(outputs)
    ]
    signature = "->".join(
        ",".join(f"({','.join(axes)})" for axes in side)
        for side in (cores + [[]] * len(positions), sizes)
    )
    metas = tuple(np.empty_like(first._meta, x.dtype, shape=()) for x in outputs)
    results = da.apply_gufunc(
        task,
        signature,
        first,
        *rest,
        *positions,
        output_sizes={axis: n for core in sizes for axis, n in core.items()},
        meta=metas if len(metas) > 1 else metas[0],
    )
    result, *others = as_tuple(results)
    if others and len(operands) > 1:
        extra = others[0].ndim - len(own)
        others = [x[(0,) * extra + tuple(slice(size) for size in own)] for x in others]
    return [result, *others]


def _batches(operands: dict[str, Any], ranks: dict[str, int]) -> list[tuple[int, ...]]:
    return [a.shape[: a.ndim - ranks[key]] for key, a in operands.items()]


def _empty(operands: dict[str, Any], like: Any, batch: tuple[int, ...] = ()) -> Any:
    """An array with no elements, of the chunks' own library."""
    shape = batch + like.shape[2:] if batch else like.shape
    return da.from_array(
        np.empty_like(next(iter(operands.values()))._meta, like.dtype, shape=shape)
    )
