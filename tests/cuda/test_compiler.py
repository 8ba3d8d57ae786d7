"""NVRTC and the kernel cache."""

import re
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

import cuinv
import gpusim
from cuinv import dtypes
from support.matrices import assert_inverse, well_conditioned

pytestmark = pytest.mark.nvrtc


@pytest.fixture
def compiler():
    from cuinv.backends.cuda import compiler

    return compiler


def instance(dtype, n):
    from cuinv.backends.cuda import kernels

    return kernels.instance(dtype, dtype, n)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "sm_120"])
@pytest.mark.parametrize(
    ("dtype", "n", "design"),
    [
        (dtypes.bfloat16, 4, "ThreadPerMatrix"),
        (dtypes.complex128, 3, "ThreadPerMatrix"),
        (dtypes.float16, 17, "SubwarpPerMatrix"),
        (dtypes.complex128, 21, "SubwarpPerMatrix"),
        (dtypes.bfloat16, 33, "BlockPerMatrix"),
        (dtypes.float64, 128, "BlockPerMatrix"),
    ],
)
def test_each_design_compiles_to_a_whole_cubin(compiler, architecture, dtype, n, design):
    symbol, image = compiler.compile_kernel(*instance(dtype, n), architecture)
    assert design in symbol
    assert image.startswith(b"\x7fELF")
    assert symbol.encode() in image


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_120"])
@pytest.mark.parametrize(
    ("stored", "n"), [(dtypes.bfloat16, 4), (dtypes.complex32, 9), (dtypes.complex128, 32)]
)
def test_the_backward_kernel_compiles(compiler, architecture, stored, n):
    from cuinv.backends.cuda import kernels

    name = kernels.instance(stored.working, stored, n, "inv_backward")
    assert compiler.compile_kernel(*name, architecture).image.startswith(b"\x7fELF")


def test_the_cubin_is_not_cut_short(python):
    """In a process of its own, because the simulator appends to cubins."""
    script = """
        from cuinv import dtypes
        from cuinv.backends.cuda import compiler, kernels
        name = kernels.instance(dtypes.float32, dtypes.float32, 1)
        print(compiler.compile_kernel(*name, "sm_90").image.hex())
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
        compiler.compile_kernel("inverse.cu", "cuinv::nowhere<1>", "sm_90")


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

    def test_everything_that_shapes_the_binary_is_in_the_key(
        self, compiler, build, compiles, monkeypatch
    ):
        build(), build(n=2), build(to="sm_80")
        edited = compiler.sources() | {"warp.cuh": compiler.sources()["warp.cuh"] + "// edited\n"}
        for change in (
            (compiler, "sources", lambda: edited),
            (compiler, "OPTIONS", (*compiler.OPTIONS, "-lineinfo")),
            (compiler.nvrtc, "getVersion", lambda: (99, 0)),
        ):
            monkeypatch.setattr(*change)
            build()
        assert len(compiles) == 6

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
