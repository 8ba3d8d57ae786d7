"""Other DLPack producers come back as their own kind of array."""

import inspect
import itertools
import re
import types
from pathlib import Path

import numpy as np
import pytest

import cuinv
import gpusim
from cuinv.testing.table import FIRST
from support.matrices import DTYPES, assert_inverse, well_conditioned


@pytest.fixture
def jax():
    import jax

    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield jax


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("batch", [(), (2, 5)])
def test_jax(jax, batch, dtype):
    a = well_conditioned(batch, 3, dtype)
    x, info = cuinv.inv_ex(jax.numpy.asarray(a))
    assert isinstance(x, jax.Array)
    assert isinstance(info, jax.Array)
    assert_inverse(np.asarray(x), a)
    assert (info.shape, info.dtype, info.any()) == (batch, np.int32, False)


def test_jax_edge_cases(jax):
    assert cuinv.inv(jax.numpy.empty((0, 3, 3))).shape == (0, 3, 3)
    assert cuinv.inv(jax.numpy.array([[2, 1], [1, 1]])).tolist() == [[1, -1], [-1, 2]]
    with pytest.raises(cuinv.LinAlgError):
        cuinv.inv(jax.numpy.zeros((2, 2)))


def test_jax_refusals(jax):
    a = jax.numpy.eye(2)
    with pytest.raises(cuinv.DTypeError, match="out is not supported"):
        cuinv.inv(a, out=a)
    with pytest.raises(cuinv.DTypeError, match="DLPack dtype"):
        cuinv.inv(a.astype("float8_e5m2"))


def assert_tracing_is_refused(jax, label, function, x):
    words = (
        rf"{re.escape(label)} is being traced by JAX, and cuinv does not support "
        r"jax\.jit, jax\.grad, jax\.vmap .* jax\.pure_callback, .* (docs/\w+\.md)"
    )
    for transform, given in (jax.jit, x), (jax.grad, x * 1.0), (jax.vmap, x[None]):
        with pytest.raises(cuinv.DTypeError, match=words) as caught:
            transform(function)(given)
    page = Path(__file__).parent.parent / re.search(words, str(caught.value))[1]
    assert "jax.pure_callback(" in page.read_text()


@pytest.mark.parametrize("name", FIRST)
def test_a_traced_operand_is_refused_with_a_remedy(jax, name):
    case = FIRST[name]
    arrays = map(jax.numpy.asarray, case.operands((), 4, "float64"))
    keys = inspect.signature(getattr(cuinv, name)).parameters
    keys = (f"tensors[{i}]" for i in itertools.count()) if case.listed else keys
    operands = dict(zip(keys, arrays, strict=False))
    for key, operand in operands.items():

        def call(x, key=key):
            return case.call(cuinv, (operands | {key: x}).values())

        assert_tracing_is_refused(jax, f"cuinv.{name}: {key}", call, operand)


@pytest.mark.parametrize(
    ("name", "key"),
    [("solve", "B"), ("pinv", "atol"), ("matrix_powerh", "p"), ("matrix_power", "n")],
)
def test_a_traced_argument_is_refused_beside_a_numpy_array(jax, name, key):
    def call(x):
        return getattr(cuinv, name)(np.eye(2), **{key: x})

    assert_tracing_is_refused(jax, f"cuinv.{name}: {key}", call, jax.numpy.asarray(2))


def test_a_strided_read_only_array_of_the_reference_implementation():
    import array_api_strict

    a = well_conditioned((6,), 3)[::-2].mT
    a.flags.writeable = np.lib.NumpyVersion(np.__version__) < "2.1.0"  # 2.0 exports no other
    given = array_api_strict.asarray(a)
    x = cuinv.inv(given)
    assert type(x) is type(given)
    assert_inverse(np.asarray(x), a)


class Wrapper:
    """The least that a producer can be."""

    def __init__(self, inner):
        self.inner, self.device = inner, inner.device
        self.__dlpack__, self.__dlpack_device__ = inner.__dlpack__, inner.__dlpack_device__

    def __array_namespace__(self):
        return types.SimpleNamespace(from_dlpack=lambda x, device: Wrapper(x))


def test_a_producer_on_the_gpu(cuda):
    a = well_conditioned((6,), 3)
    x = cuinv.inv(Wrapper(cuda.library.put(a)))
    assert_inverse(cuda.library.get(x.inner), a)


@pytest.mark.simulator
@pytest.mark.parametrize("ordinal", [0, 1])
def test_a_producer_on_the_gpu_may_reuse_its_memory_at_once(cuda, ordinal):
    import cupy

    a = well_conditioned((6,), 3)
    with cupy.cuda.Device(ordinal):
        given, its_stream = cupy.asarray(a), cupy.cuda.Stream(non_blocking=True)
    with gpusim.configured(deferred=True):
        x, _ = cuinv.inv_ex(Wrapper(given))
        with given.device, its_stream:
            given.fill(0)
            assert_inverse(x.inner.get(), a)
