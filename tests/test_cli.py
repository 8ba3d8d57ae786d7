"""python -m cuinv"""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import cuinv
from cuinv.backends import selection
from cuinv.backends.cpu import simd
from cuinv.cli import answers, bench, contenders, main, timing, workloads
from cuinv.testing.table import FIRST
from support.libraries import BATCHED_PEERS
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
    def run(a, *options):
        if not isinstance(a, Path):
            np.save(tmp_path / "a.npy", a)
        assert main(["bench", str(a if isinstance(a, Path) else tmp_path / "a.npy"), *options]) == 0
        return dict(re.findall(r"^  (.{12})(.*)", capsys.readouterr().out, re.MULTILINE))

    return lambda *words: {name.strip(): text for name, text in run(*words).items()}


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
    for peer in *BATCHED_PEERS, "torch", "jax":
        assert re.search(rf"{peer} +[\d.]+ [mu]s +[\d.]+ times cuinv's, through float32", text)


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
        (lambda file: np.savez(file, a=1, b=2), "several arrays. Give --key one of these: a, b"),
        (lambda file: np.savez(file, np.eye(2, dtype=object)), "Object arrays"),
        (lambda file: file.write(b"PK\3\4 cut short"), "not a usable .npy or .npz"),
        (lambda file: torch.save(torch.eye(2), file), "its name must end in .pt"),
        (lambda file: file.write(b"\x93NUMPY\1\0\x07\0{[]:1}\n"), "not a usable .npy"),
        (lambda file: np.save(file, np.eye(2, dtype=object)), "Object arrays"),
        (lambda file: np.save(file, np.eye(2, dtype="bfloat16")), "NumPy forgets bfloat16"),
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


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize("op", workloads.FOR_FILES)
def test_bench_takes_any_function_of_matrices(run_bench, monkeypatch, op):
    monkeypatch.setattr(contenders, "installed_peers", lambda on_gpu: {})
    case = FIRST[op]
    rows = run_bench(case.operands((2, 3), 3, "float32")[case.matrices], "--op", op)
    assert rows["function"].startswith(op)
    assert "ns a matrix" in rows["cuinv"]
    if op not in ("eig", "eigvals"):  # whose order is not unique
        errors = re.findall(r"\d\.\de.\d\d", rows["residual" if op == "inv" else "difference"])
        assert max(map(float, errors)) < 1e-5


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize("op", ["pinv", "lstsq", "matrix_rank"])
def test_bench_judges_with_cuinvs_own_cutoff(run_bench, monkeypatch, op):
    monkeypatch.setattr(contenders, "installed_peers", lambda on_gpu: {})
    u = np.linalg.qr(well_conditioned((20,), 4)).Q[..., :2]
    for a, most in (u @ u.mT, 1e-4), (np.vander(np.linspace(0, 10, 20), 8), 1e-7):
        difference = run_bench(a, "--op", op)["difference"]
        assert float(difference.split()[1].rstrip(",")) < most
        assert ("rank 0.0e+00" in difference) == (op == "lstsq")


def test_the_difference_sees_one_wrong_matrix():
    a = np.tile(np.eye(2), (9, 1, 1)) * np.geomspace(1, 1e-8, 9)[:, None, None]
    found = np.linalg.det(a)
    found[-1] *= 1.5
    assert answers._differences("det", [a], {"result": found}).startswith("result 5.0e-01 ")


@pytest.mark.usefixtures("no_gpu")
def test_bench_reads_each_way_of_saving(tmp_path):
    a = well_conditioned((5,), 3, "complex64")
    tensor = torch.from_numpy(a)
    np.savez_compressed(tmp_path / "one.npz", a)
    np.savez(tmp_path / "two.npz", notes=np.array([{}]), poses=a)
    torch.save(tensor.conj().resolve_conj().conj().requires_grad_(), tmp_path / "lazy.pt")
    checkpoint = {"epoch": 3, "loss": np.float64(0.3), "model": [torch.nn.Parameter(tensor)]}
    torch.save(checkpoint, tmp_path / "nested.PTH")
    torch.save({"a": {"b": tensor.to_sparse()}, "c": tensor * 2}, tmp_path / "two.pt")
    keys = {"two.npz": "poses", "two.pt": "a.b"}
    for name in "one.npz", "two.npz", "lazy.pt", "nested.PTH", "two.pt":
        found = workloads.load(tmp_path / name, keys.get(name)).matrices
        np.testing.assert_array_equal(found, a, strict=True)


@pytest.mark.usefixtures("no_gpu")
def test_bench_keeps_bfloat16(run_bench, tmp_path):
    torch.save(torch.from_numpy(well_conditioned((5,), 3)).bfloat16(), tmp_path / "a.pt")
    rows = run_bench(tmp_path / "a.pt")
    assert rows["residual"].endswith("epsilon is 7.8e-03")
    assert "through float32" in rows["torch"]
    assert "through float32" in rows["numpy"]


class Harmful:
    def __reduce__(self):
        return Path("harmed").touch, ()


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize(
    ("stored", "options", "cause"),
    [
        ({"a": torch.eye(2), "b": Harmful()}, "", "could run code"),
        ({"a": torch.eye(2), "b": Path()}, "", "pathlib"),
        ({"epoch": 3}, "", "holds no array"),
        (list(torch.ones(50, 2, 2)), "", "18, 19 and 30 more. To time them together, stack"),
        (torch.view_as_complex(torch.ones(2, 2, 2).half()), "", "save it as complex64"),
        ({"a": torch.eye(2)}, "--key b", "has no array named 'b'. Give --key one of these: a"),
        (torch.eye(2), "--key b", "leave out --key"),
        (-torch.eye(2), "--op spd_inv", "not positive"),
        (torch.ones(2, 3), "--op eigh", "must be square"),
    ],
)
def test_bench_names_what_is_wrong_with_tensors(
    monkeypatch, tmp_path, capsys, stored, options, cause
):
    monkeypatch.chdir(tmp_path)
    torch.save(stored, "a.pt")
    assert main(["bench", "a.pt", *options.split()]) == 2
    assert cause in capsys.readouterr().err
    assert not Path("harmed").exists()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda path: torch.save(torch.eye(2), path, pickle_protocol=4), "protocol above 2"),
        pytest.param(
            lambda path: torch.jit.trace(torch.neg, torch.eye(2)).save(path),
            "a TorchScript program",
            marks=pytest.mark.skipif(
                not hasattr(torch.jit, "trace"), reason="torch has removed it"
            ),
        ),
    ],
)
def test_bench_names_other_formats_of_torchs(tmp_path, capsys, save, cause):
    save(path := str(tmp_path / "a.pt"))
    assert main(["bench", path]) == 2
    assert cause in capsys.readouterr().err


def test_the_residual_sees_one_wrong_matrix():
    a = np.tile(np.eye(2), (100_000, 1, 1))
    x = a.copy()
    x[-1, 0, 1] = 1
    assert (answers.worst_residual(a, a), answers.worst_residual(a, x)) == (0, 0.5)


def test_the_generated_workloads():
    found = [(a.shape, a.dtype.name, op) for _, a, op in workloads.generate()]
    assert found == [
        ((1080, 1920, 3, 3), "float64", "inv"),
        ((50_000, 8, 8), "complex64", "inv"),
        ((500_000, 4, 4), "float16", "inv"),
        ((100_000, 3, 3), "float32", "eigh"),
        ((32, 4, 4), "float32", "inv"),
    ]


def test_window_covariances_are_numpys():
    planes = workloads.picture(20, 30, np.random.default_rng(0))
    expected = np.cov(planes[:, 4:7, 9:12].reshape(3, 9), bias=True) + np.eye(3) * 1e-7 / 9
    np.testing.assert_allclose(workloads.covariances(planes)[5, 10], expected, atol=1e-15)


@pytest.mark.parametrize("a", [1e308 * np.array([[1, 0.9], [-0.9, 1]]), np.diag([1e200, 1e-200])])
def test_the_residual_of_extreme_matrices(a):
    x = cuinv.inv(a)
    assert answers.worst_residual(a[None], x[None]) < 1e-14
    if a.min() < 0:
        assert answers.worst_residual(a[None], 2 * x[None]) > 0.1
