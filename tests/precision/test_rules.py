"""The cast rules, on every array library."""

import copy
import inspect
import logging
import threading
from collections import OrderedDict, defaultdict, namedtuple

import ml_dtypes
import numpy as np
import pytest
import torch

import cuinv
from cuinv.precision import (
    disable_casts,
    float_function,
    forbid_half,
    half_function,
    match_first_function,
    promote_function,
)
from support.matrices import HALVES
from support.tensors import HALVES as TORCH_HALVES

RULES = float_function, half_function, promote_function, match_first_function, forbid_half
Pair = namedtuple("Pair", "left right")


def name_of(x):
    return str(x.dtype).removeprefix("torch.")


def names(*args, **kwargs):
    return " ".join(name_of(x) for x in (*args, *kwargs.values()))


def echo(*args, **kwargs):
    return args, kwargs


@pytest.fixture
def arrays(library):
    return lambda names: [library.put(np.array([1.5, 2]).astype(name)) for name in names.split()]


@pytest.mark.parametrize(
    ("rule", "given", "expected"),
    [
        (float_function, "float16 bfloat16 float64 int32", "float32 float32 float64 int32"),
        (float_function, "complex64 bool", "complex64 bool"),
        (half_function, "float32 float64 complex64 int64", "float16 float16 complex64 int64"),
        (half_function, "float32 bfloat16 float16", "bfloat16 bfloat16 bfloat16"),
        (half_function(dtype="float16"), "bfloat16 float32", "float16 float16"),
        (promote_function, "float16 float32 int64", "float32 float32 int64"),
        (promote_function, "float16 bfloat16", "float32 float32"),
        (promote_function, "bfloat16 bfloat16", "bfloat16 bfloat16"),
        (promote_function, "complex64 float64", "complex128 complex128"),
        (promote_function, "int32 int64", "int32 int64"),
        (match_first_function, "bfloat16 float64 int32", "bfloat16 bfloat16 int32"),
        (match_first_function, "float32 complex128", "float32 complex64"),
        (match_first_function, "complex64 float64", "complex64 complex64"),
        (match_first_function, "int32 float16 float32", "int32 float16 float32"),
        (forbid_half, "float32 complex64 int16", "float32 complex64 int16"),
    ],
)
def test_each_rule(library, arrays, rule, given, expected):
    first, *rest = arguments = arrays(given)
    args, kwargs = rule(echo)(first, **{f"x{i}": x for i, x in enumerate(rest)})
    assert names(*args, **kwargs) == expected
    for before, after in zip(arguments, (*args, *kwargs.values()), strict=True):
        assert (after is before) == (after.dtype == before.dtype)
        assert np.array_equal(
            library.get(after).astype(complex), library.get(before).astype(complex)
        )


@pytest.mark.parametrize("half", HALVES)
def test_containers_keep_their_types_and_are_not_changed(arrays, half):
    x, count = arrays(f"{half} int32")
    plain = [count, None, 3, 0.5, "text", torch.Size([2])]
    tree = [Pair(x, None), OrderedDict(b=(x,), a=plain), defaultdict(list, c=[x])]
    pair, ordered, default = float_function(lambda *, tree: tree)(tree=tree)
    assert (type(pair), type(ordered), type(ordered["b"])) == (Pair, OrderedDict, tuple)
    assert (pair.right, list(ordered), default.default_factory) == (None, ["b", "a"], list)
    assert name_of(pair.left) == "float32"
    assert pair.left is ordered["b"][0] is default["c"][0]
    assert ordered["a"] is plain
    assert tree[0].left is tree[1]["b"][0] is tree[2]["c"][0] is x


def test_torchs_own_tuples():
    result = torch.ones(2, 2).half().max(dim=0)
    found = float_function(lambda x: x)(result)
    assert (type(found), names(*found)) == (type(result), "float32 int64")


def test_numpys_scalars_count_unless_they_are_pythons():
    found, _ = half_function(echo)(np.float32(1), np.float64(1e-9))
    assert names(*found) == "float16 float64"


@pytest.mark.filterwarnings("ignore:ComplexHalf support is experimental")
def test_complex32_is_half():
    z = torch.ones(2, dtype=torch.complex32)
    assert float_function(names)(z) == "complex64"
    with pytest.raises(cuinv.DTypeError, match="cast to complex64"):
        forbid_half(names)(z)


def test_out_is_never_replaced():
    out = np.zeros(1, np.float16)
    assert float_function(np.sqrt)(np.float16([4]), out=out) is out
    assert out[0] == 2
    assert float_function(np.sqrt)(np.float16([9]), out)[0] == out[0] == 3


@pytest.mark.parametrize(
    "dtype", ["bfloat16", torch.bfloat16, ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16)]
)
def test_a_half_dtype_can_be_any_librarys(arrays, dtype):
    assert half_function(names, dtype=dtype)(*arrays("float32")) == "bfloat16"


@pytest.mark.parametrize("dtype", ["float32", torch.int16, float, "nonsense"])
def test_a_dtype_that_is_not_half(dtype):
    with pytest.raises(cuinv.DTypeError, match="must be float16 or bfloat16"):
        half_function(dtype=dtype)


@pytest.mark.parametrize("dtype", TORCH_HALVES)
class TestAutocast:
    def test_half_function_follows_it(self, device, dtype):
        with torch.autocast(device, dtype):
            assert half_function(torch.sin)(torch.ones(2, device=device)).dtype == dtype

    def test_it_is_off_inside_a_float_function_only(self, device, dtype):
        a = torch.ones(2, 2, device=device)
        with torch.autocast(device, dtype):
            assert float_function(lambda: a @ a)().dtype == torch.float32
            with pytest.raises(ZeroDivisionError):
                float_function(lambda: 1 / 0)()
            assert (a @ a).dtype == dtype
            with disable_casts():
                assert float_function(lambda: a @ a)().dtype == dtype


def test_the_first_argument_is_changed_in_place():
    first = [torch.ones(2).half(), torch.ones(2)]
    assert match_first_function(lambda first, other: first)(first, torch.ones(1)) is first
    x = torch.zeros(2).half()
    match_first_function(torch.Tensor.index_add_)(x, 0, torch.tensor([1]), torch.ones(1))
    assert x.tolist() == [0, 1]


def test_the_first_argument_is_the_signatures_first_array():
    def method(self, target, source):
        return names(target, source)

    half, single = torch.ones(1).half(), torch.ones(1)
    assert match_first_function(method)(None, source=single, target=half) == "float16 float16"
    assert match_first_function(torch.add)(other=single, input=half).dtype == torch.float16


@pytest.mark.parametrize("half", HALVES)
def test_forbidding(arrays, half):
    narrow, wide = arrays(f"{half} float32")
    with pytest.raises(cuinv.DTypeError, match=f"echo refuses {half} arguments: cast to float32"):
        forbid_half(echo)(wide, nested={"key": [narrow]})
    guarded = forbid_half(message="use logits", first_only=True)(names)
    assert guarded(wide, narrow) == f"float32 {half}"
    with pytest.raises(cuinv.DTypeError, match=f"a {half} first argument: use logits"):
        guarded(narrow, wide)


@pytest.mark.parametrize("dtype", TORCH_HALVES)
def test_gradients_flow_through_casts(device, dtype):
    wide = torch.tensor([2.0], device=device, requires_grad=True)
    narrow = torch.tensor([3.0], dtype=dtype, device=device, requires_grad=True)
    for rule in RULES[:4]:
        gradients = torch.autograd.grad(rule(torch.dot)(wide, narrow), (wide, narrow))
        assert [(g.item(), g.dtype) for g in gradients] == [(3, torch.float32), (2, dtype)]


@pytest.mark.parametrize("rule", RULES)
class TestWrapping:
    def test_the_signature_is_kept(self, rule):
        def function(x: int, /, y=2, *, z=None) -> str:
            """Words."""

        wrapped = rule(function)
        assert inspect.signature(wrapped) == inspect.signature(function)
        assert (wrapped.__name__, wrapped.__doc__) == ("function", "Words.")

    def test_what_is_not_callable(self, rule):
        with pytest.raises(TypeError, match="f must be callable, got str"):
            rule("sin")

    def test_disable_casts(self, rule, arrays):
        with disable_casts():
            assert rule(names)(*arrays("float16 float64")) == "float16 float64"

    def test_it_compiles(self, rule):
        torch.compiler.reset()
        function = rule(lambda x, rest: torch.cat([x, *rest["pair"]]) @ torch.ones(3).to(x.dtype))
        compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
        x = torch.ones(1)
        rest = {"pair": Pair(x, x if rule is forbid_half else x.half())}
        with torch.autocast("cpu", torch.bfloat16, enabled=rule is float_function):
            torch.testing.assert_close(compiled(x, rest), function(x, rest))
            with disable_casts():
                torch.testing.assert_close(compiled(x, rest), function(x, rest))


def test_a_wrapped_module_is_the_same_module():
    layer = torch.nn.Linear(1, 1)
    model = torch.nn.Sequential(float_function(layer)).eval()
    assert (list(model.state_dict()), layer.training) == (["0.weight", "0.bias"], False)
    assert model(torch.zeros(1).half()) == layer.bias
    with pytest.raises(RuntimeError, match="dtype"):
        layer(torch.zeros(1).half())


@pytest.mark.parametrize("how", ["method", "module", "register"])
def test_a_deep_copy_uses_its_own_weights(how):
    layer = torch.nn.Linear(1, 1)
    if how == "method":
        layer.forward = float_function(layer.forward)
    elif how == "module":
        layer = float_function(layer)
    else:
        cuinv.precision.register(layer, "forward", float_function)
    twin = copy.deepcopy(layer)
    torch.nn.init.constant_(twin.bias, 7)
    assert twin(torch.zeros(1).half()).item() == 7


def test_many_wrapped_functions_compile():
    torch.compiler.reset()
    for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "log", "sqrt", "erf"]:
        function = float_function(getattr(torch, name))
        compiled = torch.compile(function, backend="eager", fullgraph=True)
        assert compiled(torch.ones(1).half()) == function(torch.ones(1))


def test_disable_casts_nests_and_holds_for_one_thread():
    seen = []

    def look():
        seen.append(float_function(names)(np.float16([1])))

    with disable_casts():
        with disable_casts():
            thread = threading.Thread(target=look)
            thread.start()
            thread.join()
        look()
    look()
    assert seen == ["float32", "float16", "float32"]


def test_casts_are_logged(caplog):
    with caplog.at_level(logging.DEBUG, "cuinv.precision"):
        promote_function(echo)(np.float16([1]), np.float32([1]))
    message = "echo: cast a numpy.ndarray from float16 to float32"
    assert caplog.record_tuples == [("cuinv.precision", logging.DEBUG, message)]


def test_the_rules_import_no_library(python):
    script = """
        import sys, numpy, cuinv
        cuinv.precision.float_function(numpy.sqrt)(numpy.float16([4]))
        print({"torch", "cupy"} & set(sys.modules))
    """
    assert python(script) == "set()\n"
