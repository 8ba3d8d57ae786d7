"""Chooses the GPU for the tests: a real one where there is one, otherwise the simulator."""

import ctypes
import gc
import importlib.util
import os
import sys

import pytest

import gpusim

pytest_plugins = ["support.fixtures", "support.sites"]


def real_gpu_present():
    """Asks the driver directly: the simulator must be installed before CuPy is imported."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return not driver.cuInit(0) and not driver.cuDeviceGetCount(ctypes.byref(count)) and count.value


def set_up_gpu():
    """Returns, for each marker that cannot be honoured here, the reason."""
    if not importlib.util.find_spec("cupy"):
        return dict.fromkeys(["gpu", "gpu_torch", "simulator", "nvrtc"], "CuPy is not installed")
    if REAL_GPU:
        import torch

        missing = {"simulator": "a real GPU is in use"}
        if not torch.cuda.is_available():
            missing["gpu_torch"] = "this build of torch cannot use the GPU"
        return missing
    if reason := gpusim.why_unavailable():
        return dict.fromkeys(["gpu", "gpu_torch", "simulator"], reason)
    reason = gpusim.why_unavailable(torch=True)
    gpusim.install(torch=not reason)
    if os.environ.get("CUINV_TEST_VARIANT") == "1":
        import cupy

        gpusim.config.update(capability=(7, 5), reverse=True)
        cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
    elif os.environ.get("CUINV_TEST_FULL") != "1":
        stop_at_ptx()
    return {"gpu_torch": reason} if reason else {}


def stop_at_ptx():
    """The simulator runs the PTX, and assembling it would take a third of the time to compile."""
    from cuinv.backends.cuda import devices

    architecture = devices.architecture
    devices.architecture = lambda device: architecture(device).replace("sm_", "compute_")


if "PYTEST_XDIST_WORKER" in os.environ:  # the workers' spinning threads would starve each other
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a GPU

# A borrowed GPU machine may lack these packages. The header names what is left out for that.
NEEDED_BY = {
    "dask": ["test_array_likes.py", "precision/test_pickles.py"],
    "distributed": ["test_dask.py"],
    "hypothesis": ["test_properties.py", "test_stale_plans.py", "family/test_against_torch.py"],
}
collect_ignore = [
    file
    for package, files in NEEDED_BY.items()
    for file in files
    if os.environ.get("CUINV_REQUIRE_SIM") != "1" and not importlib.util.find_spec(package)
]

REAL_GPU = real_gpu_present()
MISSING = set_up_gpu()


def pytest_report_header():
    left_out = [f"Left out, for want of a package: {file}" for file in collect_ignore]
    return [f"GPU: {'real' if REAL_GPU else MISSING.get('gpu', 'simulated')}", *left_out]


def pytest_collection_finish():
    """Spares the garbage collector the millions of objects of torch, JAX and the list of tests."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    required = os.environ.get("CUINV_REQUIRE_SIM") == "1" and not REAL_GPU
    for marker, reason in MISSING.items():
        if item.get_closest_marker(marker):
            if required:
                pytest.fail(f"CUINV_REQUIRE_SIM=1, but {reason}", pytrace=False)
            pytest.skip(reason)


def pytest_runtest_teardown(item):
    """A fault on a real GPU fails every later call of its process, so xdist must start another."""
    if REAL_GPU and "PYTEST_XDIST_WORKER" in os.environ and "cupy" in sys.modules:
        try:
            sys.modules["cupy"].cuda.runtime.deviceSynchronize()
        except RuntimeError as error:
            print(f"{item.nodeid} ruined its process: {error}", file=sys.__stderr__, flush=True)
            os._exit(1)
