"""Ordinary CuPy code agrees with NumPy."""

import ml_dtypes
import numpy as np
import pytest

cp = pytest.importorskip("cupy")
pytestmark = pytest.mark.simulator

VALUES = np.random.default_rng(0).standard_normal((2, 37, 53))


def check(expression, host, tolerance):
    got = eval(expression, {"xp": cp, "a": cp.asarray(host)}).get()
    want = eval(expression, {"xp": np, "a": host})
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_allclose(got.astype("D"), want.astype("D"), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "expression",
    [
        "a.T.copy()",
        "a + a[::-1]",
        "a.astype('e')",
        "(a * 9).astype('i') // 4",
        "xp.exp(a)",
        "a.sum()",
        "a.sum(axis=0)",
        "abs(a).argmax(axis=1)",
        "xp.isfinite(a).all()",
        "xp.eye(5)",
        "a[xp.asarray([3, 1])]",
        "a[a > 1]",
        "xp.concatenate([a, a[:2]])",
    ],
)
def test_expression(expression):
    check(expression, VALUES[0].astype("f"), 1e-5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.complex128])
@pytest.mark.parametrize("expression", ["a / a[::-1]", "abs(a).max(axis=0)"])
def test_dtype(dtype, expression):
    host = VALUES[0] + 1j * VALUES[1] if dtype is np.complex128 else VALUES[0]
    check(expression, host.astype(dtype), 1e-14)


def test_cupy_flushes_subnormals_but_a_cubin_keeps_them(kernel):
    tiny = cp.asarray([2.0**-140], "f")
    assert (tiny * 2).item() == 0
    kernel("float* x", "*x *= 2;")((1,), (1,), (tiny,))
    assert tiny.item() == 2.0**-139


def test_runtime_call_that_is_not_simulated():
    with pytest.raises(NotImplementedError, match="does not simulate mallocManaged"):
        cp.cuda.malloc_managed(8)


def test_cubin_without_ptx(tmp_path):
    path = tmp_path / "foreign.cubin"
    path.write_bytes(b"\x7fELF" + bytes(60))
    with pytest.raises(NotImplementedError, match="has no PTX"):
        cp.RawModule(path=str(path)).get_function("anything")
