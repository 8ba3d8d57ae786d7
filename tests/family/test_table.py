"""What holds for every function, on every array library and route."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import cuinv
from cuinv.testing.measures import Mismatch, orthogonality
from cuinv.testing.table import CASES, FIRST
from support.functions import (
    ALL_KERNELS,
    BATCHED,
    DECOMPOSITIONS,
    DIRECT,
    KERNELS,
    ONE_EACH,
    TAKING_OUT,
    by_torch,
)
from support.matrices import DTYPES, FULL, assert_same_bits
from support.sites import (
    BRIDGES,
    CPU_KERNELS,
    EVERY_LIBRARY,
    LIBRARY_ROUTES,
    ROUTES,
    assert_close,
    largest_n,
    on,
)

every_function = pytest.mark.parametrize("case", ONE_EACH, ids=str)
# Each route with what it computes, and each bridge with what is composed from that.
everywhere = on((ROUTES, DIRECT), (BRIDGES, CASES))
everywhere_batched = on((ROUTES, DIRECT), (BRIDGES, BATCHED))


def test_the_table_is_whole():
    others = {
        "backend",
        "explain",
        "patch_torch",
        "precision",
        "set_num_threads",
        "get_num_threads",
    }
    functions = {name for name in cuinv.__all__ if name.islower()} - others
    assert {case.name for case in CASES} == functions


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_slightly_wrong_result_is_noticed(case):
    operands = case.operands((2,), 3, "float32")
    results = case.call(cuinv, operands)
    for i, x in enumerate(results):
        if x.size:
            wrong = x * np.float32(1.0001) + np.float32(1e-4) if x.dtype.kind in "fc" else x == 0
            with pytest.raises(Mismatch):
                case.judge(operands, [*results[:i], wrong, *results[i + 1 :]], 3)


@pytest.mark.parametrize("dtype", ["float16", "complex128"])
def test_residuals_and_orthogonality_suffice_without_a_reference(dtype):
    case = replace(FIRST["lu"], reference=None)
    (a,) = case.operands((2,), (5, 3), dtype)
    p, lower, upper = cuinv.lu(a)
    assert case.judge([a], [p, lower, upper], 3) <= 1
    off = 1 + 100 * np.finfo(dtype).eps
    with pytest.raises(Mismatch, match="P L U - A"):
        case.judge([a], [p, lower, upper * off], 3)
    with pytest.raises(Mismatch, match=r"P\^H P - I"):
        case.judge([a], [p * 2, lower, upper / 2], 3)
    with pytest.raises(Mismatch):
        case.judge([a], [p, lower, upper * np.nan], 3)


@pytest.mark.parametrize("dtype", ["float16", "complex128"])
def test_a_decomposition_must_keep_the_sign_rule_and_its_zeros(dtype):
    turn = np.array([1, -1 if dtype == "float16" else np.exp(1e-9j), 1], dtype)
    (a,) = FIRST["eigh"].operands((2,), 3, dtype)
    (w, v), (u, s, vh), (q, r) = cuinv.eigh(a), cuinv.svd(a), cuinv.qr(a)
    r[1, 2, 0] = np.finfo(dtype).smallest_subnormal
    for name, results, fault in [
        ("eigh", [w, v * turn], "signs"),
        ("svd", [u * turn, s, turn.conj()[:, None] * vh], "signs"),
        ("qr", [q, r], "below its diagonal"),
    ]:
        with pytest.raises(Mismatch, match=fault):
            FIRST[name].judge([a], results, 3)


def test_orthogonality_of_complex_columns():
    q = np.linalg.qr(FIRST["lu"].operands((2,), (60, 3), "complex64")[0]).Q
    assert orthogonality(q) <= 1
    q[1, :, 0] += 1e-4j * q[1, :, 1]
    assert orthogonality(q) > 1


@on((ROUTES, CASES if FULL else DIRECT), (EVERY_LIBRARY, CASES))
def test_values(site, case):
    """A composed function's handling of dtypes is its bridge's, and not its route's."""
    for dtype in ["complex64", "float64", "float16"][
        : 3 if case in DIRECT or not site.backend else 1
    ]:
        assert_values(site, case, dtype)


def assert_values(site, case, dtype):
    operands = case.operands((2, 5), 3, dtype)
    given = [site.put(a.copy()) for a in operands]
    with site.forcing():
        results = [site.get(x) for x in case.call(cuinv, given)]
    case.judge(operands, results, 3)
    kept = "float32" if dtype == "float16" and "_factor" in case.name else dtype
    kept = np.result_type(dtype, "complex64").name if case.name in ("eig", "eigvals") else kept
    numbers = results[:1] if case.name == "safe_inv" else results
    floating = {x.dtype.name for x in numbers if x.dtype.kind != "i"}  # `judge` checks the rest
    assert floating <= {kept, np.dtype(kept).type().real.dtype.name}
    assert case.is_view or all(x.flags.c_contiguous for x in results)
    assert all(map(np.array_equal, map(site.get, given), operands))


def assert_right_at(site, case, n, dtype):
    case = replace(case, by_svd=False) if site.backend == "kernel" else case
    site.assert_right(case, case.operands((35 if n < 10 else 3,), n, dtype), n)


@on((CPU_KERNELS, ALL_KERNELS))
def test_every_size(site, case):
    last = min(129, largest_n(site.library, case.name, "complex128"))
    for n, dtype in itertools.product([*range(1, 34), 47, 64, last], DTYPES):
        if FULL or n <= 17 or dtype in DTYPES[n % 2 :: 2]:
            assert_right_at(site, case, n, dtype)


@on((LIBRARY_ROUTES, ALL_KERNELS))
def test_sizes_on_the_libraries_routes(site, case):
    """Their code is the same at every n, but for loops that go by warps and blocks."""
    for n in [*range(1, 34), 47, 64, 129] if FULL else [1, 4, 33, 65]:
        for dtype in ["complex64"] if site.on_gpu else DTYPES:
            assert_right_at(site, case, n, dtype)


@on((BRIDGES, [case for case in ONE_EACH if not case.square]))
@pytest.mark.parametrize("shape", [(60, 3), (3, 60), (1, 4), (4, 1)], ids=str)
def test_oblong_matrices(site, case, shape):
    operands = case.operands((2,), shape, "float64")
    if shape[0] < shape[1] and not case.wide:
        with pytest.raises(cuinv.ShapeError, match="no more columns than rows"):
            site.run(case, operands)
    else:
        site.assert_right(case, operands, min(shape))


def cuda_instances():
    """Each costs a compilation, so the kernels take turns at the odd sizes between the edges."""
    turns = itertools.cycle(KERNELS)
    for n in range(1, 33):
        is_edge = n in ((1, 2, 4, 8, 9, 17, 32) if FULL else (1, 32))
        for case in KERNELS if FULL or is_edge else [next(turns)] if n % 2 else []:
            for dtype in DTYPES if FULL and is_edge else [DTYPES[(n + len(case.name)) % 6]]:
                yield case, n, dtype
        for case in DECOMPOSITIONS if FULL else [DECOMPOSITIONS[n % len(DECOMPOSITIONS)]]:
            if n > max(case.excess):  # here n is the longer side
                yield case, n - max(case.excess), DTYPES[(n + n // 6 + len(case.name)) % 6]


@pytest.mark.gpu
@pytest.mark.parametrize("site", ["cupy-kernel"], indirect=True)
@pytest.mark.parametrize(("case", "n", "dtype"), list(cuda_instances()), ids=str)
def test_every_size_on_the_cuda_kernels(site, case, n, dtype):
    assert_right_at(site, case, n, dtype)


@on((["numpy-kernel", "cupy-kernel"], KERNELS))
def test_the_kernels_refuse_larger_sizes(site, case):
    n = largest_n(site.library, case.name, "float32")
    small = case.operands((), 3, "float32")
    operands = [np.ones([n + 1 if k == 3 else k for k in a.shape], a.dtype) for a in small]
    with pytest.raises(cuinv.BackendError, match=f"up to n = {n}, got {n + 1}"):
        site.run(case, operands)


@on((["numpy", "cupy"], DECOMPOSITIONS))
def test_larger_decompositions_go_to_the_library(site, case):
    n = largest_n(site.library, case.name, "float32") + 1
    operands = case.operands((), (n, n), "float32")
    route = cuinv.explain(site.put(operands[0]), case.name)
    assert (route.backend, f"got {n} x {n}" in route.reason) == ("library", True)
    site.assert_right(case, operands, n)


@on((["numpy", "cupy"], CASES), (["cpu", "cuda"], ONE_EACH))
def test_above_the_kernels(site, case):
    n = 33 if case.is_passed_on else largest_n(site.library, "solve", "float64") + 1
    if FIRST[case.name] in DECOMPOSITIONS and not (FULL or site.on_gpu):  # these leave sooner
        n = largest_n(site.library, case.name, "float64") + 1
    site.assert_right(case, case.operands((2,), n, "float64"), n)


@every_function
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "complex128"])
@pytest.mark.parametrize("batch", [(), (1,)])
def test_one_matrix(case, dtype, batch):
    operands = case.operands(batch, 4, dtype)
    results = case.call(cuinv, operands)
    assert {type(x) for x in results} == {np.ndarray}
    case.judge(operands, results, 4)


LAYOUTS = {
    "columns first": lambda a: np.asfortranarray(a),
    "sliced": lambda a: np.kron(a, np.ones((2,) * a.ndim, a.dtype))[
        (slice(None, None, 2),) * a.ndim
    ],
    "offset": lambda a: np.append(np.zeros(1, a.dtype), a)[1:].reshape(a.shape),
}


@everywhere
def test_layouts(site, case):
    operands = case.operands((2, 3), 3, "float64")
    for layout in LAYOUTS.values():
        site.assert_right(case, [layout(a) for a in operands])


@every_function
def test_numpys_odd_layouts(case):
    def unaligned(a):
        return np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape)

    operands = case.operands((3,), 5, "float64")
    for change in (
        unaligned,
        lambda a: np.flip(np.flip(a).copy()),
        lambda a: a.astype(a.dtype.newbyteorder()),
    ):
        changed = case.call(cuinv, map(change, operands))
        if case.name == "vecdot":  # NumPy's order of summation goes by the layout
            case.judge(operands, changed, 5)
            continue
        for found, expected in zip(changed, case.call(cuinv, operands), strict=True):
            assert_same_bits(found, expected)


@on((BRIDGES, BATCHED))
def test_expanded_operands(site, case):
    operands = [np.broadcast_to(a, (3, *a.shape[1:])) for a in case.operands((1, 2), 3, "float64")]
    site.assert_right(case, operands)


@on((ROUTES, [case for case in ONE_EACH if case in DIRECT]), (EVERY_LIBRARY, BATCHED))
def test_empty_input(site, case):
    for batch, n in ((0,), 3), ((2, 0), 3), ((2,), 0):
        operands = case.operands(batch, n, "float64")
        for found, expected in zip(site.run(case, operands), by_torch(case, operands), strict=True):
            assert_close(found, expected, 3, case)


@pytest.mark.parametrize("case", ALL_KERNELS, ids=str)
@pytest.mark.parametrize(("n", "dtype"), [(3, "float64"), (17, "complex64"), (33, "float32")])
def test_an_item_gives_the_same_bits_alone(kernel_site, case, n, dtype):
    operands = case.operands(
        (19,),
        min(n, 17) if kernel_site.on_gpu else n,
        "complex64" if kernel_site.on_gpu and n > 3 else dtype,
    )
    whole = kernel_site.run(case, operands)
    for item in 0, 11, 18:
        for found, all_found in zip(
            kernel_site.run(case, [a[item] for a in operands]), whole, strict=True
        ):
            assert_same_bits(found, np.asarray(all_found[item] if all_found.size else all_found))


@everywhere_batched
def test_a_nan_stays_in_its_item_and_is_not_hidden(site, case):
    operands = case.operands((3,), 3, "float64")
    sound = site.run(case, operands)
    matrices = operands[case.matrices]
    matrices[1, 1, 0] = matrices[1, 0, 1] = np.nan
    if case.name in ("cholesky", "spd_inv"):
        with pytest.raises(cuinv.LinAlgError, match="order 2"):
            site.run(case, operands)
        return
    results = site.run(case, operands)
    if case.name == "matrix_rank":
        assert results[0][1] == -1
    else:
        assert any(np.isnan(x[1]).any() for x in results if x.size) != (case.options.get("n") == 0)
    for found, expected in zip(results, sound, strict=True):
        assert_same_bits(found[::2], expected[::2])


@everywhere
def test_a_matrix_of_zeros(site, case):
    operands = case.operands((2, 3), 3, "float64")
    matrices = operands[case.matrices]
    matrices[(1, 2) if case.batched else ...] = 0
    if case.raises:
        with pytest.raises(site.library.error, match=f"cuinv.{case.name}: ") as caught:
            site.run(case, operands)
        assert caught.value.indices.tolist() == [[1, 2] if case.batched else []]
        assert caught.value.info.tolist() == [1]
    elif case.name.endswith("_ex"):
        assert site.run(case, operands)[-1].tolist() == [[0, 0, 0], [0, 0, 1]]
        with site.forcing(case), pytest.raises(cuinv.LinAlgError, match="check_errors=False"):
            case.call(cuinv, map(site.put, operands), check_errors=True)
    elif not case.batched:
        assert not site.run(case, operands)[0].any()
    else:
        results = [x[0] if x.size else x for x in site.run(case, operands)]
        case.judge([a[0] for a in operands], results, 3)


def operands_that_hold_the_result(case):
    operands = case.operands((4,), 3, "float64")
    x = case.call(cuinv, operands)[0]
    return [i for i, a in enumerate(operands) if a.dtype == x.dtype and a.size >= x.size]


class TestOut:
    def prepare(self, site, case):
        operands = case.operands((4,), 3, "float64")
        return [site.put(a) for a in operands], site.run(case, operands)

    def call(self, site, case, operands, out):
        with site.forcing(case):
            return case.call(cuinv, operands, out=out[0] if len(out) == 1 else tuple(out))

    @on((EVERY_LIBRARY, TAKING_OUT), (ROUTES, [case for case in TAKING_OUT if case in DIRECT]))
    def test_it_is_filled_and_returned(self, site, case):
        operands, expected = self.prepare(site, case)
        for layout in np.asarray, *LAYOUTS.values():
            out = [site.put(layout((x == 0).astype(x.dtype))) for x in expected]  # wrong everywhere
            results = self.call(site, case, operands, out)
            for result, target, wanted in zip(results, out, expected, strict=True):
                assert result is target
                assert_same_bits(site.get(target), wanted)

    @on((EVERY_LIBRARY, [case for case in TAKING_OUT if operands_that_hold_the_result(case)]))
    def test_it_may_be_an_operand(self, site, case):
        """Or the start of one, if the result is smaller."""
        for position in operands_that_hold_the_result(case):
            operands, expected = self.prepare(site, case)
            out = [site.put(np.zeros_like(x)) for x in expected]
            out[0] = operands[position]
            if tuple(out[0].shape) != expected[0].shape:
                out[0] = out[0].reshape(-1)[: expected[0].size].reshape(expected[0].shape)
            assert_same_bits(site.get(self.call(site, case, operands, out)[0]), expected[0])

    @pytest.mark.parametrize("case", TAKING_OUT, ids=str)
    def test_what_does_not_fit_is_refused_and_unchanged(self, case):
        operands = case.operands((4,), 3, "float64")
        expected = case.call(cuinv, operands)
        for error, change in [
            (cuinv.ShapeError, lambda x: np.zeros((2, *x.shape), x.dtype)),
            (cuinv.ShapeError, lambda x: np.broadcast_to(x.dtype.type(0), x.shape)),
            (cuinv.DTypeError, lambda x: np.zeros(x.shape, np.int8)),
            (cuinv.DTypeError, lambda x: np.zeros(x.shape).tolist()),
        ]:
            out = [*map(np.zeros_like, expected[:-1]), change(expected[-1])]
            with pytest.raises(error, match=f"cuinv.{case.name}: out"):
                case.call(cuinv, operands, out=out[0] if len(out) == 1 else out)
            assert not any(np.any(target) for target in out)


@every_function
class TestArguments:
    def test_bad_shapes(self, usual_site, case):
        operands = case.operands((2,), 3, "float64")
        position = case.matrices
        changes = [
            *[lambda a: a.ravel()] * (not case.vectors),
            *[lambda a: a[..., :-1]] * case.square,
        ]
        for change in changes:
            changed = [change(a) if i == position else a for i, a in enumerate(operands)]
            with pytest.raises(cuinv.ShapeError, match=f"cuinv.{case.name}: "):
                usual_site.run(case, changed)

    def test_what_is_not_an_array(self, case):
        with pytest.raises(cuinv.DTypeError, match=f"cuinv.{case.name}: .* got str"):
            case.call(cuinv, ["matrix", *case.operands((), 3, "float64")[1:]])

    def test_lists_count_as_arrays(self, case):
        operands = case.operands((2,), 3, "float64")
        assert_same_bits(
            case.call(cuinv, [a.tolist() for a in operands])[0], case.call(cuinv, operands)[0]
        )

    def test_jax_arrays_come_back(self, case):
        import jax

        operands = case.operands((2,), 3, "float32")
        results = case.call(cuinv, jax.device_put(list(operands), jax.devices("cpu")[0]))
        for found, expected in zip(results, case.call(cuinv, operands), strict=True):
            assert isinstance(found, jax.Array)
            dtype = jax.dtypes.canonicalize_dtype(expected.dtype)  # int64 needs its x64 mode
            assert_same_bits(np.asarray(found), expected.astype(dtype))

    def test_the_policy(self, usual_site, case):
        operands = case.operands((2,), 3, "float16")
        if case.is_view:
            with cuinv.precision.policy(half="float32"):
                assert usual_site.run(case, operands)[0].dtype == "float16"
            return
        wide = usual_site.run(
            case, [a.astype("float32") if a.dtype != "int32" else a for a in operands]
        )
        with cuinv.precision.policy(half="float32"):
            for found, expected in zip(usual_site.run(case, operands), wide, strict=True):
                assert_same_bits(found, expected)
        for found, expected in zip(usual_site.run(case, operands), wide, strict=True):
            assert_same_bits(found, expected.astype(found.dtype))  # so it was rounded once
        with cuinv.precision.policy(half="error"), pytest.raises(cuinv.DTypeError, match="refuses"):
            usual_site.run(case, operands)
