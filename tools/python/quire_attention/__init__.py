"""Quire's attention for NumPy, PyTorch and any other DLPack arrays, on the CPU and on CUDA.

No array is copied, and the result is of the query's kind. A wrong argument raises ValueError with its name.
The manual is docs/attention.md in Quire's repository.
"""

import ctypes
import numbers
import operator
from typing import Any, Protocol, TypeVar, cast

from . import _devices
from ._arrays import Loans, empty_like, gpu_of
from ._library import PATH, FusedArgs, MultiHeadArgs, PagedArgs, check, library

__all__ = ["fused_attention", "library_path", "multi_head_attention", "paged_attention", "set_num_threads"]

_LEAST_FLOAT32 = 2.0**-126


class _Array(Protocol):
    def __dlpack_device__(self) -> tuple[Any, int]: ...


_Kind = TypeVar("_Kind", bound=_Array)


def paged_attention(
    query: _Kind,
    key_cache: _Array,
    value_cache: _Array,
    block_tables: _Array,
    context_lens: _Array,
    *,
    scale: float | None = None,
    mask: _Array | None = None,
    alibi_slopes: _Array | None = None,
    active: _Array | None = None,
    k_scale: _Array | None = None,
    k_offset: _Array | None = None,
    v_scale: _Array | None = None,
    v_offset: _Array | None = None,
    out: _Kind | None = None,
) -> _Kind:
    """Each row of `query` attends to the first context_lens[row] tokens of the blocks in block_tables[row].

    query, out              [tokens, heads, head_size]: float32, float16 or bfloat16
    key_cache, value_cache  [blocks, block_size, kv_heads, head_size]: the query's type, or int8
    block_tables            [tokens, max_blocks], int32
    context_lens            [tokens], int32
    scale                   of the scores, by default 1 / sqrt(head_size)
    mask                    [tokens, heads or 1, 1, max_len], of any float type, added to the scaled scores
    alibi_slopes            [heads], float32: adds slope * (key's position - last key's position)
    active                  [tokens], bool or int32: a row with 0 is not read, and gives zeros
    k_scale, v_scale        [kv_heads * head_size], float32: int8 caches hold (value + offset) * scale
    k_offset, v_offset      [kv_heads * head_size], int32
    """
    arrays = {
        "query": query,
        "key_cache": key_cache,
        "value_cache": value_cache,
        "block_tables": block_tables,
        "context_lens": context_lens,
        "mask": mask,
        "alibi_slopes": alibi_slopes,
        "active": active,
        "k_scale": k_scale,
        "k_offset": k_offset,
        "v_scale": v_scale,
        "v_offset": v_offset,
    }
    return cast(_Kind, _call("quire_paged_attention", PagedArgs(scale=_scale(scale)), arrays, out))


def fused_attention(
    query: _Kind,
    key: _Array,
    value: _Array,
    key_cache: _Array,
    value_cache: _Array,
    block_tables: _Array,
    context_lens: _Array,
    query_starts: _Array,
    *,
    rope: _Array | None = None,
    scale: float | None = None,
    window: int | None = None,
    out: _Kind | None = None,
) -> _Kind:
    """Rotates the new queries and keys, appends the keys and values to the caches, and attends causally.

    query, out              [tokens, heads, head_size]: float32, float16 or bfloat16
    key, value              [tokens, kv_heads, head_size], of the query's type. They and `query` do not change
    key_cache, value_cache  [blocks, block_size, kv_heads, head_size], of the query's type. They are written
    block_tables            [sequences, max_blocks], int32
    context_lens            [sequences], int32, the new tokens included
    query_starts            [sequences + 1], int32: each sequence's first row, and then `tokens`
    rope                    [positions, rotary_size], float32: a position's cosines, then its sines
    scale                   of the scores, by default 1 / sqrt(head_size)
    window                  how many keys a token sees, its own included. By default, all before it
    """
    arrays = {
        "query": query,
        "key": key,
        "value": value,
        "key_cache": key_cache,
        "value_cache": value_cache,
        "block_tables": block_tables,
        "context_lens": context_lens,
        "query_starts": query_starts,
        "rope": rope,
    }
    args = FusedArgs(scale=_scale(scale), window=0 if window is None else _positive("window", window))
    return cast(
        _Kind, _call("quire_fused_attention", args, arrays, out, written=("key_cache", "value_cache"))
    )


def multi_head_attention(q: _Kind, k: _Array, v: _Array, heads: int, *, out: _Kind | None = None) -> _Kind:
    """softmax(q k^T / sqrt(d_model / heads)) v for each head. All are [tokens, d_model], float32."""
    args = MultiHeadArgs(heads=_positive("heads", heads))
    return cast(_Kind, _call("quire_multi_head_attention", args, {"q": q, "k": k, "v": v}, out))


def set_num_threads(threads: int) -> None:
    """For calls on the CPU. The default is one for each physical core that the process may use."""
    _devices.set_threads(_positive("threads", threads))


def library_path() -> str:
    """Of the shared library, which has the C API and the entry point for MindSpore."""
    return str(PATH)


def _positive(name: str, value: int) -> int:
    if not isinstance(value, numbers.Integral) or not 1 <= operator.index(value) < 2**31:
        raise ValueError(f"{name} must be an integer from 1 to {2**31 - 1}, not {value!r}")
    return operator.index(value)


def _scale(scale: float | None) -> float:
    """To C, zero means the default. The least float has the effect that zero should have."""
    if scale is None:
        return 0.0
    try:
        value = float(scale)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"scale must be a number, not {scale!r}") from None
    return _LEAST_FLOAT32 if abs(value) < _LEAST_FLOAT32 else value


def _call(
    function: str, args: ctypes.Structure, arrays: dict[str, Any], out: Any, written: tuple[str, ...] = ()
) -> Any:
    """The first of `arrays` is the query."""
    query_name, query = next(iter(arrays.items()))
    with _devices.device_for(query, gpu_of(query_name, query)) as device:
        loans = Loans(device.gpu, device.stream)
        for name, array in arrays.items():
            if array is not None:
                loans.borrow(name, array, getattr(args, name), written=name in written)
        args.size = ctypes.sizeof(args)
        if "key_cache" in arrays and args.key_cache.rank == 4:
            args.kv_heads = min(args.key_cache.shape[2], 2**31 - 1)

        # This checks the shapes too, before anything is allocated for them.
        context, size = ctypes.byref(device.context), ctypes.c_size_t()
        check(getattr(library, f"{function}_workspace")(context, ctypes.byref(args), ctypes.byref(size)))
        if out is None:
            like = getattr(args, query_name)
            out = empty_like(query, tuple(like.shape[: like.rank]))
        loans.borrow("out", out, args.output, written=True)
        device.reserve(size.value)
        check(getattr(library, function)(context, ctypes.byref(args)))
        check(library.quire_check_status_word(context))
    return out
