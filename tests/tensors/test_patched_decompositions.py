"""Under patch_torch, torch's decompositions and matrix functions run on cuinv."""

import gc
import math
import weakref

import pytest
import torch
from torch import linalg
from torch.autograd import grad, gradcheck, gradgradcheck
from torch.testing import assert_close

import cuinv
from cuinv.bridges.torch.versions import support
from cuinv.integrations import limits, native
from cuinv.integrations.tally import TALLY
from support.aten import as_tuple, assert_same, aten, end_a_patch, frames_of_cuinv
from support.tensors import noise_like

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")


def square(a):
    return a[..., : min(a.shape[-2:]), : min(a.shape[-2:])]


def reflections(a):
    tall = a if a.shape[-2] >= a.shape[-1] else a.mT
    return tall, tall.diagonal(0, -2, -1)


def shifted(a):
    return a + 9 * torch.eye(a.shape[-1], dtype=a.dtype, device=a.device)


def sides(a):
    count = 2 * math.prod(a.shape[:-1])
    return torch.arange(count, device=a.device).sin().to(a.dtype).view(*a.shape[:-1], 2)


def least_squares(a, *args):
    """The simulator would give torch's own call the CPU's default driver."""
    return aten.linalg_lstsq(a, *args, driver="gels" if a.is_cuda else None)


# Each takes matrices of any shape, and makes one call of the operation.
CALLS = {
    "eigh": ("_linalg_eigh", lambda a: aten._linalg_eigh(square(a))),
    "upper": ("_linalg_eigh", lambda a: aten._linalg_eigh(square(a), "u")),
    "eigvalsh": ("_linalg_eigh", lambda a: aten._linalg_eigh(square(a), "U", False)),
    "svd": ("_linalg_svd", lambda a: aten._linalg_svd(a)),
    "full": ("_linalg_svd", lambda a: aten._linalg_svd(a, True)),
    "svdvals": ("_linalg_svd", lambda a: aten._linalg_svd(a, True, False)),
    "qr": ("linalg_qr", lambda a: aten.linalg_qr(a)),
    "complete": ("linalg_qr", lambda a: aten.linalg_qr(a, "complete")),
    "r": ("linalg_qr", lambda a: aten.linalg_qr(a, "r")),
    "product": (
        "linalg_householder_product",
        lambda a: aten.linalg_householder_product(*reflections(a)),
    ),
    "lstsq": ("linalg_lstsq", lambda a: least_squares(a, sides(a))),
    "vectors": ("linalg_lstsq", lambda a: least_squares(a, sides(a)[..., 0], 1e-5)),
    "exp": ("linalg_matrix_exp", lambda a: aten.linalg_matrix_exp(square(a))),
    "polar": ("linalg_polar", lambda a: aten.linalg_polar(reflections(a)[0])),
    "root": ("linalg_matrix_sqrth", lambda a: aten.linalg_matrix_sqrth(shifted(square(a)))),
}
CALLS = {key: row for key, row in CALLS.items() if hasattr(aten, row[0])}
# Torch's own kernels for these call another operation, which the patch sees too.
INNER = {"linalg_polar": ["_linalg_svd"], "linalg_matrix_sqrth": ["_linalg_eigh"]}
every_call = pytest.mark.parametrize(("name", "call"), CALLS.values(), ids=CALLS)


@pytest.fixture(autouse=True)
def small_batches_on_a_gpu_too(monkeypatch):
    monkeypatch.setitem(limits.FEWEST, "cuda", 0)


@pytest.fixture
def patch():
    with cuinv.patch_torch() as handle:
        yield handle


def matrices(*shape, dtype=torch.float64, device="cpu"):
    return noise_like(torch.empty(shape, dtype=dtype, device=device))


def layouts(results):
    return [(x.shape, x.stride(), x.dtype, x.device, x.is_conj()) for x in as_tuple(results)]


def without_signs(name, results):
    if name == "_linalg_eigh" and results[1].numel():
        w, v = results
        return w, v.abs(), v * w[..., None, :] @ v.mH
    if name == "_linalg_svd" and results[0].numel():
        (u, s, vh), k = results, results[1].shape[-1]
        return s, u.mH @ u, vh @ vh.mH, u[..., :k] * s[..., None, :] @ vh[..., :k, :]
    return results


def assert_equivalent(name, found, expected):
    assert layouts(found) == layouts(expected)
    assert_close(without_signs(name, found), without_signs(name, expected))


def outcome(call, *args):
    try:
        return call(*args)
    except (RuntimeError, IndexError) as error:
        return type(error), str(error)


def assert_same_outcome(found, expected):
    if isinstance(as_tuple(expected)[0], type):
        assert found == expected
    else:
        assert_same(found, expected, rtol=0, atol=0, equal_nan=True)


@every_call
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_every_output_has_torchs_values_and_strides(device, name, call, dtype):
    shapes = [(2, 3, 3), (2, 3, 5)]
    if device == "cpu" or name != "linalg_lstsq":  # the simulator cannot hold torch's tall solution
        shapes.append((5, 3))
    shapes += [(2, 1, 1, 1), (4, 1), (3, 1, 4), (3, 11, 6, 4), (70, 32), (2, 9, 40)] * (
        device == "cpu"
    )
    inputs = [matrices(*shape, dtype=dtype, device=device) for shape in shapes]
    if device == "cpu":  # the second call of a kind is native
        inputs = [x for a in inputs for x in (a, a.mT.contiguous().mT, a.conj())] * 2
    expected = [*map(call, inputs)]
    if device == "cuda" and name == "_linalg_svd":  # as cuSOLVER's is, but not the simulator's
        expected = [(u, s, vh.contiguous()) for u, s, vh in expected]
    with cuinv.patch_torch() as patch:
        found = [*map(call, inputs)]
    assert patch.calls == {name: len(inputs)}
    for ours, torchs in zip(found, expected, strict=True):
        assert_equivalent(name, ours, torchs)


@every_call
def test_empty_matrices_and_batches_are_torchs(name, call):
    for shape in (0, 3, 3), (2, 3, 0), (2, 0, 3):
        a = matrices(*shape, dtype=torch.float32)
        expected = call(a)
        with cuinv.patch_torch() as patch:
            assert_same(call(a), expected)
            assert_same(call(a), expected)
            assert [x.shape for x in as_tuple(call(a.half()))] == [
                x.shape for x in as_tuple(expected)
            ]
        assert not patch.calls


@every_call
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex128])
def test_a_warm_call_runs_no_python_and_has_the_bits_of_the_first(patch, name, call, dtype):
    a = matrices(9, 5, 3, dtype=dtype)
    first = call(a)
    with frames_of_cuinv() as warm:
        second = call(a)
    assert (warm, patch.calls) == ([], {name: 2})
    assert_same(second, first, rtol=0, atol=0)


@pytest.mark.parametrize("function", [linalg.qr, linalg.svdvals])
def test_very_long_matrices_stay_torchs(patch, function):
    function(torch.ones(2000, 3))
    assert patch.calls == {}


@every_call
def test_larger_matrices_go_back_without_python_and_have_torchs_bits(name, call):
    n = limits.LARGEST[name]["cpu"] + 1
    a = matrices(n + 2, n)
    expected, before = call(a), TALLY.counts().left
    with cuinv.patch_torch() as patch:
        call(a)
        with frames_of_cuinv() as warm:
            found = call(a)
    left = dict.fromkeys([name, *INNER.get(name, ())], 2)
    assert (warm, patch.calls, TALLY.counts().left - before) == ([], {}, left)
    assert_equivalent(name, found, expected)


@pytest.mark.parametrize(
    "function", [linalg.eigh, linalg.eigvalsh, linalg.svd, linalg.svdvals, linalg.qr]
)
@pytest.mark.parametrize("autocast", [False, True])
def test_recording_a_gradient_needs_no_python(patch, function, autocast):
    a = matrices(3, 3, dtype=torch.float32).requires_grad_()
    with torch.autocast("cpu", enabled=autocast):
        function(a)
        with frames_of_cuinv() as warm:
            assert as_tuple(function(a))[0].requires_grad
    assert (warm, patch.calls.total()) == ([], 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: torch.svd(a).S,
        linalg.pinv,
        lambda a: linalg.pinv(square(a), hermitian=True),
        linalg.cond,
        linalg.matrix_rank,
        lambda a: linalg.matrix_rank(square(a), hermitian=True),
        lambda a: linalg.matrix_norm(a, 2),
        lambda a: linalg.matrix_norm(a, "nuc"),
        lambda a: torch.orgqr(*torch.geqrf(a)),
        lambda a: torch.vmap(linalg.svdvals)(a),
    ],
)
def test_what_torch_builds_on_them(function):
    a = matrices(4, 5, 3)
    expected = function(a)
    with cuinv.patch_torch() as patch:
        assert_same(function(a), expected)
    assert patch.calls.total() == 1


def of_eigh(a):
    w, v = linalg.eigh(square(a) + square(a).mH)
    return w, widened(v).abs()


def of_svd(a):
    u, s, vh = linalg.svd(a, full_matrices=False)
    return s, widened(u) @ widened(vh)


def widened(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


SMOOTH = {
    "eigh": of_eigh,
    "eigvalsh": lambda a: linalg.eigvalsh(square(a) + square(a).mH),
    "svd": of_svd,
    "svdvals": linalg.svdvals,
    "qr": lambda a: tuple(linalg.qr(a)),
    "product": lambda a: linalg.householder_product(*reflections(a)),
    "lstsq": lambda a: linalg.lstsq(a, sides(a)).solution,
    "residuals": lambda a: linalg.lstsq(a, sides(a), driver="gels").residuals,
}


@pytest.mark.parametrize("function", SMOOTH.values(), ids=SMOOTH)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_torchs_derivatives_hold(patch, monkeypatch, function, dtype):
    monkeypatch.setitem(limits.FEWEST, "cpu", 0)
    a = matrices(3, 2, dtype=dtype).requires_grad_()
    assert gradcheck(function, a, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, a, fast_mode=True)
    assert patch.calls


@pytest.mark.parametrize("kind", ["eigh", "eigvalsh", "svd", "svdvals", "qr"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.complex32], ids=str)
def test_half_precision_forward_and_backward(device, kind, dtype):
    def run(a):
        results = as_tuple(SMOOTH[kind](a.requires_grad_()))
        loss = sum((widened(x) * noise_like(widened(x))).real.sum() for x in results)
        if kind == "qr" and dtype.is_complex:  # torch's formula needs a product that it lacks
            return results
        return *results, *grad(loss, a)

    a = matrices(2, 4, 3, dtype=dtype, device=device)
    expected = run(widened(a))
    with cuinv.patch_torch() as patch:
        found = run(a)
    assert patch.calls
    assert found[0].dtype == (dtype if kind == "qr" else dtype.to_real())
    for ours, single in zip(found, expected, strict=False):
        assert (widened(ours) - single).abs().max() < 8 * torch.finfo(
            dtype
        ).eps * single.abs().max()


@pytest.mark.parametrize("function", [linalg.eigh, linalg.svd])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_gradients_outlive_values_that_round_to_a_tie(patch, function, dtype):
    def loss(a):
        return function(a)[-1][0, 0]

    a = torch.tensor([[1024, 0.125], [0.125, 1024]], dtype=dtype, requires_grad=True)
    expected = torch.func.grad(loss)(a.float()).to(dtype)
    assert_close([*grad(loss(a), a), torch.func.grad(loss)(a)], [expected] * 2)


@every_call
def test_half_precision_and_autocast_give_what_single_would(device, name, call):
    a = matrices(2, 4, 3, dtype=torch.float16, device=device)
    with cuinv.patch_torch() as patch:
        found = as_tuple(call(a))
        with torch.autocast(device, torch.float16):
            cast = as_tuple(call(a))
    assert patch.calls == {name: 2}
    assert (found[0].dtype, cast[0].dtype) == (torch.float16, torch.float32)
    assert_close(found, [x.half() if x.is_floating_point() else x for x in cast])


@pytest.mark.parametrize("function", [linalg.svd, linalg.qr])
def test_half_precision_beyond_the_kernels_is_torchs_single(function):
    a = matrices(131, 130, dtype=torch.float16)
    expected = tuple(x.half() for x in function(a.float()))
    with cuinv.patch_torch():
        assert_same(tuple(function(a)), expected)


@every_call
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_matrix_that_is_not_finite_has_torchs_outcome(name, call, dtype, value):
    sound = matrices(3, 4, 3, dtype=dtype)
    a = sound.clone()
    a[2, 2, 1] = a[2, 1, 2] = value
    expected = outcome(call, a)
    with cuinv.patch_torch() as patch:
        cold = outcome(call, a)
        call(sound)
        warm = outcome(call, a)
    assert patch.calls == {name: 1}
    for found in cold, warm:
        if name == "linalg_lstsq" and value == math.inf:  # LAPACK's answer is not reproducible
            assert layouts(found) == layouts(expected)
        else:
            assert_same_outcome(found, expected)


@pytest.mark.parametrize("function", [linalg.eigh, linalg.svd, linalg.svdvals])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.complex32], ids=str)
def test_half_precision_raises_as_single_would(device, function, dtype):
    a = torch.eye(3, device=device).repeat(2, 1, 1)
    a[1, 2, 0] = math.nan
    expected = outcome(function, widened(a.to(dtype)))
    assert expected[0] is linalg.LinAlgError
    with cuinv.patch_torch():
        assert [outcome(function, a.to(dtype)) for _ in range(2)] == [expected] * 2


def test_the_triangle_that_is_not_read_may_hold_anything(patch):
    a = torch.tensor([[2.0, math.nan], [0, 1]])
    assert linalg.eigvalsh(a).tolist() == [1, 2]
    assert patch.calls == {"_linalg_eigh": 1}


@pytest.mark.parametrize(
    "call",
    [
        lambda a: linalg.eigh(a),
        lambda a: linalg.eigh(square(a), "Lower"),
        lambda a: linalg.eigvalsh(square(a), ""),
        lambda a: linalg.eigh(square(a).long()),
        lambda a: linalg.svd(a[0, 0]),
        lambda a: linalg.svd(a, driver="gesvd"),
        lambda a: linalg.svdvals(a, driver="gesvdj"),
        lambda a: linalg.qr(a, "raw" * 100),
        lambda a: linalg.householder_product(a.mT, a[:, 0]),
        lambda a: linalg.householder_product(a, a[..., 0]),
        lambda a: linalg.householder_product(a, a[0, 0]),
        lambda a: linalg.householder_product(a[0], a[0, 0, 0]),
        lambda a: linalg.householder_product(a, a[:, 0].double()),
        lambda a: linalg.lstsq(a, a, driver="qr"),
        lambda a: linalg.lstsq(a, a[:, :2]),
        lambda a: linalg.lstsq(a, a[0, :, 0]),
        lambda a: linalg.lstsq(a, a.repeat(2, 1, 1)),
        lambda a: linalg.lstsq(a, a.half()),
        lambda a: linalg.lstsq(a * torch.arange(3), a, 0.0, driver="gels"),
    ],
)
def test_errors_are_torchs(monkeypatch, call, capfd):
    monkeypatch.setitem(limits.FEWEST, "cpu", 0)
    a = matrices(2, 4, 3, dtype=torch.float32)
    expected = outcome(call, a)
    assert isinstance(expected[0], type)
    with cuinv.patch_torch():
        assert [outcome(call, a) for _ in range(2)] == [expected] * 2
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("driver", ["gels", "gelsy", "gelsd", "GELSS"])
@pytest.mark.parametrize("shape", [(5, 3), (3, 3), (3, 5)])
def test_each_driver_of_lstsq(monkeypatch, driver, shape):
    monkeypatch.setitem(limits.FEWEST, "cpu", 0)
    a = matrices(2, 3, *shape, dtype=torch.complex128)
    b, deficient = sides(a), a.clone()
    deficient[0, 1, :, 2] = deficient[0, 1, 2] = 0
    systems = [(a, b), (a, b[..., 0]), (a[:1], b), (a[:, :1], b[:1]), (a[0, 0], b[0, 0, :, 0])]
    systems = (systems + [(deficient, b)] * (driver in ("gelsd", "GELSS"))) * 2
    expected = [tuple(linalg.lstsq(*given, driver=driver)) for given in systems]
    with cuinv.patch_torch() as patch:
        for given, torchs in zip(systems, expected, strict=True):
            assert_equivalent("linalg_lstsq", tuple(linalg.lstsq(*given, driver=driver)), torchs)
    assert patch.calls == {"linalg_lstsq": len(systems)}


@pytest.mark.gpu_torch
def test_a_gpu_has_only_gels():
    a = matrices(2, 4, 3, device="cuda")
    expected = linalg.lstsq(a.cpu(), sides(a).cpu(), driver="gels")
    with cuinv.patch_torch() as patch:
        found = linalg.lstsq(a, sides(a))
        outcome(lambda: linalg.lstsq(square(a), square(a), driver="gelsd"))
    assert_same(tuple(found), tuple(expected), check_device=False)
    assert patch.calls == {"linalg_lstsq": 1}


def test_residuals_need_python_and_so_a_large_batch(patch):
    a = matrices(limits.FEWEST["cpu"], 4, 2)
    linalg.lstsq(a[1:], a[1:], driver="gelsd")
    assert not patch.calls
    linalg.lstsq(a, a, driver="gelsd")
    assert patch.calls == {"linalg_lstsq": 1}


def test_each_rcond_is_its_own(patch):
    a = torch.diag(torch.tensor([1, 1e-2, 1e-4]))
    ranks = [int(linalg.lstsq(a, a, rcond).rank) for rcond in [None, 1e-3, 0.1, -1] * 2]
    assert (ranks, patch.calls) == ([3, 2, 1, 3] * 2, {"linalg_lstsq": 6})


@every_call
@pytest.mark.parametrize("is_expanded", [False, True])
def test_a_batch_for_threads(name, call, is_expanded):
    a = matrices(1 if is_expanded else 1400, 16, 14).expand(1400, 16, 14)
    expected = tuple(x[-1:] for x in as_tuple(call(a))) if name == "linalg_lstsq" else call(a[-1:])
    with cuinv.patch_torch() as patch:
        found = tuple(x[-1:] for x in as_tuple(call(a)))
    assert patch.calls == {name: 1}
    assert_close(without_signs(name, found), without_signs(name, as_tuple(expected)))


@every_call
def test_python_alone_takes_large_batches(monkeypatch, name, call):
    end_a_patch(monkeypatch, among_threads=False)  # so that the next patch registers anew
    entry = native._entry
    monkeypatch.setattr(
        native,
        "_entry",
        lambda own, key: support.symbol_address("no") if own == name else entry(own, key),
    )
    a = matrices(limits.FEWEST["cpu"], 4, 3)
    expected = call(a)
    with cuinv.patch_torch() as patch:
        call(a[1:])
        assert_equivalent(name, call(a), expected)
        torch.eye(2).inverse()
    assert patch.calls == dict.fromkeys([name, *INNER.get(name, ()), "linalg_inv_ex"], 1)


def test_the_library_route_ends(patch):
    a = matrices(2, 4, 3)
    with cuinv.backend("library"):
        assert_close(cuinv.svdvals(a), linalg.svdvals(a))
    assert patch.calls == {"_linalg_svd": 2}


def test_no_tensor_outlives_its_call(patch):
    def storages(call, a):
        results = [x for x in as_tuple(outcome(call, a)) if isinstance(x, torch.Tensor)]
        return [weakref.ref(x.untyped_storage()) for x in (a, *results)]

    cases = [(3, 1), (3, 1), (3, math.inf), (40, 1), (40, 1)]
    references = [
        x
        for _, call in CALLS.values()
        for n, scale in cases
        for x in storages(call, matrices(n, n) * scale)
    ]
    gc.collect()
    assert not any(reference() is not None for reference in references)


def test_the_compiler_predicts_the_strides(patch):
    """Inductor asserts those of the meta kernels. It cannot trace lstsq."""
    for name, call in CALLS.values():
        if name != "linalg_lstsq":
            a = matrices(2, 5, 3)
            with torch._subclasses.FakeTensorMode() as mode:
                expected = call(mode.from_tensor(a))
            assert layouts(call(a)) == layouts(expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_compiled_code(patch, dtype):
    def function(a):
        return linalg.eigh(square(a))[0].sum() + linalg.svdvals(a).sum() + linalg.qr(a).R.sum()

    a = matrices(2, 4, 3, dtype=dtype).requires_grad_()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)(a)
    assert {"_linalg_eigh", "_linalg_svd", "linalg_qr"} <= set(patch.calls)
    assert_close([compiled, grad(compiled, a)], [function(a), grad(function(a), a)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_exponentials_gradient_is_linear_in_the_loss(patch, device, dtype):
    a, seed = matrices(2, 5, 3, 3).to(dtype).to(device)
    found = [grad(a.requires_grad_().matrix_exp(), a, seed * scale)[0] for scale in (1, 2.0**30)]
    assert patch.calls["linalg_matrix_exp"] == 2
    patch.undo()
    wide = a.double().cpu()
    expected = grad(wide.matrix_exp(), wide, seed.double().cpu())[0]
    assert torch.equal(found[0] * 2.0**30, found[1])
    allowed = (20 if dtype == torch.float32 else 1) * torch.finfo(dtype).eps * expected.abs().max()
    assert (found[0].cpu() - expected).abs().max() <= allowed


def test_the_exponential_has_every_kind_of_derivative(patch):
    a = matrices(2, 3, 3, dtype=torch.complex128).requires_grad_()
    assert gradcheck(
        lambda a: linalg.matrix_exp(a.mH), a, check_forward_ad=True, check_batched_grad=True
    )
    assert gradgradcheck(linalg.matrix_exp, a, check_batched_grad=True)
    compiled = torch.compile(linalg.matrix_exp, backend="aot_eager", fullgraph=True)
    assert_close(*[grad(f(a), a, a.detach()) for f in (compiled, linalg.matrix_exp)])
