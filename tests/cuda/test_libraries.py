"""Finding the vendors' libraries, and whether our tables describe the real ones."""

import ctypes
import os
import sys
from pathlib import Path

import pytest

import cuinv
from cuinv import dispatch
from cuinv.backends import selection
from gpusim import headers, vendors
from support.matrices import assert_inverse, well_conditioned

pytestmark = pytest.mark.nvrtc

A = well_conditioned((3,), 40)


def module(name):
    return selection.load("cuda", name)


@pytest.mark.parametrize(
    ("name", "header"), [("cublas", "cublas_v2.h"), ("cusolver", "cusolverDn.h")]
)
class TestNvidia:
    def test_the_table_agrees_with_the_header(self, name, header):
        assert headers.mismatches(header, module(name).PROTOTYPES) == {}

    def test_so_do_the_statuses(self, name, header):
        statuses = {text: status for status, text in module(name).STATUSES.items()}
        assert headers.constants(header, list(statuses)) == statuses

    def test_every_symbol_is_in_the_real_library(self, python, name, header):
        script = f"""
            from cuinv.backends.cuda.vendors import {name}
            library = {name}.library()
            print(library.path, library.version("{name}GetProperty")[0])
        """
        path, major = python(script).split()
        assert Path(path).stat().st_size > 1e7  # no stand-in
        assert int(major) >= 11


def test_cusolvers_constants():
    cusolver = module("cusolver")
    types = {"float32": "R_32F", "float64": "R_64F", "complex64": "C_32F", "complex128": "C_64F"}
    ours = {f"CUDA_{types[dtype]}": value for dtype, value in cusolver.DATA_TYPES.items()}
    ours["CUBLAS_OP_T"] = cusolver.CUBLAS_OP_T
    assert headers.constants("cusolverDn.h", list(ours)) == ours


def test_cublass_constants():
    ours = {name: value for name, value in vars(module("cublas")).items() if "CUBLAS_" in name}
    assert len(ours) == 7
    assert headers.constants("cublas_v2.h", list(ours)) == ours


def opt_in(variable):
    return pytest.mark.skipif(variable not in os.environ, reason=f"opt in with {variable}")


@opt_in("CUINV_TEST_MAGMA_LIBRARY")
def test_every_symbol_is_in_the_real_magma(python):
    script = """
        from cuinv.backends.cuda.vendors import magma
        print(magma._probe(magma.ctypes.CDLL(magma.library().path))[0][0])
    """
    environment = os.environ | {"CUINV_MAGMA_LIBRARY": os.environ["CUINV_TEST_MAGMA_LIBRARY"]}
    assert python(script, env=environment) == "2\n"


@opt_in("CUINV_TEST_MAGMA_INCLUDE")
@pytest.mark.parametrize("integer", [ctypes.c_int32, ctypes.c_int64])
def test_magmas_table_agrees_with_its_header(integer):
    flags = [f"-I{os.environ['CUINV_TEST_MAGMA_INCLUDE']}"]
    flags += ["-DMAGMA_ILP64"] if integer is ctypes.c_int64 else []
    magma = module("magma")
    assert headers.mismatches("magma_v2.h", magma.prototypes(integer), *flags) == {}
    statuses = {text: status for status, text in magma.STATUSES.items()}
    assert headers.constants("magma_v2.h", list(statuses), *flags) == statuses


@pytest.mark.simulator
class TestStarting:
    @pytest.fixture(autouse=True)
    def afresh(self, monkeypatch):
        """As in a process that has loaded no library yet."""
        from cuinv.backends.cuda.vendors import handles, magma

        libraries = [module(name).library for name in ("cublas", "cusolver", "magma")]

        def forget():
            for library in libraries:
                library.cache_clear()
            selection.state.cache_clear()
            dispatch.forget_plans()

        forget()
        queues = handles.Handles(magma._create_queue, lambda queue: None, per_stream=True)
        monkeypatch.setattr(magma, "_queues", queues)
        monkeypatch.setattr(magma, "_proven_devices", set())
        monkeypatch.delenv("CONDA_PREFIX", raising=False)
        yield
        forget()

    @pytest.fixture
    def invert(self, cuda):
        def run(backend):
            with cuinv.backend(backend):
                return cuinv.inv(cuda.library.put(A)).get()

        return run

    def test_small_matrices_load_no_library(self, cuda):
        cuinv.inv(cuda.library.put(A))
        for name in "cublas", "cusolver", "magma":
            assert module(name).library.cache_info().currsize == 0

    @pytest.mark.parametrize("bits", [32, 64])
    def test_both_builds_of_magma(self, invert, monkeypatch, bits):
        monkeypatch.setenv("CUINV_MAGMA_LIBRARY", str(vendors.magma.path(bits)))
        assert_inverse(invert("magma"), A)
        assert selection.state("cuda", "magma").detail.endswith(f"with {bits}-bit integers")

    def test_the_order_in_which_magma_is_sought(self, monkeypatch, tmp_path):
        find = module("magma")._find
        monkeypatch.delenv("CUINV_MAGMA_LIBRARY")
        monkeypatch.setattr(sys, "prefix", str(tmp_path / "own"))
        monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "activated"))
        assert find() == "libmagma.so"
        for prefix in "activated", "own":
            path = tmp_path / prefix / "lib" / "libmagma.so"
            path.parent.mkdir(parents=True)
            path.touch()
            assert find() == str(path)
        monkeypatch.setenv("CUINV_MAGMA_LIBRARY", "/chosen.so")
        assert find() == "/chosen.so"

    @pytest.mark.parametrize(
        ("path", "message"),
        [
            (
                "/nowhere.so",
                "conda install -c conda-forge libmagma.*CUINV_MAGMA_LIBRARY.*/nowhere.so",
            ),
            ("libm.so.6", "libm.so.6 is not MAGMA"),
        ],
    )
    def test_a_missing_magma_says_how_to_get_it(self, invert, monkeypatch, path, message):
        monkeypatch.setenv("CUINV_MAGMA_LIBRARY", path)
        with pytest.raises(cuinv.BackendError, match=f"'magma' is unavailable: .*{message}"):
            invert("magma")

    def test_a_failed_magma_init_is_remembered(self, invert):
        with vendors.failing("magma_init", -116):
            for _ in range(2):
                with pytest.raises(cuinv.BackendError, match=r"unavailable: .* returned -116"):
                    invert("magma")

    def test_a_magma_that_computes_nothing_gives_way(self, invert, cuda, monkeypatch, launches):
        monkeypatch.setattr(selection, "unfit", {})
        monkeypatch.setattr(cuinv.ops.vendors, "MAGMA_LEAST_WORK", 0)
        a = well_conditioned((16,), 129)
        with vendors.failing("magma_dgetri_outofplace_batched", 0):
            assert_inverse(cuinv.inv(cuda.library.put(a)).get(), a)
        assert [launch.backend for launch in launches] == ["magma", "cublas"]
        with pytest.raises(cuinv.BackendError, match="built for another GPU"):
            invert("magma")

    @pytest.mark.parametrize("name", ["cublas", "cusolver"])
    def test_a_library_too_new_for_the_driver(self, invert, monkeypatch, name):
        assert selection.state("cuda", "kernel").available
        monkeypatch.setattr("cupy.cuda.runtime.driverGetVersion", lambda: 12080)
        with pytest.raises(
            cuinv.BackendError, match="for CUDA 13, and the driver only for CUDA 12"
        ):
            invert(name)

    def test_an_nvrtc_too_new_for_the_driver_names_the_wheels(self, invert, monkeypatch):
        monkeypatch.setattr("cupy.cuda.runtime.driverGetVersion", lambda: 12080)
        remedy = r"NVRTC 13.\d+ is for CUDA 13.*pip uninstall .*nvidia-cuda-nvrtc.* cuda12 extra"
        with pytest.raises(cuinv.BackendError, match=remedy):
            invert("kernel")

    def test_without_cusolver_cublas_serves(self, cuda, monkeypatch):
        from cuda import pathfinder

        def load(name, load=pathfinder.load_nvidia_dynamic_lib):
            if name == "cusolver":
                raise pathfinder.DynamicLibNotFoundError("nowhere")
            return load(name)

        monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", load)
        a = well_conditioned((), 129)
        route = cuinv.explain(cuda.library.put(a))
        assert (route.backend, "cuda12 or cuda13 extra" in route.reason) == ("cublas", True)
        assert_inverse(cuinv.inv(cuda.library.put(a)).get(), a)
