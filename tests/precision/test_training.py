"""Whole models in mixed precision."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence

import cuinv
from cuinv.precision import float_function, half_function, promote_function, register
from support.tensors import HALVES, noise_like, tensor

pytestmark = pytest.mark.parametrize("dtype", HALVES)


@pytest.fixture(autouse=True)
def seeded():
    torch.default_generator.manual_seed(0)


class InverseOfProduct(nn.Module):
    def __init__(self, inverse):
        super().__init__()
        self.a, self.inverse = nn.Parameter(torch.eye(4)), inverse

    def forward(self, x):
        return self.inverse(self.a @ x)


def train(model, device, dtype):
    """The loss at each step."""
    x = tensor((16,), 4, "float32") / 3
    target = torch.inverse((torch.eye(4) + 0.1 * noise_like(x[0])) @ x).to(device)
    model, x = model.to(device), x.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    scaler = torch.amp.GradScaler(device, 2.0**24, enabled=dtype == torch.float16)
    losses = []
    for _ in range(40):
        optimizer.zero_grad()
        with torch.autocast(device, dtype):
            loss = functional.mse_loss(model(x), target)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    if scaler.is_enabled():  # it saw the first gradients overflow, and skipped them
        assert scaler.get_scale() < 2**24
    return losses


def test_a_model_with_an_inverse_trains(device, dtype):
    losses = train(InverseOfProduct(cuinv.inverse), device, dtype)
    assert losses[-1] < losses[0] / 10


def test_torchs_own_inverse_trains_once_it_is_registered(device, dtype):
    model = InverseOfProduct(lambda a: torch.inverse(a))
    with register(torch, "inverse", float_function):
        losses = train(model, device, dtype)
    assert losses[-1] < losses[0] / 10
    if device == "cuda":  # on the CPU, autocast has a rule of its own
        with pytest.raises(RuntimeError, match="Low precision dtypes not supported"):
            train(model, device, dtype)


class Unwarp(nn.Module):
    """Predicts a shift of about a pixel to the right, and samples through its inverse."""

    def __init__(self):
        super().__init__()
        self.predict = nn.Linear(64, 9)
        with torch.no_grad():
            self.predict.weight.mul_(1e-3)
            self.predict.bias.copy_(torch.tensor([1, 0, 0.25, 0, 1, 0, 0, 0, 1]))

    def forward(self, image):
        inverse = cuinv.inv(self.predict(image.flatten(1)).view(-1, 3, 3))
        grid = functional.affine_grid(inverse[:, :2], image.shape, align_corners=False)
        return functional.grid_sample(image, grid, align_corners=False)


@pytest.mark.parametrize("autocast", [False, True])
def test_warping_through_an_inverse_needs_no_cast(device, dtype, autocast):
    model = Unwarp().to(device, torch.float32 if autocast else dtype)
    image = torch.rand(2, 1, 8, 8).to(device, dtype)
    with torch.autocast(device, dtype, enabled=autocast):
        warped = model(image)
    torch.testing.assert_close(warped[..., 1:].to(dtype), image[..., :-1], rtol=0, atol=0.03)
    warped.sum().backward()
    assert model.predict.weight.grad.isfinite().all()
    assert model.predict.weight.grad.any()


def test_promotion_joins_a_half_image_to_a_single_precision_grid(device, dtype):
    model, image = Unwarp().to(device, dtype), torch.rand(2, 1, 8, 8).to(device, dtype)
    with cuinv.precision.policy(half="float32"):
        with pytest.raises(RuntimeError, match="type"):
            model(image)
        with register(functional, "grid_sample", promote_function):
            warped = model(image)
    torch.testing.assert_close(warped[..., 1:], image[..., :-1].float(), rtol=0, atol=0.01)


def test_half_function_around_a_recurrent_call(device, dtype):
    weights = [*nn.LSTM(3, 4).requires_grad_(False).parameters()]
    weights = [weight.to(device).requires_grad_() for weight in weights]
    data, sizes, *_ = pack_padded_sequence(torch.rand(5, 2, 3).to(device), [5, 3])
    hidden = tuple(torch.rand(1, 2, 4).to(device) for _ in range(2))
    seen = []

    def lstm(data, sizes, hidden, weights):
        seen.append((sizes, hidden, weights))
        return torch.lstm(data, sizes, hidden, weights, True, 1, 0.0, True, False)[0]

    output = half_function(lstm, dtype=dtype)(data, sizes, hidden, weights)
    seen_sizes, seen_hidden, seen_weights = seen[0]
    assert seen_sizes is sizes
    assert (type(seen_hidden), type(seen_weights)) == (tuple, list)
    assert {x.dtype for x in (output, *seen_hidden, *seen_weights)} == {dtype}
    exact = lstm(data, sizes, hidden, weights)
    torch.testing.assert_close(output.float(), exact, rtol=0, atol=2 * torch.finfo(dtype).eps)
    output.sum().backward()
    assert all(weight.grad.dtype == torch.float32 and weight.grad.any() for weight in weights)


@pytest.mark.gpu_torch
@pytest.mark.parametrize("n", [4, 33])
def test_forward_and_backward_are_captured_and_replayed(dtype, n):
    def step(weight, x):
        with torch.autocast("cuda", dtype, cache_enabled=False):
            inverse, info = cuinv.inv_ex(weight @ x)
        return inverse.detach(), info, torch.autograd.grad(inverse.square().sum(), weight)[0]

    weight, x = torch.eye(n, device="cuda").requires_grad_(), tensor((3,), n, "float32", "cuda")
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(weight, x)
    with torch.cuda.graph(graph):
        captured = step(weight, x)
    for failing in range(2):
        x.copy_(x.mT + 0.125)[failing] = 0
        graph.replay()
        assert captured[1][failing] == 1
        torch.testing.assert_close(captured, step(weight, x), rtol=0, atol=0, equal_nan=True)
        assert captured[2].isfinite().all()
