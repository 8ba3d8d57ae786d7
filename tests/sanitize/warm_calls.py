"""Works the native call path and the native patch, while their plans come and go."""

import itertools
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import torch

import cuinv
from cuinv import numpy as la
from cuinv.dispatch import forget_plans
from support.functions import CASES, DIRECT, TAKING_OUT, torchs_module

WARM = 4  # calls, of which the last two are native


def warm(call):
    return [call() for _ in range(WARM)][-1]


def call_and_pull_back(module, case, tensors):
    results = case.call(module, tensors)
    if tracked := [x.abs().sum() for x in results if x.requires_grad]:
        sum(tracked).backward()


def work_tensors(module, case, arrays):
    tensors = [torch.tensor(a) for a in arrays]
    warm(partial(case.call, module, tensors))
    if case.differentiable and case.options.get("mode") != "r":
        leaves = [x.clone().requires_grad_(x.dtype != torch.int32) for x in tensors]
        warm(partial(call_and_pull_back, module, case, leaves))
    # A failure leaves the native path halfway. Torch's least squares would print an error for NaN.
    for value in [0] if case.name == "lstsq" else [0, np.nan]:
        tensors[case.matrices].fill_(value)
        with suppress(RuntimeError):
            case.call(module, tensors)


def shortcuts():
    sizes = itertools.cycle([((), 3), ((5,), 2), ((2, 9), 9), ((0,), 3), ((40,), 17)])
    for case, dtype in itertools.product(CASES, ["float16", "float32", "complex128"]):
        if case.is_passed_on or not case.batched:
            continue
        arrays = case.operands(*next(sizes), dtype)
        for operands in arrays, [torch.tensor(a) for a in arrays]:
            out = warm(partial(case.call, cuinv, operands))
            if case in TAKING_OUT:
                warm(partial(case.call, cuinv, operands, out=out if out[1:] else out[0]))
        work_tensors(cuinv, case, arrays)
    for function, a in itertools.product(
        [la.inv, la.det, la.eigh, la.norm], [np.eye(3), np.eye(9, dtype=complex), [np.eye(2)]]
    ):
        warm(partial(function, a))


def patched_calls():
    cases = [c for c in DIRECT if torchs_module(c) and c.options.get("pivot", True)]
    sizes = [((), 3, "float32"), ((2, 9), 9, "complex128"), ((5,), 2, "float16")]
    sizes += [((0,), 3, "float64"), ((), 40, "float64")]
    with cuinv.patch_torch() as patch:
        for case, size in itertools.product(cases, sizes):
            is_half = size[2] == "float16"  # which a few of torch's functions still refuse
            with suppress(*[RuntimeError] * is_half), torch.autocast("cpu", enabled=is_half):
                work_tensors(torchs_module(case), case, case.operands(*size))
    assert patch.calls.total() > 1000


def strange_calls():
    """These overflow the keys, and then the tables."""
    with cuinv.patch_torch():
        many_axes = torch.eye(2).expand(*[1] * 62, 2, 2)
        for function in cuinv.solve, torch.linalg.solve:
            warm(partial(function, many_axes, many_axes))
        a = torch.ones(4200, 1, 1)
        for count in range(len(a)):
            cuinv.det(a[:count]), torch.det(a[:count])


def beside_threads(disturb):
    """Other threads make warm calls, brief and long, while this one calls `disturb`."""
    done, rounds = threading.Event(), threading.Semaphore(0)

    def work(count):
        a = torch.eye(3).repeat(count, 1, 1)
        leaf, out = a.clone().requires_grad_(), np.empty(a.shape, np.float32)
        while not done.is_set():
            cuinv.inv(a.numpy(), out=out), cuinv.svd(a), cuinv.cholesky_solve(a, a)
            torch.linalg.solve(a, a), torch.linalg.eigh(a, "U"), torch.linalg.lstsq(a, a, 0.1)
            (cuinv.inv(leaf).det() + leaf.logdet()).sum().backward()
            rounds.release()

    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(work, count) for count in (2, 2, 300)]
        try:
            for _ in range(40):
                disturb()
                for _ in range(WARM * len(jobs)):
                    rounds.acquire(timeout=0.2)
        finally:
            done.set()
    for job in jobs:
        job.result()


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # a sanitizer cannot see how OpenMP's threads wait for each other
    sys.setswitchinterval(1e-4)
    shortcuts()
    patched_calls()
    strange_calls()
    with cuinv.patch_torch():
        beside_threads(forget_plans)
    patches = []
    beside_threads(lambda: patches.pop().undo() if patches else patches.append(cuinv.patch_torch()))
