"""Records what a release promises: `python tests/released/write.py COMMIT`.

The commit's own source does the writing, without its extension, into a new folder that is named
after its version. test_released.py then holds every later commit to each such folder.
"""

import inspect
import json
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import cuinv
import cuinv.numpy
import cuinv.torch
from cuinv.cli import contenders, main, sweep

HERE = Path(__file__).absolute().parent
A = np.array([[[4.0, 1], [1, 3]], [[1, 2], [2, 7]]])


def public():
    modules = {"": cuinv, "precision.": cuinv.precision, "numpy.": cuinv.numpy}
    named = {prefix + name: getattr(m, name) for prefix, m in modules.items() for name in m.__all__}
    return {name: item for name, item in named.items() if not inspect.ismodule(item)}


def parameters(function):
    """Each one's name, kind, and default if it has one."""
    return [
        " ".join([p.name, p.kind.name, *[repr(p.default)] * (p.default is not p.empty)])
        for p in inspect.signature(function).parameters.values()
    ]


def schemas():
    names = torch._C._dispatch_get_all_op_names()
    ops = [name[7:].partition(".") for name in names if name.startswith("cuinv::")]
    overloads = [getattr(getattr(torch.ops.cuinv, op), kind or "default") for op, _, kind in ops]
    return sorted(str(overload._schema) for overload in overloads)


def results_and_errors():
    """One of each type."""
    factorisations = "cholesky_ex", "lu", "lu_factor", "lu_factor_ex"
    decompositions = "eig", "eigh", "ldl_factor", "ldl_factor_ex", "polar", "qr", "svd"
    for name in "inv_ex", "safe_inv", "slogdet", *factorisations, *decompositions:
        yield f"result of {name}", getattr(cuinv, name)(A)
    with cuinv.backend("lapack"):  # the reason for a missing extension would name local paths
        route = cuinv.explain(A)
    yield "result of explain", route
    for name in "lstsq", "solve_ex", "solve_slogdet":
        yield f"result of {name}", getattr(cuinv, name)(A, A)
    yield "result of inv_ex for a tensor", cuinv.inv_ex(torch.tensor(A))
    mistakes = {
        "a singular array": lambda: cuinv.inv(A * [[[1]], [[0]]]),
        "a singular tensor": lambda: cuinv.inv(torch.tensor(A * [[[1]], [[0]]])),
        "a shape": lambda: cuinv.inv(A[0, 0]),
        "a dtype": lambda: cuinv.inv(torch.eye(2).long()),
        "a backend": lambda: cuinv.backend("cublas")(cuinv.inv)(A),
        "an argument": lambda: cuinv.cond(A, 3),
    }
    for name, mistake in mistakes.items():
        try:
            mistake()
        except RuntimeError as error:
            yield f"error for {name}", error


def contents(item):
    """What a program can see of a result or an error, as JSON."""

    def plain(x):
        if isinstance(x, str):
            return x
        numbers = np.stack([x.real, x.imag]) if "complex" in str(x.dtype) else x
        return [type(x).__name__, str(x.dtype), numbers.tolist()]

    if isinstance(item, tuple):
        return [str(item) if isinstance(item[0], str) else "", *item._fields, *map(plain, item)]
    classes = {name: c for name, c in public().items() if inspect.isclass(c) and "." not in name}
    classes |= {"numpy": np.linalg.LinAlgError, "torch": torch.linalg.LinAlgError}
    classes |= {c.__name__: c for c in (ValueError, TypeError, RuntimeError)}
    details = [item.indices, item.info] if isinstance(item, cuinv.LinAlgError) else []
    return [
        str(item),
        *[n for n, c in classes.items() if isinstance(item, c)],
        *map(plain, details),
    ]


class Model(torch.nn.Module):
    """Holds each op that a forward pass can, with options that change its answer."""

    def forward(self, a):
        b = a + a.tril()
        lu, pivots = cuinv.lu_factor(b)
        return (
            cuinv.inv(b),
            cuinv.inv_ex(b).inverse,
            *cuinv.safe_inv(b, ridge=0.5)[::2],
            cuinv.safe_inv(b, rcond=0.9, fill="identity").inverse,
            cuinv.solve(b, a, left=False),
            *cuinv.solve_slogdet(b, a),
            cuinv.lu_solve(lu, pivots, a, adjoint=True),
            *cuinv.lu(a),
            cuinv.lu_factor(a, pivot=False).LU,
            cuinv.cholesky(a, upper=True),
            cuinv.solve_triangular(b, a, upper=True, unitriangular=True),
            cuinv.det(b),
            cuinv.slogdet(b).logabsdet,
            cuinv.matrix_power(b, 2),
            cuinv.pinv(b, hermitian=True, rtol=0.5),
            cuinv.cond(b),
            cuinv.cond(b, 1),
            cuinv.safe_inv(b, equilibrate=True).inverse,
            cuinv.spd_inv(a),
            cuinv.cholesky_solve(a, b, upper=True),
            cuinv.cholesky_inverse(b),
            *cuinv.eigh(b, "U"),
            cuinv.eigvalsh(b),
            cuinv.eigvals(b).real,
            *cuinv.svd(b[..., :1], full_matrices=False),
            *cuinv.qr(b[..., :1], "complete"),
            *cuinv.polar(b),
            cuinv.nearest_rotation(b.flip(-1)),
            cuinv.householder_product(b, a[..., 0] / 4),
            cuinv.lstsq(b, a, rcond=0.5, driver="gelsd").solution,
            cuinv.matrix_rank(b, rtol=0.5).double(),
            cuinv.ldl_solve(*cuinv.ldl_factor(a), b),
            cuinv.matrix_exp(b / 8),
            cuinv.matrix_exph(a / 8),
            cuinv.matrix_logh(a),
            cuinv.matrix_sqrth(a),
            cuinv.matrix_powerh(a, -0.5),
        )


def bench_fields(folder):
    """The version of `bench --json`, and each field with the type of its value."""
    small = {"SIZES": (3,), "DTYPES": ("float64",), "LARGE_BYTES": {"cpu": 144, "cuda": 144}}
    path = Path(folder, "sweep.json")
    with mock.patch.multiple(sweep, **small), mock.patch.object(contenders, "find_spec", {}.get):
        assert main(["bench", "--full", "--json", str(path)]) == 0
    report = json.loads(path.read_text())
    cell = report["cells"][0]
    parts = {"report": report, "machine": report["machine"], "cell": cell, "copy": cell["copy"]}
    parts |= {kind: next(iter(cell[kind].values())) for kind in ("routes", "peers")}
    fields = [f"{p}.{key}: {type(v).__name__}" for p in parts for key, v in parts[p].items()]
    return [f"version {report['version']}", *fields]


def write(scratch):
    def pickled(item):
        return pickle.dumps(item).decode("latin-1")

    program = torch.export.export(Model(), (torch.tensor(A),))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # which holds this machine's paths
    functions = {name: f for name, f in public().items() if not inspect.isclass(f)}
    records = {
        "signatures": {name: parameters(f) for name, f in functions.items()},
        "names": {name: pickled(item) for name, item in public().items()},
        "objects": {name: [pickled(x), contents(x)] for name, x in results_and_errors()},
        "schemas": schemas(),
        "answers": [x.tolist() for x in Model()(torch.tensor(A))],
        "bench": bench_fields(scratch),
    }
    (folder := HERE / cuinv.__version__).mkdir()
    torch.export.save(program, folder / "program.pt2")
    for name, record in records.items():  # an entry to a line
        is_dict = isinstance(record, dict)
        lines = [json.dumps({e: record[e]} if is_dict else [e])[1:-1] for e in record]
        opening, closing = "{}" if is_dict else "[]"
        (folder / f"{name}.json").write_text("\n".join([opening, ",\n".join(lines), closing, ""]))


def write_by(commit):
    with tempfile.TemporaryDirectory() as source:
        archive = subprocess.check_output(["git", "archive", commit], cwd=HERE.parent.parent)
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
        # With -S, no editable install can put today's source in the commit's place.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([source, *sys.path])}
        subprocess.run(
            [sys.executable, "-S", __file__, "--in", source], env=environment, check=True
        )


if __name__ == "__main__":
    if sys.argv[1] == "--in":
        assert Path(cuinv.__file__).is_relative_to(sys.argv[2])
        warnings.filterwarnings("ignore", "cuinv is using LAPACK")
        write(sys.argv[2])
    else:
        write_by(sys.argv[1])
