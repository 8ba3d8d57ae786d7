"""`cuinv.numpy` beside `numpy.linalg`: a program must not be able to tell them apart."""

import inspect
import json
import pickle
import warnings

import numpy as np
import pytest

import cuinv
from cuinv import numpy as la

DTYPES = ["float64", "float32", "complex128", "complex64", "int64"]
FUNCTIONS = [name for name in np.linalg.__all__ if name != "LinAlgError"]


def draw(shape, dtype="float64", seed=0):
    rng = np.random.default_rng([seed, *shape])
    x = rng.normal(size=shape) + (1j * rng.normal(size=shape) if "complex" in str(dtype) else 0)
    return (4 * x).astype(dtype)


def call(name, *args, **options):
    return name, args, options


def square_calls(a):
    """For Hermitian positive-definite `a`. The triangle that is not read gets other values."""
    n, dtype = a.shape[-1], a.dtype
    general = a + np.triu(np.ones((n, n), dtype), 1)
    yield from (call(name, general) for name in ("inv", "det", "slogdet", "eigh", "eigvalsh"))
    yield from (call(name, general, UPLO="u") for name in ("eigh", "eigvalsh"))
    yield from (call("cholesky", general, upper=upper) for upper in (False, 1))
    yield from (call("cond", general, p) for p in (1, -1, np.inf, -np.inf, "fro", "f", "nuc"))
    yield from (call("solve", general, draw(shape, dtype)) for shape in [(n,), (n, n), (n, 2)])
    yield call("solve", a=general, b=draw((*a.shape[:-1], 2), dtype))
    yield call("matrix_power", general, -2)
    indefinite = general * np.where(np.eye(n) * np.arange(n) % 2, -1, 1).astype(dtype)
    yield from (call("svd", indefinite, compute_uv=uv, hermitian=True) for uv in (True, False))
    yield from (call(name, indefinite, hermitian=True) for name in ("pinv", "matrix_rank"))


def rectangular_calls(a):
    m, batch = a.shape[-2], a.shape[:-2]
    yield from (call(name, a) for name in ("svd", "svdvals", "qr", "pinv", "matrix_rank", "cond"))
    yield from (call("qr", a, mode) for mode in ("complete", "r"))
    yield from (call("svd", a, False), call("svd", a, compute_uv=False), call("cond", x=a, p=-2))
    cutoffs = np.linspace(0.2, 0.6, int(np.prod(batch))).reshape(batch)
    yield from (call("pinv", a, 0.4), call("pinv", a, rtol=cutoffs), call("pinv", a, rtol=0))
    yield from (call("matrix_rank", a, 5.3), call("matrix_rank", A=a, rtol=cutoffs))
    if not batch:
        yield from (call("lstsq", a, draw(shape, a.dtype, 1)) for shape in [(m,), (m, 1), (m, 3)])
        yield from (call("lstsq", a, draw((m,), a.dtype), r) for r in (0.4, -1, 0, 2))


def other_calls(dtype):
    a, b, v = draw((2, 3, 3), dtype), draw((3, 3), dtype), draw((3,), dtype)
    tensor = (draw((6, 6), dtype) + 30 * np.eye(6, dtype=dtype)).reshape(2, 3, 3, 2)
    yield from (call("tensorinv", tensor), call("tensorinv", tensor.reshape(6, 2, 3), ind=1))
    yield call("tensorsolve", tensor, a[:, 0])
    yield call("tensorsolve", np.moveaxis(tensor, 2, 0), a[:, 0], axes=(0, 3))
    yield from (call(name, a, offset=1) for name in ("trace", "diagonal"))
    yield from (call("trace", a, dtype="complex128"), call("matrix_transpose", a))
    yield from (call("outer", v, b[0]), call("cross", a, v), call("cross", a, b, axis=-2))
    yield from (call("vecdot", a, v), call("vecdot", a, b, axis=-2), call("norm", a))
    yield from (call("matrix_norm", a, ord=p) for p in ("fro", 1, -np.inf))
    yield from (call("matrix_norm", a, keepdims=True), call("vector_norm", a, keepdims=True))
    yield call("vector_norm", a, axis=(2, 0), ord=1, keepdims=True)
    yield from (call("vector_norm", a, axis=1), call("matrix_rank", v), call("matrix_rank", 0 * v))


def definite(batch, n, dtype):
    x = draw((*batch, n, n), dtype)
    return x @ x.conj().mT + (40 * n * np.eye(n)).astype(dtype)


def outcome(function, args, options):
    """The result or the exception, and the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = function(*args, **options)
        except Exception as error:
            result = error
    return result, [(warning.category, str(warning.message)) for warning in caught]


def without_signs(name, result):
    """What a decomposition's vectors determine, whatever their signs."""
    if name == "eigh":
        w, v = map(np.asarray, result)
        return [w, v * w[..., None, :] @ v.conj().mT, v.conj().mT @ v]
    (u, s, vh), k = map(np.asarray, result), result[1].shape[-1]
    product = u[..., :k] * s[..., None, :] @ vh[..., :k, :]
    return [s, product, u.conj().mT @ u, vh @ vh.conj().mT]


def assert_alike(name, found, expected, single_digits=False):
    """Equal but for the last bits. Those of single precision are few if it was done in double."""
    assert type(found) is type(expected), (name, found, expected)
    if isinstance(expected, Exception):
        assert found.args == expected.args
        return
    is_tuple = isinstance(expected, tuple)
    found, expected = (x if is_tuple else [x] for x in (found, expected))
    for x, y in zip(found, expected, strict=True):
        kinds = [(type(z), np.shape(z), np.asarray(z).dtype) for z in (x, y)]
        assert kinds[0] == kinds[1], name
    if is_tuple and name in ("eigh", "svd"):
        found, expected = without_signs(name, found), without_signs(name, expected)
    for x, y in zip(map(np.asarray, found), map(np.asarray, expected), strict=True):
        if y.dtype.kind not in "fc":
            np.testing.assert_array_equal(x, y, name)
            continue
        epsilons = 1000 if single_digits or y.dtype.char in "dD" else 16
        tolerance = epsilons * np.finfo(y.dtype).eps * abs(y[np.isfinite(y)]).max(initial=0)
        np.testing.assert_allclose(x, y, 0, tolerance, err_msg=name)


def without_numpy(name):
    """Our part of a function, which raises where it would leave the call to NumPy."""
    return getattr(la, name)._ours


def compare(calls):
    for name, args, options in calls:
        expected, warned = outcome(getattr(np.linalg, name), args, options)
        if name == "cond" and np.iscomplexobj(expected):  # an old NumPy gives the input's dtype
            expected = expected.real
        for _ in range(3):  # the third call is replayed by the extension
            found, ours_warned = outcome(getattr(la, name), args, options)
            assert_alike(name, found, expected)
            assert ours_warned == warned, name


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("batch", "n"), [((), 1), ((), 3), ((), 30), ((3,), 3), ((2, 3), 9)])
def test_square_matrices(batch, n, dtype):
    compare(square_calls(definite(batch, n, dtype)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (4, 4), (2, 3, 5, 2), (3, 2, 4)], ids=str)
def test_rectangular_matrices(shape, dtype):
    compare(rectangular_calls(draw(shape, dtype)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_other_functions(dtype):
    compare(other_calls(dtype))
    stacks = [draw((count, 3, 3), dtype) for count in (2, 40)]
    compare(call("matrix_power", a, n) for a in stacks for n in (0, 1, 2, 5, np.int8(3), 2.0))
    compare([call("qr", stacks[0], mode) for mode in ("raw", "economic", "full")])


@pytest.mark.parametrize("dtype", DTYPES)
def test_plain_calls_are_served_by_the_kernels(dtype, launches):
    """Otherwise the comparisons would be of NumPy with itself."""
    calls = [*square_calls(definite((), 3, dtype)), *square_calls(definite((2,), 30, dtype))]
    calls += [*rectangular_calls(draw((7, 3), dtype)), *rectangular_calls(draw((2, 3, 4), dtype))]
    calls += [call("matrix_power", draw((40, 3, 3)), 2), call("det", [[1, 2], [3, 4]])]
    tensor = definite((), 4, dtype).reshape(2, 2, 2, 2)
    calls += [call("tensorinv", tensor), call("tensorsolve", tensor, tensor[0, 0])]
    for name, args, options in calls:
        launches.clear()
        with np.errstate(over="ignore"):  # a determinant overflows single precision
            without_numpy(name)(*args, **options)
        assert {launch.backend for launch in launches} == {"kernel"}, name


def test_a_batch_of_mixed_scales_is_not_taken_for_singular():
    a = definite((2,), 12, "float64") * np.array([1e-20, 1e20])[:, None, None]
    for name, args in ("solve", (a, np.ones(12))), ("pinv", (a,)), ("inv", (a,)):
        assert_alike(name, without_numpy(name)(*args), getattr(np.linalg, name)(*args))


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "float16", "longdouble", "clongdouble", "object", ">f8", ">c8", "U9"]
)
def test_unusual_dtypes(dtype):
    a = np.array([[9, 0, 1], [0, 7, 0], [0, 0, 5]]).astype(dtype)
    names = "inv det slogdet cholesky eigh svd qr pinv cond matrix_rank svdvals eigvalsh"
    compare(call(name, a) for name in names.split())
    compare([call("solve", a, a[0]), call("lstsq", a, a[0]), call("pinv", a, rtol=None)])
    compare(call("matrix_power", np.stack([a] * 40).astype(dtype), n) for n in (-1, 2))


@pytest.mark.parametrize("other", DTYPES)
def test_mixed_dtypes(other):
    for dtype in "float32", "int8", "complex64":
        a, b = definite((), 3, "int64").clip(-20, 99).astype(dtype), draw((3, 2), other)
        compare([call("solve", a, b), call("lstsq", a, b), call("lstsq", b, a)])


def test_single_precision_is_computed_in_double():
    hilbert = (1 / np.add.outer(np.arange(6), np.arange(1, 7))).astype(np.float32)
    compare([call(name, hilbert) for name in ("inv", "det", "cond")])
    exact = np.linalg.inv(hilbert.astype(float))
    assert abs(la.pinv(hilbert) - exact).max() < 1e-6 * abs(exact).max()


def test_cutoffs():
    for dtype in "float32", "float64":
        for small in 1e-3, 1e-7, 1e-12, 2e-15, 8e-16, 1e-17:
            a = np.diag([1, 0.5, small]).astype(dtype)
            compare([call("pinv", a), call("pinv", a, rtol=None), call("matrix_rank", a)])
            compare(call("lstsq", a, np.ones(3, dtype), r) for r in (None, -1, 0, 1, 1e-5))


@pytest.mark.parametrize("n", [3, 12])
@pytest.mark.parametrize("count", [3, 300])
def test_only_one_axis_makes_a_vector(n, count):
    a = definite((n,), n, "float64")
    shapes = [(n,), (n, n), (n, count), (1, n, 1), (count, 1, n, 2), (), (n + 1,), (2, n, n)]
    compare(call("solve", x, draw(shape)) for shape in shapes for x in (a, a[0], a[None]))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0), (3, 0), (0, 3), (2, 3)], ids=str)
def test_empty_and_misshapen_input(shape):
    a = np.ones(shape)
    compare(rectangular_calls(a))
    compare(call(name, a) for name in ("inv", "det", "slogdet", "cholesky", "eigh", "eigvalsh"))
    compare([call("solve", a, np.ones(shape[-2])), call("matrix_power", a, -1)])
    compare(call(name, np.eye(3), np.ones((3, 0))) for name in ("solve", "lstsq"))


def wrong_calls():
    a, v = np.eye(3), np.ones(3)
    names = "inv det slogdet cholesky eigh eigvalsh svd svdvals qr pinv cond matrix_norm trace"
    yield from (call(name, v) for name in names.split())
    yield from (call(name, a[:2]) for name in ("inv", "det", "slogdet", "cholesky", "eigh"))
    yield from (call(name, a.astype("float16")) for name in ("inv", "svd", "det"))
    yield from (call(name, a, v[:2]) for name in ("solve", "lstsq", "tensorsolve", "vecdot"))
    yield from (call(name, a, "X") for name in ("eigh", "eigvalsh", "qr", "cond", "matrix_power"))
    yield from (call("pinv", a, 0.1, rtol=0.1), call("matrix_rank", a, 0.1, rtol=0.1))
    yield from (call("inv", a, a), call("inv", A=a), call("cholesky", a=a), call("cond", a[:0]))
    yield from (call("cond", a[:2], p) for p in (1, "nuc"))
    yield from (call("tensorinv", a, 0), call("tensorinv", a[:2], 1), call("outer", a, v))
    yield from (call("cross", v[:2], v[:2]), call("multi_dot", [a]), call("multi_dot", [a, v, a]))
    yield from (call("matrix_power", a[:2], 2), call("svd", a[:2], hermitian=True))
    yield call("tensorsolve", a, v, (5,))
    yield from (call("lstsq", v, v), call("vector_norm", a, axis=2))


def test_wrong_arguments():
    for name, args, options in wrong_calls():
        assert isinstance(outcome(getattr(la, name), args, options)[0], Exception), name
    compare(wrong_calls())
    compare([call("tensorsolve", np.eye(3), np.ones(3), (-1,))])  # only an older NumPy refuses it
    compare(call("inv", x) for x in (None, "text", 2.0, [], [[1, 2], [3]], np.float64(2)))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200, 1e-200], ids=str)
@pytest.mark.parametrize("batch", [(), (2,)], ids=str)
def test_extreme_values(value, batch):
    a = definite(batch, 3, "float64")
    if np.isfinite(value):
        a *= value
        compare(call(name, a) for name in ("inv", "det", "slogdet", "svd", "pinv", "cholesky"))
        compare([call("solve", a, np.ones(3)), call("matrix_power", a, -1)])
        return
    compare(call("solve", x, np.array([1, value, 0])) for x in (a, np.eye(3)))
    a[..., 1, 1] = value
    compare(call(name, a) for name in ("inv", "det", "slogdet", "cholesky", "qr", "eigvalsh"))
    compare([call("solve", a, np.ones(3)), call("cond", a, 1)])
    if np.isnan(value):  # LAPACK's SVD can loop for ever on an infinity
        compare(call(name, a) for name in ("svd", "svdvals", "pinv", "cond", "matrix_rank"))


def test_our_checks_raise_no_floating_point_error():
    with np.errstate(all="raise"):
        for scale in 1e-170, 1e170:
            a, b = scale * definite((), 30, "float64"), np.ones(30)
            compare([call("solve", a, b), call("pinv", a), call("lstsq", a[:, :3], b)])
            compare([call("solve", a, scale * b), call("cond", a), call("matrix_rank", a)])


def test_failures_are_numpys_own():
    singular = np.array([[[2.0, 0], [0, 1]], [[1, 2], [2, 4]]])
    for name in "inv", "cholesky":
        with pytest.raises(np.linalg.LinAlgError) as caught:
            getattr(la, name)(singular)
        assert type(caught.value) is np.linalg.LinAlgError
        assert caught.value.__context__ is None
    compare(call(name, singular) for name in ("det", "slogdet", "pinv", "matrix_rank"))
    compare([call("cond", singular, 1), call("cond", 0 * singular), call("det", 0 * singular)])
    assert not np.signbit(la.det(singular)).any()


@pytest.mark.parametrize("n", [3, 5, 8, 30])
def test_numpy_decides_about_matrices_that_are_singular_but_for_rounding(n):
    rng = np.random.default_rng(n)
    for _ in range(30):
        a = (rng.integers(-4, 5, (n, n - 1)) @ rng.integers(-4, 5, (n - 1, n))).astype(float)
        b = a @ rng.normal(size=n) if n <= 8 else rng.normal(size=n)
        compare([call("inv", a), call("solve", a[None], b), call("matrix_rank", a)])


class Labelled(np.ndarray):
    pass


class Wrapped:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __array_wrap__(self, array, *rest):
        return array.view(Labelled)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        np.matrix,
        np.ma.array,
        Wrapped,
        np.ndarray.tolist,
        np.asfortranarray,
        lambda a: a.view(Labelled),
    ],
    ids=["matrix", "masked", "wrapped", "list", "fortran", "subclass"],
)
def test_other_kinds_of_array(make):
    a = definite((), 3, "float64")
    for name, args, options in [*square_calls(a), *rectangular_calls(a), *other_calls(float)]:
        for place in [i for i, x in enumerate(args) if np.ndim(x) == 2]:
            compare([(name, (*args[:place], make(args[place]), *args[place + 1 :]), options)])


def test_a_mapped_file_is_served_like_an_array(tmp_path, launches):
    np.save(tmp_path / "a.npy", definite((4,), 3, "float64"))
    a = np.load(tmp_path / "a.npy", mmap_mode="r")
    compare([call("inv", a), call("eigh", a), call("pinv", a), call("matrix_power", a, 1)])
    assert launches


def test_an_override_gets_numpys_function():
    class Lazy:
        def __array_function__(self, function, types, args, options):
            return function

    for name in FUNCTIONS:
        parameters = inspect.signature(getattr(np.linalg, name)).parameters.values()
        args = [Lazy() for parameter in parameters if parameter.default is parameter.empty]
        args = [[Lazy(), Lazy()]] if name == "multi_dot" else args
        assert getattr(la, name)(*args) is getattr(np.linalg, name)
    assert la.solve(np.eye(2), Lazy()) is np.linalg.solve


def test_dask_stays_lazy():
    da = pytest.importorskip("dask.array")
    x = la.inv(da.from_array(2 * np.eye(4), chunks=2))
    assert isinstance(x, da.Array)
    np.testing.assert_allclose(x.compute(), np.eye(4) / 2)


def test_scalars_are_numbers():
    a = np.array([[2, 1], [1, 3]])
    assert (
        json.dumps([round(la.det(a)), round(la.det(a), 3), la.slogdet(a).sign]) == "[5, 5.0, 1.0]"
    )


def test_input_is_neither_changed_nor_returned():
    a = definite((), 3, "float64")
    for name, args, options in [*square_calls(a), *rectangular_calls(a)]:
        before = pickle.dumps((args, options))
        result = getattr(la, name)(*args, **options)
        assert pickle.dumps((args, options)) == before
        for x in result if isinstance(result, tuple) else [result]:
            assert not any(np.shares_memory(x, given) for given in args[:1])


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize(("m", "n"), [(6, 3), (3, 3), (2, 4), (4100, 2)])
def test_lstsq_of_a_stack_is_that_of_each_matrix(m, n, dtype):
    a = draw((2, 1, m, n), dtype)
    a[1, ..., 0] = 0
    for b in draw((m,), dtype), draw((m, 2), dtype), draw((2, m, 1), dtype):
        x, residuals, rank, values = la.lstsq(a, b)
        assert rank.shape == values.shape[:-1] == (2, 1)
        for i, j in np.ndindex(2, 2 if b.ndim == 3 else 1):
            sides = b[j] if b.ndim == 3 else b
            solution, _, *rest = np.linalg.lstsq(a[i, 0], sides)
            misfit = np.atleast_1d((abs(a[i, 0].astype("D") @ solution - sides) ** 2).sum(0))
            expected = solution, misfit[: None if m > n else 0].astype(values.dtype), *rest
            assert_alike("lstsq", (x[i, j], residuals[i, j], rank[i, 0], values[i, 0]), expected)


def test_lstsq_of_unusual_stacks():
    a = draw((4, 5, 2))
    with pytest.raises(np.linalg.LinAlgError, match=r"pass b\[..., None\]"):
        la.lstsq(a, np.ones((4, 5)))
    with pytest.raises(np.linalg.LinAlgError, match="Incompatible"):
        la.lstsq(a, np.ones((3, 5, 1)))
    shapes = [x.shape for x in la.lstsq(a[:0], np.ones(5))]
    assert shapes == [(0, 2), (0, 1), (0,), (0, 2)]
    b = np.ones((4, 5, 1))
    b[2, 0] = np.inf
    assert np.isnan(la.lstsq(a, b)[0]).all(axis=(1, 2)).tolist() == [False, False, True, False]
    a[1, 0, 0] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        la.lstsq(a, np.ones(5))


def test_large_matrices_and_forced_routes_are_numpys(launches):
    large, small = definite((), 300, "float64"), definite((), 4, "float64")
    assert np.array_equal(la.inv(large), np.linalg.inv(large))
    for name in "library", "lapack":
        with cuinv.backend(name):
            assert np.array_equal(la.eigh(small)[1], np.linalg.eigh(small)[1])
    assert not launches
    with cuinv.backend("kernel"):
        la.eigh(small)
    assert launches


def test_the_half_policy_changes_nothing():
    for half in "float32", "error":
        with cuinv.precision.policy(half=half):
            compare(call("inv", np.eye(2, dtype=dtype)) for dtype in ("float16", "float32"))


def test_names_signatures_and_pickles():
    assert sorted(la.__all__) == sorted(np.linalg.__all__)
    assert la.LinAlgError is np.linalg.LinAlgError
    for name in FUNCTIONS:
        ours, numpys = getattr(la, name), getattr(np.linalg, name)
        assert inspect.signature(ours) == inspect.signature(numpys)
        assert pickle.loads(pickle.dumps(ours)) is ours
        if ours is not numpys:
            assert f"cuinv.numpy\n{name}\n".encode() in pickle.dumps(ours, 0)
            ours = without_numpy(name)
            kinds = [
                [
                    (p.kind, p.kind is p.POSITIONAL_ONLY or p.name)
                    for p in inspect.signature(f).parameters.values()
                ]
                for f in (ours, numpys)
            ]
            assert kinds[0] == kinds[1]


def test_it_is_imported_only_on_request_and_works_without_the_extension(python):
    script = """
        import sys, warnings
        warnings.simplefilter("error")
        sys.modules["cuinv.backends.cpu._kernels"] = None
        import cuinv
        print("cuinv.numpy" in sys.modules)
        from cuinv.numpy import inv, lstsq
        print(inv([[2.0]]), {"torch", "cupy", "scipy"} & set(sys.modules))
        warnings.simplefilter("ignore")  # a stack needs cuinv, which says what is missing
        print(lstsq([[[2.0], [0.0]]], [4.0, 1.0])[0])
    """
    assert python(script).splitlines() == ["False", "[[0.5]] set()", "[[2.]]"]


@pytest.mark.gpu
class TestCuPy:
    @pytest.fixture(autouse=True)
    def cupy(self, monkeypatch):
        """The simulator lacks CuPy's sorts and products, so NumPy's take their place there."""
        import cupy

        import gpusim

        def on_the_host(function):
            def stand_in(*args, out=None):
                result = cupy.asarray(function(*self.move(args, cupy.asnumpy, cupy.ndarray)))
                if out is not None:
                    out[...] = result
                return result if out is None else out

            return stand_in

        cupy.ones(1)
        if gpusim.launches:
            for name in "sort", "argsort", "dot", "tensordot":
                monkeypatch.setattr(cupy, name, on_the_host(getattr(np, name)))
        return cupy

    def move(self, value, convert, kind):
        if isinstance(value, dict):
            return {name: self.move(item, convert, kind) for name, item in value.items()}
        if isinstance(value, list | tuple):
            make = getattr(value, "_make", type(value))
            return make(self.move(item, convert, kind) for item in value)
        return convert(value) if isinstance(value, kind) else value

    def compare(self, cupy, calls):
        def fetch(x):
            assert type(x) is cupy.ndarray
            return x.get()

        for name, args, options in calls:
            expected, _ = outcome(getattr(np.linalg, name), args, options)
            moved = self.move((args, options), cupy.asarray, np.ndarray)
            found, _ = outcome(getattr(la, name), *moved)
            if not isinstance(found, Exception):
                found = self.move(found, fetch, object)
                expected = self.move(expected, np.asarray, np.generic | int)
            assert_alike(name, found, expected, single_digits=True)

    @pytest.mark.parametrize(("batch", "dtype"), [((), "float32"), ((3,), "complex128")])
    def test_every_function(self, cupy, batch, dtype):
        self.compare(cupy, square_calls(definite(batch, 3, dtype)))
        self.compare(cupy, rectangular_calls(draw((*batch, 5, 3), dtype)))
        self.compare(cupy, other_calls(dtype))

    def test_products(self, cupy):
        a, b, v = draw((3, 5)), draw((5, 3)), draw((3,))
        chains = [a, b], [v, a, b, v], [a, b, a, b, v], [v, a, b]
        self.compare(cupy, [call("multi_dot", chain) for chain in chains])
        self.compare(cupy, [call("tensordot", a, a), call("tensordot", a, b, axes=1)])
        self.compare(cupy, [call("matrix_power", a @ b, n) for n in (0, 1, 3)])
        out = cupy.empty((3, 5))
        assert la.multi_dot([*map(cupy.asarray, (a, b, a))], out=out) is out

    def test_a_chain_is_multiplied_in_the_cheapest_order(self, cupy, monkeypatch):
        dot, shapes = cupy.dot, []
        monkeypatch.setattr(cupy, "dot", lambda a, b: shapes.append(b.shape) or dot(a, b))
        la.multi_dot([cupy.ones((9, 9)), cupy.ones((9, 9)), cupy.ones((9, 1))])
        assert shapes == [(9, 1), (9, 1)]

    def test_integers_and_empty_input(self, cupy):
        a = definite((), 3, "int64")
        self.compare(cupy, [call("inv", a), call("det", a), call("lstsq", a, draw((3,), "f4"))])
        for shape in (0, 0), (0, 3, 3):
            names = "inv", "det", "slogdet", "svd", "qr", "pinv", "matrix_rank", "eigh"
            self.compare(cupy, [call(name, np.ones(shape)) for name in names])

    def test_errors(self, cupy):
        self.compare(cupy, wrong_calls())
        zeros, nan = np.zeros((3, 3), "float32"), np.full((3, 3), np.nan, "float32")
        self.compare(cupy, [call("inv", zeros), call("cholesky", zeros), call("solve", zeros, nan)])
        names = "svd", "svdvals", "pinv", "cond", "matrix_rank", "eigvalsh", "inv"
        self.compare(cupy, [call(name, nan) for name in names])
        infinite = cupy.asarray(np.diag(np.float32([1, np.inf, 1])))
        assert la.cond(infinite) == np.inf
        assert all(cupy.isnan(x).all() for x in (la.det(infinite), *la.qr(infinite)))

    def test_a_stack_for_lstsq(self, cupy):
        a, b = draw((2, 5, 3), "complex128"), draw((5,), "complex128")
        found = la.lstsq(cupy.asarray(a), cupy.asarray(b))
        assert_alike("lstsq", tuple(x.get() for x in found), la.lstsq(a, b))

    def test_nothing_is_moved(self, cupy):
        on_gpu, on_host = cupy.eye(3), np.eye(3)
        for name in "solve", "lstsq", "tensorsolve", "vecdot":
            with pytest.raises(TypeError):
                getattr(la, name)(on_gpu, on_host[0])
        with pytest.raises(TypeError):
            la.pinv(on_host, on_gpu[0, 0])

    @pytest.mark.simulator
    def test_results_are_on_the_device_of_the_input(self, cupy):
        with cupy.cuda.Device(1):
            a = cupy.asarray(definite((), 3, "float32"))
        assert {f(a).device.id for f in (la.inv, la.det, la.matrix_rank, la.trace)} == {1}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([[1, 1], [1, 1 + 1e-11], [0, 0]], [1, 2.3, 1e-8]),
        ([[1e300, 1e300], [1e300, 1.0000001e300], [0, 0]], [1e305, -1e305, 1]),
        ([[1, 0], [1, 1e-200], [1, 2]], [1e-200, 2e-200, 4e-200]),
    ],
)
def test_residuals_that_would_cancel_or_leave_the_range(a, b):
    with np.errstate(all="raise"):
        np.testing.assert_allclose(la.lstsq(a, b)[1], np.linalg.lstsq(a, b)[1])


def test_a_stack_that_cannot_be_solved_names_the_cause():
    with pytest.raises(la.LinAlgError, match="cannot take float16"):
        la.lstsq(np.ones((2, 3, 3), np.float16), np.ones(3))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("scale", [1e-160, 1, 1e160])
def test_a_determinant_never_clears_a_singular_system(dtype, scale):
    """Each is consistent, so its solution may be modest."""
    for seed in range(20):
        a = draw((8, 8), dtype, seed).round()
        a[5] = a[seed % 5] * (seed % 3) + a[7] * (seed % 2)
        compare([call("solve", a * scale, a.sum(1) * scale)])


def test_edges_of_the_quick_paths():
    compare(
        [
            call("matrix_power", np.full((2, 2), 0.5), 2**1100),
            call("lstsq", np.full((3, 2), np.nan), np.ones((3, 0))),
            call("lstsq", np.eye(3, 2), np.array([1, 1, 1e200])),
        ]
    )
    stacked = la.lstsq(np.eye(3, 2)[None], np.array([1, 1, 1e200]))
    assert stacked[1].tolist() == [[np.inf]]


def test_a_forwarded_function_can_be_compiled():
    import torch

    cube = torch.compile(lambda a: la.multi_dot([a, a, a]), fullgraph=True, backend="eager")
    np.testing.assert_array_equal(cube(2 * np.eye(3)), 8 * np.eye(3))
