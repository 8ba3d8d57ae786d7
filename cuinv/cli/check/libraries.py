"""Checks of what cuinv leaves to the array libraries on a GPU: reductions, and JAX's DLPack."""

import os
from importlib.util import find_spec

import numpy as np

import cuinv
from cuinv.cli.check.subject import Check, NotApplicable, Subject
from cuinv.cli.reference import expect, verify, well_conditioned

_JAX_PACKAGES = {"cpu": ["jax"], "cuda": ["jax_cuda12_plugin", "jax_cuda13_plugin"]}


def reductions(subject: Subject) -> str:
    """CuPy gives a reduction to CUB or to its own kernels, by the array's shape and size."""
    if not subject.on_gpu or subject.route not in ("kernel", "cublas"):
        raise NotApplicable
    for count, n in [(1, 3), (5, 3)] if subject.quick else [(1, 3), (5, 40), (70_000, 3)]:
        a = well_conditioned(count + 1, n, "float32")
        expected = np.linalg.cond(a[1:].astype(np.float64), 1)
        a[0, 1, 1] = np.nan
        for given in a, a.mT.copy().mT:
            conditions = subject.get(cuinv.cond(subject.put(given), 1))
            _, ok, rcond = map(subject.get, cuinv.safe_inv(subject.put(given)))
            case = f"for {count + 1} matrices of n = {n}"
            expect(np.isnan([conditions[0], rcond[0]]).all(), f"a NaN was lost, {case}")
            expect(ok.tolist() == [False] + [True] * count, f"ok is wrong, {case}")
            for found in conditions[1:], 1 / rcond[1:]:
                expect(np.allclose(found, expected, rtol=1e-5), f"a norm is wrong, {case}")
        lone = subject.get(cuinv.cond(subject.put(a[0]), 1))
        expect(np.isnan(lone), f"a lone matrix's NaN was lost, at n = {n}")
    return "ok"


def jax_arrays(subject: Subject) -> float:
    if subject.route != "kernel" or not any(map(find_spec, _JAX_PACKAGES[subject.device.kind])):
        raise NotApplicable
    # Otherwise it takes most of the GPU's memory from the others.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    device, worst = jax.devices(subject.device.kind)[subject.device.ordinal], 0.0
    for n, dtype in (3, "float32"), (17, "complex64"), (3, "bfloat16"):
        a = well_conditioned(35, n, dtype)
        x, info = cuinv.inv_ex(-jax.device_put(-a, device))  # JAX may still be computing it
        expect(isinstance(x, jax.Array) and x.device == device, f"{dtype} came back as {type(x)}")
        expect(not info.any(), f"{dtype}: info is {info}")
        worst = max(worst, verify(a, np.asarray(x)))
    return worst


CHECKS: dict[str, Check] = {"CuPy's reductions": reductions, "JAX arrays": jax_arrays}
