"""Checks of the answers: sizes, dtypes, layouts, failures and extremes."""

from functools import partial

import numpy as np

import cuinv
from cuinv.cli.check.subject import Check, NotApplicable, Subject
from cuinv.cli.reference import expect, gaussian, verify, well_conditioned

# Every dtype that CuPy has meets every design of kernel, and some dtype each edge between designs.
_SIZES = {
    "float32": (3, 1, 8, 9, 32, 33, 128, 129, 700),
    "float64": (33, 4, 24, 65, 128, 256),
    "complex64": (17, 2, 64, 128, 129),
    "complex128": (4, 32, 64, 65, 256),
    "float16": (4, 16, 50, 129),
    "bfloat16": (3, 13, 96, 129),
}


def sizes(dtype: str, subject: Subject) -> float:
    worst = 0.0
    for n in _SIZES[dtype][: 1 if subject.quick else None]:
        if subject.takes(n, dtype):
            a = well_conditioned(67 if n <= 32 else 3, n, dtype)
            for matrices in a, a[0]:
                x = subject.get(cuinv.inv(subject.put(matrices)))
                worst = max(worst, verify(matrices, x))
    return worst


def random_matrices(subject: Subject) -> float:
    batches = (gaussian(2000 // n, n, dtype)[:100] for n, dtype in subject.samples())
    return max(verify(a, subject.inv_ex(a)[0], conditioned=False) for a in batches)


def layouts(subject: Subject) -> float:
    worst = 0.0
    for n, dtype in subject.samples():
        padded = np.zeros((2, 3, n + 1, n + 1), dtype)
        padded[..., 1:, 1:] = well_conditioned(6, n, dtype).reshape(2, 3, n, n)
        corners = subject.put(padded)[..., 1:, 1:]
        dense = corners.copy()
        for a in (
            corners,
            dense.swapaxes(2, 3),
            dense.swapaxes(0, 1),
            dense[::-1, ::2, ::-1],
            dense.reshape(6, n, n)[1:],
            np.broadcast_to(dense[:, :1], dense.shape),
        ):
            worst = max(worst, verify(subject.get(a), subject.get(cuinv.inv(a))))
        before = subject.get(dense).copy()
        cuinv.inv(dense, out=dense)
        worst = max(worst, verify(before, subject.get(dense)))
    return worst


def singular_items(subject: Subject) -> float:
    worst = 0.0
    for n, dtype in subject.samples():
        a, expected = well_conditioned(6, n, dtype), [0, 1, 0, n // 2 + 1, n, 0]
        a[1], a[3, :, n // 2], a[4, 0] = 0, 0, 0
        x, info = subject.inv_ex(a)
        expect(info.tolist() == expected, f"n = {n}: info is {info.tolist()}, not {expected}")
        expect(np.isnan(x[info != 0]).all(), f"n = {n}: a failed result is not all NaN")
        worst = max(worst, verify(a[info == 0], x[info == 0]))
        try:
            cuinv.inv(subject.put(a))
        except cuinv.LinAlgError as error:
            expect(error.indices.tolist() == [[1], [3], [4]], f"n = {n}: {error}")
        else:
            expect(False, f"n = {n}: inv did not raise")
    return worst


def not_finite(subject: Subject) -> float:
    worst = 0.0
    for n, dtype in subject.samples():
        a = well_conditioned(9, n, dtype)
        a[1, 0, 0], a[3, -1, 0], a[5, -1, -1], a[7, 1, -1] = np.nan, np.nan, np.inf, -np.inf
        x, _ = subject.inv_ex(a)
        expect(np.isnan(x[1::2]).all(), f"n = {n}: a NaN or an infinity was hidden")
        worst = max(worst, verify(a[::2], x[::2]))
    return worst


def extremes(subject: Subject) -> str:
    for n, dtype in subject.samples():
        limits = np.finfo(dtype)
        tiny, huge = float(limits.tiny) / 2, 2.0 ** (limits.maxexp - 1)
        a, expected = np.tile(np.eye(n, dtype=dtype), (2, 2, 1, 1))
        a[0, -1, -1], expected[0, -1, -1] = tiny, 1 / tiny
        a[1, :2, :2] = np.array([[1, 1], [-1, 1]]) * huge
        expected[1, :2, :2] = np.array([[0.5, -0.5], [0.5, 0.5]]) / huge
        x, _ = subject.inv_ex(a)
        for item, cause in enumerate(["a subnormal pivot", "an overflow during the elimination"]):
            expect(np.array_equal(x[item], expected[item]), f"n = {n}: wrong after {cause}")
    _, info = subject.inv_ex(np.diag(np.array([1, 1, 1, 2**-17], np.float16)))
    expect(info == 5, f"an inverse too large for float16 has info {info}, not 5")
    return "ok"


def long_batches(subject: Subject) -> float:
    if subject.quick:
        raise NotApplicable
    # The routes that take a matrix at a time have no limit to cross but that of a chunk.
    counts = (65536,) if subject.route in ("lapack", "cusolver") else (65535, 65536, 600_000)
    worst = 0.0
    for count in counts:
        a = well_conditioned(count, 2, "complex64")
        a[-1] = 0
        x, info = subject.inv_ex(a)
        expect(np.flatnonzero(info).tolist() == [count - 1], f"wrong info in a batch of {count}")
        worst = max(worst, verify(a[:-1], x[:-1]))
    return worst


CHECKS: dict[str, Check] = {
    **{f"{dtype} sizes": partial(sizes, dtype) for dtype in _SIZES},
    "random matrices": random_matrices,
    "layouts": layouts,
    "singular items": singular_items,
    "NaN and infinity": not_finite,
    "extreme values": extremes,
    "long batches": long_batches,
}
