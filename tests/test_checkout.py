"""Python imports a checkout in place of the installed cuinv, when it starts in that folder."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from cuinv.backends.cpu import _kernels

ROOT = Path(__file__).parent.parent
CPU = "cuinv/backends/cpu"


@pytest.fixture
def run(tmp_path):
    """Runs Python in `checkout`, with `installed` and the other packages on its path."""
    built = shutil.ignore_patterns("__pycache__", "*.so", "cuda_src")
    for copy in "checkout", "installed":
        shutil.copytree(ROOT / "cuinv", tmp_path / copy / "cuinv", ignore=built)
    shutil.copytree(ROOT / "cuda_src", tmp_path / "checkout/cuda_src")
    shutil.copy(_kernels.__file__, tmp_path / "installed" / CPU)
    (tmp_path / "packages").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("cuinv", "torch", "jax", "cupy")):
            (tmp_path / "packages" / entry.name).symlink_to(entry)

    def run(*arguments):
        path = f"{tmp_path}/installed:{tmp_path}/packages"
        command = [sys.executable, "-S", *arguments]  # -S, so that no editable install steps in
        options = {"cwd": tmp_path / "checkout", "env": {"PYTHONPATH": path}}
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run


def test_it_borrows_the_installed_extension(run, tmp_path):
    script = """if True:
        import cuinv
        from cuinv.backends import source_folder
        print(cuinv.__file__, cuinv.explain([[2.0]]).backend, cuinv.inv([[2.0]]))
        print((source_folder.CUDA_SOURCES / "ops/inverse.cu").is_file())
    """
    done = run("-W", "error", "-c", script)
    assert done.stdout == f"{tmp_path}/checkout/cuinv/__init__.py kernel [[0.5]]\nTrue\n"


def test_but_not_one_from_other_sources(run, tmp_path):
    with (tmp_path / "checkout" / CPU / "csrc/core/job.hpp").open("a") as file:
        file.write("// edited\n")
    done = run("-c", "import cuinv; print(cuinv.explain([[2.0]]).backend)")
    assert done.stdout == "lapack\n"
    assert f"whose C++ is not that of the build in {tmp_path}/installed" in done.stderr


def test_check_fails_without_the_kernels(run, tmp_path):
    shutil.rmtree(tmp_path / "installed")
    done = run("-m", "cuinv", "check", "--quick", "--jobs", "2")
    assert done.returncode == 1
    assert "FAILED cpu kernel, loading: the C++ extension is missing" in done.stdout
    assert "no build is installed; run `pip install .` there" in done.stdout
    assert "\n1 of " in done.stdout
    assert "cpu lapack, solve: ok" in done.stderr
