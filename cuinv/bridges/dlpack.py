"""Reads a DLPack capsule in place. That is faster than `from_dlpack`, and takes every dtype.

The capsule is not consumed: it keeps the memory alive, and releases it when it is itself freed.
"""

import ctypes

from cuinv import dtypes
from cuinv.dtypes import DType
from cuinv.views import CPU, Device, View, dense_strides

# DLDeviceType: the host, pinned host memory, a GPU, and managed memory.
DEVICE_KINDS = {1: "cpu", 3: "cpu", 2: "cuda", 13: "cuda"}
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedHeader(ctypes.Structure):
    """These fields precede the tensor in a DLManagedTensorVersioned of major version 1."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def read(capsule: object) -> View:
    """Describes the capsule's tensor. Raises BufferError if cuinv does not support it."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned" and _VersionedHeader.from_address(address).version[0] == 1:
        address += ctypes.sizeof(_VersionedHeader)
    elif name != b"dltensor":
        raise BufferError("its DLPack version is newer than 1")
    tensor = _Tensor.from_address(address)

    kind = DEVICE_KINDS.get(tensor.device_type)
    if kind is None:
        raise BufferError(f"its DLPack device type, {tensor.device_type}, is neither CPU nor CUDA")
    dtype = _dtype(tensor.code, tensor.bits, tensor.lanes)
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:
        strides = tuple([step * dtype.itemsize for step in tensor.strides[: tensor.ndim]])
    else:
        strides = dense_strides(shape, dtype.itemsize)
    device = CPU if kind == "cpu" else Device(kind, tensor.device_id)
    return View(tensor.data + tensor.byte_offset, shape, strides, dtype, device)


def _dtype(code: int, bits: int, lanes: int) -> DType:
    if code not in _TYPE_CODES or bits % 8 or lanes != 1:
        raise BufferError(f"its DLPack dtype (code {code}, {lanes} x {bits} bits) is not supported")
    name = "bool" if _TYPE_CODES[code] == "bool" else f"{_TYPE_CODES[code]}{bits}"
    return dtypes.BY_NAME.get(name) or DType(name, bits // 8, name)
