"""The table of functions that drives the tests in tests/family. torch is the reference."""

from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch

from support.matrices import gaussian, well_conditioned, widest


@contextmanager
def one_thread():
    """After set_num_threads, torch's threaded LU of large matrices can give wrong pivots."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def general(batch, n, dtype):
    return [well_conditioned(batch, n, widest(dtype)) / 3]


def dominant(batch, n, dtype):
    """Needs no pivoting, and each triangle is well conditioned."""
    return [gaussian((*batch, n, n), widest(dtype)) / (4 * max(n, 1) ** 0.5) + np.eye(n)]


def positive(batch, n, dtype):
    (a,) = dominant(batch, n, dtype)
    return [a @ a.conj().mT]


def triangle(upper):
    def make(batch, n, dtype):
        (a,) = positive(batch, n, dtype)
        return [np.linalg.cholesky(a, upper=upper)]

    return make


@one_thread()
def factored(batch, n, dtype):
    lu, pivots = torch.linalg.lu_factor(torch.tensor(general(batch, n, dtype)[0]))
    return [lu.numpy().copy(), pivots.numpy()]


def rectangle(extra_rows, extra_columns, make=general):
    def widen(batch, n, dtype):
        a = gaussian((*batch, n + extra_rows, n + extra_columns), widest(dtype), 2) / 20
        a[..., :n, :n] = make(batch, n, dtype)[0]
        return [a]

    return widen


def with_sides(make, columns=2, left=True, first=False):
    def add(batch, n, dtype):
        core = (n,) if columns is None else (n, columns) if left else (columns, n)
        b = gaussian((*batch, *core), widest(dtype), 1)
        return [b, *make(batch, n, dtype)] if first else [*make(batch, n, dtype), b]

    return add


def as_tensor_equation(batch, n, dtype):
    return [general((), 2 * n, dtype)[0].reshape(2, n, n, 2)]


def hermitian_part(a):
    return (a + a.mH) / 2


@dataclass
class Case:
    name: str
    make: object  # the operands in double precision, given the batch, n and dtype
    options: dict = field(default_factory=dict)
    variant: str = ""
    raises: bool = False  # whether a matrix of zeros does
    batched: bool = True
    lacking: tuple = ()  # the routes that have no such thing
    square: bool = True  # whether it must be
    domain: object = None  # maps any tensor to one on which the gradient is the true derivative

    @property
    def is_own(self):
        """Whether all of its arithmetic is cuinv's."""
        return self.name not in ("cond", "pinv", "logdet")

    def __str__(self):
        options = (f"{key}={value}" for key, value in self.options.items())
        return "-".join([self.name, *filter(None, [self.variant]), *options])

    def operands(self, batch, n, dtype):
        made = self.make(batch, n, dtype)
        return [a if a.dtype == np.int32 else a.astype(dtype) for a in made]

    def call(self, module, operands, **more):
        """The results, as a tuple."""
        found = getattr(module, self.name)(*operands, **self.options, **more)
        return tuple(found) if isinstance(found, tuple) else (found,)

    @one_thread()
    def expected(self, operands):
        wide = [a if a.dtype == np.int32 else a.astype(widest(a.dtype)) for a in operands]
        if self.options.get("pivot") is False:
            return _without_pivots(self.name, wide[0])
        if self.name in _BEYOND_TORCH:
            found = _BEYOND_TORCH[self.name](*map(torch.tensor, wide), **self.options)
            return [x.numpy(force=True) for x in found]
        module = torch.linalg if hasattr(torch.linalg, self.name) else torch
        return [x.numpy(force=True) for x in self.call(module, map(torch.tensor, wide))]


def equilibrated(a):
    """The largest part in each row, and then in each column, is in [1, 2)."""
    for axis in -1, -2:
        parts = torch.stack([a.real, (a * 1j).real]).detach()
        largest = parts.abs().amax(0).amax(axis, keepdim=True)
        a = a / (largest / torch.frexp(largest).mantissa / 2)
    return a


def _safe_inv(a, ridge=0, equilibrate=False):
    a = a + ridge * torch.eye(a.shape[-1])
    rcond = a.real.new_ones(a.shape[:-2])
    if a.numel():
        rcond = 1 / torch.linalg.cond(equilibrated(a) if equilibrate else a, 1)
    return torch.linalg.inv(a), rcond > 0, rcond


_BEYOND_TORCH = {
    "safe_inv": _safe_inv,
    "spd_inv": lambda a: [torch.linalg.inv(a)],
    "solve_slogdet": lambda a, b: [torch.linalg.solve(a, b), *torch.linalg.slogdet(a)],
}


def _without_pivots(name, a):
    """torch has this only on a GPU."""
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    for i in range(k):
        a[..., i + 1 :, i] /= a[..., i, i, None]
        a[..., i + 1 :, i + 1 :] -= a[..., i + 1 :, i, None] * a[..., i, None, i + 1 :]
    if name == "lu":
        return [
            np.empty(0, a.dtype),
            np.tril(a, -1)[..., :k] + np.eye(m, k),
            np.triu(a)[..., :k, :n],
        ]
    return [a, np.broadcast_to(np.arange(1, k + 1, dtype=np.int32), (*a.shape[:-2], k))]


ONLY_SQUARE = {"lacking": ("kernel", "cublas", "magma"), "square": False}
CHOLESKY = {"lacking": ("cublas", "magma"), "domain": hermitian_part}
RIGHT = {"left": False}

CASES = [
    Case("inv", general, raises=True),
    Case("inverse", general, raises=True),
    Case("inv_ex", general),
    Case("solve", with_sides(general), raises=True),
    Case("solve", with_sides(general, None), variant="vectors", raises=True),
    Case("solve", with_sides(general, left=False), RIGHT, raises=True),
    Case("solve_ex", with_sides(general)),
    Case("safe_inv", general),
    Case("safe_inv", general, {"ridge": 0.25}),
    Case("safe_inv", general, {"ridge": 0.25, "equilibrate": True}),
    Case("spd_inv", positive, raises=True, **CHOLESKY),
    Case("solve_slogdet", with_sides(general), raises=True),
    Case("solve_slogdet", with_sides(general, None), variant="vectors", raises=True),
    Case("lu_factor", general, raises=True, square=False),
    Case("lu_factor", dominant, {"pivot": False}, raises=True, lacking=("magma",), square=False),
    Case("lu_factor_ex", general, square=False),
    Case("lu_factor_ex", rectangle(2, 0), variant="tall", **ONLY_SQUARE),
    Case("lu", general, square=False),
    Case("lu", rectangle(2, 0), variant="tall", **ONLY_SQUARE),
    Case("lu", rectangle(0, 2), variant="wide", **ONLY_SQUARE),
    Case("lu", rectangle(0, 2, dominant), {"pivot": False}, "wide", **ONLY_SQUARE),
    Case("lu_solve", with_sides(factored)),
    Case("lu_solve", with_sides(factored), {"adjoint": True}),
    Case("lu_solve", with_sides(factored, left=False), RIGHT),
    Case("lu_solve", with_sides(factored, left=False), RIGHT | {"adjoint": True}),
    Case("det", general),
    Case("slogdet", general),
    Case("logdet", dominant),
    Case("cholesky", positive, raises=True, **CHOLESKY),
    Case("cholesky", positive, {"upper": True}, raises=True, **CHOLESKY),
    Case("cholesky_ex", positive, **CHOLESKY),
    *[Case("cholesky_inverse", triangle(u), {"upper": u}, raises=True) for u in (False, True)],
    *[
        Case("cholesky_solve", with_sides(triangle(u), first=True), {"upper": u})
        for u in (False, True)
    ],
    Case("solve_triangular", with_sides(dominant), {"upper": True}),
    Case("solve_triangular", with_sides(dominant), {"upper": False, "unitriangular": True}),
    Case("solve_triangular", with_sides(dominant, left=False), RIGHT | {"upper": False}),
    Case(
        "solve_triangular",
        with_sides(dominant, left=False),
        RIGHT | {"upper": True, "unitriangular": True},
    ),
    *[Case("matrix_power", general, {"n": n}, raises=n < 0) for n in (-3, -1, 0, 1, 6)],
    *[Case("cond", general, {"p": p}) for p in (1, -np.inf, "fro", "nuc")],
    *[Case("cond", rectangle(1, 0), {"p": p}, square=False) for p in (None, -2)],
    Case("pinv", rectangle(2, 0), variant="tall", square=False),
    Case("pinv", rectangle(0, 2), variant="wide", square=False),
    Case("pinv", positive, {"hermitian": True}),
    Case("tensorinv", as_tensor_equation, raises=True, batched=False),
    Case(
        "tensorsolve",
        lambda batch, n, dtype: [
            *as_tensor_equation(batch, n, dtype),
            gaussian((2, n), widest(dtype)),
        ],
        raises=True,
        batched=False,
    ),
]

# The first case of each function, and of each primitive that has a kernel.
ONE_EACH = list({case.name: case for case in reversed(CASES)}.values())[::-1]
_SOLVES = "solve", "solve_slogdet", "lu_solve", "solve_triangular"
_PRIMITIVES = *_SOLVES, "lu_factor", "det", "slogdet", "cholesky"
PRIMITIVES = [case for case in ONE_EACH if case.name in _PRIMITIVES]
TAKING_OUT = [case for case in ONE_EACH if case.name not in ("logdet", *_BEYOND_TORCH)]
