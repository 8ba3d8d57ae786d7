"""Any layout gives the bits that a dense copy gives."""

import importlib

import numpy as np
import pytest

import cuinv
from support.fixtures import on_routes
from support.matrices import assert_inverse, assert_same_bits, well_conditioned


def shifted(a, offset):
    memory = np.zeros(a.nbytes + 64, np.uint8)
    moved = memory[offset : offset + a.nbytes].view(a.dtype).reshape(a.shape)
    moved[...] = a
    return moved


def in_records(a):
    """As a field beside a byte, so that the batch stride is odd."""
    records = np.zeros(a.shape[:-2], [("matrix", a.dtype, a.shape[-2:]), ("flag", np.uint8)])
    records["matrix"] = a
    return records["matrix"]


def in_corners(a, step):
    n = a.shape[-1]
    larger = np.zeros((*a.shape[:-2], step * n + 1, step * n + 1), a.dtype)
    corners = larger[..., 1::step, 1::step]
    corners[...] = a
    return corners


# Each takes a dense batch of shape (5, 7, n, n).
TORCH_LAYOUTS = {
    "transposed": lambda a: a.mT,
    "batch slice": lambda a: a.reshape(35, *a.shape[2:])[1:],
    "every other matrix": lambda a: a[:, ::2],
    "batch axes swapped": lambda a: a.swapaxes(0, 1),
    "corners": lambda a: in_corners(a, 1),
    "every other entry": lambda a: in_corners(a, 2),
    "planes": lambda a: np.moveaxis(np.moveaxis(a, (2, 3), (0, 1)).copy(), (0, 1), (2, 3)),
    "fortran": np.asfortranarray,
    "one element off": lambda a: shifted(a, a.itemsize),
    "broadcast": lambda a: np.broadcast_to(a[:, :1], a.shape),
    "one matrix": lambda a: a[2, 3],
    "axes of one": lambda a: a[:, None, 3, None],
}
LAYOUTS = TORCH_LAYOUTS | {
    "reversed": lambda a: a[::-1, ::-1, ::-1, ::-1],
    "half an element off": lambda a: shifted(a, a.itemsize // 2),
    "one byte off": lambda a: shifted(a, 1),
    "odd batch stride": in_records,
}


@on_routes(
    "n dtype",
    [
        (1, "float32"),
        (2, "float16"),
        (3, "float32"),
        (4, "complex128"),
        (9, "complex64"),
        (16, "float64"),
        (17, "float16"),
        (33, "float32"),
    ],
    for_libraries=[(1, "float32"), (2, "float16"), (4, "complex128"), (33, "float32")],
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(route, layout, n, dtype):
    a = LAYOUTS[layout](well_conditioned((5, 7), n, dtype))
    x = route.inv(a)
    assert_inverse(x, a)
    assert_same_bits(x, route.inv(a.copy()))
    assert x.flags.c_contiguous


@pytest.mark.parametrize("layout", TORCH_LAYOUTS)
def test_every_library_describes_its_layouts(library, layout):
    a = TORCH_LAYOUTS[layout](well_conditioned((5, 7), 3))
    assert_inverse(library.get(cuinv.inv(library.put(a))), a)


def test_many_batch_axes_that_cannot_be_merged(route):
    a = well_conditioned((2,) * 10, 3).transpose(*range(9, -1, -1), 10, 11)
    a[(1,) * 10] = 0
    x, info = route.inv_ex(a)
    assert np.argwhere(info).tolist() == [[1] * 10]
    assert_inverse(x[info == 0], a[info == 0])


def test_repeated_rows(route):
    a = np.broadcast_to(np.float32([1, 2, 4]), (3, 3))
    assert route.inv_ex(a)[1] == 2


@pytest.mark.parametrize("dtype", ["float32", ">f8", "int64"])
def test_a_broadcast_matrix_is_inverted_once(launches, dtype):
    a = np.broadcast_to((10 * well_conditioned((2, 1), 3)).astype(dtype), (2, 1000, 3, 3))
    x = cuinv.inv(a)
    assert [launch.task.batch for launch in launches] == [2]
    assert_inverse(x, a, "float32" if dtype == "float32" else "float64")
    assert x.flags.c_contiguous


@pytest.mark.parametrize("dtype", [">f2", ">f4", ">f8", ">c16"])
def test_byte_swapped_and_read_only(dtype):
    a = well_conditioned((4,), 3, np.dtype(dtype).name)
    swapped = a.astype(dtype)
    swapped.flags.writeable = a.flags.writeable = False
    assert_same_bits(cuinv.inv(swapped), cuinv.inv(a))


@pytest.mark.parametrize("n", [2, 33])
def test_offsets_past_32_bits(route, n):
    xp = importlib.import_module("cupy") if route.on_gpu else np
    a = well_conditioned((3,), n)
    step = 2**29 + 4  # float32s
    memory = xp.empty(2 * step + n * n, np.float32)  # 4 GiB, but the host commits only a few pages
    far_apart = xp.lib.stride_tricks.as_strided(memory, (3, n, n), (4 * step, 4 * n, 4))
    for i in range(3):
        memory[i * step : i * step + n * n] = xp.asarray(a[i].ravel())
    with cuinv.backend(route.backend):
        assert_inverse(route.library.get(cuinv.inv(far_apart)), a)
    if xp is not np:
        del memory, far_apart
        xp.get_default_memory_pool().free_all_blocks()
