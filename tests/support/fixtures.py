"""Fixtures that run a test on every array library, or on every route."""

import subprocess
import sys
import textwrap

import pytest

import cuinv
from cuinv.backends.cpu import simd
from support import libraries


@pytest.fixture(
    params=[
        "numpy",
        "torch-cpu",
        pytest.param("cupy", marks=pytest.mark.gpu),
        pytest.param("torch-cuda", marks=pytest.mark.gpu_torch),
    ]
)
def library(request):
    name, _, device = request.param.partition("-")
    return (
        libraries.Torch(device)
        if device
        else {"numpy": libraries.NumPy, "cupy": libraries.CuPy}[name]()
    )


CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


class Route:
    """Inverts NumPy arrays on one backend."""

    def __init__(self, name):
        self.name = name
        self.library = libraries.CuPy() if name == "cuda" else libraries.NumPy()

    def inv_ex(self, a):
        with cuinv.backend("lapack" if self.name == "lapack" else "kernel"):
            return tuple(map(self.library.get, cuinv.inv_ex(self.library.put(a))))

    def inv(self, a):
        x, info = self.inv_ex(a)
        assert not info.any()
        return x


def _route_fixture(*names):
    @pytest.fixture(params=names)
    def fixture(request, monkeypatch):
        if request.param in simd.instruction_sets():
            monkeypatch.setattr(simd, "instruction_set", request.param)
        return Route(request.param)

    return fixture


route = _route_fixture(*simd.instruction_sets(), "lapack", CUDA)
own_kernel = _route_fixture(*simd.instruction_sets(), CUDA)
cpu_route = _route_fixture(*simd.instruction_sets(), "lapack")
cuda = _route_fixture(CUDA)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu_torch)])
def device(request):
    """A torch device."""
    return request.param


@pytest.fixture
def python(tmp_path):
    """Runs a script in a fresh interpreter, without the simulator, and returns what it printed."""

    def run(script, **options):
        command = [sys.executable, "-c", textwrap.dedent(script)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
