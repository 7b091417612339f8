"""A minimal DLPack producer, for bfloat16 and CUDA without PyTorch, that makes a stray access fatal.

On the CPU an array touches a forbidden page at one end. On CUDA it is an allocation of its own, which a
simulator or a sanitizer watches. Gaps between its elements hold 0xFF: NaN, or the id -1.
"""

import ctypes
import mmap
import struct
import weakref
from ctypes import byref, c_size_t, c_void_p

import numpy as np
import quire_attention

LIBC = ctypes.CDLL(None)
RUNTIME = ctypes.CDLL(quire_attention.library_path())  # Finds the CUDA runtime that it is linked with.
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
CAPSULE_NAME = b"dltensor"
DLPACK_CODES = {"i": 0, "f": 2, "u": 4, "b": 6}  # uint16 stands for bfloat16.


def cuda(function, *arguments):
    assert getattr(RUNTIME, function)(*arguments) == 0, function


def encode(values, type_name):
    """Rounds to float32, float16 or bfloat16."""
    if type_name != "bfloat16":
        return values.astype(type_name)
    return ((values.astype(np.float32).view(np.uint32) + 0x8000) >> 16).astype(np.uint16)


def decode(array):
    return (array.astype(np.uint32) << 16).view(np.float32) if array.dtype == np.uint16 else array


def guarded_bytes(size, at_end):
    pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE), np.uint8)
    for guard in (0, mmap.PAGESIZE + pages):
        assert LIBC.mprotect(c_void_p(memory.ctypes.data + guard), c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE + (pages - size if at_end else 0)
    return memory[start : start + size]


def random_strides(shape, random):
    """In elements: the outer axes in any order, some with gaps, some backwards."""
    strides, step = [1] * len(shape), shape[-1]
    for axis in random.permutation(len(shape) - 1):
        step += int(random.choice([0, 0, 1, 8]))
        strides[axis] = step * int(random.choice([1, 1, 1, -1]))
        step *= shape[axis]
    return strides


class Placed:
    def __init__(self, values, device, random=None):
        """With `random`, the layout is a random one. Otherwise it is compact."""
        self.device, self.dtype, self.shape = device, values.dtype, values.shape
        compact = [int(np.prod(self.shape[axis + 1 :])) for axis in range(values.ndim)]
        strides = random_strides(self.shape, random) if random and values.size else compact
        reaches = [
            stride * (size - 1) * values.itemsize for stride, size in zip(strides, self.shape, strict=True)
        ]
        self.offset = -sum(reach for reach in reaches if reach < 0) if values.size else 0
        size = sum(map(abs, reaches)) + values.itemsize
        self.bytes = guarded_bytes(size, at_end=not random or random.random() < 0.7)
        self.bytes[:] = 0xFF
        byte_strides = [stride * values.itemsize for stride in strides]
        self.view = np.ndarray(self.shape, self.dtype, self.bytes, self.offset, byte_strides)
        self.view[...] = values

        self.pointer = c_void_p(self.bytes.ctypes.data)
        if device == "cuda":
            cuda("cudaMalloc", byref(self.pointer), c_size_t(size))
            weakref.finalize(self, cuda, "cudaFree", self.pointer).atexit = False
            self.copy(self.pointer, c_void_p(self.bytes.ctypes.data))
        self.axes = np.array([self.shape, strides], np.int64)
        element = DLPACK_CODES[self.dtype.kind], 8 * values.itemsize, 1
        axes = self.axes[0].ctypes.data, self.axes[1].ctypes.data
        fields = (
            self.pointer.value,
            *self.__dlpack_device__(),
            values.ndim,
            *element,
            *axes,
            self.offset,
            0,
            0,
        )
        self.managed = ctypes.create_string_buffer(struct.pack("PiiiBBHPPQPP", *fields))

    def copy(self, target, source):
        cuda("cudaMemcpy", target, source, c_size_t(self.bytes.size), 4)  # cudaMemcpyDefault

    def __dlpack_device__(self):
        return (2 if self.device == "cuda" else 1), 0

    def __dlpack__(self, stream=None):
        assert stream is None or self.device == "cuda"
        return new_capsule(ctypes.addressof(self.managed), CAPSULE_NAME, None)

    def new_empty(self, shape):
        return Placed(np.full(shape, -1, f"i{self.dtype.itemsize}").view(self.dtype), self.device)

    def read(self):
        if self.device == "cuda":
            self.copy(c_void_p(self.bytes.ctypes.data), self.pointer)
        return decode(self.view.copy())


def place(arguments, device, random=None):
    return {
        name: Placed(value, device, random) if isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
    }


def decoded(arguments):
    return {
        name: decode(value) if isinstance(value, np.ndarray) else value for name, value in arguments.items()
    }
