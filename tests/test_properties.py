"""Seeded random calls. CUINV_TEST_EXAMPLES sets how many each test makes on each route."""

import os
from typing import NamedTuple

import numpy as np
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from ml_dtypes import finfo

import cuinv
from cuinv.testing.measures import widen
from support.functions import CASES, DECOMPOSITIONS, TAKING_OUT
from support.libraries import NumPy, Torch
from support.matrices import DTYPES, assert_same_bits
from support.sites import assert_close
from support.strategies import arrangements

seeded = settings(
    max_examples=int(os.environ.get("CUINV_TEST_EXAMPLES", 60)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
batches = st.lists(st.integers(0, 4), max_size=3).map(tuple) | st.tuples(st.integers(15, 40))
# Some of their arithmetic is the array library's.
BORROWING = "cond", "logdet", "matmul", "matrix_norm", "norm", "vecdot", "vector_norm"
SPECIAL = [0.0, -0.0, np.nan, np.inf, -np.inf, "max", "tiny", "smallest_subnormal"]


class Problem(NamedTuple):
    case: object
    operands: list
    n: int


def draw_problem(data, site, cases, batches=batches):
    case = data.draw(
        st.sampled_from(
            [case for case in cases if case.batched and not case.is_view and site.has(case)]
        ),
        label="function",
    )
    if site.on_gpu:  # every other pair would be a kernel to compile
        n, dtype = 3, data.draw(st.sampled_from(["float64", "complex64", "float16"]))
    else:
        n = data.draw(st.integers(0, 9) | st.sampled_from([15, 16, 17, 31, 33, 40]), label="n")
        dtype = data.draw(st.sampled_from(DTYPES), label="dtype")
    return Problem(case, case.operands(data.draw(batches, label="batch"), n, dtype), n)


def draw_layout(data, site, a):
    """Tensors have no negative or odd strides, and only NumPy has another byte order."""
    kind = type(site.library)
    wanted = arrangements(a.ndim, is_free=kind is not Torch, may_swap=kind is NumPy)
    return data.draw(wanted, label="layout").apply(a)


@seeded
@given(data=st.data())
def test_any_layout_gives_the_answer_of_a_dense_copy(site, data):
    case, operands, n = draw_problem(data, site, CASES)
    arranged = [draw_layout(data, site, a) for a in operands]
    given = [site.put(a) for a in arranged]
    with site.forcing(case):
        found = [site.get(x) for x in case.call(cuinv, given)]
    case.judge(operands, found, 4 * n)
    is_own = (
        site.backend == "kernel" and "kernel" not in case.lacking and case.name not in BORROWING
    )
    for x, dense in zip(found, site.run(case, operands), strict=True):
        assert x.flags.c_contiguous
        if is_own and n <= 32:
            assert_same_bits(x, dense)
    with site.forcing(case):  # which shows that the operands were not written to
        for x, again in zip(found, case.call(cuinv, given), strict=True):
            assert_same_bits(site.get(again), x)


@seeded
@given(data=st.data())
def test_out_may_overlap_an_operand_in_any_way(site, data):
    case, operands, n = draw_problem(data, site, TAKING_OUT, st.tuples(st.integers(1, 20)))
    expected = site.run(case, operands)
    position = data.draw(st.sampled_from(range(len(operands))), label="operand")
    a, x = operands[position], expected[0]
    assume(a.dtype == x.dtype and a.size and x.size)
    memory = np.zeros(2 * (a.size + x.size), a.dtype)
    memory[x.size :][: a.size] = a.ravel()
    start = data.draw(st.integers(0, a.size + x.size), label="start of out")
    shared = site.put(memory)

    given = [site.put(operand) for operand in operands]
    given[position] = shared[x.size :][: a.size].reshape(a.shape)
    out = [shared[start:][: x.size].reshape(x.shape)]
    if x.ndim > 2 and x.shape[-1] == x.shape[-2] and data.draw(st.booleans(), label="transposed"):
        out[0] = out[0].mT
    out += [site.put(np.zeros_like(other)) for other in expected[1:]]
    with site.forcing(case):
        case.call(cuinv, given, out=tuple(out) if out[1:] else out[0])
    assert_close(site.get(out[0]), x.astype(np.result_type(x, np.float64)), n)
    outside = np.r_[:start, start + x.size : len(memory)]
    assert_same_bits(site.get(shared)[outside], memory[outside])


@seeded
@given(data=st.data())
def test_special_values_stay_in_their_item(site, data):
    case, operands, _ = draw_problem(data, site, CASES, st.tuples(st.integers(2, 35)))
    floating = [a for a in operands if a.dtype != np.int32 and a.size]
    assume(floating)
    sound = site.run(case, operands)
    a = data.draw(st.sampled_from(floating), label="operand")
    item = data.draw(st.sampled_from(range(len(a))), label="item")
    entries = a[item].reshape(-1)
    changes = st.tuples(st.sampled_from(range(entries.size)), st.sampled_from(SPECIAL))
    for place, value in data.draw(st.lists(changes, min_size=1, max_size=12), label="changes"):
        entries[place] = getattr(finfo(a.dtype), value) if isinstance(value, str) else value
    a[item] = entries.reshape(a[item].shape)

    try:
        found = site.run(case, operands)
    except cuinv.LinAlgError as error:
        failed = error.indices.tolist()
    else:
        failed = None
    if failed is not None:
        assert (case.raises, failed) == (True, [[item]])
        return
    for x, before in zip(found, sound, strict=True):
        if x.size:
            assert_same_bits(np.delete(x, item, 0), np.delete(before, item, 0))
    if case.name == "safe_inv" and found[1][item]:
        assert np.isfinite(found[0][item]).all()
    if case.name in ("inv", "inv_ex", "solve", "det", "slogdet") and np.isnan(entries).any():
        assert np.isnan(found[0][item]).any()


def draw_hostile_matrices(data, shape, dtype):
    """Few distinct entries make ties, and exact zeros make matrices split."""
    limits, random = finfo(dtype), np.random.default_rng(data.draw(st.integers(0, 999)))
    least, most = int(np.log2(float(limits.smallest_subnormal))), limits.maxexp - 2
    exponents = st.integers(least, most) | st.sampled_from([least, limits.minexp, 0, most])
    powers = np.exp2(data.draw(st.lists(exponents, min_size=1, max_size=5), label="exponents"))
    factors = data.draw(st.sampled_from([[1], [1, -1], [0, 0, 1, -1.5], [1, 1 + limits.eps]]))

    def part():
        return random.choice(powers, shape) * random.choice(np.array(factors, float), shape)

    a = part() + 1j * part() if np.dtype(dtype).kind == "c" else part()
    band = data.draw(st.sampled_from([99, 1, 0]), label="band")
    a = np.triu(np.tril(a, band), -band)
    a[-1, -1, 0] = data.draw(st.sampled_from([np.nan, np.inf, -np.inf]), label="last item")
    return a.astype(dtype)


ITERATIVE = [case for case in DECOMPOSITIONS if case.name not in ("qr", "householder_product")]


@seeded
@given(data=st.data())
def test_iterations_end_and_converge_on_hostile_values(kernel_site, data):
    batch = st.just((3,) if kernel_site.on_gpu else (19,))
    case, operands, n = draw_problem(data, kernel_site, ITERATIVE, batch)
    assume(0 < n <= 30)
    a = operands[0] = draw_hostile_matrices(data, operands[0].shape, operands[0].dtype)
    found = kernel_site.run(case, operands)
    for x in found:
        assert not x.size or np.all(x[-1] == -1 if x.dtype.kind == "i" else np.isnan(x[-1]))
    # The other functions have domains, or may overflow on the way.
    if case.name in ("eigh", "eigvalsh", "svd", "svdvals", "polar", "nearest_rotation"):
        assert not np.isnan(found[0][:-1]).any()
    if case.name in ("eigh", "eigvalsh", "svd", "svdvals"):
        values, limits = widen(found[case.name == "svd"][:-1]), finfo(a.dtype)
        with np.errstate(all="ignore"):
            exact = case.expected([a[:-1]])[case.name == "svd"]
            largest = abs(exact).max(-1, keepdims=True)
            allowed = 15 * n * (float(limits.eps) * largest + float(limits.smallest_subnormal))
            assert ((abs(values - exact) <= allowed) | (largest > float(limits.max) / 2)).all()
