"""The `out=` argument."""

import tracemalloc

import numpy as np
import pytest
import torch

import cuinv
from support.matrices import assert_inverse, assert_same_bits, well_conditioned

A = well_conditioned((6,), 3)


def sevens(*shape, dtype=np.float32):
    return np.full(shape, 7, dtype)


@pytest.mark.parametrize(
    "target",
    [sevens(6, 3, 3), sevens(6, 3, 3).mT, sevens(7, 3, 3)[1:], sevens(6, 4, 4)[:, :3, :3]],
    ids=["dense", "transposed", "unaligned", "corners"],
)
@pytest.mark.parametrize("function", [cuinv.inv, cuinv.inverse])
def test_out_is_filled_and_returned(library, function, target):
    out = library.put(target)
    out[...] = 7
    assert function(library.put(A), out=out) is out
    assert_inverse(library.get(out), A)


@pytest.mark.parametrize("info_step", [1, 2])
def test_out_of_inv_ex(library, info_step):
    a = A.copy()
    a[4] = 0
    out = library.put(sevens(6, 3, 3)), library.put(sevens(6 * info_step, dtype="i")[::info_step])
    result = cuinv.inv_ex(library.put(a), out=list(out))
    assert result.inverse is out[0]
    assert result.info is out[1]
    assert library.get(out[1]).tolist() == [0, 0, 0, 0, 1, 0]
    assert_inverse(library.get(out[0])[:4], a[:4])


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x, x),
        lambda x: (x.swapaxes(1, 2), x),
        lambda x: (x.swapaxes(1, 2), x.swapaxes(1, 2)),
        lambda x: (x[:-4], x[4:]),
        lambda x: (x[4:], x[:-4]),
    ],
)
def test_out_may_overlap_the_input(library, views):
    a, out = views(library.put(well_conditioned((600,), 3)))
    before = library.get(a).copy()
    cuinv.inv(a, out=out)
    assert_inverse(library.get(out), before)


def test_a_failure_in_place_loses_nothing(library):
    before = A.copy()
    before[2] = 1
    a = library.put(before.copy())
    with pytest.raises(cuinv.LinAlgError):
        cuinv.inv(a, out=a)
    assert_same_bits(library.get(a), before)


def test_a_broadcast_input(library):
    a, out = np.broadcast_to(A[0], A.shape), library.put(sevens(6, 3, 3))
    cuinv.inv(library.put(a), out=out)
    assert_inverse(library.get(out), a)


def test_a_dense_out_needs_no_temporary():
    a = well_conditioned((10_000,), 4)
    out = cuinv.inv(a)
    tracemalloc.start()
    cuinv.inv(a, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < a.nbytes / 8


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        (sevens(6, 3, 3, dtype="d"), cuinv.DTypeError, "must have dtype float32, got .*float64"),
        (np.broadcast_to(sevens(3, 3), (6, 3, 3)), cuinv.ShapeError, "must not be broadcast"),
        (
            np.ndarray((6, 3, 3), np.float32, sevens(8, 3), strides=(12, 12, 4)),
            cuinv.ShapeError,
            "must not .* overlap itself",
        ),
    ],
)
def test_a_wrong_out_is_refused_and_unchanged(library, target, error, message):
    out = library.put(target)
    with pytest.raises(error, match=rf"cuinv\.inv: out {message}"):
        cuinv.inv(library.put(A), out=out)
    assert (library.get(out) == 7).all()


def test_a_wrong_info_leaves_the_inverse_unchanged(library):
    out = library.put(sevens(6, 3, 3)), library.put(sevens(6, dtype="int64"))
    with pytest.raises(cuinv.DTypeError, match=r"inv_ex: out\[1\] \(info\) .* int32, got .*int64"):
        cuinv.inv_ex(library.put(A), out=out)
    assert (library.get(out[0]) == 7).all()


def test_outputs_that_overlap_are_refused(library):
    x = library.put(sevens(6, 3, 3))
    info = x.reshape(-1)[:6].view(torch.int32 if isinstance(x, torch.Tensor) else np.int32)
    with pytest.raises(cuinv.ShapeError, match="out must not overlap each other"):
        cuinv.inv_ex(library.put(A), out=(x, info))
    assert (library.get(x) == 7).all()


def test_outputs_are_told_apart_in_any_layout(library):
    a, x = library.put(A), library.put(sevens(6, 3))
    cuinv.slogdet(a, out=(x[:, 0], x[:, 1]))
    for out in (x[:, 0], x[:, 0]), (x[:, 0], x.reshape(-1)[1:7]):
        with pytest.raises(cuinv.ShapeError, match="out must not overlap each other"):
            cuinv.slogdet(a, out=out)


def test_one_empty_tensor_cannot_take_two_results():
    with pytest.raises(cuinv.ShapeError, match="out must not overlap each other"):
        cuinv.slogdet(torch.tensor(A), out=(torch.empty(0),) * 2)


def test_out_of_another_library_is_refused(library):
    a = library.put(A)
    out = torch.empty(6, 3, 3) if isinstance(a, np.ndarray) else sevens(6, 3, 3)
    with pytest.raises(
        cuinv.DTypeError, match=r"out must be a .*, got (torch.Tensor|numpy.ndarray)"
    ):
        cuinv.inv(a, out=out)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (sevens(5, 3, 3), r"must have shape \(6, 3, 3\), got \(5, 3, 3\)"),
        (np.broadcast_to(sevens(6, 3, 3), (6, 3, 3)), "must be writable"),
        (np.ma.masked_array(sevens(6, 3, 3)), "must not be masked"),
        ([], "must be a NumPy array, like the input, got list"),
    ],
)
def test_numpy_refusals(out, message):
    with pytest.raises(RuntimeError, match=rf"cuinv\.inv: out {message}"):
        cuinv.inv(A, out=out)


@pytest.mark.parametrize("out", [sevens(6, 3, 3), (sevens(6, 3, 3),)])
def test_inv_ex_needs_both_outputs(out):
    with pytest.raises(cuinv.DTypeError, match=r"out must be a tuple \(inverse, info\)"):
        cuinv.inv_ex(A, out=out)


class TestTensors:
    def test_an_empty_out_is_resized_silently(self, device):
        out = torch.empty(0, device=device)
        assert cuinv.inv(torch.tensor(A).to(device), out=out) is out
        assert_inverse(out.cpu().numpy(), A)

    def test_any_other_is_resized_with_a_warning(self):
        out = torch.empty(2, 2)
        with pytest.warns(UserWarning, match=r"out has shape \(2, 2\)") as caught:
            cuinv.inv(torch.tensor(A), out=out)
        assert caught[0].filename == __file__
        assert_inverse(out.numpy(), A)

    def test_a_failure_resizes_nothing(self):
        out = torch.ones(2)
        with pytest.raises(cuinv.LinAlgError):
            cuinv.inv(torch.zeros(3, 3), out=out)
        assert out.tolist() == [1, 1]

    def test_one_that_cannot_be_resized_is_refused_before_any_is_written(self):
        a = torch.tensor(A)
        with pytest.raises(cuinv.ShapeError, match=r"out\[1\] .* cannot be resized"):
            cuinv.inv_ex(a, out=(a, torch.from_numpy(sevens(1, dtype="i"))))
        assert_same_bits(a.numpy(), A)

    def test_an_inference_tensor_is_refused_outside_that_mode(self):
        with torch.inference_mode():
            a = torch.tensor(A)
        with pytest.raises(RuntimeError, match=r"cuinv\.inv: out is an inference tensor"):
            cuinv.inv(a, out=a)
        assert_same_bits(a.numpy(), A)

    def test_a_conjugate_view(self):
        a = well_conditioned((2,), 3, "complex64")
        out = torch.empty(2, 3, 3, dtype=torch.complex64).conj()
        cuinv.inv(torch.tensor(a), out=out)
        assert_inverse(out.resolve_conj().numpy(), a)

    @pytest.mark.parametrize("culprit", [0, 1])
    def test_autograd_is_refused(self, culprit):
        a, out = tensors = torch.tensor(A), torch.zeros(6, 3, 3)
        tensors[culprit].requires_grad_()
        with pytest.raises(RuntimeError, match="out does not support autograd"):
            cuinv.inv(a, out=out)
        with torch.no_grad():
            assert_inverse(cuinv.inv(a, out=out).detach().numpy(), A)

    def test_autograd_notices_the_overwrite(self):
        out, weight = torch.ones(6, 3, 3), torch.ones((), requires_grad=True)
        loss = (out * weight).sum()
        cuinv.inv(torch.tensor(A), out=out)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()

    @pytest.mark.gpu_torch
    def test_another_device_is_refused(self):
        with pytest.raises(cuinv.DTypeError, match="out must be on cuda:0, got cpu"):
            cuinv.inv(torch.tensor(A).cuda(), out=torch.empty(6, 3, 3))
