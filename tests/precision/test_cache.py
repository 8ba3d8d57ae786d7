"""A parameter is cast once, and its copy is never stale."""

import gc
import weakref

import numpy as np
import pytest
import torch

from cuinv.precision import cached_casts, half_function
from support.tensors import HALVES

narrow = half_function(lambda x: x)


@pytest.fixture
def weight(device):
    return torch.nn.Parameter(torch.ones(3, device=device))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_once_within_the_outermost_block(weight, mode):
    with mode():
        with cached_casts():
            with cached_casts():
                copy = narrow(weight)
            assert narrow(weight) is copy
            assert half_function(lambda x: x, "bfloat16")(weight).dtype == torch.bfloat16
        assert narrow(weight) is not narrow(weight)


def test_as_a_decorator_each_call_starts_afresh_and_keeps_nothing(weight):
    twice = cached_casts()(lambda: (narrow(weight), narrow(weight)))
    first, second = twice(), twice()
    assert first[0] is first[1]
    assert first[0] is not second[0]
    copy = weakref.ref(first[0])
    del first
    gc.collect()
    assert copy() is None


@pytest.mark.parametrize("dtype", HALVES)
def test_gradients_add_up_over_uses_and_passes(weight, dtype):
    total = half_function(torch.sum, dtype)
    with cached_casts():
        with torch.no_grad():
            total(weight)
        for _ in range(2):
            (total(weight) + 2 * total(weight)).backward()
    assert weight.grad.tolist() == [6, 6, 6]


def step(**options):
    def change(weight):
        weight.grad = torch.ones_like(weight)
        torch.optim.SGD([weight], lr=1, **options).step()

    return change


CHANGES = {
    "in place": lambda weight: weight.zero_(),
    "through a view": lambda weight: weight.detach()[:].zero_(),
    "new data": lambda weight: setattr(weight, "data", torch.zeros_like(weight)),
    "an optimizer": step(),
    "a fused optimizer": step(fused=True),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen(weight, change):
    with cached_casts(), torch.no_grad():
        narrow(weight)
        CHANGES[change](weight)
        assert narrow(weight).tolist() == [0, 0, 0]


def test_data_replaced_twice_is_seen_even_at_its_old_address():
    weight = torch.nn.Parameter(torch.zeros(1000))
    with cached_casts():
        for value in range(0, 20, 2):
            assert narrow(weight)[0] == value
            weight.data = weight.data + 1
            weight.data = weight.data + 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_changed_copy_is_not_served_again(weight, mode):
    with cached_casts(), mode():
        narrow(weight).zero_()
        assert narrow(weight).tolist() == [1, 1, 1]


def test_only_parameters_are_kept(weight):
    sparse = torch.nn.Parameter(torch.ones(2).to_sparse())
    with cached_casts():
        for x in 2 * weight, weight.detach(), np.ones(3), sparse:
            assert narrow(x) is not narrow(x)


def test_nothing_escapes_from_a_transform():
    weight = torch.nn.Parameter(torch.ones(3))
    with cached_casts():
        torch.func.grad(lambda x: (x * narrow(weight)).sum())(torch.ones(3))
        narrow(weight).sum().backward()
    assert weight.grad.tolist() == [1, 1, 1]


@pytest.mark.gpu_torch
def test_a_graph_captures_the_cast_itself():
    weight, graph = torch.nn.Parameter(torch.ones(3, device="cuda")), torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    with cached_casts(), torch.no_grad():
        with torch.cuda.stream(stream):
            narrow(weight)
        with torch.cuda.graph(graph, stream=stream):
            doubled = 2 * narrow(weight)
        weight.fill_(2)
    graph.replay()
    assert doubled.tolist() == [4, 4, 4]
