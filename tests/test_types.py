"""The type hints are true. mypy checks one program, which calls every function on every library."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cuinv
from cuinv.backends import routes
from cuinv.testing.table import CASES, FIRST

ROOT = Path(__file__).parent.parent

# Each variable that stands for operands, with its type and that of their results.
KINDS = {
    "floats": ("np.ndarray[tuple[int, int], np.dtype[np.float32]]", "NDArray[Any]"),
    "integers": ("NDArray[np.int64]", "NDArray[Any]"),
    "lists": ("list[list[float]]", "NDArray[Any]"),
    "sequences": ("Sequence[Sequence[complex]]", "NDArray[Any]"),
    "frame": ("Frame", "NDArray[Any]"),
    "tensor": ("torch.Tensor", "torch.Tensor"),
    "parameter": ("torch.nn.Parameter", "torch.Tensor"),
    "of_jax": ("jax.Array", "jax.Array"),
    "of_dask": ("dask.array.Array", "Any"),
    "of_cupy": ("cupy.ndarray", "Any"),
}

START = """
from collections.abc import Sequence
from math import inf
from typing import Any, assert_type

import cupy  # type: ignore
import dask.array, jax, numpy as np, torch
from numpy.typing import NDArray

import cuinv

class Column: ...

class Frame:
    def __array__(self) -> NDArray[np.int8]: return np.eye(2, dtype=np.int8)
    def __getattr__(self, name: str) -> Column: return Column()
"""

BY_HAND = """
assert_type(cuinv.inv(cuinv.inv([[1, 2.5], [3, 4]])), NDArray[Any])
assert_type(cuinv.solve(floats, [1, 2]), NDArray[Any])
assert_type(cuinv.solve(cuinv.inv(parameter), parameter), torch.Tensor)
assert_type(cuinv.lu_solve(*cuinv.lu_factor(tensor), tensor), torch.Tensor)
assert_type(cuinv.inv_ex(floats, out=(floats, integers)).info, NDArray[Any])
assert_type(cuinv.pinv(parameter, atol=tensor, rtol=np.float32(0)), torch.Tensor)
narrower: NDArray[np.float32] = cuinv.inv(floats)
cuinv.solve(of_dask, floats)
cuinv.eigh(floats, "u")
cuinv.svd(floats, driver="gesvdj")
cuinv.lstsq(floats, floats, driver="GELS")

@cuinv.backend("kernel")
@cuinv.precision.policy(half="float32")
@cuinv.precision.float_function
def decorated(n: int) -> str: return str(n)
assert_type(decorated(1), str)
decorated("1")  # type: ignore[arg-type]

wrong: torch.Tensor = cuinv.inv(lists)  # type: ignore[assignment]
mixed: torch.Tensor = cuinv.solve(tensor, floats)  # type: ignore[assignment]
cuinv.inv(floats, out=lists)  # type: ignore[arg-type]
cuinv.backend("kernal")  # type: ignore[arg-type]
cuinv.precision.policy(half="float64")  # type: ignore[arg-type]
cuinv.eigh(floats, "upper")  # type: ignore[arg-type]
cuinv.eigvalsh(floats, "upper")  # type: ignore[arg-type]
cuinv.svd(floats, driver="gels")  # type: ignore[arg-type]
cuinv.svdvals(floats, driver="gels")  # type: ignore[arg-type]
cuinv.lstsq(floats, floats, driver="gesvd")  # type: ignore[arg-type]
cuinv.qr(floats, "full")  # type: ignore[arg-type]
cuinv.cond(floats, "frob")  # type: ignore[arg-type]
"""


def call(case, operands):
    options = (f"{key}={value!r}" for key, value in case.options.items())
    if case.listed:
        count = len(case.operands((), 4, "float64"))
        operands = [f"[{', '.join(operands[:count])}]", *operands[count:]]
    return f"cuinv.{case.name}({', '.join([*operands, *options])})"


def lines_for(case):
    """What the function really returns decides which fields are checked."""
    function, operands = getattr(cuinv, case.name), case.operands((), 4, "float64")
    result, count = case.bound(function)(*operands), len(operands)
    fields = [f".{field}" for field in getattr(result, "_fields", ())] or [""]
    assert all(type(x) is np.ndarray for x in case.call(cuinv, operands))
    for name, (_, expected) in KINDS.items():
        for field in fields:
            yield f"assert_type({call(case, [name] * count)}{field}, {expected})"
    for position in range(count):
        for wrong in "'hello'", "None", "{0: 1.0}":
            given = [wrong if i == position else "floats" for i in range(count)]
            code = "list-item" if case.listed else "arg-type"
            yield f"{call(case, given)}  # type: ignore[{code}]"
    if "out" in inspect.signature(function).parameters:
        out = f"out=({', '.join(['tensor'] * len(fields))})"
        yield f"assert_type({call(case, ['tensor'] * count + [out])}{fields[0]}, torch.Tensor)"


def program():
    yield from START.splitlines()
    yield from (f"{name}: {kind}" for name, (kind, _) in KINDS.items())
    yield from BY_HAND.splitlines()
    for names in *routes.BACKENDS.values(), [routes.LIBRARY]:
        yield from (f"cuinv.backend({name!r})" for name in names)
    for case in FIRST.values():
        yield from lines_for(case)
    for case in CASES:
        yield call(case, ["floats"] * len(case.operands((), 4, "float64")))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="its hints are looser")
def test_a_users_program_has_the_right_types_and_errors(tmp_path):
    pytest.importorskip("mypy")
    lines, path = list(program()), tmp_path / "program.py"
    path.write_text("\n".join(lines))
    # A user does not have the project's settings, which would hide the types of JAX and Dask.
    options = (
        "--config-file=",
        "--strict",
        "--follow-imports=silent",
        "--cache-dir=.mypy_cache/user",
    )
    command = [sys.executable, "-m", "mypy", *options, path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    report = re.sub(r"(?m)^\S*program\.py:(\d+)", lambda m: lines[int(m[1]) - 1], done.stdout)
    assert done.returncode == 0, report + done.stderr
