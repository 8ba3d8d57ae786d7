"""Fixtures for the simulator's own tests."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import gpusim


@pytest.fixture(scope="session")
def build_module(tmp_path_factory):
    """Builds CUDA source as the library does: NVRTC, ptxas, and a cubin loaded from a file."""
    import cupy
    from cupy.cuda import nvrtc

    folder = tmp_path_factory.mktemp("cubins")

    def build(source):
        path = folder / f"{hashlib.sha256(source.encode()).hexdigest()}.cubin"
        if not path.exists():
            program = nvrtc.createProgram(source, "test.cu", (), ())
            try:
                nvrtc.compileProgram(program, ["-std=c++17", "-arch=sm_90"])
                path.write_bytes(nvrtc.getCUBIN(program))
            except nvrtc.NVRTCError:
                pytest.fail(nvrtc.getProgramLog(program))
            finally:
                nvrtc.destroyProgram(program)
        return cupy.RawModule(path=str(path))

    return build


@pytest.fixture(scope="session")
def kernel(build_module):
    """Builds a kernel from its parameter list and its body, in which `t` is the thread's index."""

    def build(parameters, body, preamble=""):
        source = f"""{preamble}
            extern "C" __global__ void test({parameters}) {{
              const int t = threadIdx.x;
              {body}
            }}"""
        return build_module(source).get_function("test")

    return build


@pytest.fixture
def deferred():
    with gpusim.configured(deferred=True):
        yield


@pytest.fixture(scope="session")
def run_python():
    """Runs code in a fresh process, in which `gpusim` can be imported but is not installed."""

    def run(code, **environment):
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), **environment}
        command = [sys.executable, "-c", code]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run
