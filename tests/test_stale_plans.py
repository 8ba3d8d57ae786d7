"""Seeded runs of calls that differ in one respect. A warm call must do what a cold one does."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import cuinv
from cuinv.dispatch import forget_plans
from support.functions import CASES, DIRECT, TAKING_OUT, torchs_module
from support.libraries import NumPy, Torch
from support.matrices import DTYPES
from test_properties import seeded

LAYOUTS = {
    "dense": np.copy,
    "transposed": lambda a: a.T.copy().T,
    "stepped": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "expanded": lambda a: np.broadcast_to(a[:1].copy(), a.shape),
}
OF_OPERANDS = {
    "n": [3, 1, 2, 9],
    "batch": [(5,), (), (1,), (5, 1), (0,), (17,)],
    "dtype": DTYPES,
    "first layout": [*LAYOUTS],
    "other layouts": [*LAYOUTS],
    "factor": [2, 0, np.nan],
}
OF_TENSORS = {
    "tracked": [(), (0,), (0, 1, 2)],
    "mode": [nullcontext, torch.no_grad, torch.inference_mode],
    "autocast": [False, True],
    "view": [torch.detach, torch.conj, torch._neg_view],
}
OF_CUINV = {
    "policy": ["auto", "float32", "error"],
    "backend": [None, "kernel", "lapack"],
    "out": [None, "dense", "transposed"],
}


def draw_calls(data, cases, respects):
    """Each call differs from the one before it in one respect."""
    name = data.draw(st.sampled_from(cases)).name
    respects = respects | {"case": [case for case in cases if case.name == name]}
    choices = {respect: st.sampled_from(values) for respect, values in respects.items()}
    usual = {respect: st.just(values[0]) | choices[respect] for respect, values in respects.items()}
    calls = [data.draw(st.fixed_dictionaries(usual), label="first call")]
    for respect in data.draw(st.permutations([*respects]))[:6]:
        others = [value for value in respects[respect] if value != calls[-1][respect]]
        if others:
            calls.append(calls[-1] | {respect: data.draw(st.sampled_from(others), label=respect)})
    return calls


def make_operands(library, call):
    operands = call["case"].operands(call["batch"], call["n"], call["dtype"])
    for i, a in enumerate(operands):
        a = a if a.dtype == np.int32 else (a * call["factor"]).astype(a.dtype)
        x = library.put(LAYOUTS[call["other layouts" if i else "first layout"]](a))
        if isinstance(library, Torch) and a.dtype != np.int32:
            x = call["view"](x).requires_grad_(i in call["tracked"])
        yield x


def outcome(module, library, call):
    """Returns the call's error, or else the bits of its results and of their gradients."""
    case, operands, more = call["case"], [*make_operands(library, call)], {}
    try:
        if call.get("out") and case in TAKING_OUT:
            with cuinv.precision.policy(half=call["policy"]):
                like = [library.get(x) for x in case.call(module, operands)]
            arrange = LAYOUTS[call["out"]]
            out = tuple(library.put(arrange(np.zeros_like(x))) for x in like)
            more["out"] = out if out[1:] else out[0]
        with (
            cuinv.precision.policy(half=call.get("policy", "auto")),
            cuinv.backend(call["backend"]) if call.get("backend") else nullcontext(),
            call.get("mode", nullcontext)(),
            torch.autocast("cpu", enabled=call.get("autocast", False)),
        ):
            results = [*case.call(module, operands, **more)]
        if tracked := [x for x in results if getattr(x, "requires_grad", False)]:
            sum(x.real.sum() for x in tracked).backward()
            results += [x.grad for x in operands if x.grad is not None]
    except RuntimeError as error:
        return type(error), str(error)
    arrays = [library.get(x.resolve_neg() if torch.is_tensor(x) else x) for x in results]
    return len(tracked), [(x.dtype, x.shape, x.strides, x.tobytes()) for x in arrays]


def assert_warm_calls_are_as_cold_ones(module, library, calls):
    cold = [forget_plans() or outcome(module, library, call) for call in calls]
    for call, expected in zip(calls, cold, strict=True):
        for _ in range(2):  # other values teach the extension this call
            outcome(module, library, call | {"factor": 1})
        assert outcome(module, library, call) == expected


@pytest.mark.parametrize(
    ("library", "more"), [(NumPy(), {}), (Torch("cpu"), OF_TENSORS)], ids=["numpy", "torch"]
)
@seeded
@given(data=st.data())
def test_cuinvs_functions(library, more, data):
    cases = [case for case in CASES if case.batched and not case.is_passed_on]
    calls = draw_calls(data, cases, OF_OPERANDS | OF_CUINV | more)
    assert_warm_calls_are_as_cold_ones(cuinv, library, calls)


@seeded
@given(data=st.data())
def test_torchs_patched_functions(data):
    cases = [case for case in DIRECT if torchs_module(case)]
    calls = draw_calls(data, cases, OF_OPERANDS | OF_TENSORS)
    with cuinv.patch_torch():
        assert_warm_calls_are_as_cold_ones(torchs_module(calls[0]["case"]), Torch("cpu"), calls)
