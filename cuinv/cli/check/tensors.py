"""Checks of torch's derivatives and transforms, and of the time that a call costs the host."""

import time
import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np

import cuinv
from cuinv.cli.check.subject import Check, NotApplicable, Subject
from cuinv.cli.reference import Array, expect, gaussian, verify, well_conditioned


def import_torch(subject: Subject) -> Any:
    if not find_spec("torch"):
        raise NotApplicable
    import torch

    if subject.on_gpu and not torch.cuda.is_available():
        raise NotApplicable
    return torch


def verify_derivative(name: str, found: Any, x: Array, change: Array) -> float:
    """`found` must be -x change x. Returns its error as a fraction of that allowed."""
    expected = -x @ change @ x
    error = abs(found.numpy(force=True) - expected).max() / abs(expected).max()
    fraction = float(error / (100 * np.finfo(change.dtype).eps))
    expect(fraction < 1, f"the {name} has a relative error of {error:.2g}")
    return fraction


def derivatives(subject: Subject) -> float:
    torch = import_torch(subject)
    a, change = well_conditioned(5, 4, "complex128"), gaussian(5, 4, "complex128")
    given, direction = (torch.from_numpy(m).to(str(subject.device)) for m in (a, change))
    exact = np.linalg.inv(a)
    functions = {"eager": cuinv.inv, "vmap": torch.vmap(cuinv.inv)}
    worst = 0.0
    with warnings.catch_warnings(action="ignore"):  # torch's, about its own internals
        if not subject.quick:
            functions["compiled"] = torch.compile(cuinv.inv, backend="aot_eager", fullgraph=True)
        for name, function in functions.items():
            leaf = given.clone().requires_grad_()
            x = function(leaf)
            x.backward(direction)
            worst = max(worst, verify(a, x.numpy(force=True)))
            verify_derivative(f"{name} gradient", leaf.grad, exact.conj().mT, change)
        _, tangent = torch.func.jvp(cuinv.inv, (given,), (direction,))
    verify_derivative("tangent", tangent, exact, change)
    return worst


def gradients(subject: Subject) -> float:
    """The fused backward kernel at several sizes, and the products that serve above it."""
    if subject.route != "kernel":
        raise NotApplicable
    torch, worst = import_torch(subject), 0.0
    for n, dtype in subject.samples():
        a, change = well_conditioned(35, n, dtype), gaussian(35, n, dtype)
        leaf, direction = (torch.from_numpy(m).to(str(subject.device)) for m in (a, change))
        with warnings.catch_warnings(action="ignore"):
            cuinv.inv(leaf.requires_grad_()).backward(direction)
        exact = np.linalg.inv(a.astype(np.complex128)).conj().mT
        worst = max(worst, verify_derivative(f"gradient at n = {n}", leaf.grad, exact, change))
    return worst


def leaves_no_error(subject: Subject) -> float:
    """At this size MAGMA tries launches that fail, and torch's next kernel would report them."""
    if subject.quick or subject.route != "magma":
        raise NotApplicable
    torch, a = import_torch(subject), well_conditioned(2, 1100, "float64")
    x = cuinv.inv(torch.from_numpy(a).to(str(subject.device)))
    return verify(a, (x + 0).numpy(force=True))


def call_time(subject: Subject) -> str:
    """Not a check, but worth having in a report: the least time of a call for one 3 x 3."""
    a, best = subject.put(well_conditioned(1, 3, "float32")), float("inf")
    for _ in range(30):
        start = time.perf_counter()
        x, _ = cuinv.inv_ex(a)
        best = min(best, time.perf_counter() - start)
    verify(subject.get(a), subject.get(x))
    return f"{best * 1e6:.0f} us"


CHECKS: dict[str, Check] = {
    "torch derivatives": derivatives,
    "torch gradients": gradients,
    "torch after a large matrix": leaves_no_error,
    "host time of a call": call_time,
}
