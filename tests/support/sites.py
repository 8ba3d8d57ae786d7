"""An array library together with a route."""

import contextlib
import os

import ml_dtypes
import numpy as np
import pytest

import cuinv
from cuinv.backends import selection
from cuinv.backends.cpu import simd
from support import libraries
from support.matrices import FULL, HALVES

VENDORS = "cublas", "cusolver", "magma"


class Site:
    def __init__(self, library, backend, on_gpu):
        self.library, self.backend, self.on_gpu = library, backend, on_gpu
        self.put, self.get = library.put, library.get

    def forcing(self, case=None):
        """Where the route lacks the function, the usual choice serves."""
        if self.backend is None or (case and self.backend in case.lacking):
            return contextlib.nullcontext()
        return cuinv.backend(self.backend)

    def run(self, case, operands):
        with self.forcing(case):
            return [self.get(x) for x in case.call(cuinv, map(self.put, operands))]

    def __getattr__(self, name):
        """cuinv's function, on NumPy arrays."""
        function = getattr(cuinv, name)

        def call(*args, **options):
            with self.forcing():
                args = [self.put(a) if isinstance(a, np.ndarray) else a for a in args]
                found = function(*args, **options)
            return tuple(map(self.get, found)) if isinstance(found, tuple) else self.get(found)

        return call


def assert_close(found, expected, n=3, case=None):
    """Within a few roundings of the largest entry, or in half precision only the last."""
    assert found.shape == expected.shape
    if found.dtype.kind in "bi":
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())
    elif found.size:
        assert (found.dtype.kind == "c") == (expected.dtype.kind == "c")
        roundings = 0.55 if found.dtype.name in HALVES else 12 + 2 * n
        error = abs(found.astype(expected.dtype) - expected).max()
        # A relative error in a determinant is an absolute one in its logarithm.
        size = max(abs(expected).max(), 1 if case and "logdet" in case.name else 0)
        assert error <= roundings * float(ml_dtypes.finfo(found.dtype).eps) * size


def _site_fixture(*names):
    def marks(name):
        return {"cupy": pytest.mark.gpu, "cuda": pytest.mark.gpu_torch}.get(name.split("-")[0], ())

    @pytest.fixture(params=[pytest.param(name, marks=marks(name)) for name in names])
    def fixture(request, monkeypatch):
        kind, _, backend = request.param.partition("-")
        if backend in simd.instruction_sets():
            monkeypatch.setattr(simd, "instruction_set", backend)
            backend = "kernel"
        optional = backend == "magma" and "CUINV_MAGMA_LIBRARY" not in os.environ
        if optional and (why := selection.why_missing("cuda", "magma")):
            pytest.skip(f"MAGMA is optional, and {why}")
        arrays = {"numpy": libraries.NumPy, "cupy": libraries.CuPy}
        library = arrays[kind]() if kind in arrays else libraries.Torch(kind)
        return Site(library, backend or None, kind in ("cupy", "cuda"))

    return fixture


_CPU_KERNELS = [f"numpy-{name}" for name in simd.instruction_sets()]
_ARRAY_ROUTES = *_CPU_KERNELS, "numpy-lapack", "cupy-kernel", *[f"cupy-{name}" for name in VENDORS]
_TENSOR_ROUTES = "cpu-kernel", "cpu-lapack", "cuda-kernel", *[f"cuda-{name}" for name in VENDORS]

site = _site_fixture(*_ARRAY_ROUTES, *(_TENSOR_ROUTES if FULL else ["cpu-kernel", "cuda-kernel"]))
array_site = _site_fixture(*_ARRAY_ROUTES)
tensor_site = _site_fixture(*_TENSOR_ROUTES)
kernel_site = _site_fixture(*_CPU_KERNELS, "cupy-kernel")
cuda_kernel_site = _site_fixture("cupy-kernel")
precompiled_site = _site_fixture(*[name for name in _ARRAY_ROUTES if name != "cupy-kernel"])
vendor_site = _site_fixture(*[f"cupy-{name}" for name in VENDORS])
usual_site = _site_fixture("numpy", "cpu", "cupy", "cuda")
