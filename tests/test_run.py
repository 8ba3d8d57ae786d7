"""CUINV_PATCH_TORCH, and python -m cuinv run"""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

from cuinv.cli import main


@pytest.fixture
def start(tmp_path):
    def start(source, *arguments, command=("-m", "cuinv", "run"), **variables):
        (tmp_path / "job").mkdir(exist_ok=True)
        (tmp_path / "job/script.py").write_text(textwrap.dedent(source))
        return subprocess.Popen(
            [sys.executable, *command, "job/script.py", *arguments],
            cwd=tmp_path,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def finish(process):
    out, err = process.communicate(timeout=300)
    return process.returncode, out, err


def rows(report):
    return [line.split() for line in report.splitlines()[1:]]


def test_the_variable_patches_as_cuinv_is_imported(start):
    source = "import cuinv.torch, torch; print(torch.eye(2).half().det().item())"
    assert finish(start(source, command=(), CUINV_PATCH_TORCH="1")) == (0, "1.0\n", "")


def test_only_1_asks_for_it(start):
    source = "import sys, cuinv; print('torch' in sys.modules)"
    assert finish(start(source, command=(), CUINV_PATCH_TORCH="0")) == (0, "False\n", "")


def test_the_variable_warns_if_there_is_no_torch(start):
    source = "import sys; sys.modules['torch'] = None; import cuinv"
    status, _, err = finish(start(source, command=(), CUINV_PATCH_TORCH="1"))
    assert status == 0
    assert "RuntimeWarning: CUINV_PATCH_TORCH is 1, but torch is not installed" in err


def test_the_script_sees_what_it_would_without_cuinv(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mine = True")
    source = """
        import sys, sitecustomize
        print(__name__, __file__, sys.argv, sys.path, sitecustomize.mine, "torch" in sys.modules)
        sys.exit(7)
    """
    arguments, path = ("--help", "--", "-x", "run"), str(tmp_path)
    status, out, err = finish(start(source, *arguments, PYTHONPATH=path))
    assert (status, out) == finish(start(source, *arguments, command=(), PYTHONPATH=path))[:2]
    assert status == 7
    assert err == "cuinv: the script called none of the operations that the patch covers\n"


def test_workers_are_patched_and_counted(start):
    """A pool kills its workers, so they cannot report as they exit."""
    source = """
        import importlib.util, multiprocessing, os
        assert importlib.util.find_spec("torch").origin
        os.environ["OMP_NUM_THREADS"] = "1"
        import torch

        def work(n):
            return torch.eye(n).half().inverse().det().item() * torch.get_num_threads()

        if __name__ == "__main__":
            torch.eye(600).inverse()
            print(work(2), type(torch.__loader__).__name__)
            for method in "spawn", "fork":
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(work, [2, 2, 3]))
    """
    status, out, err = finish(start(source))
    assert (status, out) == (0, "1.0 SourceFileLoader\n" + "[1.0, 1.0, 1.0]\n" * 2), err
    assert rows(err) == [["_linalg_det", "7", "0"], ["linalg_inv_ex", "7", "1"]]


def test_a_script_that_imports_cuinv_first_and_then_raises(start):
    source = """
        import cuinv.torch, torch
        with cuinv.patch_torch() as patch:
            torch.eye(2).det()
        print(patch.calls.total(), torch.eye(2).half().det().item())
        raise ValueError("mine")
    """
    status, out, err = finish(start(source))
    trace, report = err.split("ValueError: mine\n")
    assert (status, out, rows(report)) == (1, "1 1.0\n", [["_linalg_det", "2", "0"]])
    assert trace.count('  File "') == 1


def test_a_signal_reaches_the_script_and_then_ends_the_command(start):
    process = start("import time; print('ready', flush=True); time.sleep(200)")
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    status, _, err = finish(process)
    assert status == -signal.SIGTERM
    assert "none of the operations" in err


def test_a_missing_script(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "absent.py"])
    assert "absent.py does not exist" in capsys.readouterr().err
