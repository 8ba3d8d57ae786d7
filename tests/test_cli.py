"""python -m cuinv"""

import re

import numpy as np
import pytest

import cuinv
from cuinv.backends import selection
from cuinv.backends.cpu import simd
from cuinv.cli import bench, contenders, main, timing, workloads
from support.matrices import well_conditioned


@pytest.fixture(autouse=True)
def no_repeats(monkeypatch):
    monkeypatch.setattr(bench, "_BUDGET", timing.Budget(0, 1))
    monkeypatch.setattr(contenders, "find_spec", lambda name: name == "torch")


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(selection, "why_missing", lambda kind, _: "no" if kind == "cuda" else None)


@pytest.fixture
def run_bench(tmp_path, capsys):
    def run(a):
        np.save(tmp_path / "a.npy", a)
        assert main(["bench", str(tmp_path / "a.npy")]) == 0
        return dict(re.findall(r"^  (.{12})(.*)", capsys.readouterr().out, re.MULTILINE))

    return lambda a: {name.strip(): text for name, text in run(a).items()}


def test_info_says_why_a_route_is_unavailable(python):
    script = """
        import runpy, sys
        sys.modules["cupy"], sys.argv = None, ["cuinv", "info"]
        runpy.run_module("cuinv", run_name="__main__")
    """
    text = python(script)
    assert re.search(rf"cuinv +{cuinv.__version__}", text)
    assert re.search(rf"numpy +{np.__version__}", text)
    assert re.search(rf"instruction set +{simd.instruction_set}\n +threads +\d", text)
    assert re.search(r"cpu kernel +available", text)
    assert re.search(r"cuda kernel +unavailable: CuPy cannot be imported", text)


@pytest.mark.gpu
def test_info_lists_the_gpus(capsys):
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    assert re.search(r"cuda:0 +.+, (sm|compute)_\d+", text)
    assert re.search(r"cuda kernel +available, n <= \d+ \(\d+ for complex128\): NVRTC", text)
    assert re.search(r"cuda cusolver +available, every n: cuSOLVER \d+\.\d+\.\d+ at /", text)


def test_bench_races_every_installed_peer(python, tmp_path):
    np.save(tmp_path / "a.npy", well_conditioned((100,), 4, "float16"))
    script = """
        import sys
        sys.modules["cupy"] = None
        from cuinv.cli import main
        main(["bench", "a.npy"])
    """
    text = python(script)
    assert "100 x 4 x 4, float16" in text
    for peer in "numpy", "scipy", "torch", "jax":
        assert re.search(rf"{peer} +[\d.]+ ms +[\d.]+ times cuinv's, through float32", text)


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize(
    "a",
    [
        well_conditioned((3, 5), 4, "complex64"),
        np.asfortranarray(well_conditioned((5,), 4)),
        well_conditioned((5,), 4).astype(">f4"),
        np.array([[2, 1], [1, 3]]),
    ],
    ids=["complex", "fortran", "big-endian", "one integer matrix"],
)
def test_bench_on_a_file(run_bench, a):
    rows = run_bench(a)
    assert rows["route"].startswith("CPU kernel")
    assert float(rows["residual"].split()[0]) < 1e-6
    assert "ns a matrix" in rows["cuinv"]
    assert "times cuinv's" in rows["torch"]


@pytest.mark.usefixtures("no_gpu")
def test_bench_reports_bad_matrices(run_bench):
    a = well_conditioned((10,), 3)
    a[4], a[7, 0, 0] = 0, np.nan
    rows = run_bench(a)
    assert rows["failed"] == "1 of 10 matrices, the first at (4,)"
    assert rows["not finite"] == "1 of 10 matrices, the first at (7,)"
    assert float(rows["residual"].split()[0]) < 1e-6
    assert rows["numpy"].startswith("did not run: LinAlgError")


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "route"), [(3, "kernel"), (129, "cublas")])
def test_bench_uses_the_gpu(run_bench, monkeypatch, n, route):
    monkeypatch.setattr(contenders, "installed_peers", lambda on_gpu: {})
    rows = run_bench(well_conditioned((10,), n))
    assert rows["route"].startswith(f"GPU {route}")
    assert float(rows["residual"].split()[0]) < 1e-6


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda file: file.write(b""), "not a usable .npy"),
        (lambda file: file.write(b"1, 2\n3, 4\n5, 6\n"), "not a usable .npy"),
        (lambda file: file.write(b"\x93NUMPY\1\0\x09\0{'a': (1\n"), "not a usable .npy"),
        (lambda file: np.savez(file, np.eye(2)), "it is an archive"),
        (lambda file: file.write(b"\x93NUMPY\1\0\x07\0{[]:1}\n"), "not a usable .npy"),
        (lambda file: np.save(file, np.eye(2, dtype=object)), "Object arrays"),
        (lambda file: np.save(file, np.ones((2, 3))), "must be square"),
        (lambda file: np.save(file, np.full((2, 2), "a")), "got <U1"),
        (lambda file: np.save(file, np.ones((0, 3, 3))), "is empty"),
    ],
)
def test_bench_names_what_is_wrong_with_a_file(tmp_path, capsys, write, cause):
    path = tmp_path / "a.npy"
    assert main(["bench", str(path)]) == 2
    assert f"cannot read {path}" in capsys.readouterr().err
    with path.open("wb") as file:
        write(file)
    assert main(["bench", str(path)]) == 2
    assert cause in capsys.readouterr().err


def test_the_residual_sees_one_wrong_matrix():
    a = np.tile(np.eye(2), (100_000, 1, 1))
    x = a.copy()
    x[-1, 0, 1] = 1
    assert (bench.worst_residual(a, a), bench.worst_residual(a, x)) == (0, 0.5)


def test_the_generated_workloads():
    found = [(a.shape[-4:], a.dtype) for _, a in workloads.generate()]
    assert found[0] == ((1080, 1920, 3, 3), np.float64)
    assert [(shape[1:], dtype) for shape, dtype in found[1:]] == [((8, 8), "c8"), ((4, 4), "f2")]


def test_window_covariances_are_numpys():
    planes = workloads.picture(20, 30, np.random.default_rng(0))
    expected = np.cov(planes[:, 4:7, 9:12].reshape(3, 9), bias=True) + np.eye(3) * 1e-7 / 9
    np.testing.assert_allclose(workloads.covariances(planes)[5, 10], expected, atol=1e-15)


@pytest.mark.parametrize("a", [1e308 * np.array([[1, 0.9], [-0.9, 1]]), np.diag([1e200, 1e-200])])
def test_the_residual_of_extreme_matrices(a):
    x = cuinv.inv(a)
    assert bench.worst_residual(a[None], x[None]) < 1e-14
    if a.min() < 0:
        assert bench.worst_residual(a[None], 2 * x[None]) > 0.1
