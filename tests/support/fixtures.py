"""Fixtures that run a test on every array library, or on every route."""

import os
import subprocess
import sys
import textwrap
from collections import namedtuple
from types import SimpleNamespace

import pytest

import cuinv
from cuinv import dispatch
from cuinv.backends import selection
from cuinv.backends.cpu import simd
from support import libraries
from support.matrices import FULL

Launched = namedtuple("Launched", "backend task addresses")


@pytest.fixture(autouse=True)
def no_earlier_plans():
    """A plan would outlive whatever a test has patched."""
    dispatch.forget_plans()


@pytest.fixture
def launches(monkeypatch):
    """The backend, the task and the addresses of each launch from now on."""
    seen, load = [], selection.load

    def spy_on(kind, name):
        def plan(task):
            launch = load(kind, name).plan(task)
            return lambda *args: seen.append(Launched(name, task, args[0])) or launch(*args)

        return SimpleNamespace(plan=plan, start=load(kind, name).start)

    monkeypatch.setattr(selection, "load", spy_on)
    return seen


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
VENDORS = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cublas", "cusolver", "magma")]


class Route:
    """Inverts NumPy arrays on one backend."""

    def __init__(self, name):
        self.name = name
        self.on_gpu = name not in (*simd.instruction_sets(), "lapack")
        self.backend = "kernel" if name in (*simd.instruction_sets(), "cuda") else name
        self.library = libraries.CuPy() if self.on_gpu else libraries.NumPy()

    def inv_ex(self, a):
        with cuinv.backend(self.backend):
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
        optional = request.param == "magma" and "CUINV_MAGMA_LIBRARY" not in os.environ
        if optional and (why := selection.why_missing("cuda", "magma")):
            pytest.skip(f"MAGMA is optional, and {why}")
        return Route(request.param)

    return fixture


def on_routes(names, values, for_libraries):
    """Parametrises `route` and `names`, which pick among the kernels' designs.

    LAPACK's and the vendors' routes have one design, and so get only the values `for_libraries`.
    """
    params = [
        pytest.param(route, *value, marks=() if on_cpu else pytest.mark.gpu)
        for routes, on_cpu, chosen in [
            (simd.instruction_sets(), True, values),
            (["cuda"], False, values),
            (["lapack"], True, values if FULL else for_libraries),
            (["cublas", "cusolver", "magma"], False, values if FULL else for_libraries),
        ]
        for route in routes
        for value in (value if isinstance(value, tuple) else (value,) for value in chosen)
    ]
    return pytest.mark.parametrize(("route", *names.split()), params, indirect=["route"])


route = _route_fixture(*simd.instruction_sets(), "lapack", CUDA, *VENDORS)
own_kernel = _route_fixture(*simd.instruction_sets(), CUDA)
cpu_route = _route_fixture(*simd.instruction_sets(), "lapack")
cuda = _route_fixture(CUDA)
vendor = _route_fixture(*VENDORS)
gpu_route = _route_fixture(CUDA, *VENDORS)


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
