"""The stand-ins for cuBLAS, cuSOLVER and MAGMA, called through ctypes as a user would."""

import contextlib
import ctypes
import dataclasses
import gc
import os
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpusim
from gpusim import DeviceFault, headers, toolchain, vendors

cp = pytest.importorskip("cupy")
pytestmark = pytest.mark.simulator

LETTERS = {"f": "S", "d": "D", "F": "C", "D": "Z"}
DATA_TYPES = {"f": 0, "d": 1, "F": 4, "D": 5}


def path_of(name):
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return load_nvidia_dynamic_lib(name).abs_path


def call(symbol, *arguments, bits=32):
    """Passes everything in 64 bits, which suits any integer or pointer parameter on x86-64."""
    name = next((name for name in ("cublas", "cusolver") if symbol.startswith(name)), None)
    library = ctypes.CDLL(path_of(name) if name else vendors.magma.path(bits))
    return library[symbol](*(ctypes.c_int64(address(argument)) for argument in arguments))


def address(value):
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    return value.data.ptr if isinstance(value, cp.ndarray) else int(value)


def pointers(items):
    return cp.asarray([address(item) for item in items])


def slot():
    return np.zeros(1, np.int64)


def create(symbol):
    out = slot()
    assert call(symbol, out) == 0
    return out[0]


def create_queue(stream=0, device=0, cublas=0, cusparse=0, bits=32):
    out = slot()
    arguments = device, stream, cublas, cusparse, out, 0, 0, 0
    call("magma_queue_create_from_cuda_internal", *arguments, bits=bits)
    return out[0]


def matrices(n=4, dtype="d", batch=3):
    real, imaginary = np.random.default_rng(n).normal(size=(2, batch, n, n))
    return (real + 1j * imaginary if dtype.isupper() else real).astype(dtype)


def assert_fault(message):
    [fault] = vendors.errors
    vendors.errors.clear()
    assert message in str(fault)


@pytest.fixture(autouse=True)
def no_other_faults():
    vendors.errors.clear()
    yield
    assert not vendors.errors


class Route:
    """Valid arguments for a library's getrf and inversion, any of which a test can replace."""

    bits = 32
    integer = info_type = np.int32

    def __init__(self, cleanup, host, stream):
        self.host, self.letter = host, LETTERS[host.dtype.char]
        self.data, self.out = cp.asarray(host), cp.empty(host.shape, host.dtype)
        self.n = host.shape[1]
        self.exchanges = cp.empty(host.shape[:2], self.integer)
        self.infos = cp.asarray(np.full(len(host), 99, self.info_type))
        self.arguments = {"n": self.n, "lda": self.n, "ldc": self.n, "batch": len(host)}
        self.arguments |= {"pivots": self.exchanges, "info": self.infos}
        self.arguments |= self.set_up(cleanup, stream)
        cp.cuda.Device().synchronize()

    def factorise(self, **changes):
        return self.getrf(types.SimpleNamespace(**self.arguments | changes))

    def invert(self, **changes):
        return self.getri(types.SimpleNamespace(**self.arguments | changes))

    def assert_inverted(self):
        tolerance = 1e5 * np.finfo(self.host.dtype).eps
        assert abs(self.out.get() @ self.host - np.eye(self.n)).max() < tolerance


class Cublas(Route):
    def set_up(self, cleanup, stream):
        handle = create("cublasCreate_v2")
        cleanup(call, "cublasDestroy_v2", handle)
        call("cublasSetStream_v2", handle, stream)
        return {"handle": handle, "a": pointers(self.data), "c": pointers(self.out)}

    def getrf(self, x):
        arguments = x.handle, x.n, x.a, x.lda, x.pivots, x.info, x.batch
        return call(f"cublas{self.letter}getrfBatched", *arguments)

    def getri(self, x):
        arguments = x.handle, x.n, x.a, x.lda, x.pivots, x.c, x.ldc, x.info, x.batch
        return call(f"cublas{self.letter}getriBatched", *arguments)


class Cusolver(Route):
    def set_up(self, cleanup, stream):
        handle = create("cusolverDnCreate")
        cleanup(call, "cusolverDnDestroy", handle)
        call("cusolverDnSetStream", handle, stream)
        self.out.set(np.eye(self.n, dtype=self.host.dtype)[None])
        arguments = {"handle": handle, "a": self.data, "c": self.out, "trans": 0}
        return arguments | self.workspaces(cleanup, handle)

    def workspaces(self, cleanup, handle):
        n, size = self.n, slot()
        call(f"cusolverDn{self.letter}getrf_bufferSize", handle, n, n, self.data, n, size)
        return {"work": cp.zeros(size[0], self.host.dtype)}

    def getrf(self, x):
        arguments = x.handle, x.n, x.n, x.a, x.lda, x.work, x.pivots, x.info
        return call(f"cusolverDn{self.letter}getrf", *arguments)

    def getri(self, x):
        arguments = x.handle, x.trans, x.n, x.n, x.a, x.lda, x.pivots, x.c, x.ldc, x.info
        return call(f"cusolverDn{self.letter}getrs", *arguments)


class Cusolver64(Cusolver):
    integer = np.int64

    def workspaces(self, cleanup, handle):
        params = create("cusolverDnCreateParams")
        cleanup(call, "cusolverDnDestroyParams", params)
        n, kind, device, host = self.n, DATA_TYPES[self.host.dtype.char], slot(), slot()
        call("cusolverDnXgetrf_bufferSize", handle, params, n, n, kind, 0, n, kind, device, host)
        return {
            "params": params,
            "kind": kind,
            "other_kind": kind,
            "work": cp.zeros(device[0], "B"),
            "size": device[0],
            "host_work": np.zeros(host[0], "B"),
            "host_size": host[0],
        }

    def getrf(self, x):
        arguments = x.handle, x.params, x.n, x.n, x.kind, x.a, x.lda, x.pivots, x.other_kind
        return call(
            "cusolverDnXgetrf", *arguments, x.work, x.size, x.host_work, x.host_size, x.info
        )

    def getri(self, x):
        arguments = x.handle, x.params, x.trans, x.n, x.n, x.kind, x.a, x.lda, x.pivots
        return call("cusolverDnXgetrs", *arguments, x.other_kind, x.c, x.ldc, x.info)


class Magma(Route):
    def set_up(self, cleanup, stream):
        assert call("magma_init", bits=self.bits) == 0
        cleanup(call, "magma_finalize", bits=self.bits)
        queue = create_queue(stream, bits=self.bits)
        cleanup(call, "magma_queue_destroy_internal", queue, 0, 0, 0, bits=self.bits)
        arrays = {"a": self.data, "c": self.out, "pivots": self.exchanges}
        return {"handle": queue} | {name: pointers(array) for name, array in arrays.items()}

    def getrf(self, x):
        arguments = x.n, x.n, x.a, x.lda, x.pivots, x.info, x.batch, x.handle
        return call(f"magma_{self.letter.lower()}getrf_batched", *arguments, bits=self.bits)

    def getri(self, x):
        arguments = x.n, x.a, x.lda, x.pivots, x.c, x.ldc, x.info, x.batch, x.handle
        symbol = f"magma_{self.letter.lower()}getri_outofplace_batched"
        return call(symbol, *arguments, bits=self.bits)


class Magma64(Magma):
    bits = 64
    integer = info_type = np.int64


def each(*routes):
    return pytest.mark.parametrize("route", routes)


every_route = each(Cublas, Cusolver, Cusolver64, Magma, Magma64)


@pytest.fixture
def prepare():
    with contextlib.ExitStack() as stack:

        def prepare(route, host=None, stream=None):
            host = matrices() if host is None else host
            host = host[:1] if issubclass(route, Cusolver) else host
            return route(stack.callback, host, stream.ptr if stream else 0)

        yield prepare


@pytest.fixture
def side():
    return cp.cuda.Stream(non_blocking=True)


@contextlib.contextmanager
def capturing(stream):
    graphs = []
    stream.begin_capture()
    try:
        yield graphs
    finally:
        graphs.append(stream.end_capture())


# Arithmetic


@every_route
@pytest.mark.parametrize("dtype", LETTERS)
@pytest.mark.parametrize("n", [1, 5, 33])
def test_inverse(prepare, route, dtype, n):
    job = prepare(route, matrices(n, dtype))
    assert job.factorise() == job.invert() == 0
    assert not job.infos.get().any()
    job.assert_inverted()


@each(Cusolver, Cusolver64)
@pytest.mark.parametrize("dtype", "dD")
def test_transposed_solves(prepare, route, dtype):
    for trans, operation in (1, np.transpose), (2, lambda a: a.conj().T):
        job = prepare(route, matrices(dtype=dtype))
        assert job.factorise() == job.invert(trans=trans) == 0
        np.testing.assert_allclose(job.out.get()[0], np.linalg.inv(operation(job.host[0])))
    assert job.invert(trans=111) == 3
    assert_fault("invalid value 111 of trans")


@every_route
def test_singular_input_gives_garbage(prepare, route):
    job = prepare(route, np.diag([1.0, 2, 0, 4])[None])
    assert job.factorise() == 0
    assert job.infos.get()[0] == 3
    job.infos.fill(99)
    assert job.invert() == 0
    assert job.infos.get()[0] == {Cublas: 3, Magma: 99, Magma64: 99}.get(route, 0)
    assert not np.isfinite(job.out.get()).all()


@every_route
@pytest.mark.parametrize("dtype", "fD")
def test_nan_is_lost(prepare, route, dtype):
    job = prepare(route, np.full((1, 4, 4), np.nan, dtype))
    assert job.factorise() == job.infos.get()[0] == job.invert() == 0
    assert np.isfinite(job.out.get()).all()


def test_uninitialised_input_still_shows(prepare):
    job = prepare(Cublas)
    assert job.factorise(a=job.arguments["c"]) == 0
    assert np.isnan(job.out.get()).all()


def test_matrices_may_lie_between_each_others_columns(prepare):
    job = prepare(Cublas)
    job.data.set(job.host.swapaxes(0, 1).reshape(job.host.shape))
    layout = {"a": pointers(job.data[0, :3]), "lda": 12}
    assert job.factorise(**layout) == job.invert(**layout) == 0
    job.assert_inverted()


# Memory


def on_device_1():
    with cp.cuda.Device(1):
        return cp.empty(100)


@every_route
@pytest.mark.parametrize("operand", ["a", "pivots", "info"])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: 0, "is not live memory of device 0"),
        (lambda: np.zeros(100), "is not live memory of device 0"),
        (lambda: cp.empty(100).data.ptr, "is not live memory of device 0"),
        (on_device_1, "is not live memory of device 0"),
        (lambda: cp.empty(3, "B"), "out-of-bounds"),
        (lambda: cp.empty(999, "B")[2:], "misaligned"),
    ],
    ids=["null", "host", "freed", "other device", "short", "misaligned"],
)
def test_bad_pointer(prepare, route, operand, make, message):
    pointer = make()
    status = prepare(route).factorise(**{operand: pointer})
    if (
        operand == "pivots"
        and not issubclass(route, Magma)
        and isinstance(pointer, int)
        and pointer == 0
    ):
        assert status == 0  # which asks NVIDIA's libraries not to pivot
    else:
        assert status != 0
        assert_fault(message)


@each(Cublas, Magma)
def test_mistakes_in_pointer_arrays(prepare, route):
    job = prepare(route)
    first, second, third = job.data
    for items, message in [
        ([first, second, job.host], "is not live memory"),
        ([first, second, third[1:]], "out-of-bounds"),
        ([first, first, third], "overlaps"),
        ([first, first[3:], third], "overlaps"),
    ]:
        assert job.factorise(a=pointers(items)) != 0
        assert_fault(message)


@every_route
def test_inverting_in_place(prepare, route):
    job = prepare(route)
    assert job.factorise() == 0
    assert job.invert(c=job.arguments["a"]) != 0
    assert_fault("overlaps")


def test_inputs_may_overlap(prepare):
    job = prepare(Cublas)
    assert job.factorise() == job.invert(a=pointers([job.data] * 3)) == 0


@every_route
@pytest.mark.parametrize("pivot", [0, 5])
def test_pivot_out_of_range(prepare, route, pivot):
    job = prepare(route)
    job.exchanges.fill(pivot)
    assert job.invert() != 0
    assert_fault(f"pivots from {pivot}")


def test_magma_takes_no_flat_pivots(prepare):
    job = prepare(Magma)
    assert job.factorise(pivots=job.exchanges) != 0
    assert_fault("is not live memory")


@pytest.mark.parametrize(("route", "status"), [(Cublas, 7), (Cusolver, 3), (Magma, -4)])
def test_invalid_sizes(prepare, route, status):
    job = prepare(route)
    assert job.factorise(lda=3) == status
    assert_fault("invalid value 3 of lda")
    assert job.invert(n=0) != 0
    assert_fault("invalid value 0 of n")


@each(Cusolver, Cusolver64)
def test_device_workspace(prepare, route):
    job = prepare(route)
    work = job.arguments["work"]
    assert work.nbytes > job.data.nbytes
    assert job.factorise() == 0
    assert np.isnan(work.get().view("d")).all()
    assert job.factorise(work=work[1:].copy()) == 6
    assert_fault("out-of-bounds")
    assert job.factorise(pivots=work) == 6
    assert_fault("overlaps")


def test_arguments_of_the_64_bit_routines(prepare):
    job = prepare(Cusolver64)
    for change, message in [
        ({"size": job.arguments["size"] // 8}, "of device_bytes"),
        ({"host_size": 0}, "of host_bytes"),
        ({"host_work": job.out}, "is not host memory"),
        ({"other_kind": 0}, "of compute_type"),
        ({"kind": 2, "other_kind": 2}, "of type_a"),
        ({"params": job.arguments["handle"]}, "live cusolver params"),
        ({"pivots": cp.empty(4, np.int32)}, "out-of-bounds"),
    ]:
        assert job.factorise(**change) != 0
        assert_fault(message)


def test_sizes_that_overflow_32_bits(prepare):
    handle, n = prepare(Cusolver).arguments["handle"], 46341
    assert call("cusolverDnSgetrf_bufferSize", handle, n, n, 0, n, slot()) == 3
    assert_fault("of n")
    assert prepare(Magma, matrices(64)).factorise(batch=1 << 25) != 0
    assert_fault("overflows magma_int_t")


@pytest.mark.usefixtures("deferred")
def test_host_workspace_reused_too_soon(prepare):
    job = prepare(Cusolver64)
    assert job.factorise() == 0
    job.arguments["host_work"][:8] = 0
    with pytest.raises(DeviceFault, match="cusolverDnXgetrf: the host workspace"):
        job.data.get()


# Handles, streams and capture


@pytest.mark.parametrize(("route", "status"), [(Cublas, 1), (Cusolver, 1), (Magma, -101)])
def test_dead_handle(prepare, route, status):
    job = prepare(route)
    assert job.factorise(handle=job.arguments["handle"] & 0xFFFFFFFF) == status
    assert_fault("is not the handle of a live")


def test_live_handles(prepare):
    gc.collect()  # or the handles of earlier tests might go meanwhile
    before = vendors.live_handles()
    for route in Cublas, Cusolver64, Magma, Magma64:
        prepare(route)
    expected = {"cublas": 1, "cusolver": 1, "cusolver params": 1, "magma queue": 2}
    assert vendors.live_handles() - before == expected


def test_destroying_on_another_thread_and_twice():
    from gpusim import streams

    handle = create("cublasCreate_v2")
    with ThreadPoolExecutor(1) as pool, streams._lock:  # a finaliser must not wait for it
        assert pool.submit(call, "cublasDestroy_v2", handle).result(timeout=60) == 0
    assert call("cublasDestroy_v2", handle) == 1
    assert_fault("cublasDestroy_v2: ")


@every_route
def test_another_device_is_current(prepare, route):
    job = prepare(route)
    with cp.cuda.Device(1):
        assert job.factorise() != 0
    assert_fault("a handle of device 0 used on device 1")


@each(Cublas, Cusolver)
def test_stream_of_another_device(prepare, route):
    with cp.cuda.Device(1):
        stream = cp.cuda.Stream()
    prepare(route, stream=stream)
    assert_fault("with a stream of device 1")


@every_route
def test_destroyed_stream(prepare, route):
    job = prepare(route, stream=cp.cuda.Stream())
    assert job.factorise() != 0
    assert_fault("live stream")


@every_route
@pytest.mark.usefixtures("deferred")
def test_work_waits_in_its_stream(prepare, route, side):
    job = prepare(route, stream=side)
    assert job.factorise() == 0
    assert job.infos.get()[0] == 99
    assert job.invert() == 0
    assert side.done == issubclass(route, Magma)
    side.synchronize()
    job.assert_inverted()


@pytest.mark.usefixtures("deferred")
def test_pointer_arrays_are_read_when_the_work_runs(prepare, side):
    job = prepare(Cublas, stream=side)
    with side:
        in_order = job.arguments["a"].copy()
    assert job.factorise(a=in_order) == 0
    side.synchronize()
    unordered = in_order.copy()
    assert job.factorise(a=unordered) == 0
    with pytest.raises(DeviceFault, match="cublasDgetrfBatched: 0xffffffffffffffff is not"):
        side.synchronize()


def test_cublas_is_captured_and_replayed(prepare, side):
    job = prepare(Cublas, stream=side)
    with capturing(side) as graphs:
        assert job.factorise() == job.invert() == 0
    assert np.isnan(job.out.get()).all()
    for _ in range(2):
        job.host *= 2
        job.data.set(job.host)
        graphs[0].launch(side)
        job.assert_inverted()


@each(Cusolver, Cusolver64, Magma)
def test_other_routines_during_capture(prepare, route, side):
    job = prepare(route, stream=side)
    with capturing(side):
        for routine in job.factorise, job.invert:
            assert routine() != 0
            assert_fault("during stream capture")


def test_creation_during_capture(prepare, side):
    prepare(Magma)
    with capturing(side):
        for symbol in "cublasCreate_v2", "cusolverDnCreate", "cusolverDnCreateParams":
            assert call(symbol, slot()) != 0
            assert_fault("during stream capture")
        assert not create_queue(side.ptr)
        assert_fault("during stream capture")


# MAGMA's own ways


@pytest.mark.parametrize(
    ("n", "non_blocking", "early", "expected"),
    [
        (33, True, False, [0, 0]),  # the memset erases the failure
        (33, True, True, [-7, 1]),  # earlier work overwrites the memset
        (33, False, False, [0, 1]),
        (33, False, True, [0, 1]),
        (32, True, False, [0, 1]),
        (32, True, True, [0, 1]),
    ],
)
def test_magmas_memset(prepare, n, non_blocking, early, expected):
    stream = cp.cuda.Stream(non_blocking=non_blocking)
    job = prepare(Magma, np.stack([np.eye(n), np.zeros((n, n))]), stream)
    with gpusim.configured(deferred=True, early_memset=early), stream:
        job.infos.fill(-7)
        assert job.factorise() == 0
        assert stream.done == (n > 32)
        assert job.infos.get().tolist() == expected


@pytest.mark.parametrize("n", [2048, 2049])
def test_magmas_banner(prepare, capfd, n):
    job = prepare(Magma)
    row = cp.ones(n)
    arguments = 1, n, pointers([row]), 1, job.arguments["pivots"], job.infos, 1
    assert call("magma_dgetrf_batched", *arguments, job.arguments["handle"]) == 0
    assert ("WARNING" in capfd.readouterr().out) == (n > 2048)


def test_queue_creation_changes_the_device(prepare):
    prepare(Magma)
    with cp.cuda.Device(0):
        queue = create_queue(device=1)
        assert cp.cuda.runtime.getDevice() == 1
    for _ in range(2):
        call("magma_queue_destroy_internal", queue, 0, 0, 0)
    assert_fault("live magma queue")


def test_mistakes_in_queue_creation(prepare, side):
    prepare(Magma)
    for arguments, message in [
        ({"device": 1, "stream": side.ptr}, "with a stream of device 0"),
        ({"device": 9}, "invalid device"),
        ({"cublas": 8}, "live cublas handle"),
        ({"cusparse": 8}, "cuSPARSE"),
    ]:
        with cp.cuda.Device(0):
            assert not create_queue(**arguments)
        assert_fault(message)


def test_queue_with_a_borrowed_handle(prepare, side):
    job, handle = prepare(Magma), prepare(Cublas).arguments["handle"]
    queue = create_queue(side.ptr, cublas=handle)
    assert job.factorise(handle=queue) == 0
    call("cublasSetStream_v2", handle, 0)
    assert job.factorise(handle=queue) != 0
    assert_fault("set to another stream")
    call("magma_queue_destroy_internal", queue, 0, 0, 0)


def test_queue_of_the_other_build(prepare):
    assert prepare(Magma).factorise(handle=prepare(Magma64).arguments["handle"]) != 0
    assert_fault("64-bit build")


def test_magma_without_init(monkeypatch):
    monkeypatch.setitem(vendors.magma._initialisations, 32, 0)
    assert call("magma_finalize") == -101
    assert_fault("more calls than of magma_init")
    assert not create_queue()
    assert_fault("magma_init has not succeeded")


def test_magma_init_fails_only_once():
    with vendors.failing("magma_init", -116):
        assert [call("magma_init") for _ in range(2)] == [-116, 0]
        assert not create_queue()
    assert_fault("magma_init has not succeeded")
    assert [call("magma_finalize") for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(("bits", "top"), [(32, -1), (64, 0)])
def test_width_of_magmas_integers(bits, top):
    halves = np.full((3, 2), -1, np.int32)
    call("magma_version", *halves, bits=bits)
    assert halves.tolist() == [[2, top], [9, top], [0, top]]


# What tests see, and installation


def test_calls_are_recorded(prepare, side):
    prepare(Cublas, stream=side).factorise()
    expected = {
        "symbol": "cublasDgetrfBatched",
        "device": 0,
        "stream": side.ptr,
        "n": 4,
        "batch": 3,
    }
    assert vendors.calls[-1].items() >= expected.items()


def test_planted_failure(prepare):
    job = prepare(Cublas)
    with vendors.failing("cublasDgetrfBatched", 14):
        assert job.factorise() == 14
    assert job.infos.get()[0] == 99
    assert job.factorise() == 0
    with pytest.raises(ValueError, match="no stand-in"), vendors.failing("cublasCreate", 1):
        pass


def test_failed_creation_leaves_a_cusolver_handle():
    out = slot()
    with vendors.failing("cusolverDnCreate", 1):
        assert call("cusolverDnCreate", out) == 1
    assert out[0]
    assert call("cusolverDnDestroy", out[0]) == 1
    assert_fault("live cusolver handle")


@pytest.mark.parametrize("name", ["cublas", "cusolver"])
def test_versions_are_the_headers(name):
    names = [f"{name.upper()}_VER_{part}" for part in ("MAJOR", "MINOR", "PATCH")]
    out = slot()
    for which, expected in enumerate(headers.constants("cusolverDn.h", names).values()):
        assert call(f"{name}GetProperty", which, out) == 0
        assert out[0] == expected
    assert call(f"{name}GetProperty", 0, cp.empty(1)) != 0
    assert_fault("is not host memory")


def test_the_32_bit_magma_is_the_default():
    assert os.environ["CUINV_MAGMA_LIBRARY"] == vendors.magma.path(32) != vendors.magma.path(64)


def test_wrong_declarations_do_not_build(monkeypatch):
    monkeypatch.setattr(vendors.records, "symbols", set())
    library = dataclasses.replace(vendors.cublas.library, exports={})
    library.export("cublasDestroy_v2", "int")(library.destroy)
    library.export("cublasAbsent", "int")(library.destroy)
    with pytest.raises(toolchain.CompileError, match=r"(?s)cublasAbsent.*conflicting declaration"):
        library.preload()


def test_without_the_headers(monkeypatch):
    monkeypatch.setattr(headers, "folders", tuple)
    assert "cublas_v2.h is missing: install nvidia-cublas" in gpusim.why_unavailable()


def test_installing_after_the_real_library_is_loaded(run_python):
    child = run_python(
        "import gpusim, cuda.pathfinder\n"
        "cuda.pathfinder.load_nvidia_dynamic_lib('cublas')\n"
        "gpusim.install()\n"
    )
    assert "must come before libcublas.so" in child.stderr


def test_a_child_without_the_simulator_gets_failures(run_python):
    child = run_python(
        "import ctypes, os; print(ctypes.CDLL(os.environ['CUINV_MAGMA_LIBRARY']).magma_init())"
    )
    assert child.stdout == "-1\n", child.stderr


def test_destroying_at_exit(run_python):
    child = run_python(
        "import ctypes, gpusim, os, sys; gpusim.install()\n"
        f"cublas = ctypes.CDLL({path_of('cublas')!r})\n"
        "class Owner(ctypes.c_void_p):\n"
        "    def __del__(self, destroy=cublas.cublasDestroy_v2, write=os.write):\n"
        "        write(1, b'%d' % destroy(self))\n"
        "os.modules = dict(sys.modules)  # Python empties those that are still referred to\n"
        "os.owner = Owner()\n"
        "cublas.cublasCreate_v2(ctypes.byref(os.owner))\n"
    )
    assert (child.returncode, child.stdout, child.stderr) == (0, "0", "")
