"""An operation is declared once, and everything else follows from that."""

import ast
import io
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
import torch

import cuinv
from cuinv.linalg.call import Call
from cuinv.linalg.public import FUNCTIONS, MATRICES, public
from cuinv.ops.declaration import INFO, OPS, Op, Output, real_by_policy
from cuinv.ops.failures import Failure
from cuinv.ops.methods import library as library_method

PACKAGE = Path(cuinv.__file__).parent
SHARED = [
    *PACKAGE.glob("[!_]*.py"),
    *PACKAGE.glob("bridges/**/*.py"),
    *PACKAGE.glob("backends/*.py"),
    *PACKAGE.glob("backends/c*/*.py"),
    PACKAGE / "backends/cpu/lapack/__init__.py",
    *[PACKAGE / f"linalg/{name}.py" for name in ("call", "chunks", "explanation", "public")],
    *[PACKAGE / f"ops/{name}.py" for name in ("declaration", "methods")],
]


@pytest.mark.parametrize("path", SHARED, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_no_shared_module_names_an_operation(path):
    names = {*OPS, *map(str.upper, OPS)}
    if path.name == "explanation.py":
        names.remove("inv")  # the default of a public argument
    nodes = list(ast.walk(ast.parse(path.read_text())))
    fields = [
        getattr(node, field, None) for node in nodes for field in ("value", "id", "name", "attr")
    ]
    assert not names.intersection(field for field in fields if isinstance(field, str))


@pytest.fixture
def diagonal():
    """A new operation on matrices of any shape, which fails where the diagonal has a zero."""

    def by_library(m, request, a):
        values = abs(m.xp.einsum("...ii->...i", a[..., : min(a.shape[-2:]), : min(a.shape[-2:])]))
        return values, m.xp.asarray(m.xp.sum(values == 0, axis=-1), dtype=m.xp.int32)

    routes = [library_method("indexing", by_library)]
    op = Op(
        "diagonal_sizes",
        {"A": "mn"},
        [Output("sizes", "k", real_by_policy), INFO],
        failure=Failure(lambda failed: f"has {failed.code} zeros", "nothing"),
        routes={"cpu": routes, "cuda": routes},
        derivative=None,
    )

    @public(op, A=MATRICES)
    def diagonal_sizes(A, *, out=None):
        return Call("diagonal_sizes", A=A).only(op, out, check=True)

    yield diagonal_sizes
    del OPS["diagonal_sizes"], FUNCTIONS["diagonal_sizes"]


def test_a_declaration_is_enough(library, diagonal):
    a = np.arange(48, dtype=np.complex64).reshape(2, 8, 3)
    assert cuinv.explain(library.put(a), "diagonal_sizes") == ("library", "indexing")
    with pytest.raises(
        library.error, match=r"^cuinv.diagonal_sizes: 1 of 2 .* index 0, has 1 zeros\.$"
    ):
        diagonal(library.put(a))
    expected, out = np.float32([[1, 5, 9], [25, 29, 33]]), library.put(np.zeros((2, 3), np.float32))
    np.testing.assert_array_equal(
        library.get(diagonal(library.put(a + 1), out=out)), expected, strict=True
    )
    repeated = library.put(np.broadcast_to(a[1] + 1, (4, 8, 3)))
    np.testing.assert_array_equal(library.get(diagonal(repeated)), expected[[1] * 4], strict=True)
    assert diagonal(library.put(a[:, :0])).shape == (2, 0)


def error_of(*args):
    with pytest.raises(RuntimeError) as caught:
        cuinv.safe_inv(*args, rcond=-1) if np.ndim(args[0]) == 2 else cuinv.inv(*args)
    return caught.value


def test_pickles_name_only_the_public_modules():
    a = np.eye(2)
    results = [f(a) for f in (cuinv.inv_ex, cuinv.safe_inv, cuinv.slogdet, cuinv.cholesky_ex)]
    results += [f(a) for f in (cuinv.lu, cuinv.lu_factor, cuinv.lu_factor_ex, cuinv.explain)]
    results += [cuinv.solve_ex(a, a), cuinv.solve_slogdet(a, a)]
    errors = [*map(error_of, [np.zeros((1, 2, 2)), torch.zeros(1, 2, 2), a, a[0]])]
    names = [getattr(m, name) for m in (cuinv, cuinv.precision) for name in m.__all__]
    for item in [*results, *errors, *filter(callable, names)]:
        stored = pickle.dumps(item, protocol=2)
        globals_ = [
            text
            for code, text, _ in pickletools.genops(io.BytesIO(stored))
            if code.name == "GLOBAL"
        ]
        modules = {text.split()[0] for text in globals_ if text.startswith("cuinv")}
        assert modules in ({"cuinv"}, {"cuinv.precision"})
        loaded = pickle.loads(stored)
        assert (type(loaded), repr(loaded)) == (type(item), repr(item))
