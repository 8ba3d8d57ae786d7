"""What holds for every function, on every array library and route."""

import numpy as np
import pytest

import cuinv
from support.functions import CASES, ONE_EACH, PRIMITIVES, TAKING_OUT
from support.matrices import DTYPES, FULL, assert_same_bits
from support.sites import assert_close

every_case = pytest.mark.parametrize("case", CASES, ids=str)
every_function = pytest.mark.parametrize("case", ONE_EACH, ids=str)


def assert_right(site, case, operands, n=3):
    results = site.run(case, operands)
    for found, expected in zip(results, case.expected(operands), strict=True):
        assert_close(found, expected, n, case)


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


@every_case
@pytest.mark.parametrize("dtype", ["float64", "complex64", "float16"])
def test_values(site, case, dtype):
    operands = case.operands((2, 5), 3, dtype)
    given = [site.put(a.copy()) for a in operands]
    with site.forcing(case):
        results = [site.get(x) for x in case.call(cuinv, given)]
    for found, expected in zip(results, case.expected(operands), strict=True):
        assert_close(found, expected, 3, case)
    kept = "float32" if dtype == "float16" and "lu_factor" in case.name else dtype
    numbers = results[:1] if case.name == "safe_inv" else results
    assert {x.dtype.name for x in numbers} <= {kept, np.dtype(kept).type().real.dtype.name, "int32"}
    assert all(x.flags.c_contiguous for x in results)
    assert all(map(np.array_equal, map(site.get, given), operands))


def assert_right_at(site, case, n, dtype):
    assert_right(site, case, case.operands((35 if n < 10 else 3,), n, dtype), n)


@pytest.mark.parametrize("case", PRIMITIVES, ids=str)
@pytest.mark.parametrize("n", [*range(1, 34), 47, 64, 129])
def test_every_size(precompiled_site, case, n):
    for dtype in ["complex64"] if precompiled_site.on_gpu else DTYPES:
        assert_right_at(precompiled_site, case, n, dtype)


def cuda_instances():
    """Each costs a compilation, so between the edges a size gets one primitive and one dtype."""
    for n in range(1, 33):
        is_edge = n in (1, 2, 4, 8, 9, 17, 32)
        for case in PRIMITIVES if FULL or is_edge else [PRIMITIVES[n % len(PRIMITIVES)]]:
            for dtype in DTYPES if FULL and is_edge else [DTYPES[(n + len(case.name)) % 6]]:
                yield case, n, dtype


@pytest.mark.parametrize(("case", "n", "dtype"), list(cuda_instances()), ids=str)
def test_every_size_on_the_cuda_kernels(cuda_kernel_site, case, n, dtype):
    assert_right_at(cuda_kernel_site, case, n, dtype)


@pytest.mark.parametrize("case", PRIMITIVES, ids=str)
def test_the_cuda_kernels_refuse_larger_sizes(cuda_kernel_site, case):
    with pytest.raises(cuinv.BackendError, match="up to n = 32"):
        cuda_kernel_site.run(case, case.operands((), 33, "float32"))


@every_case
def test_above_the_kernels(usual_site, case):
    n = 33 if usual_site.on_gpu else 257
    assert_right(usual_site, case, case.operands((2,), n, "float64"), n)


@every_function
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "complex128"])
@pytest.mark.parametrize("batch", [(), (1,)])
def test_one_matrix(case, dtype, batch):
    operands = case.operands(batch, 4, dtype)
    for found, expected in zip(case.call(cuinv, operands), case.expected(operands), strict=True):
        assert type(found) is np.ndarray
        assert_close(found, expected, 4, case)


LAYOUTS = {
    "columns first": lambda a: np.asfortranarray(a),
    "sliced": lambda a: np.kron(a, np.ones((2,) * a.ndim, a.dtype))[
        (slice(None, None, 2),) * a.ndim
    ],
    "offset": lambda a: np.append(a.flat[0], a)[1:].reshape(a.shape),
}


@every_case
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(site, case, layout):
    assert_right(site, case, [LAYOUTS[layout](a) for a in case.operands((2, 3), 3, "float64")])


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
        for found, expected in zip(changed, case.call(cuinv, operands), strict=True):
            assert_same_bits(found, expected)


@pytest.mark.parametrize("case", [case for case in CASES if case.batched], ids=str)
def test_expanded_operands(usual_site, case):
    operands = [np.broadcast_to(a, (3, *a.shape[1:])) for a in case.operands((1, 2), 3, "float64")]
    assert_right(usual_site, case, operands)


@pytest.mark.parametrize("case", [case for case in CASES if case.batched], ids=str)
@pytest.mark.parametrize(("batch", "n"), [((0,), 3), ((2, 0), 3), ((2,), 0)])
def test_empty_input(site, case, batch, n):
    assert_right(site, case, case.operands(batch, n, "float64"))


@pytest.mark.parametrize("case", PRIMITIVES, ids=str)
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
            assert_same_bits(found, np.asarray(all_found[item]))


@pytest.mark.parametrize("case", [case for case in CASES if case.batched], ids=str)
def test_a_nan_stays_in_its_item_and_is_not_hidden(array_site, case):
    operands = case.operands((3,), 3, "float64")
    sound = array_site.run(case, operands)
    matrices = operands[case.name == "cholesky_solve"]
    matrices[1, 1, 0] = matrices[1, 0, 1] = np.nan
    if case.name in ("cholesky", "spd_inv"):
        with pytest.raises(cuinv.LinAlgError, match="order 2"):
            array_site.run(case, operands)
        return
    results = array_site.run(case, operands)
    assert any(np.isnan(x[1]).any() for x in results if x.size) != (case.options.get("n") == 0)
    for found, expected in zip(results, sound, strict=True):
        assert_same_bits(found[::2], expected[::2])


@every_case
def test_a_matrix_of_zeros(site, case):
    operands = case.operands((2, 3), 3, "float64")
    matrices = operands[case.name == "cholesky_solve"]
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
    else:
        sound = [a[0] for a in operands]
        for found, expected in zip(site.run(case, operands), case.expected(sound), strict=True):
            assert_close(found[0] if found.size else found, expected, 3, case)


@pytest.mark.parametrize("case", TAKING_OUT, ids=str)
class TestOut:
    def prepare(self, site, case):
        operands = case.operands((4,), 3, "float64")
        return [site.put(a) for a in operands], site.run(case, operands)

    def call(self, site, case, operands, out):
        with site.forcing(case):
            return case.call(cuinv, operands, out=out[0] if len(out) == 1 else tuple(out))

    @pytest.mark.parametrize("layout", [np.asarray, *LAYOUTS.values()])
    def test_it_is_filled_and_returned(self, site, case, layout):
        operands, expected = self.prepare(site, case)
        out = [site.put(layout((x == 0).astype(x.dtype))) for x in expected]  # wrong everywhere
        results = self.call(site, case, operands, out)
        for result, target, wanted in zip(results, out, expected, strict=True):
            assert result is target
            assert_same_bits(site.get(target), wanted)

    def test_it_may_be_an_operand(self, usual_site, case):
        """Or the start of one, if the result is smaller."""
        sizes = [a.size * (a.dtype != np.int32) for a in case.operands((4,), 3, "float64")]
        least = self.prepare(usual_site, case)[1][0].size
        positions = [position for position, size in enumerate(sizes) if size >= least]
        if not positions:
            pytest.skip("the result is larger than any operand")
        for position in positions:
            operands, expected = self.prepare(usual_site, case)
            out = [usual_site.put(np.zeros_like(x)) for x in expected]
            out[0] = operands[position]
            if tuple(out[0].shape) != expected[0].shape:
                out[0] = out[0].reshape(-1)[:least].reshape(expected[0].shape)
            assert_same_bits(
                usual_site.get(self.call(usual_site, case, operands, out)[0]), expected[0]
            )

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
        position = int(case.name == "cholesky_solve")
        changes = [lambda a: a.ravel(), *[lambda a: a[..., :-1]] * case.square]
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
            assert_same_bits(np.asarray(found), expected)

    def test_the_policy(self, usual_site, case):
        operands = case.operands((2,), 3, "float16")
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
