"""Borrows other libraries' arrays through DLPack, and makes new ones of the same kind."""

import ctypes
import sys
from ctypes import c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

from . import _library
from ._library import Tensor

# DLPack's device types. Pinned memory is the CPU's, and managed memory the GPU's.
_HOST_DEVICES = (1, 3)
_CUDA_DEVICES = (2, 13)
_READ_ONLY_FLAG = 1
_TYPE_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_TYPES = {
    (2, 32, 1): _library.FLOAT32,
    (2, 16, 1): _library.FLOAT16,
    (4, 16, 1): _library.BFLOAT16,
    (0, 8, 1): _library.INT8,
    (0, 32, 1): _library.INT32,
    (6, 8, 1): _library.BOOL,
}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", c_void_p),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _DLTensor),
    )


# Prototypes of our own, since all modules share the attributes of ctypes.pythonapi's functions.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _gpu(name: str, device_type: int, index: int) -> int | None:
    if device_type in _HOST_DEVICES:
        return None
    if device_type not in _CUDA_DEVICES:
        raise ValueError(f"{name} must be on the CPU or on CUDA, but DLPack's device type is {device_type}")
    return index


def _require_dlpack(name: str, array: Any) -> None:
    if not hasattr(array, "__dlpack__"):
        raise ValueError(f"{name} must be an array that supports DLPack, not {type(array).__name__}")


def gpu_of(name: str, array: Any) -> int | None:
    """The index of the GPU that holds the array, or None for the CPU."""
    _require_dlpack(name, array)
    return _gpu(name, *array.__dlpack_device__())


class Loans:
    """The arrays of one call, which stay alive as long as this does.

    A capsule is never marked as used, so its own destructor gives the array back.
    """

    def __init__(self, gpu: int | None, stream: int | None) -> None:
        self._gpu = gpu
        self._stream = stream
        self._capsules: list[object] = []

    def borrow(self, name: str, array: Any, into: Tensor, *, written: bool = False) -> None:
        # A producer may fail obscurely when it is given another device's stream.
        if self._gpu is not None:
            self._require_device(name, gpu_of(name, array))
        capsule = self._export(name, array)
        self._capsules.append(capsule)
        kind = _capsule_name(capsule)
        if kind == b"dltensor_versioned":
            managed = _Versioned.from_address(_capsule_pointer(capsule, kind))
            if written and managed.flags & _READ_ONLY_FLAG:
                raise ValueError(f"{name} is written, but the array is read-only")
            tensor = managed.tensor
        else:
            tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))

        self._require_device(name, _gpu(name, tensor.device_type, tensor.device_id))
        element_type = _TYPES.get((tensor.code, tensor.bits, tensor.lanes))
        if element_type is None:
            found = f"{_TYPE_KINDS[tensor.code]}{tensor.bits}" if tensor.code in _TYPE_KINDS else "of a type"
            raise ValueError(
                f"{name} is {found}, which no argument may be: "
                "ids and lengths are int32, and numbers are float32, float16 or bfloat16"
            )
        rank = min(tensor.ndim, 4)
        into.data = (tensor.data or 0) + tensor.byte_offset
        into.type = element_type
        into.rank = tensor.ndim
        into.shape[:rank] = tensor.shape[:rank]
        into.strides = tensor.strides

    def _require_device(self, name: str, gpu: int | None) -> None:
        if gpu != self._gpu:
            here, there = ("the CPU" if each is None else f"GPU {each}" for each in (gpu, self._gpu))
            raise ValueError(f"{name} is on {here}, but the query is on {there}")

    def _export(self, name: str, array: Any) -> object:
        _require_dlpack(name, array)
        try:
            try:
                return array.__dlpack__(stream=self._stream, max_version=(1, 0), copy=False)
            except TypeError:  # The producer is older than DLPack 1.0.
                return array.__dlpack__(stream=self._stream)
        except (BufferError, TypeError) as error:
            raise ValueError(f"{name} cannot be shared through DLPack: {error}") from error


def empty_like(array: Any, shape: tuple[int, ...]) -> Any:
    """A contiguous array of the same library, type and device."""
    if hasattr(array, "new_empty"):
        return array.new_empty(shape)
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__().empty(shape, dtype=array.dtype, device=array.device)
    module = sys.modules.get(type(array).__module__.partition(".")[0])  # Such as CuPy, or NumPy 1.
    if module is None or not hasattr(module, "empty"):
        raise ValueError(f"out is needed, since there is no known way to make a {type(array).__name__}")
    return module.empty(shape, dtype=array.dtype)
