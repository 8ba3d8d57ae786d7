"""`python -m cuinv warm` compiles the very kernels that calls then load."""

import pytest

import cuinv
from cuinv.cli import main
from support.matrices import gaussian

pytestmark = pytest.mark.nvrtc


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CUINV_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.gpu_torch
def test_warmed_calls_compile_nothing(folder, cold_process, monkeypatch, capsys):
    import torch

    command = [
        "warm",
        "solve_ex",
        "svdvals",
        "--sizes",
        "2",
        "3x2",
        "--dtypes",
        "float16",
        "--gradients",
    ]
    assert main(command) == 0
    assert "No kernel takes solve of 3 x 2 in float16" in capsys.readouterr().err
    monkeypatch.delattr("cuinv.backends.cuda.compiler.compile_kernel")
    a, tall, b = (
        torch.from_numpy(gaussian((50, *core), "float16")).cuda().requires_grad_()
        for core in [(2, 2), (3, 2), (2,)]
    )
    for half in "auto", "float32":
        with cuinv.precision.policy(half=half):
            (cuinv.solve(a, b).sum() + cuinv.svdvals(tall).sum()).backward()
    assert main(command) == 0
    assert "of which 0 are new" in capsys.readouterr().out


def test_it_needs_no_gpu(folder, python):
    script = """
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        from cuinv.cli import main
        assert main("warm inv --sizes 2".split()) == 2
        assert main("warm inv --sizes 2 --arch sm_75 8.9".split()) == 0
    """
    assert "holds the 2 kernels for sm_75 and sm_89" in python(script)
    assert len([*folder.iterdir()]) == 2


def test_a_cache_that_cannot_be_written_is_an_error(folder, capsys):
    folder.write_text("a file")
    assert main(["warm", "inv", "--sizes", "1", "--arch", "sm_90"]) == 2
    assert f"cannot write to {folder}" in capsys.readouterr().err
    assert folder.read_text() == "a file"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("invert --sizes 3", "invert is not one of"),
        ("--sizes 0", "from 1 up, got '0'"),
        ("--sizes 3x", "from 1 up, got ''"),
        ("--sizes 3 --arch hopper", "such as sm_90, got 'hopper'"),
    ],
)
def test_wrong_arguments(arguments, cause, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["warm", *arguments.split()])
    assert cause in capsys.readouterr().err
