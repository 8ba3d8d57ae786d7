"""Works every C++ kernel, on each instruction set."""

import itertools
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np

import cuinv
from cuinv import bridges, options
from cuinv.backends.cpu import simd, threads
from cuinv.ops.declaration import OPS, Request
from support.matrices import DTYPES, gaussian, well_conditioned

KERNELS = {
    name
    for source in Path(simd.__file__).parent.glob("csrc/ops/[!.]*.cpp")
    for name in re.findall(r"^KERNEL Index (\w+)", source.read_text(), re.MULTILINE)
}


def unaligned(a):
    memory = np.empty(a.nbytes + 1, np.uint8)
    moved = memory[1:].view(a.dtype).reshape(a.shape)
    moved[...] = a
    return moved


# Each ends where its allocation does, so that any overrun is seen.
LAYOUTS = np.copy, unaligned, lambda a: unaligned(a.mT).mT, lambda a: np.flip(np.flip(a).copy())


def run(name, *operands, options=0):
    return bridges.NUMPY.run(OPS[name], operands, Request("sanitize", options=options))


def decompositions(a, b):
    """b is tall or wide by turns."""
    yield cuinv.eigh, a
    yield (lambda a: cuinv.eigvalsh(a, "U")), a
    yield (lambda a: cuinv.pinv(a, hermitian=True)), a
    yield (lambda a: cuinv.matrix_rank(a, hermitian=True)), a
    yield (lambda a: cuinv.cond(a, "nuc")), a
    yield cuinv.cond, b
    yield cuinv.lstsq, a, b
    yield cuinv.lstsq, b, a
    yield (lambda b: cuinv.pinv(b, rtol=np.full(len(b), 0.1))), b
    yield (lambda b: cuinv.svd(b, full_matrices=False)), b
    for function in cuinv.svd, cuinv.svdvals, cuinv.pinv, cuinv.matrix_rank:
        yield function, b
    for mode in "reduced", "complete", "r":
        yield partial(cuinv.qr, mode=mode), b
    tall = b if b.shape[1] >= b.shape[2] else b.mT
    yield cuinv.householder_product, tall, tall[:, 0]
    yield cuinv.polar, tall
    for function in cuinv.matrix_exp, cuinv.matrix_sqrth, cuinv.matrix_logh, cuinv.matrix_exph:
        yield function, a
    yield cuinv.matrix_powerh, a, -3
    yield cuinv.nearest_rotation, a.real
    if a.itemsize > 2:
        yield partial(run, "sylvester"), a, a
        yield partial(run, "pinv_backward"), tall, tall.mT, tall.mT
        yield partial(run, "lstsq_backward"), b, b.mT, a, b.mT, b.mT
        yield partial(run, "householder_backward"), tall, tall[:, 0, :2], tall
        yield partial(run, "values_backward"), a, a[:, 0].real, b
        square = tall[:, : tall.shape[2]]
        w, s = a[:, 0].real, tall[:, 0].real
        yield partial(run, "eigh_backward"), a, w, a, w
        yield partial(run, "svd_backward"), tall, s, square, tall, s, square
        yield partial(run, "qr_backward"), tall, square, tall, square


def calls(a, b):
    yield cuinv.inv_ex, a
    yield (lambda a: cuinv.safe_inv(a, ridge=0.5, fill="identity")), a
    yield (lambda a: cuinv.safe_inv(a, equilibrate=True)), a
    yield (lambda a: cuinv.safe_inv(a, ridge=3e4, equilibrate=True)), a
    yield cuinv.det, a
    yield cuinv.slogdet, a
    yield cuinv.lu, a
    yield (lambda a: cuinv.cholesky_ex(a, upper=True)), a
    yield (lambda a, b: cuinv.solve_ex(a, b.mT, left=False)), a, b
    yield (lambda a, b: run("solve_slogdet", a, b)), a, b
    yield (lambda a, b: cuinv.lu_solve(*cuinv.lu_factor_ex(a)[:2], b)), a, b
    yield (lambda a, b: cuinv.solve_triangular(a, b, upper=False)), a, b
    yield (lambda a, b: cuinv.solve_triangular(a, b, upper=True)), a, b
    yield (lambda a, b: cuinv.cholesky_solve(b, a)), a, b
    yield (lambda a: run("spd_inv", a)), a
    yield (lambda a: run("cholesky_inverse", a)), a
    yield (lambda a: cuinv.cond(a, -np.inf)), a
    yield cuinv.matrix_norm, b
    yield (lambda b: cuinv.vector_norm(b, dim=-1)), b
    yield cuinv.lu, b
    yield (lambda b: cuinv.lu(b.mT, pivot=False)), b
    yield from decompositions(a, b)
    factors, pivots, info = cuinv.lu_factor_ex(a)
    yield partial(run, "lu_unpack"), factors, pivots
    yield partial(run, "row_order"), pivots[:, None]
    if a.itemsize > 2:
        yield partial(run, "lu_backward"), factors, pivots, a, info
        yield partial(run, "lu_product_backward"), factors, pivots, a
        yield partial(run, "cofactor"), a
        if a.shape[-1] <= 128:
            for flags in options.HERMITIAN, options.TRIANGLE | options.HALF_DIAGONAL:
                yield partial(run, "entrywise", options=flags), a
        yield (lambda a: run("det_backward", a, a[:, 0, 0])), a
        yield (lambda a: run("slogdet_backward", a, a[:, 0, 0])), a
        yield (lambda b: run("solve_backward", b, b)), b
        yield (lambda a: run("cholesky_backward", a, a, np.zeros(len(a), np.int32))), a
        yield (lambda a, b: run("matmul", a, b)), a, b
        yield (lambda a: run("inv_backward", a, a, np.zeros(len(a), np.int32))), a


def work(n, dtype, count, columns, layout):
    a = well_conditioned((count,), n, dtype)
    limits = ml_dtypes.finfo(a.dtype)
    troubles = 0, np.nan, np.inf, limits.max, limits.smallest_subnormal, 1
    for item, value in zip(range(1, count), troubles, strict=False):
        a[item] = np.sign(a[item].real) * value
    a, b = layout(a), layout(gaussian((count, n, columns), dtype))
    for function, *operands in calls(a, b):
        function(*operands)
    x = cuinv.inv_ex(a).inverse[0].astype(complex)
    assert abs(x @ a[0].astype(complex) - np.eye(n)).max() < 0.05


def interrupt():
    memory = np.ones(1 << 22, np.float32)
    batch = np.lib.stride_tricks.as_strided(memory, (1 << 21, 64, 64), (4, 256, 4))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        cuinv.det(batch)
    except KeyboardInterrupt:
        return
    raise AssertionError("the batch ran to its end")


def main():
    planned, plan = set(), simd.Plan
    simd.Plan = lambda name, kernel, *rest: planned.add(kernel) or plan(name, kernel, *rest)
    threads._cpu_count = lambda: 4
    # The counts of matrices and of columns. Their number shares no factor with that of the dtypes.
    shapes = itertools.cycle([*itertools.product((1, 2, 7, 17, 35), (1, 3, 33)), (9, 2), (35, 8)])
    for name in simd.instruction_sets():
        simd.instruction_set = name
        cuinv.dispatch.forget_plans()
        planned.clear()
        sizes = *range(1, 21), 23, 31, 32, 33, 47, 65
        for n, (i, dtype) in itertools.product(sizes, enumerate(DTYPES)):
            work(n, dtype, *next(shapes), LAYOUTS[(n + i) % len(LAYOUTS)])
        for shape, dtype in itertools.product(
            [(3, 259, 2), (2, 141, 3), (2, 300, 19), (1, 103, 99)], DTYPES
        ):
            for tall in gaussian(shape, dtype), gaussian(shape, dtype).mT.copy().mT:
                cuinv.qr(tall), cuinv.polar(tall), cuinv.householder_product(tall, tall[:, 0])
                for a in tall, tall.mT:
                    cuinv.svd(a, False), cuinv.pinv(a), cuinv.lstsq(a, a)
        with ThreadPoolExecutor(3) as pool:  # each of these calls starts threads of its own
            large = (3, "float16", 40_000), (16, "complex64", 500), (40, "float64", 40)
            list(pool.map(lambda job: work(*job, 2, np.copy), large))
        interleaved = gaussian((30_001, 5, 3), "float64").transpose(1, 2, 0)
        cuinv.solve(gaussian((5, 3, 3), "float64"), interleaved)  # threads take it in passes
        interrupt()
        assert planned == KERNELS, f"{name} never ran {sorted(KERNELS - planned)}"
