"""An array library together with a route.

A route's code is the same for every library, and a bridge's for every route, so few tests need
every pair.
"""

import bisect
import contextlib
import os

import numpy as np
import pytest

import cuinv
from cuinv.backends import selection
from cuinv.backends.cpu import simd
from cuinv.testing.measures import entry_error
from support import libraries
from support.matrices import FULL

VENDORS = "cublas", "cusolver", "magma"


class Site:
    def __init__(self, library, backend, on_gpu):
        self.library, self.backend, self.on_gpu = library, backend, on_gpu
        self.put, self.get = library.put, library.get

    def has(self, case):
        return case.in_cupy or not isinstance(self.library, libraries.CuPy)

    def forcing(self, case=None):
        """Where the route lacks the function, the usual choice serves."""
        if case and not self.has(case):
            pytest.skip(f"CuPy has no {case.name}")
        if self.backend is None or (case and self.backend in case.lacking):
            return contextlib.nullcontext()
        return cuinv.backend(self.backend)

    def run(self, case, operands):
        with self.forcing(case):
            return [self.get(x) for x in case.call(cuinv, map(self.put, operands))]

    def assert_right(self, case, operands, n=3):
        case.judge(operands, self.run(case, operands), n)

    def __getattr__(self, name):
        """cuinv's function, on NumPy arrays."""
        function = getattr(cuinv, name)

        def call(*args, **options):
            with self.forcing():
                args = [self.put(a) if isinstance(a, np.ndarray) else a for a in args]
                found = function(*args, **options)
            return tuple(map(self.get, found)) if isinstance(found, tuple) else self.get(found)

        return call


def largest_n(library, function, dtype):
    """That the kernels take."""

    def is_refused(n):
        with cuinv.backend("kernel"), contextlib.suppress(cuinv.BackendError):
            a = library.put(np.broadcast_to(np.ones(1, dtype), (n, n)))
            return cuinv.explain(a, function).backend != "kernel"
        return True

    return bisect.bisect_left(range(1, 1 << 13), True, key=is_refused)


def assert_close(found, expected, n=3, case=None):
    assert entry_error(found, expected, n, case.least if case else 0) <= 1


def _marks(name):
    return {"cupy": pytest.mark.gpu, "cuda": pytest.mark.gpu_torch}.get(name.split("-")[0], ())


def on(*groups):
    """Parametrises `site` and `case`, given pairs of the sites' names and the cases for them.

    A route that lacks a case is left out, since another would run it.
    """
    pairs = {
        f"{name}-{case}": (name, case)
        for names, cases in groups
        for name in names
        for case in cases
        if _backend(name) not in case.lacking and (case.in_cupy or not name.startswith("cupy"))
    }
    params = [pytest.param(*pair, id=key, marks=_marks(pair[0])) for key, pair in pairs.items()]
    return pytest.mark.parametrize(("site", "case"), params, indirect=["site"])


def _backend(name):
    route = name.partition("-")[2]
    return "kernel" if route in simd.instruction_sets() else route or None


def _site_fixture(*names):
    @pytest.fixture(params=[pytest.param(name, marks=_marks(name)) for name in names])
    def fixture(request, monkeypatch):
        (kind, _, route), backend = request.param.partition("-"), _backend(request.param)
        if route in simd.instruction_sets():
            monkeypatch.setattr(simd, "instruction_set", route)
        optional = backend == "magma" and "CUINV_MAGMA_LIBRARY" not in os.environ
        if optional and (why := selection.why_missing("cuda", "magma")):
            pytest.skip(f"MAGMA is optional, and {why}")
        arrays = {"numpy": libraries.NumPy, "cupy": libraries.CuPy}
        library = arrays[kind]() if kind in arrays else libraries.Torch(kind)
        return Site(library, backend, kind in ("cupy", "cuda"))

    return fixture


CPU_KERNELS = [f"numpy-{name}" for name in simd.instruction_sets()]
LIBRARY_ROUTES = "numpy-lapack", *[f"cupy-{name}" for name in VENDORS]
ROUTES = *CPU_KERNELS, "cupy-kernel", *LIBRARY_ROUTES
TENSOR_ROUTES = "cpu-kernel", "cpu-lapack", "cuda-kernel", *[f"cuda-{name}" for name in VENDORS]
BRIDGES = "numpy", "cpu", "cupy"  # on the routes that they choose
EVERY_LIBRARY = *BRIDGES, "cuda"

site = _site_fixture(*ROUTES, *(TENSOR_ROUTES if FULL else ["cpu-kernel", "cuda-kernel"]))
array_site = _site_fixture(*ROUTES)
kernel_site = _site_fixture(*CPU_KERNELS, "cupy-kernel")
cuda_kernel_site = _site_fixture("cupy-kernel")
vendor_site = _site_fixture(*[f"cupy-{name}" for name in VENDORS])
usual_site = _site_fixture(*EVERY_LIBRARY)
# For what is built around a vendor's routines, which is the same code for all three vendors.
method_site = _site_fixture(*(ROUTES if FULL else [*ROUTES[:-3], "cupy-cublas"]))
tensor_site = _site_fixture(*(TENSOR_ROUTES if FULL else [*TENSOR_ROUTES[:3], "cuda-cusolver"]))
