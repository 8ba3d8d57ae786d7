"""What instructions compute, above all on edge values. ptxas vouches that each one is real."""

import ml_dtypes
import numpy as np
import pytest

cp = pytest.importorskip("cupy")
pytestmark = pytest.mark.simulator

f16, bf16, f32, f64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64
s16, s32, s64, u32, u64 = np.int16, np.int32, np.int64, np.uint32, np.uint64
INF, NAN = np.inf, np.nan
TINY = 2.0**-149  # the least subnormal of f32
ULP = 2.0**-23  # of 1 in f32

REGISTERS = {2: ("short", "h"), 4: ("int", "r"), 8: ("long", "l")}


@pytest.fixture
def execute(kernel):
    """Runs one instruction, a thread for each element of the sources, and returns its results."""

    def execute(opcode, dtype, *sources):
        arrays = [cp.empty(np.size(sources[0]), dtype), *(cp.asarray([x]) for x in sources)]
        types, constraints = zip(*(REGISTERS[array.itemsize] for array in arrays), strict=True)
        parameters = ", ".join(f"{name}* x{i}" for i, name in enumerate(types))
        operands = ", ".join(f"%{i}" for i in range(len(arrays)))
        result, *inputs = (f'{letter}"(x{i}[at])' for i, letter in enumerate(constraints))
        body = f"""
            const int at = blockIdx.x * blockDim.x + t;
            asm("{opcode} {operands};" : "={result} : "{', "'.join(inputs)});"""
        threads = np.gcd(arrays[0].size, 64).item()
        kernel(parameters, body)((arrays[0].size // threads,), (threads,), tuple(arrays))
        return arrays[0].get()

    return execute


def assert_same(got, want):
    """Tells the zeros apart, but not the NaNs."""
    if got.dtype.kind not in "iu":
        with np.errstate(invalid="ignore"):  # signalling NaNs
            got, want = got.astype(f64), want.astype(f64)
        got, want = (np.where(np.isnan(x), NAN, x).view(u64) for x in (got, want))
    np.testing.assert_array_equal(got, want)


CASES = [
    # Subnormals survive, unless `.ftz` flushes them on the way in or out
    ("mul.rn.f32", [f32(2 * TINY), f32(0.5)], f32(TINY)),
    ("mul.rn.ftz.f32", [f32(-(2.0**-126)), f32(0.5)], f32(-0.0)),
    ("mul.rn.ftz.f32", [f32(TINY), f32(2.0**100)], f32(0)),
    ("mul.rn.ftz.f32", [f32(2.0**-125), f32(0.5)], f32(2.0**-126)),
    ("rcp.rn.f32", [f32(2.0**127)], f32(2.0**-127)),
    ("rcp.rn.f32", [f32(-0.0)], f32(-INF)),
    ("rcp.approx.ftz.f64", [f64(2.0**-1023)], f64(INF)),
    ("div.rn.f32", [f32(3 * TINY), f32(2)], f32(2 * TINY)),
    ("div.rn.f64", [f64(0), f64(0)], f64(NAN)),
    ("cvt.f64.f32", [f32(TINY)], f64(TINY)),
    ("cvt.ftz.f64.f32", [f32(TINY)], f64(0)),
    # Rounding
    ("fma.rn.f32", [f32(1 + ULP), f32(1 - ULP), f32(-1)], f32(-(ULP**2))),
    ("fma.rn.f64", [f64(1 + 2**-52), f64(1 - 2**-52), f64(-1)], f64(-(2.0**-104))),
    ("add.rp.f32", [f32(1), f32(TINY)], f32(1 + ULP)),
    ("add.rm.f32", [f32(-1), f32(-TINY)], f32(-1 - ULP)),
    ("add.rz.f32", [f32(-1), f32(TINY)], f32(-1 + ULP / 2)),
    ("cvt.rz.f32.f64", [f64(1e300)], np.finfo(f32).max),
    ("cvt.rn.f32.u64", [u64(2**63 + 2**39 + 1)], f32(2.0**63 + 2**40)),
    ("cvt.rni.f32.f32", [f32(2.5)], f32(2)),
    ("cvt.rpi.f64.f64", [f64(-0.5)], f64(-0.0)),
    # Just past a tie, where rounding by way of f32 would go wrong
    ("cvt.rn.f16.f64", [f64(1 + 2**-11 + 2**-40)], f16(1 + 2**-10)),
    ("cvt.rn.bf16.f64", [f64(1 + 2**-8 + 2**-40)], bf16(1 + 2**-7)),
    ("cvt.rn.bf16.f64", [f64(1 + 3 * 2**-8 - 2**-40)], bf16(1 + 2**-7)),
    ("cvt.rn.bf16.f64", [f64(1e300)], bf16(INF)),
    ("add.f16", [f16(65504), f16(16)], f16(INF)),
    ("set.nan.bf16.bf16", [bf16(NAN), bf16(0)], bf16(1)),
    # NaNs and zeros
    ("min.f32", [f32(NAN), f32(1)], f32(1)),
    ("max.f64", [f64(1), f64(NAN)], f64(1)),
    ("max.NaN.f32", [f32(1), f32(NAN)], f32(NAN)),
    ("min.f32", [f32(0), f32(-0.0)], f32(-0.0)),
    ("max.f32", [f32(-0.0), f32(0)], f32(0)),
    ("neg.f64", [f64(0)], f64(-0.0)),
    ("copysign.f32", [f32(-0.0), f32(3)], f32(-3)),
    ("set.ne.u32.f32", [f32(NAN), f32(1)], u32(0)),
    ("set.neu.u32.f32", [f32(NAN), f32(1)], u32(2**32 - 1)),
    ("cvt.sat.f32.f32", [f32(NAN)], f32(0)),
    # Conversion to integers saturates
    ("cvt.rzi.s32.f32", [f32(-3e9)], s32(-(2**31))),
    ("cvt.rzi.s32.f32", [f32(NAN)], s32(0)),
    ("cvt.rzi.s64.f64", [f64(2.0**63)], s64(2**63 - 1)),
    ("cvt.rmi.u32.f32", [f32(-0.5)], u32(0)),
    ("cvt.sat.s16.s32", [s32(40000)], s16(32767)),
    ("cvt.s64.s32", [s32(-1)], s64(-1)),
    # Integers
    ("div.s64", [s64(-(2**40) - 1), s64(2)], s64(-(2**39))),
    ("div.s64", [s64(-(2**63)), s64(-1)], s64(-(2**63))),
    ("div.u64", [u64(2**64 - 2), u64(2**64 - 1)], u64(0)),
    ("div.u32", [u32(1), u32(0)], u32(2**32 - 1)),
    ("rem.s64", [s64(-(2**40) - 1), s64(2)], s64(-1)),
    ("mul.wide.s32", [s32(-(2**31)), s32(3)], s64(-3 * 2**31)),
    ("mad.wide.u32", [u32(2**32 - 1), u32(2), u64(2**40)], u64(2**40 + 2**33 - 2)),
    ("mul.hi.s32", [s32(-1), s32(1)], s32(-1)),
    ("mul.hi.s64", [s64(-(2**62)), s64(8)], s64(-2)),
    ("mul.hi.u64", [u64(2**64 - 1), u64(2**64 - 1)], u64(2**64 - 2)),
    ("dp2a.hi.u32.u32", [u32(0x0002_0003), u32(0x0507_0000), u32(100)], u32(131)),
    # Bits
    ("shl.b32", [u32(1), u32(32)], u32(0)),
    ("shr.s32", [s32(-8), u32(99)], s32(-1)),
    ("shr.u64", [u64(2**63), u32(64)], u64(0)),
    ("shf.l.wrap.b32", [u32(0xAB00_0000), u32(0x12), u32(40)], u32(0x12AB)),
    ("shf.r.clamp.b32", [u32(1), u32(2), u32(40)], u32(2)),
    ("bfe.s32", [u32(0x0E00), u32(8), u32(4)], s32(-2)),
    ("bfe.u32", [u32(0xF000_0000), u32(28), u32(8)], u32(15)),
    ("bfe.s32", [s32(-1), u32(4), u32(0)], s32(0)),
    ("bfi.b32", [u32(0xABC), u32(0x1111_1111), u32(4), u32(8)], u32(0x1111_1BC1)),
    ("prmt.b32", [u32(0x8033_2211), u32(0x7766_5544), u32(0xB470)], u32(0xFF44_7711)),
    ("clz.b32", [u32(0)], u32(32)),
    ("popc.b64", [u64(2**64 - 1)], u32(64)),
    ("brev.b32", [u32(6)], u32(0x6000_0000)),
    ("bfind.s32", [s32(-5)], u32(2)),
    ("bfind.shiftamt.u32", [u32(0)], u32(2**32 - 1)),
]


@pytest.mark.parametrize(("opcode", "sources", "want"), CASES, ids=[case[0] for case in CASES])
def test_edge_value(execute, opcode, sources, want):
    assert_same(execute(opcode, want.dtype, *sources), np.array([want]))


@pytest.mark.parametrize(("name", "half"), [("f16", f16), ("bf16", bf16)])
def test_every_half_and_every_tie_between_two(execute, name, half):
    halves = np.arange(1 << 16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        singles = halves.astype(f32)
        ties = (singles[:-1].astype(f64) / 2 + singles[1:].astype(f64) / 2).astype(f32)
        ties = np.append(ties, f32(65520))  # where f16 begins to overflow
        near = np.concatenate([singles, ties, np.nextafter(ties, INF), np.nextafter(ties, -INF)])
        rounded = near.astype(half)
    assert_same(execute(f"cvt.f32.{name}", f32, halves), singles)
    assert_same(execute(f"cvt.rn.{name}.f32", half, near), rounded)


def test_scalbn_and_ilogb_reach_the_subnormals(kernel):
    body = "exponents[t] = ilogb(values[t]); values[t] = scalbn(values[t], -exponents[t]);"
    for name, dtype, least in ("float", f32, -149), ("double", f64, -1074):
        exponents = [least + 1, -100, 0, 127]
        values, found = cp.asarray(np.ldexp(dtype(1.5), exponents)), cp.empty(4, "i")
        kernel(f"{name}* values, int* exponents", body)((1,), (4,), (values, found))
        assert (values.tolist(), found.tolist()) == ([1.5] * 4, exponents)


def test_directed_rounding_does_not_outlast_its_instruction(kernel):
    values = cp.asarray([1, TINY], "f")
    body = "float a = x[0], b = x[1]; x[0] = __fadd_ru(a, b); x[1] = __fadd_rn(x[0], b);"
    kernel("float* x", body)((1,), (1,), (values,))
    assert values.tolist() == [1 + ULP, 1 + ULP]


LANES = np.arange(32)


@pytest.mark.parametrize(
    ("expression", "want"),
    [
        ("__shfl_sync(~0u, t, 11, 8)", LANES // 8 * 8 + 3),
        ("__shfl_up_sync(~0u, t, 3, 16)", np.where(LANES % 16 < 3, LANES, LANES - 3)),
        ("__shfl_down_sync(~0u, t, 3, 16)", np.where(LANES % 16 > 12, LANES, LANES + 3)),
        ("__shfl_xor_sync(~0u, t, 5)", LANES ^ 5),
        ("__shfl_xor_sync(~0u, long(t) << 32, 1) >> 32", LANES ^ 1),
        ("__ballot_sync(~0u, t % 8 == 1)", 0x0202_0202),
        ("__ballot_sync(0xffu << (t & 24), t == 9)", np.where(LANES // 8 == 1, 1 << 9, 0)),
        ("__any_sync(0xffffu << (t & 16), t == 20)", LANES >= 16),
        ("__all_sync(0xffffu << (t & 16), t != 20)", LANES < 16),
        ("__uni_sync(0xffffu << (t & 16), t == 20)", LANES < 16),
        ("__reduce_min_sync(~0u, t - 5)", -5),
        ("__reduce_min_sync(~0u, t - 5u)", 0),
        ("__reduce_add_sync(0xffffu << (t & 16), t)", np.where(LANES < 16, 120, 376)),
        ("t < 4 ? __activemask() : 0", np.where(LANES < 4, 15, 0)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_collective(kernel, expression, want):
    out = cp.empty(32, "i")
    kernel("int* out", f"out[t] = {expression};")((1,), (32,), (out,))
    np.testing.assert_array_equal(out.get(), want)


def test_atomics(kernel):
    body = """
        tickets[t] = atomicAdd(totals, 1);
        atomicMin(totals + 1, -t);
        atomicOr(totals + 2, 1 << t % 8);
        atomicCAS(totals + 3, 0, 5);
        atomicCAS(totals + 3, 0, 6);"""
    tickets, totals = cp.empty(64, "i"), cp.zeros(4, "i")
    kernel("int* tickets, int* totals", body)((1,), (64,), (tickets, totals))
    assert sorted(tickets.tolist()) == list(range(64))
    assert totals.tolist() == [64, -63, 255, 5]


def test_thread_and_block_indices(kernel):
    body = """
        const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        const int thread = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y);
        atomicAdd(&visits[thread * blockDim.x + t], 1);"""
    visits = cp.zeros(24 * 105, "i")
    kernel("int* visits", body)((2, 3, 4), (3, 5, 7), (visits,))
    assert (visits.get() == 1).all()


def test_initialised_constant(kernel):
    out = cp.empty(4, "d")
    table = "__constant__ double table[4] = {1.5, -2};"
    kernel("double* out", "out[t] = table[t];", preamble=table)((1,), (4,), (out,))
    assert out.tolist() == [1.5, -2, 0, 0]


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ('asm volatile("pmevent 1;");', "pmevent"),
        ('asm("add.sat.s32 %0, %0, 1;" : "+r"(*out));', "add.sat.s32"),
        ('asm("add.f16x2 %0, %0, %0;" : "+r"(*out));', "add.f16x2"),
        ('asm("cvt.rz.f16.s32 %0, %1;" : "=h"(*(short*)out) : "r"(t));', "cvt.rz.f16.s32"),
        ('asm volatile("bar.sync 1;");', "bar.sync 1"),
        ("*out = clock();", "%clock"),
        ('printf("%d", t);', "vprintf"),
    ],
)
def test_what_is_not_simulated_is_refused_on_loading(kernel, statement, named):
    with pytest.raises(NotImplementedError, match=f"does not simulate .*{named}"):
        kernel("int* out", statement)
