"""Times every function that cuinv speeds up beside torch's, with and without its gradient."""

import contextlib
import itertools
import math
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import cuinv
from cuinv.arrays import as_tuple
from cuinv.cli import workloads
from cuinv.cli.contenders import Trial
from cuinv.cli.rehearsal import FUNCTIONS
from cuinv.testing.measures import Mismatch
from cuinv.testing.table import FIRST

WITH_GRADIENTS = [name for name in FUNCTIONS if FIRST[name].differentiable]
SIZES = 2, 3, 4, 8, 16, 32, 64, 128
BATCHES = 1, 32, None  # None stands for a large batch
DTYPE = "float32"

_LARGE_ELEMENTS = {"cpu": 1 << 18, "cuda": 1 << 24}
_LEAST_LARGE_BATCH = 40
_ROUNDS, _ROUND_SECONDS, _DEADLINE_SECONDS = 5, 0.002, 7 * 60

Row = dict[str, Any]
Scope = Callable[[], contextlib.AbstractContextManager[Any]]


class Cell(NamedTuple):
    op: str
    gradient: bool
    batch: int
    n: int


def large_batch(n: int, device: str) -> int:
    return max(_LEAST_LARGE_BATCH, _LARGE_ELEMENTS[device] // n**2)


def why_not(device: str) -> str | None:
    if not find_spec("torch"):
        return "torch is not installed"
    if device == "cuda" and not import_module("torch").cuda.is_available():
        return "this build of torch cannot use the GPU"
    return None


def run(device: str) -> Iterator[Row]:
    """Yields the timings of each cell, and prints a table as it goes."""
    print(f"\ntorch's time over ours on {DTYPE} tensors, for a batch of 1, of 32, and a large one")
    print(f"{'n =':>28}", " |".join(["".join(f"{n:>5}" for n in SIZES)] * len(BATCHES)))
    deadline = time.monotonic() + _DEADLINE_SECONDS
    for gradient, op in itertools.product((False, True), FUNCTIONS):
        if gradient and op not in WITH_GRADIENTS:
            continue
        if time.monotonic() > deadline:
            print("Time ran out before the rest.")
            return
        panels = [
            [_measure(Cell(op, gradient, b or large_batch(n, device), n), device) for n in SIZES]
            for b in BATCHES
        ]
        figures = " |".join("".join(f"{spelled(lead(row)):>5}" for row in rows) for rows in panels)
        print(f"{op + ' and gradient' * gradient:<28}", figures, flush=True)
        yield from itertools.chain(*panels)


def lead(row: Row) -> float:
    return float(row["torch"] / row["cuinv"]) if "cuinv" in row else math.nan


def spelled(ratio: float) -> str:
    return "-" if math.isnan(ratio) else f"{ratio:.{int(ratio < 9.95)}f}"


def prepare(library: str, cell: Cell, device: str) -> Trial:
    """Returns a call of cuinv's function or of torch's, which waits for the device."""
    torch = import_module("torch")
    arrays = workloads.operands(cell.op, DTYPE, cell.n, cell.batch)
    tensors = [torch.from_numpy(a).to(device) for a in arrays]
    function = getattr(cuinv, cell.op) if library == "cuinv" else in_torch(torch, cell.op)
    call: Trial = partial(function, *tensors, **FIRST[cell.op].options)
    if cell.gradient:
        if cell.op not in WITH_GRADIENTS:
            raise NotImplementedError(f"{cell.op} has no gradient")
        forward, leaves = call, [x.requires_grad_() for x in tensors if x.is_floating_point()]
        wanted = [i for i, x in enumerate(as_tuple(forward())) if x.requires_grad and x.numel()]
        seeds = [torch.ones_like(as_tuple(forward())[i]) for i in wanted]

        def call() -> Any:
            results = as_tuple(forward())
            torch.autograd.grad([results[i] for i in wanted], leaves, seeds)
            return results

    return call if device == "cpu" else lambda: (call(), torch.cuda.synchronize())[0]


def in_torch(torch: Any, op: str) -> Callable[..., Any]:
    """Returns torch's function, or what torch's users would write where it has none."""
    linalg = torch.linalg

    def safe_inv(a: Any) -> Any:
        x, info = linalg.inv_ex(a)
        return x, info == 0, 1 / (linalg.matrix_norm(a, 1) * linalg.matrix_norm(x, 1))

    def cond(a: Any, p: int) -> Any:
        if not a.requires_grad:
            return linalg.cond(a, p)
        return linalg.matrix_norm(a, p) * linalg.matrix_norm(linalg.inv(a), p)  # its backward fails

    def of_eigenvalues(f: Callable[..., Any]) -> Callable[..., Any]:
        def function(a: Any, **power: float) -> Any:
            w, v = linalg.eigh(a)
            return v * f(w, *power.values())[..., None, :] @ v.mH

        return function

    def polar(a: Any) -> Any:
        u, s, vh = linalg.svd(a, full_matrices=False)
        return u @ vh, vh.mH * s[..., None, :] @ vh

    def nearest_rotation(a: Any) -> Any:
        u, _, vh = linalg.svd(a)
        last = u[..., -1:] * linalg.det(u @ vh).detach().sign()[..., None, None]
        return torch.cat([u[..., :-1], last], -1) @ vh

    by_hand: dict[str, Callable[..., Any]] = {
        "safe_inv": safe_inv,
        "cond": cond,
        "polar": polar,
        "nearest_rotation": nearest_rotation,
        "matrix_sqrth": of_eigenvalues(torch.sqrt),
        "matrix_logh": of_eigenvalues(torch.log),
        "matrix_exph": of_eigenvalues(torch.exp),
        "matrix_powerh": of_eigenvalues(torch.pow),
        "spd_inv": lambda a: torch.cholesky_inverse(linalg.cholesky(a)),
        "solve_slogdet": lambda a, b: (linalg.solve(a, b), *linalg.slogdet(a)),
    }
    return by_hand.get(op) or getattr(linalg if hasattr(linalg, op) else torch, op)


def take_turns(
    ours: Trial,
    peers: Sequence[Trial],
    calls: int = 1,
    scope: Scope = contextlib.nullcontext,
    rounds: int = _ROUNDS,
) -> tuple[float, float]:
    """Returns the best seconds for a call of ours, made in the scope, and of the fastest peer."""
    own = theirs = math.inf
    for _ in range(rounds):
        with scope():
            own = min(own, timeit.timeit(ours, number=calls))
        theirs = min(theirs, *[timeit.timeit(peer, number=calls) for peer in peers])
    return own / calls, theirs / calls


def _measure(cell: Cell, device: str) -> Row:
    ours, theirs = (prepare(library, cell, device) for library in ("cuinv", "torch"))
    operands = workloads.operands(cell.op, DTYPE, cell.n, cell.batch)
    results = [x[-1:].numpy(force=True) for x in as_tuple(ours())]
    try:
        FIRST[cell.op].judge([a[-1:] for a in operands], results, cell.n)
    except Mismatch as error:
        return {**cell._asdict(), "wrong": str(error)}
    first = take_turns(ours, [theirs], rounds=2)
    count = math.ceil(_ROUND_SECONDS / max(first))
    later = take_turns(ours, [theirs], count, rounds=_ROUNDS if count > 1 else 2)
    return cell._asdict() | {"cuinv": min(first[0], later[0]), "torch": min(first[1], later[1])}
