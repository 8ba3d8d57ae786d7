"""Bad addresses are caught, and the good ones next to them are not."""

import ctypes
import signal

import numpy as np
import pytest

from gpusim import DeviceFault

cp = pytest.importorskip("cupy")
pytestmark = pytest.mark.simulator

ACCESSES = {
    "load": "out[0] = data[index];",
    "store": "data[index] = 1;",
    "atomic": "atomicAdd(data + index, 1);",
}


@pytest.mark.parametrize("access", ACCESSES)
@pytest.mark.parametrize("index", [-1, 10, 1 << 30])
def test_global_overrun(kernel, access, index):
    touch = kernel("int* data, int* out, int index", ACCESSES[access])
    data, out = cp.zeros(10, "i"), cp.zeros(1, "i")
    touch((1,), (1,), (data, out, np.int32(9)))
    with pytest.raises(DeviceFault, match="out-of-bounds 4-byte global access"):
        touch((1,), (1,), (data, out, np.int32(index)))


def test_fault_names_the_kernel_the_thread_and_the_instruction(kernel):
    fill = kernel("int* data", "data[blockIdx.x * 64 + t] = t;")
    with pytest.raises(DeviceFault, match=r"^test: block 1 thread 36: .* at `st\.global"):
        fill((2,), (64,), (cp.empty(100, "i"),))


def test_vector_that_straddles_the_end(kernel):
    store = kernel("float4* data, float4 value", "data[t] = value;")
    with pytest.raises(DeviceFault, match="thread 1: out-of-bounds 16-byte"):
        store((1,), (2,), (cp.empty(7, "f"), np.zeros(1, "f,f,f,f")))


def test_misaligned_vector(kernel):
    copy = kernel("const float4* in, float4* out", "out[t] = in[t];")
    source, out = cp.arange(12, dtype="f"), cp.empty(4, "f")
    copy((1,), (1,), (source[4:], out))
    assert out.tolist() == [4, 5, 6, 7]
    with pytest.raises(DeviceFault, match="misaligned 16-byte global access"):
        copy((1,), (1,), (source[2:], out))


@pytest.mark.parametrize(("space", "qualifier"), [("shared", "__shared__"), ("local", "")])
def test_overrun_of_an_array(kernel, space, qualifier):
    body = f"{qualifier} int array[64]; array[index] = 7; out[0] = array[out[0]];"
    touch = kernel("int* out, int index", body)
    out = cp.full(1, 63, "i")
    touch((1,), (1,), (out, np.int32(63)))
    assert out.item() == 7
    with pytest.raises(DeviceFault, match=f"out-of-bounds 4-byte {space} access"):
        touch((1,), (1,), (out, np.int32(64)))


def test_dynamic_shared_memory_ends_where_the_launch_says(kernel):
    fill = kernel("", "extern __shared__ int array[]; array[t] = t;")
    fill((1,), (32,), (), shared_mem=128)
    with pytest.raises(DeviceFault, match="thread 31: out-of-bounds 4-byte shared"):
        fill((1,), (32,), (), shared_mem=124)


def test_struct_parameter_indexed_at_run_time(kernel):
    pick = kernel(
        "char padding, Table table, long* out",
        "out[t] = table.values[table.last - t];",
        preamble="struct Table { long last, values[3]; };",
    )
    table = np.array([(2, [10, 20, 30])], [("last", "l"), ("values", "l", 3)])
    out = cp.empty(3, "l")
    pick((1,), (3,), (np.int8(0), table, out))
    assert out.tolist() == [30, 20, 10]
    table["last"] = 100
    with pytest.raises(DeviceFault, match="out-of-bounds 8-byte"):
        pick((1,), (1,), (np.int8(0), table, out))


def test_generic_pointer_reaches_each_space(kernel):
    body = """
        __shared__ int in_shared;
        int in_local = 2;
        in_shared = 1;
        int* volatile pointers[] = {&in_shared, &in_local, data};
        for (int i = 0; i < 3; i++) data[i + 1] = *pointers[i];"""
    data = cp.full(4, 3, "i")
    kernel("int* data", body)((1,), (1,), (data,))
    assert data.tolist() == [3, 1, 2, 3]


def test_dangling_and_host_pointers(kernel):
    store = kernel("int* data", "data[0] = 1;")
    on_host = np.zeros(1, "i")
    for pointer in cp.empty(1, "i").data.ptr, on_host.ctypes.data, 0:
        with pytest.raises(DeviceFault, match="out-of-bounds"):
            store((1,), (1,), (np.uint64(pointer),))


def test_copy_and_memset_past_the_end():
    small, large = cp.empty(8, "B"), cp.empty(9, "B")
    with pytest.raises(DeviceFault, match="out-of-bounds access of 9 bytes"):
        small.data.copy_from_device(large.data, 9)
    with pytest.raises(DeviceFault, match="out-of-bounds access of 9 bytes"):
        small.data.memset(0, 9)


def test_new_memory_is_nan(kernel):
    assert np.isnan(cp.empty(1000, "d").get()).all()
    body = """
        __shared__ volatile float array[2];
        out[blockIdx.x] = array[0];
        array[0] = 1;"""
    out = cp.zeros(2, "f")
    kernel("float* out", body)((2,), (1,), (out,))
    assert np.isnan(out.get()).all()


def test_huge_allocation_is_addressed_in_64_bits_and_stays_untouched():
    huge = cp.empty(6 << 30, "B")
    huge[(1 << 32) + 5] = 7
    huge[5] = 9
    assert huge[5 :: 1 << 32].tolist() == [9, 7]
    assert huge[0].item() == huge[-1].item() == 0xFF
    assert huge[3 << 30].item() == 0  # a page that was never written, not even with poison


def test_out_of_memory():
    with pytest.raises(cp.cuda.runtime.CUDARuntimeError, match="cudaErrorMemoryAllocation"):
        cp.empty(1 << 40, "B")


@pytest.mark.usefixtures("deferred")
def test_pinned_flag_is_set_only_after_the_wait(kernel):
    pinned = cp.cuda.alloc_pinned_memory(4)
    flag = ctypes.c_int.from_address(pinned.ptr)
    flag.value = 0
    with cp.cuda.Device(1), cp.cuda.Stream() as stream:
        kernel("int* flag", "*flag = 1;")((1,), (1,), (np.uint64(pinned.ptr),))
        assert flag.value == 0
        stream.synchronize()
    assert flag.value == 1


def test_host_dereference_is_a_segmentation_fault(run_python):
    child = run_python(
        "import ctypes, gpusim, resource\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "gpusim.install()\n"
        "import cupy\n"
        "array = cupy.zeros(4)\n"
        "print('allocated', flush=True)\n"
        "ctypes.string_at(array.data.ptr, 4)\n"
    )
    assert (child.stdout, child.returncode) == ("allocated\n", -signal.SIGSEGV)
