"""Counts of the compiled kernels, which a change must not worsen. Nothing here is timed."""

import pytest

from asv_benchmarks import kernels
from asv_benchmarks.model import goals, sass
from asv_benchmarks.model.gpus import GPUS
from asv_benchmarks.model.profile import profile, profiles
from cuinv.cli import rehearsal
from cuinv.cli.rehearsal import Job
from cuinv.testing.table import CASES
from support.matrices import FULL

# The larger sizes of several designs.
JOBS = [
    Job("inv", "float64", 26),
    Job("solve", "float64", 32),
    Job("solve", "complex128", 32, sides=4),
    Job("qr", "complex64", 17),
    Job("cholesky", "complex128", 24),
    Job("det", "float32", 32, gradient=True),
]


@pytest.mark.simulator
@pytest.mark.parametrize("job", JOBS, ids=str)
def test_a_kernel_fits_a_t4(job):
    found = profiles(job, GPUS["T4"])
    assert found
    for kernel in found:
        assert kernel.spilled_bytes <= goals.SPILLED_BYTES
        assert kernel.resident_warps >= goals.LEAST_WARPS
        assert kernel.work.doubts == []


@pytest.mark.simulator
def test_the_kernels_of_other_options_fit_a_t4():
    cases = [case for case in CASES if FULL or case.options.get("equilibrate")]
    found = {}
    for case in cases:
        if case.name in rehearsal.FUNCTIONS:
            job = Job(case.name, "float16", 32 - max(case.excess))
            usual = rehearsal.kernels(job._replace(n=32))
            own = rehearsal.kernels(job, case=case)
            found |= {name: (job, case) for name in own if name not in usual}
    assert found
    for name, (job, case) in found.items():
        kernel = profile(job, name, GPUS["T4"], case)
        assert kernel.spilled_bytes <= goals.SPILLED_BYTES, name
        assert kernel.resident_warps >= goals.LEAST_WARPS, name


@pytest.mark.simulator
@pytest.mark.parametrize(("dtype", "n"), [("float32", 3), ("float32", 96), ("complex128", 25)])
def test_an_inverse_is_counted_at_about_its_flops(dtype, n):
    (kernel,) = profiles(Job("inv", dtype, n))
    fmas = kernel.work.instructions["FFMA" if dtype == "float32" else "DFMA"] * 32
    assert 0.5 < fmas / kernel.task.batch / n**3 / (4 if "complex" in dtype else 1) < 2
    assert kernel.spilled_bytes <= goals.SPILLED_BYTES


def listing(*lines):
    """A number stands for the line of the PTX from which the next instructions came."""

    def written(line):
        if isinstance(line, int):
            return f'\t//## File ".nv_debug_ptx_txt", line {line}'
        return line if line.endswith(":") else f"        /*0000*/   {line} ;"

    return "\n".join(map(written, lines))


def test_a_block_runs_as_often_as_most_of_its_lines():
    code = listing(
        *(1, "S2R R0, SR_TID.X", "LDC R1, c[0x0][0x28]", 2, "MOV R2, 0x4"),  # hoisted
        *(".L_x_0:", 2, "FFMA R3, R2, R2, R3", 3, "@P0 BRA `(.L_x_0)"),
        *(4, "EXIT"),
    )
    counts = sass.work(code, "", {1: 2, 2: 20, 3: 20, 4: 2}).instructions
    assert counts == {"S2R": 2, "LDC": 2, "MOV": 2, "FFMA": 20, "BRA": 20, "EXIT": 2}


def test_a_call_of_a_local_label_is_a_branch():
    code = listing(
        *(1, ".L_x_0:", "@P0 CALL.REL.NOINC `(.L_x_1)", "BRA `(.L_x_0)"),
        *(".L_x_1:", 2, "FADD R1, R2, R3", "EXIT"),
    )
    assert sass.work(code, "", {1: 8, 2: 1}).instructions["FADD"] == 1


def test_the_copies_in_an_unrolled_loop_share_its_count():
    fma = "FFMA R3, R2, R2, R3"
    code = listing(
        *(1, "MOV R2, 0x4", ".L_x_0:", 2, *[fma] * 4, 3, "@P0 BRA `(.L_x_0)"),
        *(".L_x_1:", 2, fma, 3, "@P0 BRA `(.L_x_1)", 4, "EXIT"),  # the remainder
    )
    found = sass.work(code, "mov;\nfma.rn.f32;\nbra;\nret;", {1: 1, 2: 200, 3: 200, 4: 1})
    assert (found.instructions["FFMA"], found.doubts) == (200, [])


@pytest.mark.parametrize("visits", [{1: 1, 2: 500}, {1: 500, 2: 1}])
def test_counts_that_disagree_with_the_simulators_are_reported(visits):
    code = listing(1, "MOV R2, 0x4", "MOV R3, 0x4", "MOV R4, 0x4", 2, "STS [R2], R3", "EXIT")
    (doubt,) = sass.work(code, "mov;\nst.shared.f32;", visits).doubts
    assert doubt == f"{visits[2]} of st.shared ran, but the SASS shows {visits[1]}"


def test_the_assemblers_slow_paths_are_left_out():
    code = listing(
        *(1, "@P1 BRA `(.L_x_0)", "MOV R0, R9", "CALL.REL.NOINC `(slowpath)", "BRA `(.L_x_1)"),
        *(".L_x_0:", "MUFU.RCP R0, R9", ".L_x_1:", "BRA.DIV UR4, `(.L_x_2)", "EXIT"),
        *(".L_x_2:", "SHFL.IDX PT, R1, R2, R3, R4", "BRA `(.L_x_1)", "slowpath:", "RET.REL R2"),
    )
    assert sass.work(code, "", {1: 3})[0] == {"BRA": 3, "MUFU.RCP": 3, "BRA.DIV": 3, "EXIT": 3}


@pytest.mark.gpu_torch
def test_a_kernel_is_timed_beside_its_model():
    job = Job("inv", "float32", 2, gradient=True)
    ((name, model),) = kernels._prepare("sm_90", job)
    words = kernels.row(rehearsal.kernels(job, 5)[name], model, large_bytes=4096).split()
    assert words[:4] == ["inv_backward", "float32", "2x2,", "2x2"]
    assert float(words[5]) == pytest.approx(model.time, rel=0.01)
