"""Importing, installing, and the caches."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gpusim
from gpusim import toolchain

pytestmark = pytest.mark.simulator


def test_importing_and_asking_have_no_side_effects(run_python, tmp_path):
    child = run_python(
        "import os, sys\n"
        "before = dict(os.environ)\n"
        "import gpusim\n"
        "gpusim.why_unavailable(torch=True)\n"
        "with gpusim.configured(deferred=True): pass\n"
        "print({'cupy', 'torch', 'gpusim.core'} & set(sys.modules), before == os.environ)\n",
        GPUSIM_CACHE=str(tmp_path),
    )
    assert child.stdout == "set() True\n", child.stderr
    assert not list(tmp_path.iterdir())


def test_without_a_compiler(run_python, tmp_path):
    child = run_python("import gpusim; gpusim.install()", PATH=str(tmp_path))
    assert "cannot run: the simulator needs g++ 12 or later" in child.stderr


def test_on_another_platform(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert gpusim.why_unavailable() == "the simulator needs x86-64 Linux"


def test_with_a_cuda_build_of_torch(run_python, tmp_path):
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/lib/libtorch_cuda.so").touch()
    child = run_python(
        f"import sys, gpusim; sys.path.insert(0, {str(tmp_path)!r})\n"
        "print(gpusim.why_unavailable(), gpusim.why_unavailable(torch=True))\n"
    )
    assert child.stdout == "None the simulator needs a CPU-only build of torch\n", child.stderr


def test_installing_too_late():
    with pytest.raises(RuntimeError, match="before the first import of cupy"):
        gpusim.install()


def test_kernel_caches_are_overridden(run_python, tmp_path):
    child = run_python(
        "import gpusim, os; gpusim.install()\n"
        "print(os.environ['CUPY_CACHE_DIR'], os.environ['CUINV_CACHE_DIR'], sep='\\n')\n",
        CUPY_CACHE_DIR=str(tmp_path),
        CUINV_CACHE_DIR=str(tmp_path),
    )
    root = Path(os.environ.get("GPUSIM_CACHE") or "~/.cache/gpusim").expanduser().absolute()
    assert child.stdout.splitlines() == [str(root / "cupy"), str(root / "cuinv")], child.stderr


def test_exit_is_quiet_with_objects_alive(run_python):
    child = run_python(
        "import gpusim, os, sys; gpusim.install()\n"
        "import cupy\n"
        "os.modules = dict(sys.modules)  # Python empties those that are still referred to\n"
        "os.objects = cupy.ones(1), cupy.cuda.Stream(), cupy.cuda.Event()\n"
    )
    assert (child.returncode, child.stderr) == (0, "")


@pytest.fixture
def libraries(monkeypatch, tmp_path):
    """The folder of compiled libraries, in an empty cache."""
    monkeypatch.setenv("GPUSIM_CACHE", str(tmp_path))
    return toolchain.cache_folder("native")


ANSWER = 'extern "C" int answer() { return 42; }'


def test_simultaneous_builds_leave_one_library(libraries):
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: toolchain.build(ANSWER).answer(), range(4)))
    assert answers == [42] * 4
    assert len(list(libraries.iterdir())) == 1


def test_another_cpu_gets_its_own_library(libraries, monkeypatch):
    toolchain.build(ANSWER, toolchain.OPTIMISED)
    macros = toolchain.predefined_macros
    monkeypatch.setattr(toolchain, "predefined_macros", lambda *flags: macros("-march=x86-64"))
    toolchain.build(ANSWER, toolchain.OPTIMISED)
    assert len(list(libraries.iterdir())) == 2
