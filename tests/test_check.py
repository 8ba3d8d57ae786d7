"""python -m cuinv check passes on what is right, and fails on what is not."""

import os
import re
from contextlib import closing
from fractions import Fraction
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import gpusim
from cuinv import dispatch
from cuinv.backends import selection
from cuinv.backends.cpu import simd
from cuinv.cli import check, main
from cuinv.cli.check.subject import Subject
from cuinv.cli.check.workers import Outcome, Workers
from cuinv.testing.measures import newton_step
from cuinv.testing.table import FIRST
from support.matrices import FULL, well_conditioned


def test_it_passes_on_the_cpu(python):
    script = """
        import runpy, sys
        sys.modules["cupy"], sys.argv = None, ["cuinv", "check"]
        runpy.run_module("cuinv", run_name="__main__")
    """
    text = python(script)
    assert re.search(r"Checks on cpu +kernel +lapack", text)
    assert [name for name in FIRST if not re.search(rf"^  {name} .*ok", text, re.M)] == []
    assert re.search(r"long batches +ok [\d.]+ +ok", text)
    assert re.search(r"unavailable: cuda magma\nAll \d+ checks passed, on the CPU alone", text)


@pytest.mark.gpu_torch
def test_it_passes_on_the_gpu(capsys):
    assert main(["check"] if FULL else ["check", "--quick"]) == 0
    text = capsys.readouterr().out
    assert re.search(r"Checks on cuda:0 +kernel +cusolver +cublas", text)
    on_gpu = text.partition("Checks on cuda:0")[2]
    names = [name for name, case in FIRST.items() if case.in_cupy]
    assert [name for name in names if not re.search(rf"^  {name} .*ok", on_gpu, re.M)] == []
    assert re.search(r"torch graph +ok [\d.]+ +ok, refuses +ok [\d.]+", text)


@pytest.fixture
def failures(monkeypatch, capsys):
    """Runs the named checks on one route, and returns the names of those that failed."""

    def run(device, route, *names):
        monkeypatch.setattr(check, "_subjects", lambda quick: [Subject(device, route, quick)])
        monkeypatch.setattr(check, "CHECKS", {name: check.CHECKS[name] for name in names})
        status = main(["check", "--quick"])
        failed = re.findall(rf"^FAILED {device} {route}, (.*?):", capsys.readouterr().out, re.M)
        assert status == bool(failed)
        return failed

    return run


@pytest.mark.gpu_torch
@pytest.mark.parametrize(
    ("route", "file", "right", "wrong", "caught_by"),
    [
        ("kernel", "ops/block_strip.cuh", "steps.pivot_row(j) : j", "j : j", "float64 sizes"),
        ("kernel", "core/numbers.cuh", "return 1 / x;", "return 1.00001f / x;", "float32 sizes"),
        ("kernel", "core/pivoting.cuh", "? k + 1 :", "? k :", "singular items"),
        ("kernel", "ops/lu.cuh", "!= k, -mantissa,", "!= k, mantissa,", "det"),
        ("kernel", "ops/solve.cu", "N + (IsLU && transposed ?", "N + (false ?", "lu_solve"),
        ("kernel", "ops/cofactor.cu", "negate_if(odd)", "negate_if(false)", "cofactors"),
        ("kernel", "ops/solve_backward.cu", "entry = -select", "entry = select", "gradients"),
        (
            "cusolver",
            "vendors/info.cu",
            "!(real_part(pivot(k)) > 0)",
            "real_part(pivot(k)) <= 0",
            "indefinite matrices",
        ),
        (
            "cublas",
            "vendors/staging.cu",
            "NotFinite) invalid[line.item] = 1",
            "NotFinite) invalid[line.item] = 0",
            "not finite",
        ),
    ],
)
def test_a_broken_cuda_kernel_fails_it(failures, monkeypatch, route, file, right, wrong, caught_by):
    from cuinv.backends.cuda import compiler, launcher

    sources = compiler.sources()
    assert right in sources[file]
    monkeypatch.setattr(
        compiler, "sources", lambda: sources | {file: sources[file].replace(right, wrong)}
    )
    monkeypatch.setattr(launcher, "load", launcher.load.__wrapped__)
    assert failures("cuda:0", route, caught_by) == [caught_by]


@pytest.mark.gpu
def test_flushing_to_zero_fails_it(failures, monkeypatch):
    from cuinv.backends.cuda import compiler, launcher

    options = tuple(option.replace("ftz=false", "ftz=true") for option in compiler.OPTIONS)
    monkeypatch.setattr(compiler, "OPTIONS", options)
    monkeypatch.setattr(launcher, "load", launcher.load.__wrapped__)
    assert failures("cuda:0", "kernel", "float32 sizes", "extreme values") == ["extreme values"]


@pytest.mark.simulator
@pytest.mark.gpu_torch
@pytest.mark.parametrize("name", ["cupy side stream", "torch side stream", "cupy graph"])
def test_the_wrong_stream_fails_it(failures, monkeypatch, name):
    from cuinv.backends.cuda import kernels

    def plan(task, plan=kernels.plan):
        launch = plan(task)
        return lambda addresses, context: launch(addresses, context._replace(stream=0))

    with gpusim.configured(deferred=True):
        assert failures("cuda:0", "kernel", name) == []
        monkeypatch.setattr(kernels, "plan", plan)
        dispatch.forget_plans()
        assert failures("cuda:0", "kernel", name) == [name]


def test_a_broken_cpu_kernel_fails_it(failures, monkeypatch):
    def plan(task, plan=simd.plan):
        def launch(addresses, context):
            failed = plan(task)(addresses, context)
            _, result, _ = task.views_at(addresses)
            result.as_numpy()[..., -1, :] *= 1 + 1e-13
            return failed

        return launch

    monkeypatch.setattr(simd, "plan", plan)
    assert failures("cpu", "kernel", "float32 sizes", "float64 sizes") == ["float64 sizes"]


@pytest.mark.gpu
def test_a_gpu_without_cusolver_fails_it(monkeypatch, capsys):
    monkeypatch.setattr(check, "CHECKS", {})
    monkeypatch.setattr(
        selection, "why_missing", lambda _, name: "it is absent" * (name == "cusolver")
    )
    assert main(["check"]) == 1
    assert "FAILED cuda cusolver, loading: it is absent" in capsys.readouterr().out


def test_a_worker_that_fails_or_crashes_is_replaced():
    def process(failure=None):
        return workers.run(partial(eval, f"kind(str(os.getpid()), {failure!r})", names)).cell

    names = {"kind": Outcome, "os": SimpleNamespace(getpid=os.getpid)}
    with closing(Workers(1)) as workers:
        first = process()
        assert process("a fault") == first
        assert (second := process()) != first
        assert workers.run(partial(os._exit, 1)) == ("FAILED", "its process crashed")
        assert process() not in (first, second)


def test_the_reference_is_more_precise_than_float64():
    a = well_conditioned((1,), 6, "float64")
    exact = np.vectorize(Fraction, otypes=[object])
    correction = newton_step(a, inverse := np.linalg.inv(a))
    residual = (exact(inverse[0]) + exact(correction[0])) @ exact(a[0]) - np.eye(6, dtype=int)
    assert abs(residual).max() < 1e-20
