"""Checks of every function in the table, and of what the table's sound matrices cannot show."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy import linalg as la

import cuinv
from cuinv.cli.check.subject import Findings, Subject, named
from cuinv.cli.contenders import to_host
from cuinv.testing import references as ref
from cuinv.testing.measures import Array, entry_error, expect, verify, widen
from cuinv.testing.samples import gaussian, well_conditioned
from cuinv.testing.table import CASES, FIRST, Case

# Together these reach each CPU kernel, and each way in which a GPU takes a matrix: in one lane, in
# several lanes, in a warp and in a block.
_SAMPLES = [(3, "float32"), (17, "complex64"), (4, "float16"), (32, "complex128")]
_SAMPLES += [(40, "float32"), (65, "float64")]


def _samples(subject: Subject, case: Case) -> Iterator[tuple[int, list[Array]]]:
    """Yields each size that the route takes, with operands for a batch and then for one matrix."""
    for n, dtype in _SAMPLES[: None if case.batched and not subject.quick else 1]:
        for batch in (35 if n < 10 else 9,), ():
            operands = case.operands(batch, n, dtype, width=n)
            a = operands[case.matrices]
            if subject.route not in case.lacking and subject.takes(a, case.name):
                yield n, operands


def _judge(subject: Subject, case: Case, n: int, *operands: Array) -> float:
    return case.judge(operands, [*map(to_host, case.call(cuinv, map(subject.put, operands)))], n)


def function(name: str, subject: Subject) -> Findings:
    for case in (case for case in CASES if case.name == name):
        yield from (_judge(subject, case, n, *given) for n, given in _samples(subject, case))


def odd_systems(subject: Subject) -> Findings:
    for n, (a, b) in _samples(subject, FIRST["solve"]):
        for columns in 1, 600:
            yield _judge(subject, FIRST["solve"], n, a, gaussian((1, n, columns), a.dtype.name))
        x, info = subject.run("solve_ex", np.zeros_like(a), b)
        expect((info == 1).all() and np.isnan(x).all(), f"n = {n}: a matrix of zeros was solved")


def unsafe_inverses(subject: Subject) -> Findings:
    case = replace(FIRST["safe_inv"], options={"equilibrate": True})
    # The inverse is judged in the first units. But the scales, and so rcond, depend on the units.
    inverse = replace(FIRST["inv"], residuals={})
    condition = replace(case, reference=lambda a, **more: (None, *ref.safe_inv(a, **more)[1:]))
    for n, (a,) in _samples(subject, case):
        for value in 0, np.nan:
            x, ok, _ = subject.run("safe_inv", np.full_like(a, value), fill="identity")
            expect((x == np.eye(n)).all() and not ok.any(), f"n = {n}: all {value} passed")
        for equilibrate in (False, True) if a.itemsize == 2 else ():
            ok = subject.run("safe_inv", a, ridge=1e9, equilibrate=equilibrate)[1]
            expect(not ok.any(), f"n = {n}: an underflow passed")
        # Scale alternate rows. A GPU's first attempt takes the first scale, and its second attempt
        # takes the other.
        for power in np.finfo(a.dtype).maxexp * np.array([2, 5]) // 8:
            units = 2.0 ** (-power * (np.arange(n)[:, None] % 2))
            mixed = (a * units).astype(a.dtype)
            x, ok, rcond = subject.run("safe_inv", mixed, equilibrate=True)
            yield condition.judge([mixed], [x, ok, rcond], n)
            yield inverse.judge([mixed / units], [(x * units.T).astype(x.dtype)], n)


def singular_lu(subject: Subject) -> Findings:
    """Some releases of the vendors' libraries have left NaN, or pivots out of range."""
    for n, (a,) in _samples(subject, FIRST["lu"]):
        a = a.astype(np.result_type(a, np.float32))
        for m in a * (np.arange(n) != 1), np.ones_like(a):
            _, pivots, info = subject.run("lu_factor_ex", m)
            expect((info == 2).all(), f"n = {n}: info is {info}")
            expect(((np.arange(n) < pivots) & (pivots <= n)).all(), f"n = {n}: wrong pivots")
            yield _judge(subject, replace(FIRST["lu"], reference=None), n, m)


def indefinite_matrices(subject: Subject) -> Findings:
    for _, (a,) in _samples(subject, FIRST["cholesky"]):
        for value in -1, np.nan:
            a[..., 1, 1] = value
            found, info = subject.run("cholesky_ex", a)
            expect((info == 2).all() and np.isnan(found).all(), f"{value} on the diagonal passed")
        yield "ok"


def cofactors(subject: Subject) -> Findings:
    for n, (a,) in _samples(subject, replace(FIRST["det"], lacking=("cublas", "magma"))):
        a[..., 0, :] = 0  # only this row's cofactors are now not zero
        whole = widen(a)
        whole[..., 0, :] = la.svd(whole)[2][..., -1, :]
        expected = np.zeros_like(whole)
        expected[..., 0, :] = np.conj(la.det(whole)[..., None] * la.inv(whole)[..., 0])
        cuinv.det(leaf := subject.tensor(a).requires_grad_()).real.sum().backward()
        yield verify("det's gradient", a, entry_error(leaf.grad.numpy(force=True), expected, n))


def gradients(subject: Subject) -> Findings:
    """Compares the gradients that have kernels with torch's on the CPU. `cofactors` checks det."""
    torch = subject.require("torch")
    for case in map(FIRST.__getitem__, ("solve", "cholesky", "slogdet")):
        for n, operands in _samples(subject, case):
            ours = [subject.tensor(a).requires_grad_() for a in operands]
            theirs = [torch.tensor(widen(a), requires_grad=True) for a in operands]
            for module, leaves in (cuinv, ours), (torch.linalg, theirs):
                result = case.call(module, leaves)[-1]
                change = gaussian(result.shape, operands[0].dtype.name, seed=2)
                change = torch.tensor(change if result.is_complex() else change.real)
                result.backward(change.to(result))
            found, expected = (leaves[0].grad.numpy(force=True) for leaves in (ours, theirs))
            if case.hermitian:  # torch's gradient is not Hermitian for complex input
                expected = (expected + expected.conj().mT) / 2
            yield verify(f"{case}'s gradient", operands[0], entry_error(found, expected, n))


def spectral_gradients(subject: Subject) -> Findings:
    """Rebuilds a matrix from its factors, which must pass a gradient on whatever their signs."""
    rebuilders: dict[str, Callable[..., Any]] = {
        "eigh": lambda w, v: v * w[..., None, :] @ v.mH,
        "svd": lambda u, s, vh: u * s[..., None, :] @ vh,
        "qr": lambda q, r: q @ r,
    }
    for name, rebuild in rebuilders.items():
        for n, (a,) in _samples(subject, FIRST[name]):
            if a.itemsize > 2:
                change = ref.hermitian(gaussian(a.shape, a.dtype.name, seed=2)).astype(a.dtype)
                leaf = subject.tensor(a).requires_grad_()
                rebuild(*FIRST[name].call(cuinv, [leaf])).backward(subject.tensor(change))
                error = entry_error(leaf.grad.numpy(force=True), widen(change), n)
                yield verify(f"{name}'s gradient", a, error / n)  # the gaps are about 1 / n


def odd_decompositions(subject: Subject) -> Findings:
    for n in () if subject.quick else (17, 40):  # CuPy has other methods above n = 32
        a = well_conditioned((5,), n, "complex64")
        for case in map(FIRST.__getitem__, ("pinv", "eigh", "svd")):
            if subject.route not in case.lacking:
                for m in a * 1e25, a * 1e-25, a * (np.arange(n) != 1), a * 0:
                    yield _judge(subject, case, n, m)
                found = case.call(cuinv, [subject.put(a * np.nan)])
                expect(all(np.isnan(to_host(x)).all() for x in found), f"NaN passed {case}")


CHECKS = named(
    odd_systems,
    unsafe_inverses,
    singular_lu,
    indefinite_matrices,
    cofactors,
    gradients,
    spectral_gradients,
    odd_decompositions,
)
CHECKS = {name: partial(function, name) for name in FIRST} | CHECKS
