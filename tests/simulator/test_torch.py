"""torch's "cuda" tensors: operators, autograd, streams and graphs."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpusim

cp = pytest.importorskip("cupy")
torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.simulator, pytest.mark.gpu_torch]

HOST = torch.randn(3, 4, 4, generator=torch.Generator().manual_seed(0)) + 4 * torch.eye(4)


@pytest.fixture(params=[False, True], ids=["at once", "deferred"])
def either_timing(request):
    with gpusim.configured(deferred=request.param):
        yield


@pytest.fixture
def square(kernel):
    """A CuPy kernel on torch's tensors, launched on torch's current stream by default."""
    function = kernel("const float* in, float* out", "out[t] = in[t] * in[t];")

    def square(tensor, stream=None):
        stream = stream or cp.cuda.Stream.from_external(torch.cuda.current_stream(tensor.device))
        out = torch.empty_like(tensor)
        with torch.cuda.device(tensor.device), stream:
            function((1,), (tensor.numel(),), (tensor.data_ptr(), out.data_ptr()))
        return out

    return square


@pytest.mark.usefixtures("either_timing")
@pytest.mark.parametrize(
    "expression",
    [
        "a * 2 + a.mT",
        "a @ a[0]",
        "a.to(torch.bfloat16).sum(-1)",
        "(a * 1j).conj() + 1",
        "a.max(dim=1).indices",
        "a[a > 1]",
        "a[:, [2, 0]]",
        "a.clone().mul_(torch.tensor(3.0))",
        "a[:0] + 1",
        "a.flatten().clone().resize_(60)[:48]",
        "a / a.abs().max().item()",
        "torch.add(a, 1, out=a.new_empty(0))",
        "torch.cat(a.split(1)[::-1])",
        "torch.where(a > 0, a, torch.eye(4, device=a.device))",
        "torch.linalg.inv(a)",
        "copy.deepcopy(a)",
    ],
)
def test_expression_agrees_with_the_cpu(expression):
    with torch.cuda.stream(torch.cuda.Stream()):
        got = eval(expression, {"torch": torch, "copy": copy, "a": HOST.cuda()})
        want = eval(expression, {"torch": torch, "copy": copy, "a": HOST})
        assert got.is_cuda
        torch.testing.assert_close(got.cpu(), want)


@pytest.mark.usefixtures("either_timing")
@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
def test_backward_runs_on_another_thread_and_on_the_stream_of_forward(square, device):
    seen = []

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, tensor):
            context.save_for_backward(tensor)
            return square(tensor)

        @staticmethod
        def backward(context, gradient):
            seen.append((threading.get_ident(), torch.cuda.current_stream().cuda_stream))
            return 2 * gradient * context.saved_tensors[0]

    stream = torch.cuda.Stream(device)
    with torch.cuda.stream(stream):
        tensor = HOST.to(device).requires_grad_()
        loss = Square.apply(tensor).sum()
    torch.cuda.current_stream(device).wait_stream(stream)
    loss.backward()
    torch.testing.assert_close(loss.cpu(), HOST.square().sum())
    torch.testing.assert_close(tensor.grad.cpu(), 2 * HOST)
    [(thread, backward_stream)] = seen
    assert thread != threading.get_ident()
    assert backward_stream == stream.cuda_stream


def test_autocast():
    with torch.autocast("cuda", dtype=torch.bfloat16):
        product = HOST.cuda() @ HOST.cuda()
    torch.testing.assert_close(product.cpu(), HOST.bfloat16() @ HOST.bfloat16())


def test_dlpack_shares_memory_both_ways():
    tensor = torch.zeros(4, device="cuda:1")
    with cp.cuda.Device(1):
        array = cp.from_dlpack(tensor)
        array += 1
        torch.from_dlpack(array).mul_(3)
    assert (array.device.id, tensor.tolist()) == (1, [3] * 4)


@pytest.mark.usefixtures("deferred")
def test_kernel_on_the_wrong_stream(square):
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = HOST.cuda()
        torch.testing.assert_close(square(tensor).cpu(), HOST.square())
        assert square(tensor, cp.cuda.Stream.null).cpu().isnan().all()


@pytest.mark.usefixtures("deferred")
def test_operator_on_the_wrong_stream():
    with torch.cuda.stream(producer := torch.cuda.Stream()):
        ones = torch.ones(4, device="cuda")
    assert (ones + 1).cpu().isnan().all()
    torch.cuda.current_stream().wait_stream(producer)
    assert (ones + 1).tolist() == [2] * 4


@pytest.mark.usefixtures("deferred")
def test_copy_between_devices_waits_for_its_source():
    assert torch.ones(4, device="cuda:0").to("cuda:1").tolist() == [1] * 4


@pytest.mark.parametrize("other", ["cpu", "cuda:1"])
def test_operands_on_different_devices(other):
    with pytest.raises(RuntimeError, match="same device"):
        HOST.cuda() + HOST.to(other)


def test_custom_operator_needs_a_cuda_kernel():
    schema = "(Tensor a) -> Tensor"
    cpu_only = torch.library.custom_op(
        "gpusim_tests::neg", torch.neg, mutates_args=(), device_types="cpu", schema=schema
    )
    with pytest.raises(NotImplementedError, match="no kernel for the CUDA backend"):
        cpu_only(HOST.cuda())


@pytest.mark.usefixtures("either_timing")
def test_graph_replays_operators_and_kernels(square):
    graph, static = torch.cuda.CUDAGraph(), torch.zeros_like(HOST, device="cuda")
    with torch.cuda.graph(graph):
        result = square(static + 1) * 2
    assert result.isnan().all()  # nothing has run yet
    for scale in 1, 4:
        static.copy_(HOST * scale)
        graph.replay()
        torch.testing.assert_close(result.cpu(), (HOST * scale + 1).square() * 2)


def test_host_read_during_capture():
    tensor = HOST.cuda()
    with (
        pytest.raises(RuntimeError, match="synchronisation during stream capture"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        tensor.sum().item()


@pytest.mark.usefixtures("deferred")
def test_timing_events():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    end.record()
    assert not end.query()
    end.synchronize()
    assert start.elapsed_time(end) > 0


@pytest.mark.usefixtures("either_timing")
def test_many_threads(square):
    def gradient(index):
        with torch.cuda.stream(stream := torch.cuda.Stream(index % 2)):
            tensor = HOST.to(stream.device).requires_grad_()
            for _ in range(5):
                (tensor * square(tensor.detach()) * index).sum().backward()
            return tensor.grad.cpu()

    with ThreadPoolExecutor(8) as pool:
        for index, got in enumerate(pool.map(gradient, range(8))):
            torch.testing.assert_close(got, 5 * index * HOST.square())


def test_kernels_ignore_the_flush_mode_of_the_host(square):
    tensor = torch.full([1], 2.0**-70, device="cuda")
    torch.set_flush_denormal(True)
    try:
        squared = square(tensor)
    finally:
        torch.set_flush_denormal(False)
    assert squared.item() == 2.0**-140


@pytest.mark.filterwarnings("ignore:PyTorch was compiled without cuDNN")
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_layers_agree_with_the_cpus(kind):
    layer, x = getattr(torch.nn, kind)(3, 4), torch.rand(5, 2, 3)
    expected = layer(x)[0]
    torch.testing.assert_close(layer.cuda()(x.cuda())[0].cpu(), expected)
