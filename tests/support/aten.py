"""Calls of the ATen operations that patch_torch replaces."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import cuinv
from cuinv.integrations import registration
from support.tensors import noise_like, tensor

aten = torch.ops.aten
PACKAGE = str(Path(cuinv.__file__).parent)


def positive(a):
    return a @ a.mH / 9 + torch.eye(a.shape[-1], device=a.device, dtype=a.dtype)


def factors(a):
    """By `lu`, which the patch leaves alone. The pivots exchange neighbouring rows."""
    _, lower, upper = torch.linalg.lu(a.to(torch.promote_types(a.dtype, torch.float32)))
    n = a.shape[-1]
    pivots = torch.arange(2, n + 2, dtype=torch.int32, device=a.device).clamp(max=n)
    return (lower.tril(-1) + upper).to(a.dtype), pivots.expand(a.shape[:-1])


# Each takes square matrices and a B with as many rows, and makes one call of the operation.
CALLS = [
    ("linalg_inv_ex", lambda a, b: aten.linalg_inv_ex(a)),
    ("_linalg_solve_ex", lambda a, b: aten._linalg_solve_ex(a, b)),
    ("_linalg_solve_ex", lambda a, b: aten._linalg_solve_ex(a, b[..., 0])),
    ("_linalg_solve_ex", lambda a, b: aten._linalg_solve_ex(a, b[None].mT, left=False)),
    ("linalg_lu_factor_ex", lambda a, b: aten.linalg_lu_factor_ex(a)),
    ("linalg_lu_solve", lambda a, b: aten.linalg_lu_solve(*factors(a), b, adjoint=True)),
    ("linalg_lu_solve", lambda a, b: aten.linalg_lu_solve(*factors(a), b.mT, left=False)),
    ("_linalg_det", lambda a, b: aten._linalg_det(a / 3)),
    ("_linalg_slogdet", lambda a, b: aten._linalg_slogdet(a / 3)),
    ("linalg_cholesky_ex", lambda a, b: aten.linalg_cholesky_ex(positive(a))),
    ("linalg_cholesky_ex", lambda a, b: aten.linalg_cholesky_ex(positive(a), upper=True)),
    (
        "linalg_solve_triangular",
        lambda a, b: aten.linalg_solve_triangular(positive(a), b, upper=True),
    ),
    (
        "linalg_solve_triangular",
        lambda a, b: aten.linalg_solve_triangular(
            positive(a).conj(), b.mT, upper=False, left=False, unitriangular=True
        ),
    ),
    (
        "linalg_solve_triangular",
        lambda a, b: aten.linalg_solve_triangular(positive(a).mH, b, upper=True),
    ),
    ("cholesky_inverse", lambda a, b: aten.cholesky_inverse(positive(a).tril())),
    ("cholesky_solve", lambda a, b: aten.cholesky_solve(b, positive(a).triu(), True)),
]
every_call = pytest.mark.parametrize(("name", "call"), CALLS)


def operands(batch=(2,), n=3, dtype="float64", device="cpu"):
    a = tensor(batch, n, dtype)
    return a.to(device), noise_like(a.new_empty(*batch, n, 2)).to(device)


def strides(x):
    """Those that lead anywhere."""
    return [step for step, size in zip(x.stride(), x.shape, strict=True) if size > 1 and x.numel()]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@contextmanager
def frames_of_cuinv():
    seen = []

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(PACKAGE):
            seen.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        yield seen
    finally:
        sys.setprofile(None)


def assert_same(found, expected, **tolerances):
    torch.testing.assert_close(found, expected, **tolerances)
    assert list(map(strides, as_tuple(found))) == list(map(strides, as_tuple(expected)))


def end_a_patch(monkeypatch, *, among_threads):
    monkeypatch.setattr(registration, "_has_other_threads", lambda: among_threads)
    cuinv.patch_torch().undo()
