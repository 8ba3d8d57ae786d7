"""Checks of every primitive but the plain inverse, against NumPy in double precision."""

from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np

import cuinv
from cuinv.cli.check.subject import Check, NotApplicable, Subject
from cuinv.cli.check.tensors import import_torch
from cuinv.cli.reference import Array, expect, gaussian, in_double, well_conditioned

# Between them: one lane, several and a warp for each matrix on a GPU, and each kind of CPU kernel.
_SAMPLES = (3, "float32"), (17, "complex64"), (4, "float16"), (32, "complex128"), (65, "float64")


def _samples(subject: Subject, primitive: str) -> Iterator[Array]:
    if not subject.has(primitive):
        raise NotApplicable
    for n, dtype in _SAMPLES[: 1 if subject.quick else None]:
        if subject.takes(n, dtype, primitive):
            batch = (well_conditioned(35 if n < 10 else 9, n, in_double(dtype)) / 3).astype(dtype)
            yield batch
            yield batch[0]


def _run(subject: Subject, function: Callable[..., Any], *operands: Array, **options: Any) -> Any:
    found = function(*map(subject.put, operands), **options)
    return tuple(map(subject.get, found)) if isinstance(found, tuple) else subject.get(found)


def _wide(a: Array) -> Array:
    return a.astype(in_double(a.dtype.name))


def _error(name: str, a: Array, found: Array, expected: Array, least: float = 0) -> float:
    """As a fraction of that allowed: a few roundings, or in half precision only the last."""
    case = f"{name} for {a.dtype} of shape {a.shape}"
    expect(found.shape == expected.shape, f"{case} has shape {found.shape}")
    roundings = 0.55 if a.itemsize == 2 and found.itemsize == 2 else 16 + 2 * a.shape[-1]
    allowed = roundings * float(ml_dtypes.finfo(found.dtype).eps) * max(abs(expected).max(), least)
    worst = float(abs(_wide(found) - expected).max() / allowed)
    expect(worst <= 1, f"{case} has {worst:.3g} times the error allowed")
    return worst


def solves(subject: Subject) -> float:
    worst = 0.0
    for a in _samples(subject, "solve"):
        n = a.shape[-1]
        for columns in 1, 600:
            b = np.resize(gaussian(1, 29, a.dtype.name), (1, n, columns))
            x = _run(subject, cuinv.solve, a, b)
            worst = max(worst, _error("solve", a, x, np.linalg.solve(_wide(a), _wide(b))))
        x, info = _run(subject, cuinv.solve_ex, np.zeros_like(a), a)
        expect((info == 1).all() and np.isnan(x).all(), f"n = {n}: a matrix of zeros was solved")
    return worst


def solves_with_determinants(subject: Subject) -> float:
    worst = 0.0
    for a in _samples(subject, "solve"):
        expected = np.linalg.solve(_wide(a), _wide(a.mT)), *np.linalg.slogdet(_wide(a))
        for found, wanted in zip(
            _run(subject, cuinv.solve_slogdet, a, a.mT), expected, strict=True
        ):
            worst = max(worst, _error("solve_slogdet", a, found, wanted, least=1))
    return worst


def safe_inverses(subject: Subject) -> float:
    worst = 0.0
    for a in _samples(subject, "inv"):
        shifted = _wide(a) + np.eye(a.shape[-1]) / 8
        x, ok, rcond = _run(subject, cuinv.safe_inv, a, ridge=1 / 8)
        expect(ok.all(), f"{a.dtype} of shape {a.shape}: a sound matrix was rejected")
        worst = max(
            worst,
            _error("safe_inv", a, x, np.linalg.inv(shifted)),
            _error("its rcond", a, rcond, 1 / np.linalg.cond(shifted, 1).real),
        )
        for value in 0, np.nan:
            x, ok, _ = _run(subject, cuinv.safe_inv, np.full_like(a, value), fill="identity")
            filled = (x == np.eye(a.shape[-1])).all()
            expect(filled and not ok.any(), f"{a.dtype} of shape {a.shape}: all {value} passed")
        if a.itemsize == 2:
            for equilibrate in False, True:
                ok = _run(subject, cuinv.safe_inv, a, ridge=1e9, equilibrate=equilibrate)[1]
                expect(not ok.any(), f"{a.dtype} of shape {a.shape}: an underflow passed")
        # Rows in other units: as far apart as a GPU's first try takes, and then its second.
        reach = np.finfo(a.dtype).maxexp
        for power in reach // 4, reach * 5 // 8:
            units = 2.0 ** (-power * (np.arange(a.shape[-1])[:, None] % 2))
            mixed = (a * units).astype(a.dtype)
            x, ok, rcond = _run(subject, cuinv.safe_inv, mixed, equilibrate=True)
            expect(ok.all(), f"{a.dtype} of shape {a.shape}: rows 2^{power} apart were rejected")
            plain = _wide(mixed) / units
            expected = 1 / np.linalg.cond(_equilibrated(plain), 1).real
            x = (x * units.T).astype(x.dtype)
            worst = max(
                worst,
                _error("equilibrated safe_inv", a, x, np.linalg.inv(plain)),
                _error("its rcond", a, rcond, expected),
            )
    return worst


def _equilibrated(a: Array) -> Array:
    for axis in -1, -2:
        largest = np.maximum(abs(a.real), abs(a.imag)).max(axis, keepdims=True)
        a = a * 2.0 ** (1 - np.frexp(largest)[1])
    return a


def lu_factors(subject: Subject) -> float:
    worst = 0.0
    for a in _samples(subject, "lu_factor"):
        wide = a.astype(np.result_type(a, np.float32))
        shapes = [
            wide,
            *[wide[..., 1:], wide[..., 1:, :]] * (subject.route in ("lapack", "cusolver")),
        ]
        for m in shapes:
            p, lower, upper = _run(subject, cuinv.lu, m)
            worst = max(worst, _error("P L U", m, p @ lower @ upper, _wide(m)))
        lu, pivots = _run(subject, cuinv.lu_factor, a)
        x = _run(
            subject, cuinv.lu_solve, lu, pivots, np.eye(a.shape[-1], dtype=lu.dtype), adjoint=True
        )
        worst = max(worst, _error("lu_solve", a, x, np.linalg.inv(_wide(a)).conj().mT))
        if subject.route != "magma":
            dominant = wide.conj().mT @ wide
            _, lower, upper = _run(subject, cuinv.lu, dominant, pivot=False)
            worst = max(worst, _error("L U", dominant, lower @ upper, _wide(dominant)))
    return worst


def singular_factors(subject: Subject) -> float:
    """Some releases of the vendors' libraries have left NaN, or pivots out of range."""
    worst = 0.0
    for a in _samples(subject, "lu_factor"):
        lacking = a.astype(np.result_type(a, np.float32))
        lacking[..., 1] = 0
        for m in lacking, np.ones_like(lacking):
            _, pivots, info = _run(subject, cuinv.lu_factor_ex, m)
            case, steps = f"{m.dtype} of shape {m.shape}", np.arange(m.shape[-1]) + 1
            expect((info == 2).all(), f"{case} has info {info}")
            expect(((steps <= pivots) & (pivots <= len(steps))).all(), f"{case} has wrong pivots")
            p, lower, upper = _run(subject, cuinv.lu, m)
            worst = max(worst, _error("P L U", m, p @ lower @ upper, _wide(m)))
    return worst


def determinants(subject: Subject) -> float:
    worst = 0.0
    for a in _samples(subject, "det"):
        worst = max(worst, _error("det", a, _run(subject, cuinv.det, a), np.linalg.det(_wide(a))))
        for found, expected in zip(
            _run(subject, cuinv.slogdet, a), np.linalg.slogdet(_wide(a)), strict=True
        ):
            worst = max(worst, _error("slogdet", a, found, expected, least=1))
    extreme = _run(subject, cuinv.det, np.diag(np.array([2.0**90, 2.0**90, 2.0**-100], np.float32)))
    expect(extreme == 2.0**80, f"a product that overflows on the way gave {extreme}")
    return worst


def choleskys(subject: Subject) -> float:
    worst = 0.0
    for root in _samples(subject, "cholesky"):
        a = (_wide(root) @ _wide(root).conj().mT).astype(root.dtype)
        for upper in False, True:
            found = _run(subject, cuinv.cholesky, a, upper=upper)
            worst = max(
                worst, _error("cholesky", a, found, np.linalg.cholesky(_wide(a), upper=upper))
            )
        for value in -1, np.nan:
            a[..., 1, 1] = value
            found, info = _run(subject, cuinv.cholesky_ex, a)
            expect((info == 2).all() and np.isnan(found).all(), f"{value} on the diagonal passed")
    return worst


def triangular_solves(subject: Subject) -> float:
    worst = 0.0
    for b in _samples(subject, "solve_triangular"):
        a = (_wide(b).conj().mT @ _wide(b)).astype(b.dtype)
        for upper, triangle in (False, np.tril(_wide(a))), (True, np.triu(_wide(a))):
            x = _run(subject, cuinv.solve_triangular, a, b, upper=upper, left=False)
            worst = max(worst, _error("solve_triangular", a, x, _wide(b) @ np.linalg.inv(triangle)))
    return worst


def products(subject: Subject) -> float:
    """These choose their own route, so one column is enough."""
    if subject.route != "kernel":
        raise NotApplicable
    worst = 0.0
    for a in _samples(subject._replace(route="cublas" if subject.on_gpu else "lapack"), "matmul"):
        worst = max(
            worst,
            _error("a square", a, _run(subject, cuinv.matrix_power, a, n=2), _wide(a) @ _wide(a)),
        )
    return worst


def cofactors(subject: Subject) -> float:
    if subject.route not in ("kernel", "cusolver", "lapack"):
        raise NotApplicable
    torch, worst = import_torch(subject), 0.0
    for a in _samples(subject, "det"):
        a = a.copy()
        a[..., 0, :] = 0  # which leaves the cofactors of that row as they were, and no others
        whole = _wide(a)
        whole[..., 0, :] = np.linalg.svd(whole)[2][..., -1, :]
        expected = np.zeros_like(whole)
        expected[..., 0, :] = np.linalg.det(whole)[..., None] * np.linalg.inv(whole)[..., 0]
        leaf = torch.from_numpy(a).to(str(subject.device)).requires_grad_()
        cuinv.det(leaf).real.sum().backward()
        worst = max(
            worst, _error("det's gradient", a, leaf.grad.numpy(force=True), expected.conj())
        )
    return worst


def singular_values(subject: Subject) -> float:
    """These call the array library's own SVD and eigh."""
    if subject.route != "kernel" or subject.quick:
        raise NotApplicable
    worst = 0.0
    for n in 4, 40:  # CuPy has other methods above n = 32
        a = well_conditioned(5, n, "complex64")
        hermitian = a @ a.conj().mT
        found = _run(subject, cuinv.pinv, hermitian, hermitian=True)
        worst = max(worst, _error("pinv", a, found, np.linalg.inv(_wide(hermitian))))
        worst = max(
            worst, _error("cond", a, _run(subject, cuinv.cond, a), np.linalg.cond(_wide(a)))
        )
        for m in a[..., 1:], a[0], a * 1e25, a * 1e-25, a * (np.arange(n) != 1):
            expected = np.linalg.pinv(_wide(m), rcond=1e-10)
            worst = max(worst, _error("pinv", m, _run(subject, cuinv.pinv, m), expected))
        zeros = _run(subject, cuinv.pinv, np.zeros_like(a))
        expect(not zeros.any(), f"n = {n}: the pinv of zeros is not zero")
    return worst


CHECKS: dict[str, Check] = {
    "safe inverse": safe_inverses,
    "solve": solves,
    "solve with slogdet": solves_with_determinants,
    "LU, and its solve": lu_factors,
    "LU of singular matrices": singular_factors,
    "determinants": determinants,
    "Cholesky": choleskys,
    "triangular solve": triangular_solves,
    "products": products,
    "cofactors": cofactors,
    "singular values": singular_values,
}
