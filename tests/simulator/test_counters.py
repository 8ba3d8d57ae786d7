"""The log of launches, against cases worked out by hand."""

import numpy as np
import pytest

import gpusim

cp = pytest.importorskip("cupy")
pytestmark = pytest.mark.simulator

# Written in PTX, so that the compiler has no say in the count.
BRANCHING = """
.version 8.0
.target sm_75
.address_size 64
.visible .entry branching() {
  .reg .pred %p;
  .reg .b32 %r;
  mov.u32 %r, %tid.x;
  setp.lt.u32 %p, %r, 8;
  @%p bra DONE;
  add.s32 %r, %r, 1;
DONE:
  ret;
}"""


def test_instruction_counts(tmp_path):
    path = tmp_path / "branching.ptx"
    path.write_text(BRANCHING)
    cp.RawModule(path=str(path)).get_function("branching")((3,), (40,), ())
    launch = gpusim.launches[-1]
    # Two warps each issue five instructions. All 40 threads run three, 8 branch, and 32 add.
    assert launch["warp_instructions"] == 3 * 2 * 5
    assert launch["thread_instructions"] == 3 * (40 * 3 + 8 + 32)


@pytest.mark.parametrize(
    ("start", "stride", "sectors"), [(0, 0, 1), (0, 1, 4), (1, 1, 5), (0, 2, 8), (0, 8, 32)]
)
def test_sectors(kernel, start, stride, sectors):
    gather = kernel("const float* in, float* out, int stride", "out[t] = in[t * stride];")
    gather((1,), (32,), (cp.zeros(256, "f")[start:], cp.empty(32, "f"), np.int32(stride)))
    launch = gpusim.launches[-1]
    assert (launch["load_sectors"], launch["store_sectors"]) == (sectors, 4)
    assert launch["shared_requests"] == 0


def test_a_sector_counts_once_however_the_lanes_are_ordered(kernel):
    kernel("float* out", "out[t % 4 * 8 + t / 4] = 1;")((1,), (32,), (cp.empty(32, "f"),))
    assert gpusim.launches[-1]["store_sectors"] == 4


@pytest.mark.parametrize(
    ("element", "stride", "conflicts"),
    [
        ("float", 0, 0),  # a broadcast
        ("float", 1, 0),
        ("float", 2, 1),
        ("float", 32, 31),
        ("float", 33, 0),
        ("char", 1, 0),  # four lanes share each word
        ("double", 1, 0),
        ("double", 2, 2),  # one extra pass for each half of the warp
        ("float4", 1, 0),
        ("float4", 8, 28),  # seven for each quarter
    ],
)
def test_bank_conflicts(kernel, element, stride, conflicts):
    body = f"extern __shared__ {element} array[]; out[t] = array[t * stride];"
    load = kernel(f"{element}* out, int stride", body)
    load((1,), (32,), (cp.empty(128, "f"), np.int32(stride)), shared_mem=8192)
    launch = gpusim.launches[-1]
    assert (launch["shared_requests"], launch["bank_conflicts"]) == (1, conflicts)


def test_record_says_where_the_kernel_ran(kernel):
    with cp.cuda.Device(1), cp.cuda.Stream() as stream:
        kernel("", "")((2, 3), (4, 5, 6), ())
    where = {"kernel": "test", "grid": (2, 3, 1), "block": (4, 5, 6), "device": 1}
    assert gpusim.launches[-1].items() >= {**where, "stream": stream.ptr}.items()
