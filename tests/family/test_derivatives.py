"""Every function's derivatives, and how it fares under torch's transforms."""

import pytest
import torch
from torch.autograd import forward_ad, grad, gradcheck, gradgradcheck
from torch.func import hessian, jacfwd, jacrev, vmap

import cuinv
from support.functions import BATCHED, CASES, DIRECT, FIRST, ONE_EACH
from support.matrices import FULL
from support.sites import TENSOR_ROUTES, on
from support.tensors import noise_like, tensor

EXACT = torch.int32, torch.int64, torch.bool
SMOOTH = [case for case in CASES if case.differentiable]
ONE_SMOOTH = [case for case in ONE_EACH if case.differentiable and not case.is_view]
OTHER_SMOOTH = [case for case in SMOOTH if case not in ONE_SMOOTH]
every_case = pytest.mark.parametrize("case", SMOOTH, ids=str)
every_function = pytest.mark.parametrize("case", ONE_SMOOTH, ids=str)


def hermitian_part(a):
    return (a + a.mH) / 2


def is_left_out(case, result):
    return case.name in ("qr", "lstsq") and result.shape == (0,)


def problem(case, dtype="float64", device="cpu", batch=(2,), n=3):
    """A function of the floating operands alone, to the floating results; and those operands."""
    operands = [torch.tensor(a).to(device) for a in case.operands(batch, n, dtype)]

    def function(*inputs):
        inputs = [hermitian_part(a) if case.hermitian else a for a in inputs]
        results = case.call(
            cuinv, [a if a.dtype == torch.int32 else inputs.pop(0) for a in operands]
        )
        given = results[case.name == "lu" :]
        return tuple(x for x in given if x.dtype not in EXACT and not is_left_out(case, x))

    return function, tuple(a.requires_grad_() for a in operands if a.dtype != torch.int32)


def gradients(function, inputs):
    results = function(*inputs)
    return *results, *grad(results, inputs, [noise_like(x) for x in results])


@pytest.mark.parametrize(
    ("case", "dtype"),
    [(case, "complex128") for case in SMOOTH]
    + [(case, "float64") for case in (SMOOTH if FULL else ONE_SMOOTH)],
    ids=str,
)
def test_they_agree_with_finite_differences(case, dtype):
    function, inputs = problem(case, dtype, batch=())
    assert gradcheck(function, inputs, check_forward_ad=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


def derivatives(function, inputs):
    """The gradients and tangents of the results; then those of the gradients."""

    def pull_back(inputs):
        results = function(*inputs)
        first = grad(results, inputs, [noise_like(x) for x in results], create_graph=True)
        return results, first

    _, first = pull_back(inputs)
    # The inputs are a term too, since a linear function's gradient has no graph.
    loss = sum(
        (g * g.conj()).real.sum() + 0 * a.real.sum() for g, a in zip(first, inputs, strict=True)
    )
    second = grad(loss, inputs)
    with forward_ad.dual_level():
        results, dual = pull_back([forward_ad.make_dual(a, noise_like(a)) for a in inputs])
        tangents = [forward_ad.unpack_dual(x).tangent for x in (*results, *dual)]
    return [None if x is None else x.cpu() for x in (*first, *second, *tangents)]


def assert_as_on_the_cpu(found, case, **shape):
    """Finite differences take a hundred calls, which are slow on the simulator."""
    expected = derivatives(*problem(case, "complex128", **shape))
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-10)


@on(
    (TENSOR_ROUTES, SMOOTH if FULL else []),
    (TENSOR_ROUTES[1:3], ONE_SMOOTH),  # the first route gives the expected values
    (TENSOR_ROUTES[3:], [case for case in ONE_SMOOTH if case in DIRECT]),
)
def test_so_they_do_on_every_route(site, case):
    function, inputs = problem(case, "complex128", site.library.device)
    with site.forcing():
        found = derivatives(function, inputs)
        if FULL:
            assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
            assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)
    assert_as_on_the_cpu(found, case)


@every_function
def test_above_the_kernels(device, case):
    function, inputs = problem(case, "complex128", device, (), 33)
    if FULL or device == "cpu":
        assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
        assert gradgradcheck(function, inputs, fast_mode=True)
    if device != "cpu":
        assert_as_on_the_cpu(derivatives(function, inputs), case, batch=(), n=33)


@every_case
def test_second_derivatives_agree_in_every_order(case):
    function, (first, *others) = problem(case, batch=(), n=2)

    def scalar(a):
        return sum(x.sin().real.sum() for x in function(a, *others))

    expected = jacrev(jacrev(scalar))(first)
    for outer, inner in (jacfwd, jacfwd), (jacrev, jacfwd), (jacfwd, jacrev):
        torch.testing.assert_close(outer(inner(scalar))(first), expected)


@pytest.mark.parametrize("case", BATCHED, ids=str)
def test_vmap(case):
    operands = [torch.tensor(a) for a in case.operands((4, 2), 3, "float64")]
    mapped = vmap(lambda *operands: case.call(cuinv, operands))(*operands)
    for found, expected in zip(mapped, case.call(cuinv, operands), strict=True):
        # A result that is left out is empty, and has no batch axes but the one that vmap adds.
        torch.testing.assert_close(found, expected if expected.numel() else expected.expand(4, 0))


@pytest.mark.parametrize("case", SMOOTH if FULL else [*ONE_SMOOTH, *OTHER_SMOOTH[::3]], ids=str)
def test_it_compiles_whole(case):
    """That every row's backward pass can be traced too follows from `test_meta_tensors`."""
    torch.compiler.reset()
    function, inputs = problem(case, "complex64")
    backend = "aot_eager" if FULL or case in ONE_EACH else "eager"
    compiled = torch.compile(function, backend=backend, fullgraph=True)
    torch.testing.assert_close(gradients(compiled, inputs), gradients(function, inputs))


@every_case
def test_meta_tensors(case):
    shapes = [
        [(x.shape, x.dtype) for x in gradients(*problem(case, device=device))]
        for device in ("meta", "cpu")
    ]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("case", [case for case in CASES if case not in SMOOTH], ids=str)
def test_the_other_rows_compile_whole_too(case):
    torch.compiler.reset()
    tracked = not case.name.startswith("ldl_")  # tracing their backward pass raises, as in torch
    operands = [torch.tensor(a, requires_grad=tracked) for a in case.operands((2,), 3, "complex64")]
    compiled = torch.compile(lambda *x: case.call(cuinv, x), backend="aot_eager", fullgraph=True)
    expected = case.call(cuinv, operands)
    torch.testing.assert_close(tuple(compiled(*operands)), tuple(expected))
    on_meta = case.call(cuinv, [a.to("meta") for a in operands])
    assert [(x.shape, x.dtype) for x in on_meta] == [(x.shape, x.dtype) for x in expected]


@every_function
@pytest.mark.parametrize(("batch", "n"), [((0,), 3), ((2,), 0)])
def test_empty_input(case, batch, n):
    function, inputs = problem(case, batch=batch, n=n)
    assert gradients(function, inputs)[-1].shape == inputs[-1].shape


@on((["cpu"], SMOOTH), (["cuda"], SMOOTH if FULL else ONE_SMOOTH[::4]))
def test_autocast_changes_nothing_but_the_result_of_half_input(site, case):
    function, inputs = problem(case, "float32", device := site.library.device)
    halves = [a.detach().bfloat16().requires_grad_() for a in inputs]
    with torch.autocast(device, torch.bfloat16):
        inside, from_half = gradients(function, inputs), gradients(function, halves)
    torch.testing.assert_close(inside, gradients(function, inputs), rtol=0, atol=0)
    wanted = torch.bfloat16 if case.is_view else torch.float32
    assert (from_half[0].real.dtype, from_half[-1].dtype) == (wanted, torch.bfloat16)


@pytest.mark.parametrize("name", ["solve_ex", "cholesky_ex", "lu_factor_ex"])
def test_a_failed_item_has_no_derivative(tensor_site, name):
    case = FIRST[name]
    function, inputs = problem(case, device=tensor_site.library.device, batch=(3,))
    inputs[0].detach()[1] = 0
    with tensor_site.forcing(case):
        first = grad(function(*inputs)[0].square().sum(), inputs, create_graph=True)
        second = grad(sum(g.square().sum() for g in first), inputs)
        _, tangents = torch.func.jvp(function, inputs, tuple(map(noise_like, inputs)))
    for derivative in *first, *second, *tangents:
        assert not derivative[1].any()
        assert derivative[0].any()
        assert derivative.isfinite().all()


def test_an_unused_singular_item_does_not_poison_slogdets_gradient():
    scale = torch.tensor(1.0, requires_grad=True)
    sizes = cuinv.slogdet(scale * torch.stack([torch.eye(2), torch.ones(2, 2)])).logabsdet
    assert grad(sizes[0], scale, retain_graph=True)[0] == 2
    assert grad(sizes[1], scale)[0].isnan()


def by_minors(a):
    """The determinant as a polynomial."""
    if len(a) == 1:
        return a[0, 0]
    return sum(
        (-1) ** j * a[0, j] * by_minors(torch.cat([a[1:, :j], a[1:, j + 1 :]], 1))
        for j in range(len(a))
    )


@pytest.mark.parametrize("rank", range(4))
def test_dets_derivatives_at_singular_matrices(device, rank):
    a = (3 * noise_like(torch.empty(3, rank))).round() @ (
        3 * noise_like(torch.empty(rank, 3), 2)
    ).round()
    for transform in jacrev, jacfwd, hessian, lambda f: jacrev(hessian(f)):
        found = transform(cuinv.det)(a.double().to(device))
        torch.testing.assert_close(found.cpu(), transform(by_minors)(a.double()))


@pytest.mark.parametrize("n", [1, 2, 4, 8, 9, 32, 33, 70] if FULL else [1, 4, 9, 32, 33])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_dets_gradient_at_singular_matrices_of_any_size(device, n, dtype):
    a = tensor((4,), n, dtype) / 3
    a[1, -1], a[2, :, 0], a[3, :2] = a[1, 0] * (n > 1), 0, 0
    u, s, vh = torch.linalg.svd(a)
    others = s[:, None].where(~torch.eye(n, dtype=bool), 1).prod(-1)
    expected = (torch.linalg.det(u @ vh).conj()[:, None, None] * u * others[:, None]) @ vh
    a = a.to(device).requires_grad_()
    found = grad(cuinv.det(a), a, torch.ones_like(a[:, 0, 0]))[0]
    torch.testing.assert_close(found.cpu(), expected, rtol=0, atol=1e-13 * expected.abs().max())


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_dets_gradient_is_in_range_where_det_is_not(device, scale):
    a = (torch.tensor([[2.0, 1], [1, 2]]) * scale).to(device).requires_grad_()
    assert torch.equal(grad(cuinv.det(a), a)[0].cpu(), torch.tensor([[2.0, -1], [-1, 2]]) * scale)


@pytest.mark.parametrize("n", [3, 33])
@pytest.mark.parametrize(("dtype", "power"), [(torch.float32, 70), (torch.float64, 600)])
def test_a_cofactor_that_overflows_harms_no_other(device, n, dtype, power):
    diagonal = torch.tensor([2.0**power, 2.0**power, 2.0**-power] + [1] * (n - 3), dtype=dtype)
    a = diagonal.diag().to(device).requires_grad_()
    found = grad(cuinv.det(a), a)[0][:3, :3]
    assert found.tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, torch.inf]]


@pytest.mark.parametrize("mode", ["eager", "lone", "vmap", "compiled"])
@pytest.mark.parametrize("n", [9, 32])
def test_dets_second_derivative_at_singular_matrices(mode, n):
    """The cofactors are affine along a direction of rank one, so a difference of them is exact."""
    generator = torch.Generator().manual_seed(0)
    a, v = torch.randn(2, 5, n, n, dtype=torch.float64, generator=generator) / n**0.5
    a[0, :, 1] = a[1, :, :2] = 0
    a[2, 3] = a[2, 0] / 3
    v = v[..., :1] * v[..., :1, :]
    gradient = torch.func.grad(lambda a: cuinv.det(a).sum())

    def product(a, v):
        return torch.func.jvp(gradient, (a,), (v,))[1]

    found = {
        "eager": lambda a, v: torch.autograd.functional.vhp(lambda a: cuinv.det(a).sum(), a, v)[1],
        "lone": lambda a, v: torch.stack([product(*pair) for pair in zip(a, v, strict=True)]),
        "vmap": torch.vmap(product),
        "compiled": torch.compile(product, backend="aot_eager", fullgraph=True, dynamic=False),
    }[mode](a, v)
    expected = gradient(a + v) - gradient(a)
    assert ((found - expected).norm(dim=(1, 2)) < 1e-10 * expected.norm(dim=(1, 2))).all()


def test_dets_second_derivative_above_32_is_nan_at_a_zero_pivot():
    assert hessian(cuinv.det)(torch.zeros(33, 33)).isnan().all()


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("name", ["solve_triangular", "cholesky_solve", "cholesky_inverse"])
def test_the_other_triangle_is_ignored(tensor_site, name, upper):
    case = next(c for c in CASES if c.name == name and c.options.get("upper") == upper)
    function, inputs = problem(case, "complex128", tensor_site.library.device)
    position = case.matrices
    unread = torch.ones(3, 3, dtype=bool, device=inputs[0].device).triu(1)
    unread = unread.mT if upper else unread
    with tensor_site.forcing(case):
        expected = gradients(function, inputs)
        inputs[position].detach().masked_fill_(unread, torch.nan)
        found = gradients(function, inputs)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert not found[1 + position].masked_select(unread).any()


def test_choleskys_gradient_is_hermitian_like_torchs():
    a = tensor((2,), 3, "complex128")
    a = (a @ a.mH).requires_grad_()
    for upper in False, True:
        ours, theirs = (
            gradients(lambda a, m=m, u=upper: (m.cholesky(a, upper=u),), [a])
            for m in (cuinv, torch.linalg)
        )
        torch.testing.assert_close(ours[1], hermitian_part(theirs[1]))


def test_pinvs_derivative_where_singular_values_repeat_or_vanish():
    def function(left, right):
        return cuinv.pinv(left @ right, rtol=1e-9)

    factors = [
        torch.eye(*shape, dtype=torch.float64, requires_grad=True) for shape in [(4, 2), (2, 3)]
    ]
    assert gradcheck(function, factors, check_forward_ad=True)


@pytest.mark.parametrize(("of_a", "of_b"), [((), (3,)), ((2, 1), (3,)), ((2,), ())])
def test_broadcast_operands(of_a, of_b):
    a, b = tensor(of_a, 2).requires_grad_(), torch.randn(*of_b, 2, 3).double().requires_grad_()
    assert gradcheck(cuinv.solve, (a, b), check_forward_ad=True)


def test_each_copy_of_an_expanded_matrix_gets_its_own_gradient():
    a, b = tensor((), 3).expand(4, 3, 3).requires_grad_(), tensor((4,), 3).requires_grad_()
    ours, theirs = (
        gradients(lambda a, b, m=m: (m.solve(a, b),), (a, b)) for m in (cuinv, torch.linalg)
    )
    torch.testing.assert_close(ours, theirs)
