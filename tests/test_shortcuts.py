"""A warm call is replayed natively. It must give what Python gave, and notice every change."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import cuinv
from cuinv import dispatch

WARM = 3  # calls, of which the last is replayed

FUNCTIONS = {
    "inv": lambda a, b: cuinv.inv(a),
    "inv_ex": lambda a, b: cuinv.inv_ex(A=a),
    "safe_inv": lambda a, b: cuinv.safe_inv(a, ridge=0.5, equilibrate=True),
    "det": lambda a, b: cuinv.det(a),
    "slogdet": lambda a, b: cuinv.slogdet(a),
    "cholesky": lambda a, b: cuinv.cholesky(a, upper=True),
    "lu_factor": lambda a, b: cuinv.lu_factor(a),
    "solve": lambda a, b: cuinv.solve(B=b, A=a),
    "solve_slogdet": lambda a, b: cuinv.solve_slogdet(a, b),
    "solve_triangular": lambda a, b: cuinv.solve_triangular(a, b, upper=False),
    "cholesky_solve": lambda a, b: cuinv.cholesky_solve(b, a),
    "matrix_power": lambda a, b: cuinv.matrix_power(a, -3),
    "lu": lambda a, b: cuinv.lu(a),
    "spd_inv": lambda a, b: cuinv.spd_inv(a),
    "cond": lambda a, b: cuinv.cond(a, 1),
    "cholesky_inverse": lambda a, b: cuinv.cholesky_inverse(a),
    "eigh": lambda a, b: cuinv.eigh(a, "U"),
    "eigvalsh": lambda a, b: cuinv.eigvalsh(a),
    "svd": lambda a, b: cuinv.svd(a),
    "svdvals": lambda a, b: cuinv.svdvals(a),
    "qr": lambda a, b: cuinv.qr(a),
    "R alone": lambda a, b: cuinv.qr(a, "r"),
    "lstsq": lambda a, b: cuinv.lstsq(a, b),
    "pinv": lambda a, b: cuinv.pinv(a, rtol=0.1),
    "matrix_rank": lambda a, b: cuinv.matrix_rank(a, atol=2.0),
    "spectral cond": lambda a, b: cuinv.cond(a),
}
# These do arithmetic of their own, or move data, so Python keeps them.
COMPOSED = {
    "logdet": lambda a, b: cuinv.logdet(a),
    "first power": lambda a, b: cuinv.matrix_power(a, 1),
    "on the right": lambda a, b: cuinv.solve(a, a * a, left=False),
    "one for all": lambda a, b: cuinv.solve(a[0], b),
}


def system(seed, dtype="float32", batch=(5,), sides=(2,)):
    random = np.random.default_rng(seed)
    root = random.standard_normal((*batch, 3, 3))
    return (root @ root.mT + np.eye(3)).astype(dtype), random.random((*batch, 3, *sides)).astype(
        dtype
    )


def warm(function, *args, **options):
    return [function(*args, **options) for _ in range(WARM)][-1]


def checked_in_python(function, *args):
    names = set()
    sys.setprofile(lambda frame, event, _: names.add(frame.f_code.co_qualname))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return "Call.__init__" in names


def contents(library, results):
    arrays = map(library.get, results if isinstance(results, tuple) else [results])
    return type(results), [(x.dtype, x.shape, x.flags.c_contiguous, x.tobytes()) for x in arrays]


@pytest.mark.parametrize("name", FUNCTIONS | COMPOSED)
def test_a_warm_call_gives_the_bits_of_a_cold_one(library, name):
    function = (FUNCTIONS | COMPOSED)[name]
    first, second = ([*map(library.put, system(seed))] for seed in (0, 1))
    cold = contents(library, function(*second))
    earlier = warm(function, *first)
    before = contents(library, earlier)
    assert contents(library, function(*second)) == cold != before
    assert contents(library, earlier) == before
    assert checked_in_python(function, *second) == (name in COMPOSED)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("norm", [cuinv.norm, cuinv.vector_norm, cuinv.matrix_norm])
def test_a_two_norm_is_replayed_on_the_cpu(wrap, norm):
    first, second = (wrap(system(seed)[0]) for seed in (0, 1))
    cold = norm(second)
    warm(norm, first)
    assert not checked_in_python(norm, second)
    np.testing.assert_array_equal(norm(second), cold, strict=True)


@pytest.mark.parametrize("batch", [(), (1,), (2, 4)])
def test_vectors_keep_their_shape(library, batch):
    a, b = system(0, "float64", batch, sides=())
    x = warm(cuinv.solve, *(operands := [library.put(a), library.put(b)]))
    assert not checked_in_python(cuinv.solve, *operands)
    np.testing.assert_allclose(
        library.get(x), np.linalg.solve(a, b[..., None])[..., 0], strict=True
    )


def test_a_call_whose_results_go_by_values_is_not_replayed(library):
    b, a = map(library.put, system(0))
    assert warm(cuinv.lstsq, a * 0, b, driver="gelsd").residuals.shape == (0,)
    assert cuinv.lstsq(a, b, driver="gelsd").residuals.shape == (5, 3)


def test_a_failure_raises_as_ever(library):
    a, _ = system(0)
    warm(cuinv.inv, library.put(a))
    a[3] = 0
    for _ in range(WARM):
        with pytest.raises(library.error, match=r"1 of 5 matrices failed.*index 3"):
            cuinv.inv(library.put(a))


@pytest.mark.parametrize("name", ["inv", "cholesky", "lu_factor", "solve", "spd_inv"])
@pytest.mark.parametrize("count", [1, 100_003])
def test_a_replay_that_stores_no_info_still_finds_a_failure(name, count):
    a, b = system(0, batch=(count,))
    cold = FUNCTIONS[name](a, b)
    np.testing.assert_equal(warm(FUNCTIONS[name], a, b), cold)
    a[-1] = 0
    with pytest.raises(cuinv.LinAlgError, match=f"index {count - 1}" if count > 1 else None):
        FUNCTIONS[name](a, b)


def test_one_array_in_two_places_is_told_apart(library):
    a, b = map(library.put, system(0, sides=(3,)))
    cold = contents(library, cuinv.solve(a, b))
    warm(cuinv.solve, a, a)
    assert contents(library, warm(cuinv.solve, a, b)) == cold
    assert not checked_in_python(cuinv.solve, a, b)


def test_the_columns_of_one_array_are_two_operands(library):
    whole = library.put(np.concatenate(system(0, "float64"), -1))
    x = warm(cuinv.solve, whole[..., :3], whole[..., 3:])
    assert not checked_in_python(cuinv.solve, whole[..., :3], whole[..., 3:])
    np.testing.assert_allclose(library.get(x), np.linalg.solve(*system(0, "float64")))


def test_an_array_that_is_changed_in_place_is_read_anew():
    a = np.arange(16.0).reshape(4, 2, 2) ** 2
    for change in (lambda: None), (lambda: a.resize((1, 4, 4), refcheck=False)):
        change()
        np.testing.assert_allclose(warm(cuinv.det, a), np.linalg.det(a), atol=1e-6, strict=True)


@pytest.mark.parametrize(
    "other",
    [
        lambda a: a.mT,
        lambda a: a[::-1],
        lambda a: a.astype(a.dtype.newbyteorder()),
        lambda a: (9 * a).astype(np.int64),
        lambda a: a.astype(np.complex64),
        lambda a: np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    ],
    ids=["transposed", "reversed", "swapped", "integer", "complex", "unaligned"],
)
def test_another_array_of_the_same_size_is_told_apart(other):
    a = np.triu(system(0, "float64")[0])
    warm(cuinv.inv, a)
    for _ in range(WARM):
        np.testing.assert_allclose(
            cuinv.inv(other(a)), np.linalg.inv(other(a)), atol=1e-6, strict=True
        )


def test_subclasses_keep_their_rules():
    a = np.eye(2)
    warm(cuinv.inv, a)
    assert type(warm(cuinv.inv, a.view(np.matrix))) is np.matrix
    with pytest.raises(cuinv.DTypeError, match="masked"):
        cuinv.inv(np.ma.array(a))


def test_constants_are_told_apart():
    a, b = system(0)
    lower, upper = (warm(cuinv.solve_triangular, a, b, upper=upper) for upper in (False, True))
    np.testing.assert_allclose(np.tril(a) @ lower, np.triu(a) @ upper, atol=1e-5)
    with pytest.raises(cuinv.DTypeError, match="upper must be a bool"):
        cuinv.solve_triangular(a, b, upper=1)
    for ridge in 1.0, 3.0, 7:
        assert warm(cuinv.safe_inv, np.eye(1), ridge=ridge).inverse == 1 / (1 + ridge)
    assert warm(cuinv.safe_inv, np.zeros((1, 1)), rcond=2.0).inverse != 2
    assert warm(cuinv.safe_inv, np.zeros((1, 1)), fill=2.0).inverse == 2


def test_the_policy_is_noticed(library):
    a = library.put(system(0, "float16")[0])
    assert library.get(warm(cuinv.inv, a)).dtype == "float16"
    with cuinv.precision.policy(half="float32"):
        assert library.get(warm(cuinv.inv, a)).dtype == "float32"
        with ThreadPoolExecutor() as other:
            assert library.get(other.submit(cuinv.inv, a).result()).dtype == "float16"
    with cuinv.precision.policy(half="error"), pytest.raises(cuinv.DTypeError):
        cuinv.inv(a)


def test_a_forced_backend_is_noticed(launches):
    a, _ = system(0)
    warm(cuinv.inv, a)
    with cuinv.backend("lapack"):
        warm(cuinv.inv, a)
    cuinv.inv(a)
    assert [launch.backend for launch in launches] == ["kernel"] * WARM + ["lapack"] * WARM + [
        "kernel"
    ]


def test_out_is_always_filled(library):
    for seed in range(WARM + 1):
        a, out = library.put(system(seed)[0]), library.put(np.zeros((5, 3, 3), "float32"))
        assert cuinv.inv(a, out=out) is out
        assert contents(library, out) == contents(library, cuinv.inv(a))


def test_a_tuple_of_out_is_filled_by_a_replay(library):
    def fill(a, out):
        return cuinv.inv_ex(a, out=out)

    for seed in range(WARM):
        a = library.put(system(seed)[0])
        out = library.put(np.zeros((5, 3, 3), "float32")), library.put(np.ones(5, "int32"))
        assert [*map(id, fill(a, out))] == [*map(id, out)]
        assert contents(library, out)[1] == contents(library, cuinv.inv_ex(a))[1]
    assert not checked_in_python(fill, a, out)


@pytest.mark.parametrize("offset", [-45, -44, -4, 0, 4, 44, 45, 46])
def test_where_out_lies_is_noticed(library, offset):
    a = system(0)[0]
    expected = contents(library, warm(cuinv.inv, library.put(a), out=library.put(a.copy())))
    memory = library.put(np.concatenate([np.zeros(48, a.dtype), a.ravel(), np.zeros(48, a.dtype)]))
    source, out = (memory[start : start + 45].reshape(a.shape) for start in (48, 48 + offset))
    assert contents(library, cuinv.inv(source, out=out)) == expected


@pytest.mark.parametrize("part", [np.s_[:5, :, :3], np.s_[::2, :, 3:]], ids=["sliced", "stepped"])
@pytest.mark.parametrize("transposed", [False, True])
def test_an_out_that_is_not_dense_is_never_written_directly(library, part, transposed):
    a = library.put(system(0)[0])
    expected, whole = np.zeros((10, 3, 6), "float32"), library.put(np.zeros((10, 3, 6), "float32"))
    (expected[part].mT if transposed else expected[part])[...] = library.get(cuinv.inv(a))
    warm(cuinv.inv, a, out=whole[part].mT if transposed else whole[part])
    np.testing.assert_array_equal(library.get(whole), expected)


@pytest.mark.parametrize("library_name", ["numpy", "torch"])
def test_an_integer_in_an_array_is_read_each_time(library_name):
    array = pytest.importorskip(library_name).asarray
    assert [cuinv.matrix_power(array([[2.0]]), array(n)).item() for n in range(2, 7)] == [
        4,
        8,
        16,
        32,
        64,
    ]


def test_a_read_only_out_is_noticed():
    a, out = np.eye(2), np.zeros((2, 2))
    warm(cuinv.inv, a, out=out)
    out.flags.writeable = False
    with pytest.raises(cuinv.ShapeError, match="writable"):
        cuinv.inv(2 * a, out=out)
    assert out[0, 0] == 1


@pytest.mark.parametrize("name", ["inv_ex", "cholesky_solve"])
def test_no_array_is_kept(library, name):
    seen = []
    for seed in range(WARM + 1):
        a, b = map(library.put, system(seed))
        results = FUNCTIONS[name](a, b)
        seen += map(weakref.ref, (a, b, *(results if isinstance(results, tuple) else [results])))
    del a, b, results
    gc.collect()
    assert [reference() for reference in seen] == [None] * len(seen)


def test_many_calls_leak_nothing():
    a, b = system(0)
    singular = np.zeros_like(a)

    def blocks_after(count):
        for _ in range(count):
            cuinv.solve_ex(a, b), cuinv.cholesky_solve(b, a), cuinv.inv_ex(singular)
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(a)

    (blocks, references), (later_blocks, later_references) = blocks_after(10), blocks_after(5000)
    assert later_references == references
    assert later_blocks - blocks < 100


def test_threads_share_the_table_while_it_is_cleared():
    def work(seed):
        a = system(seed, "float64", batch=(300 + seed % 2,))[0]
        expected = cuinv.inv(a)
        for i in range(300):
            if i % 50 == seed:
                dispatch.forget_plans()
            assert np.array_equal(cuinv.inv(a), expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_tuple_nested_too_deeply_is_left_to_python():
    nested = ()
    for _ in range(5000):
        nested = (nested,)
    with pytest.raises(cuinv.DTypeError, match="fill must be one real number"):
        cuinv.safe_inv(np.eye(2), fill=nested)


@pytest.mark.gpu
class TestCuPy:
    @pytest.mark.simulator
    def test_the_current_stream_is_used(self):
        import cupy

        import gpusim

        a, _ = system(0)
        expected = warm(cuinv.inv_ex, cupy.asarray(a)).inverse.get()
        with gpusim.configured(deferred=True), cupy.cuda.Stream(non_blocking=True):
            assert np.array_equal((cuinv.inv_ex(cupy.asarray(a) * 2).inverse * 2).get(), expected)

    def test_a_capture_goes_through_python_which_keeps_its_memory(self):
        import cupy

        operands = [*map(cupy.asarray, system(0))]
        with (
            (stream := cupy.cuda.Stream(non_blocking=True)),
            cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc),
        ):
            warm(cuinv.cholesky_solve, *operands[::-1])
            stream.begin_capture()
            try:
                assert checked_in_python(cuinv.cholesky_solve, *operands[::-1])
            finally:
                stream.end_capture()

    def test_another_device_is_noticed(self):
        import cupy

        if cupy.cuda.runtime.getDeviceCount() < 2:
            pytest.skip("there is only one GPU")
        warm(cuinv.inv, cupy.eye(3))
        with cupy.cuda.Device(1):
            there = 2 * cupy.eye(3)
            warm(cuinv.inv, there)
        x = cuinv.inv(there)
        assert (x.device.id, x.get()[0, 0]) == (1, 0.5)
