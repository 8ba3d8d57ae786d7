"""What cuinv decorates can be sent to Dask's and joblib's workers, which use cloudpickle."""

import pickle

import cloudpickle
import dask.bag
import numpy as np
import pytest
import torch

import cuinv
from cuinv import precision

BLOCKS = {
    "policy": lambda: precision.policy(half="float32"),
    "backend": lambda: cuinv.backend("lapack"),
    "disable_casts": precision.disable_casts,
    "cached_casts": precision.cached_casts,
}
DECORATORS = {name: make() for name, make in BLOCKS.items()} | {
    "float_function": precision.float_function,
    "half_function": precision.half_function,
    "bfloat16": precision.half_function(dtype="bfloat16"),
    "promote_function": precision.promote_function,
    "match_first_function": precision.match_first_function,
    "forbid_half": precision.forbid_half(first_only=True),
}


def make_probe():
    """A function that is pickled by value, and whose result shows every setting and cast."""

    def probe(*arrays):
        narrow = precision.half_function(lambda x: x)
        half, weight = np.eye(2, dtype="float16"), torch.ones(1, requires_grad=True)
        casts = narrow(weight).dtype, narrow(weight) is narrow(weight)
        return cuinv.inv(half).dtype, cuinv.explain(half).backend, casts, [a.dtype for a in arrays]

    return probe


def as_method(probe):
    return type("Model", (), {"step": lambda self, *arrays: probe(*arrays)})().step


def as_module(probe):
    return type("Model", (torch.nn.Module,), {"forward": lambda self, *arrays: probe(*arrays)})()


def sent(value):
    return pickle.loads(cloudpickle.dumps(value))


ARRAYS = torch.ones(1), torch.ones(1).half(), torch.ones(1).double()


@pytest.mark.parametrize("name", DECORATORS)
@pytest.mark.parametrize("form", [lambda probe: probe, as_method, as_module])
def test_a_decorated_function_keeps_its_effect(name, form):
    decorated = DECORATORS[name](form(make_probe()))
    if name == "forbid_half":
        with pytest.raises(cuinv.DTypeError, match="float16 first argument"):
            sent(decorated)(*ARRAYS[1:])
    else:
        assert sent(decorated)(*ARRAYS) == decorated(*ARRAYS) != make_probe()(*ARRAYS)


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_itself_needs_only_pickle(name):
    with pickle.loads(pickle.dumps(BLOCKS[name]())):
        found = make_probe()()
    assert found == DECORATORS[name](make_probe())() != make_probe()()


def test_an_array_that_has_the_chosen_dtype_is_still_not_copied():
    a = np.float16([1])
    assert sent(precision.half_function(lambda x: x, "float16"))(a) is a


def test_other_peoples_functions():
    half = np.float16([[4]])
    for function in np.sqrt, np.linalg.inv, cuinv.inv:
        assert sent(precision.float_function(function))(half).dtype == np.float32
    assert sent(precision.float_function(torch.inverse))(torch.tensor(half)).item() == 0.25


def test_a_registered_rule():
    model = as_module(lambda a: a.dtype)
    with precision.register(type(model), "forward", precision.float_function):
        assert sent(model)(torch.ones(1).half()) == torch.float32


def test_in_another_process():
    @precision.policy(half="float32")
    @cuinv.backend("lapack")
    @precision.cached_casts()
    @precision.half_function(dtype="bfloat16")
    def step(a):
        return a.dtype.name, cuinv.inv(a).dtype.name, cuinv.explain(a).backend

    found = dask.bag.from_sequence([np.eye(2)]).map(step).compute(num_workers=1)
    assert found == [("bfloat16", "float32", "lapack")]
