"""The threads, streams and workspaces that C leaves to its caller.

Every call has ended when it returns, on a GPU too, so a thread keeps one workspace for each device.
"""

import contextlib
import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any

from ._library import CPU, CUDA, Context, check, library

_LEGACY_STREAM = 1  # The default stream, to DLPack and to CUDA alike.
_STATUS_BYTES = 4


def _release_with(owner: object, release: Callable[[c_void_p], object], handle: c_void_p) -> None:
    """Not at exit, when other threads may be in a call, nor in the child of a fork, which does not own it."""
    process = os.getpid()
    finalizer = weakref.finalize(owner, lambda: os.getpid() == process and release(handle))
    finalizer.atexit = False  # type: ignore[misc]  # The stubs miss that it is a property.


class _Pool:
    def __init__(self, threads: int) -> None:
        self.process = os.getpid()
        self.threads = threads
        self.handle = c_void_p()
        check(library.quire_thread_pool_create(threads, byref(self.handle)))
        _release_with(self, library.quire_thread_pool_destroy, self.handle)


class _Workspaces(threading.local):
    def __init__(self) -> None:
        self.on_host = ctypes.create_string_buffer(0)
        self.on_gpus: dict[int, _GpuMemory] = {}


_pool: _Pool | None = None
_workspaces = _Workspaces()


def set_threads(threads: int) -> None:
    global _pool
    _pool = _Pool(threads)


def _current_pool() -> _Pool:
    """Threads that race to make one each use their own for that call."""
    global _pool
    pool = _pool
    if pool is None or pool.process != os.getpid():
        pool = _pool = _Pool(pool.threads if pool else 0)
    return pool


class Cpu:
    gpu = stream = None

    def __init__(self) -> None:
        self._pool = _current_pool()
        self.context = Context(ctypes.sizeof(Context), CPU, self._pool.handle)

    def reserve(self, size: int) -> None:
        if len(_workspaces.on_host) < size:
            _workspaces.on_host = ctypes.create_string_buffer(size)
        self.context.workspace = ctypes.addressof(_workspaces.on_host)
        self.context.workspace_bytes = size


def _cuda(function: str, *arguments: object) -> None:
    """Calls the CUDA runtime that the library is linked with."""
    if not hasattr(library, function):
        raise RuntimeError("this build of quire_attention has no CUDA: install it where nvcc 13 is installed")
    status = getattr(library, function)(*arguments)
    if status != 0:
        library.cudaGetLastError()
        library.cudaGetErrorString.restype = ctypes.c_char_p
        raise RuntimeError(f"{function} failed: {library.cudaGetErrorString(status).decode()}")


class _GpuMemory:
    def __init__(self, size: int) -> None:
        self.size = size
        pointer = c_void_p()
        _cuda("cudaMalloc", byref(pointer), c_size_t(size))
        _release_with(self, library.cudaFree, pointer)
        self.address = pointer.value or 0


class Gpu:
    def __init__(self, gpu: int, stream: int) -> None:
        self.gpu = gpu
        self.stream = stream
        self.context = Context(ctypes.sizeof(Context), CUDA, stream=stream)

    def reserve(self, size: int) -> None:
        kept = _workspaces.on_gpus
        if self.gpu not in kept or kept[self.gpu].size < _STATUS_BYTES + size:
            kept.pop(self.gpu, None)  # Frees it first.
            kept[self.gpu] = _GpuMemory(_STATUS_BYTES + size)
        address = kept[self.gpu].address
        _cuda("cudaMemsetAsync", c_void_p(address), 0, c_size_t(_STATUS_BYTES), c_void_p(self.stream))
        self.context.status_word = address
        self.context.workspace = address + _STATUS_BYTES
        self.context.workspace_bytes = size


def _current_stream(array: Any, gpu: int) -> int:
    """DLPack cannot ask for it. Other producers make the default stream wait for their own."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return int(torch.cuda.current_stream(gpu).cuda_stream) or _LEGACY_STREAM
    return _LEGACY_STREAM


@contextlib.contextmanager
def device_for(array: Any, gpu: int | None) -> Iterator[Cpu | Gpu]:
    """Makes the array's GPU current meanwhile, if it is on one."""
    if gpu is None:
        yield Cpu()
        return
    previous = c_int()
    _cuda("cudaGetDevice", byref(previous))
    _cuda("cudaSetDevice", gpu)
    try:
        yield Gpu(gpu, _current_stream(array, gpu))
    finally:
        _cuda("cudaSetDevice", previous)
