"""Rules on other people's functions, and taking them off."""

import functools
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cuinv.precision import float_function, half_function, match_first_function, register

HALF = np.float16([1])


class Base:
    def method(self, x):
        return self, x.dtype

    @staticmethod
    def static(x):
        return None, x.dtype

    @classmethod
    def for_class(cls, x):
        return cls, x.dtype

    partial = functools.partial(lambda x: (None, x.dtype)).__call__


class Derived(Base):
    pass


@pytest.mark.parametrize("name", ["method", "static", "for_class", "partial"])
@pytest.mark.parametrize("owner", [Base, Derived, None])
def test_methods_bind_as_before_and_no_trace_is_left(owner, name):
    instance = Derived()
    owner = owner or instance
    before, (bound, _) = dict(vars(owner)), getattr(instance, name)(HALF)
    with register(owner, name, float_function):
        assert getattr(instance, name)(HALF) == (bound, np.float32)
    assert dict(vars(owner)) == before


def test_an_object_with_slots():
    class Slotted:
        __slots__ = ("function",)

    owner = Slotted()
    owner.function = np.sqrt
    with register(owner, "function", float_function):
        assert owner.function(HALF).dtype == np.float32
    assert owner.function is np.sqrt


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_undoing_in_any_order(order):
    def tagging(tag):
        return lambda f: lambda: f() | {tag}

    owner = SimpleNamespace(tags=set().copy)
    original, left = owner.tags, {0, 1, 2}
    handles = [register(owner, "tags", tagging(tag)) for tag in range(3)]
    for tag in order:
        handles[tag].undo()
        handles[tag].undo()
        left.remove(tag)
        assert owner.tags() == left
    assert owner.tags is original


def test_someone_elses_later_patch_survives():
    owner = SimpleNamespace(sqrt=np.sqrt)
    with register(owner, "sqrt", float_function):
        theirs = owner.sqrt = functools.wraps(ours := owner.sqrt)(lambda x: ours(x))
    assert owner.sqrt is theirs
    assert theirs(HALF).dtype == np.float16


def test_an_exception_undoes_it():
    original = np.sqrt
    with pytest.raises(ZeroDivisionError), register(np, "sqrt", float_function):
        raise ZeroDivisionError
    assert np.sqrt is original


def test_a_ufunc_keeps_its_methods():
    with register(np, "add", half_function(dtype="float16")):
        assert np.add(np.ones(1), np.ones(1)).dtype == np.float16
        assert np.sum([1, 2]) == 3


def test_a_tensors_method(device):
    x, y = torch.zeros(2, device=device).half(), torch.ones(2, device=device)
    with register(torch.Tensor, "lerp_", match_first_function):
        assert x.lerp_(y, 0.5) is x
    assert x.tolist() == [0.5, 0.5]
    with pytest.raises(RuntimeError, match="dtype"):
        x.lerp_(y, 0.5)


def test_a_compiled_function_sees_it():
    torch.compiler.reset()
    compiled = torch.compile(lambda a: torch.inverse(a), backend="aot_eager", fullgraph=True)
    compiled(torch.eye(2))
    with register(torch, "inverse", float_function):
        assert torch.equal(compiled(2 * torch.eye(2).half()), torch.eye(2) / 2)


@pytest.mark.parametrize(
    ("owner", "name", "rule", "error", "message"),
    [
        (np, "sqr", float_function, AttributeError, "numpy has no attribute 'sqr'"),
        (np, "pi", float_function, TypeError, "numpy.pi must be a function or method, got a float"),
        (np, "ndarray", float_function, TypeError, "got a class"),
        (np, "sqrt", "float", TypeError, "rule must be callable"),
        (np, "sqrt", lambda f: None, TypeError, "rule must return a function"),
        (np.ndarray, "dot", float_function, TypeError, "ndarray.dot cannot be replaced"),
    ],
)
def test_what_cannot_be_registered(owner, name, rule, error, message):
    before = dict(vars(owner))
    with pytest.raises(error, match=message):
        register(owner, name, rule)
    assert vars(owner).get(name) is before.get(name)
