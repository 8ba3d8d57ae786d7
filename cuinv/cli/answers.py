"""Describes how good cuinv's answer is for matrices that may be singular or ill conditioned."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import cuinv
from cuinv.arrays import as_tuple
from cuinv.bridges.numpy import NUMPY
from cuinv.cli import contenders
from cuinv.linalg.conditioning import default_rtol
from cuinv.testing import measures
from cuinv.testing.measures import Array
from cuinv.testing.table import FIRST

_COMPARED_ELEMENTS = 1 << 16

Rows = Iterator[tuple[str, str]]  # each has a label and its text


def describe(op: str, operands: Sequence[Array], on_gpu: bool) -> Rows:
    matrices = operands[FIRST[op].matrices]
    found = contenders.find(cuinv, op)(*[contenders.to_device(a, on_gpu) for a in operands])
    batch, names = matrices.shape[:-2], getattr(found, "_fields", ["result"])
    results = dict(zip(names, map(contenders.to_host, as_tuple(found)), strict=True))
    failed = results.pop("info", np.zeros(batch)) != 0
    finite = np.ones(batch, bool)
    for x in results.values():
        if x.size:
            finite &= np.isfinite(x).reshape(*batch, -1).all(-1)

    for label, which in ("failed", failed), ("not finite", ~finite & ~failed):
        if which.any():
            where = f", the first at {tuple(np.argwhere(which)[0].tolist())}" if which.ndim else ""
            yield label, f"{which.sum():,} of {which.size:,} matrices{where}"
    if not (sound := finite & ~failed).any():
        return
    epsilon = f"epsilon is {measures.epsilon(matrices.dtype):.1e}"
    if op == "inv":
        residual = worst_residual(matrices[sound], results["inverse"][sound])
        yield "residual", f"{residual:.1e} at worst, as |XA - I| / (|A| |X|); {epsilon}"
    else:
        count = max(1, _COMPARED_ELEMENTS // (matrices.size // sound.size))
        sample = {name: x[sound][:count] if x.size else x for name, x in results.items()}
        if text := _differences(op, [a[sound][:count] for a in operands], sample):
            yield "difference", f"{text}; {epsilon}"


def _differences(op: str, operands: Sequence[Array], results: dict[str, Array]) -> str:
    """Describes each result's error against NumPy in double precision.

    The error of a matrix is divided by the largest entry of NumPy's result for it.
    """
    count, parts = len(operands[0]), []
    with np.errstate(all="ignore"):
        try:
            references = _references(op, operands)
        except np.linalg.LinAlgError:
            return ""
        for (name, x), expected in zip(results.items(), references, strict=False):
            if expected is not None and x.size:
                error = abs(measures.widen(x) - expected).reshape(count, -1).max(1)
                size = abs(expected).reshape(count, -1).max(1)
                parts.append(f"{name} {np.where(error == 0, 0, error / size).max():.1e}")
    method = f" at worst in {count:,} matrices, relative to NumPy's in double precision"
    return ", ".join(parts) + method if parts else ""


def _references(op: str, operands: Sequence[Array]) -> tuple[Any, ...]:
    """A reference that finds a rank gets cuinv's cutoff, which depends on the operands' dtype."""
    case, a = FIRST[op], operands[FIRST[op].matrices]
    if case.reference and "rtol" in inspect.signature(case.reference).parameters:
        return case.expected(operands, rtol=default_rtol(a, NUMPY.dtype(a)))
    return case.expected(operands)


def worst_residual(a: Array, x: Array) -> float:
    """Returns the largest |XA - I| / (|A| |X|), in 1-norms and double precision."""

    def norms(matrices: Array) -> Any:
        return np.einsum("bij->jb", abs(matrices), order="C").max(axis=0)

    n, wide = a.shape[-1], measures.widest(a.dtype)
    worst, step = 0.0, max(1, (1 << 18) // n**2)
    for start in range(0, len(a), step):
        left, right = x[start : start + step].astype(wide), a[start : start + step].astype(wide)
        scale = np.ldexp(1.0, np.frexp(abs(right / 2).max(axis=(1, 2), keepdims=True))[1] - 1)
        with np.errstate(over="ignore"):  # the condition number then overflows too
            ratios = norms(left @ right - np.eye(n)) / (norms(left * scale) * norms(right / scale))
        worst = np.maximum(worst, ratios.max())
    return float(worst)
