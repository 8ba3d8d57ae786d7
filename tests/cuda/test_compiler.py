"""NVRTC and the kernel cache."""

import re
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

import cuinv
import gpusim
from cuinv import dtypes
from support.launches import configure
from support.matrices import FULL, assert_inverse, well_conditioned

pytestmark = pytest.mark.nvrtc


@pytest.fixture
def compiler():
    from cuinv.backends.cuda import compiler

    return compiler


def instance(dtype, n, name="inv"):
    return configure(name, dtype, n)[:2]


OTHERS = "inv_backward", "lu_solve", "lu_factor", "cholesky", "slogdet", "cofactor"
SIZES = ("sm_75", "complex128", 32), ("sm_80", "float32", 5), ("sm_120", "complex64", 23)
INVERSES = ("bfloat16", 4), ("float16", 17), ("complex128", 21), ("bfloat16", 33), ("float64", 128)
KERNELS = [(name, *size) for name in OTHERS for size in SIZES]
FUSED = "spd_inv", "plu", "cond", "cholesky_backward"
KERNELS += [(name, "sm_75", "float64", 17) for name in FUSED]
KERNELS += [("inv", to, *size) for to in ("sm_75", "sm_80", "sm_120") for size in INVERSES]


@pytest.mark.parametrize(("name", "to", "dtype", "n"), KERNELS[:: 1 if FULL else 2])
def test_kernels_compile_for_other_architectures(compiler, name, to, dtype, n):
    symbol, image = compiler.compile_kernel(*instance(dtypes.FLOATING[dtype], n, name), to)
    assert image.startswith(b"\x7fELF")
    assert symbol.encode() in image


def test_the_cubin_is_not_cut_short(python):
    """In a process of its own, because the simulator appends to cubins."""
    script = f"""
        from cuinv.backends.cuda import compiler
        print(compiler.compile_kernel(*{instance(dtypes.float32, 1)}, "sm_90").image.hex())
    """
    image = bytes.fromhex(python(script))
    segments, sections, _, _, *tables = struct.unpack_from("<QQIHHHHH", image, 32)
    assert len(image) >= max(segments + tables[0] * tables[1], sections + tables[2] * tables[3])


@pytest.mark.parametrize(
    ("dtype", "n"), [(dtypes.float32, 3), (dtypes.complex64, 9), (dtypes.float32, 33)]
)
def test_nothing_is_flushed_to_zero_or_approximate(compiler, dtype, n):
    ptx = compiler.compile_kernel(*instance(dtype, n), "compute_90").image.decode()
    assert "fma.rn.f32" in ptx
    # CUDA 12's scalbn makes its power of two with ex2, which is exact for integers.
    assert set(re.findall(r"\S*\.(?:ftz|approx)\S*", ptx)) <= {"ex2.approx.ftz.f32"}


def test_a_compile_error_carries_the_log(compiler):
    with pytest.raises(cuinv.BackendError, match=r"(?s)could not compile .*nowhere.*error"):
        compiler.compile_kernel("ops/inverse.cu", "cuinv::nowhere<1>", "sm_90")


def test_targets(compiler):
    assert compiler.target(90) == "sm_90"
    assert re.fullmatch(r"compute_1\d\d", compiler.target(990))
    with pytest.raises(cuinv.BackendError, match="sm_75 or later, and this GPU is sm_70"):
        compiler.target(70)


@pytest.mark.simulator
def test_a_gpu_newer_than_the_compiler_runs_ptx(cuda, cold_process):
    from cuinv.backends.cuda import devices

    a = well_conditioned((5,), 2)
    with gpusim.configured(capability=(99, 0)):
        assert devices.architecture(0).startswith("compute_")
        assert_inverse(cuda.inv(a), a)


class TestCache:
    @pytest.fixture
    def compiles(self, compiler, tmp_path, monkeypatch):
        """The arguments of each real compilation, with a cache folder of the test's own."""
        monkeypatch.setenv("CUINV_CACHE_DIR", str(tmp_path / "cache"))
        calls, compile_kernel = [], compiler.compile_kernel
        monkeypatch.setattr(
            compiler, "compile_kernel", lambda *args: calls.append(args) or compile_kernel(*args)
        )
        return calls

    @pytest.fixture
    def build(self, compiler):
        return lambda n=1, to="sm_90": compiler.build(*instance(dtypes.float32, n), to)

    def test_a_second_build_is_read_from_disk(self, build, compiles, tmp_path):
        assert build() == build()
        assert len(compiles) == len(list((tmp_path / "cache").iterdir())) == 1

    def test_all_else_that_shapes_the_binary_is_in_the_key(
        self, compiler, build, compiles, monkeypatch
    ):
        build(), build(n=2), build(to="sm_80")
        for change in (
            (compiler, "OPTIONS", (*compiler.OPTIONS, "-lineinfo")),
            (compiler.nvrtc, "getVersion", lambda: (99, 0)),
        ):
            monkeypatch.setattr(*change)
            build()
        assert len(compiles) == 5

    @pytest.mark.parametrize(
        ("file", "builds"), [("ops/inverse.cu", 2), ("core/numbers.cuh", 2), ("ops/lu.cuh", 1)]
    )
    def test_an_edit_rebuilds_only_what_includes_it(
        self, compiler, build, compiles, monkeypatch, file, builds
    ):
        build()
        monkeypatch.setitem(compiler.sources(), file, compiler.sources()[file] + "// edited\n")
        build()
        assert len(compiles) == builds

    @pytest.mark.parametrize(
        "damage", [lambda b: b"", lambda b: b[:-100], lambda b: b[:999] + b"flip" + b[1003:]]
    )
    def test_a_damaged_entry_is_rebuilt(self, build, compiles, tmp_path, damage):
        build()
        (entry,) = (tmp_path / "cache").iterdir()
        damaged = damage(entry.read_bytes())
        entry.write_bytes(damaged)
        rebuilt = build()  # NVRTC need not give the same bytes twice
        assert entry.read_bytes() != damaged
        assert entry.read_bytes().endswith(rebuilt.image)
        assert build() == rebuilt
        assert len(compiles) == 2

    def test_a_failed_write_leaves_nothing_behind(self, build, compiles, tmp_path, monkeypatch):
        def fill_the_disk(path, data):
            with path.open("wb") as file:
                file.write(data[:100])
            raise OSError("no space left")

        monkeypatch.setattr(type(tmp_path), "write_bytes", fill_the_disk)
        assert build().image.startswith(b"\x7fELF")
        assert list((tmp_path / "cache").iterdir()) == []

    def test_an_unusable_folder_is_survived(self, cuda, cold_process, compiles, tmp_path):
        (tmp_path / "cache").write_text("a file, which stops root too")
        a = well_conditioned((5,), 2)
        assert_inverse(cuda.inv(a), a)
        assert_inverse(cuda.inv(a), a)
        assert len(compiles) == 1

    def test_threads_that_start_cold_compile_once(self, cuda, cold_process, compiles):
        a = well_conditioned((5,), 2)
        with ThreadPoolExecutor(8) as pool:
            for x in pool.map(cuda.inv, [a] * 8):
                assert_inverse(x, a)
        assert len(compiles) == 1
