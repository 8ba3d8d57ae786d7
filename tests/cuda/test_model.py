"""Counts of the compiled kernels, which a change must not worsen. Nothing here is timed."""

import pytest

from asv_benchmarks.model import goals, h100, profile, sass
from cuinv import dtypes

# For each design, the sizes that come closest to their goals.
CASES = [
    ("float32", 3),
    ("float32", 16),
    ("float32", 25),
    ("float32", 96),
    ("float64", 26),
    ("complex128", 21),
    ("complex128", 25),
]


@pytest.mark.simulator
@pytest.mark.parametrize(("name", "n"), CASES)
def test_the_modelled_time_meets_its_goal(name, n):
    dtype = dtypes.FLOATING[name]
    kernel = profile.profile(dtype, n)
    assert 1 <= h100.estimate(kernel).ratio <= goals.ratio(dtype, n)
    assert kernel.spilled_bytes <= goals.SPILLED_BYTES
    fmas = kernel.instructions["DFMA" if dtype.real == "float64" else "FFMA"] * 32
    assert 0.5 < fmas / n**3 / (4 if dtype.is_complex else 1) < 2


@pytest.mark.simulator
@pytest.mark.parametrize(("name", "n"), [("float32", 2), ("complex64", 17), ("float32", 33)])
def test_the_safe_inverse_is_modelled_to_cost_under_half_as_much_again(name, n):
    plain, safe = (profile.profile(dtypes.FLOATING[name], n, op) for op in ("inv", "safe_inv"))
    assert 1 < h100.estimate(safe).ratio / h100.estimate(plain).ratio < 1.5
    assert safe.spilled_bytes <= goals.SPILLED_BYTES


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
    counts, _ = sass.executions(code, {1: 2, 2: 20, 3: 20, 4: 2})
    assert counts == {"S2R": 2, "LDC": 2, "MOV": 2, "FFMA": 20, "BRA": 20, "EXIT": 2}


def test_the_assemblers_slow_paths_are_left_out():
    code = listing(
        *(1, "@P1 BRA `(.L_x_0)", "MOV R0, R9", "CALL.REL.NOINC `(slowpath)", "BRA `(.L_x_1)"),
        *(".L_x_0:", "MUFU.RCP R0, R9", ".L_x_1:", "BRA.DIV UR4, `(.L_x_2)", "EXIT"),
        *(".L_x_2:", "SHFL.IDX PT, R1, R2, R3, R4", "BRA `(.L_x_1)", "slowpath:", "RET.REL R2"),
    )
    assert sass.executions(code, {1: 3})[0] == {"BRA": 3, "MUFU.RCP": 3, "BRA.DIV": 3, "EXIT": 3}
