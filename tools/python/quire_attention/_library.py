"""quire/attention.h in ctypes, which releases the GIL during each call."""

import ctypes
from ctypes import c_float, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

PATH = Path(__file__).with_name("lib") / "libquire_attention.so.1"
INVALID_ARGUMENT = 1
CPU, CUDA = 0, 1
FLOAT32, FLOAT16, BFLOAT16, INT8, INT32, BOOL = range(1, 7)

library = ctypes.CDLL(str(PATH))
library.quire_last_error.restype = ctypes.c_char_p
library.quire_thread_pool_destroy.restype = None


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("type", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * 4),
        ("strides", c_void_p),
    )


class Context(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_int32),
        ("pool", c_void_p),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("status_word", c_void_p),
    )


def _tensors(names: str) -> list[tuple[str, Any]]:
    return [(name, Tensor) for name in names.split()]


class PagedArgs(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *_tensors("query key_cache value_cache block_tables context_lens output"),
        ("kv_heads", c_int32),
        ("scale", c_float),
        *_tensors("mask alibi_slopes active k_scale k_offset v_scale v_offset"),
    )


class FusedArgs(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *_tensors("query key value key_cache value_cache block_tables context_lens query_starts output"),
        ("kv_heads", c_int32),
        ("scale", c_float),
        ("rope", Tensor),
        ("window", c_int64),
    )


class MultiHeadArgs(ctypes.Structure):
    _fields_ = (("size", c_size_t), *_tensors("q k v output"), ("heads", c_int64))


def check(status: int) -> None:
    if status != 0:
        error = ValueError if status == INVALID_ARGUMENT else RuntimeError
        raise error(library.quire_last_error().decode())
