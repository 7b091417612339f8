"""A wrong argument of the attention library is named, and does no harm."""

import numpy as np
import pytest
import quire_attention
from attention_cases import WILD_ID, dense_case, fused_case, paged_case
from numpy.lib.stride_tricks import as_strided
from placed_arrays import Placed, place


def good(operation):
    random = np.random.default_rng(0)
    if operation == "fused_attention":
        return fused_case(random, [(14, 6), (3, 2)], "float16")
    if operation == "multi_head_attention":
        return dense_case(random, 3, 8, 2)
    return paged_case(random, [20, 5], "float16")


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


def vast(*shape, dtype=np.float16):
    return np.broadcast_to(zeros(shape[-1], dtype=dtype), shape)


def ints(*values):
    return np.array(values, np.int32)


def caches(*shape, dtype=np.float16):
    return {"key_cache": zeros(*shape, dtype=dtype), "value_cache": zeros(*shape, dtype=dtype)}


def floats(*shape):
    return zeros(*shape, dtype=np.float32)


INT8 = caches(4, 16, 2, 8, dtype=np.int8) | {"k_scale": floats(16), "v_scale": floats(16)}
SHARED = zeros(4, 16, 2, 8)

# The start of the message, and the arguments that replace good ones.
PAGED = [
    ("query must be an array", {"query": [1.0]}),
    ("query is float64", {"query": zeros(2, 4, 8, dtype=np.float64)}),
    ("query must be float32 or float16 or bfloat16, not int8", {"query": zeros(2, 4, 8, dtype=np.int8)}),
    ("query must have the shape", {"query": zeros(2, 32)}),
    ("query must have the shape", {"query": zeros(1, 1, 2, 4, 8)}),
    ("query must be contiguous along its last axis", {"query": zeros(2, 4, 16)[..., ::2]}),
    ("query must be aligned", {"query": zeros(129, dtype=np.int8)[1:].view(np.float16).reshape(2, 4, 8)}),
    ("query: head_size is 257", {"query": zeros(2, 4, 257)}),
    ("query: head_size is 0", {"query": zeros(2, 4, 0)}),
    ("query: the number of heads is 1026", {"query": zeros(2, 1026, 8)}),
    ("query: the number of tokens is 4294967298", {"query": vast(2**32 + 2, 4, 8)}),
    ("key_cache is missing", {"key_cache": None}),
    ("key_cache: kv_heads is 3", caches(4, 16, 3, 8)),
    ("key_cache must have the shape", caches(4, 16, 0, 8)),
    ("key_cache must have the shape", caches(4, 16, 2, 9)),
    ("key_cache must have the shape", caches(4, 16, 16)),
    ("key_cache: block_size is 24", caches(4, 24, 2, 8)),
    ("key_cache: block_size is 0", caches(4, 0, 2, 8)),
    ("key_cache: the number of blocks", {"key_cache": vast(2**32 + 4, 16, 2, 8)}),
    ("key_cache must be float16 or int8, not float32", caches(4, 16, 2, 8, dtype=np.float32)),
    ("value_cache must be float16, not int8", {"value_cache": INT8["value_cache"]}),
    ("value_cache must have the shape", {"value_cache": zeros(3, 16, 2, 8)}),
    ("block_tables is int64", {"block_tables": zeros(2, 2, dtype=np.int64)}),
    ("block_tables must have the shape", {"block_tables": ints([0, 1])}),
    ("context_lens must have the shape", {"context_lens": ints(1, 1, 1)}),
    ("context_lens must be int32", {"context_lens": floats(2)}),
    ("context_lens cannot be shared", {"context_lens": np.array([1, 1], object)}),
    ("scale must be a finite", {"scale": float("nan")}),
    ("scale must be a finite", {"scale": 1e300}),
    ("scale must be a number", {"scale": [1]}),
    ("mask must have the shape", {"mask": zeros(2, 2, 1, 20)}),
    ("mask must have the shape", {"mask": zeros(2, 1, 2, 20)}),
    ("mask must have the shape", {"mask": zeros(1, 1, 1, 20)}),
    ("mask must be float32", {"mask": zeros(2, 1, 1, 20, dtype=bool)}),
    ("alibi_slopes must have the shape", {"alibi_slopes": floats(2)}),
    ("alibi_slopes must be float32", {"alibi_slopes": zeros(4)}),
    ("active must have the shape", {"active": ints(1)}),
    ("active must be bool or int32", {"active": zeros(2)}),
    ("k_scale is only for int8", {"k_scale": floats(16)}),
    ("v_offset is only for int8", {"v_offset": zeros(16, dtype=np.int32)}),
    ("v_scale is needed", INT8 | {"v_scale": None}),
    ("k_scale must have the shape", INT8 | {"k_scale": floats(32)}),
    ("k_offset must be int32", INT8 | {"k_offset": floats(16)}),
    ("output must have the shape", {"out": zeros(2, 4, 9)}),
    ("output must be float16", {"out": floats(2, 4, 8)}),
    ("output must be contiguous", {"out": zeros(2, 5, 8)[:, :4]}),
    ("out is written, but the array is read-only", {"out": vast(2, 4, 8)}),
    (
        "output is written, so it must not overlap key_cache",
        {"key_cache": SHARED, "out": SHARED[1, :4].reshape(2, 4, 8)},
    ),
]
FUSED = [
    ("key must have the shape", {"key": zeros(7, 2, 8)}),
    ("value must be float16", {"value": floats(8, 2, 8)}),
    ("key_cache must be float16, not int8", caches(4, 16, 2, 8, dtype=np.int8)),
    ("key_cache is written, but the array is read-only", {"key_cache": vast(4, 16, 2, 8)}),
    (
        "key_cache is written, so it must not overlap value_cache",
        {"key_cache": SHARED, "value_cache": SHARED},
    ),
    ("value_cache is written, so its elements", {"value_cache": as_strided(SHARED, strides=(32, 32, 16, 2))}),
    ("block_tables has no sequence", {"block_tables": zeros(0, 2, dtype=np.int32), "context_lens": ints()}),
    ("context_lens must have the shape", {"context_lens": ints(20)}),
    ("query_starts must have the shape", {"query_starts": ints(0, 8)}),
    ("rope: rotary_size is 10", {"rope": floats(20, 10)}),
    ("rope: rotary_size is 3", {"rope": floats(20, 3)}),
    ("rope must be float32", {"rope": zeros(20, 8)}),
    ("window must be an integer", {"window": 0}),
    ("window must be an integer", {"window": 2**64 + 1}),
]
DENSE = [
    ("q must be float32", {"q": zeros(3, 8)}),
    ("k must have the shape", {"k": floats(4, 8)}),
    ("v must be contiguous", {"v": floats(8, 3).T}),
    ("heads is 3", {"heads": 3}),
    ("heads must be an integer", {"heads": 0}),
    ("heads must be an integer", {"heads": 2.0}),
    ("q: d_model / heads is 1025", {"q": floats(3, 2050)}),
]


@pytest.mark.parametrize(
    ("operation", "message", "changes"),
    [("paged_attention", *each) for each in PAGED]
    + [("fused_attention", *each) for each in FUSED]
    + [("multi_head_attention", *each) for each in DENSE],
)
def test_a_wrong_argument_is_named(operation, message, changes):
    with pytest.raises(ValueError, match=f"^{message}"):
        getattr(quire_attention, operation)(**good(operation) | changes)


# The argument at fault, its bad value and where that goes, and the rows that CUDA zeroes.
CONTENTS = [
    ("paged_attention", "block_tables", -1, (0, 1), [0]),
    ("paged_attention", "block_tables", 4, (1, 0), [1]),
    ("paged_attention", "context_lens", -1, 1, [1]),
    ("paged_attention", "context_lens", 2**31 - 1, 0, [0]),
    ("fused_attention", "block_tables", WILD_ID, (0, 0), range(6)),
    ("fused_attention", "block_tables", -1, (0, 1), range(6)),
    ("fused_attention", "context_lens", 1, 1, [6, 7]),
    ("fused_attention", "context_lens", 21, 0, range(6)),  # Beyond the RoPE table.
    ("fused_attention", "context_lens", -(2**31), 0, range(6)),
    ("fused_attention", "query_starts", 1, 0, range(8)),
    ("fused_attention", "query_starts", WILD_ID, 1, range(8)),
    ("fused_attention", "query_starts", -1, 1, range(8)),
    ("fused_attention", "query_starts", 7, 2, range(8)),
]


@pytest.mark.parametrize(("operation", "name", "value", "index", "rows"), CONTENTS)
def test_a_bad_id_or_length_is_named(device, operation, name, value, index, rows):
    call, case = getattr(quire_attention, operation), good(operation)
    expected = call(**place(case, device)).read()
    case[name][index] = value
    placed = place(case | {"out": np.ones_like(case["query"])}, device)
    with pytest.raises(ValueError, match=f"^{name}"):
        call(**placed)

    if device == "cuda":
        expected[rows] = 0
    np.testing.assert_array_equal(placed["out"].read(), expected if device == "cuda" else 1)
    if device == "cpu" or name == "query_starts":
        np.testing.assert_array_equal(placed["key_cache"].read(), case["key_cache"])


def test_a_length_beyond_the_mask_is_named(device):
    with pytest.raises(ValueError, match="^context_lens.*mask"):
        quire_attention.paged_attention(
            **place(good("paged_attention") | {"mask": zeros(2, 1, 1, 19)}, device)
        )


@pytest.mark.cuda
@pytest.mark.parametrize(("device", "other"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_an_array_on_another_device_is_named(device, other):
    case = good("paged_attention")
    with pytest.raises(ValueError, match="^context_lens is on"):
        quire_attention.paged_attention(**place(case, device) | {"context_lens": Placed(ints(1, 1), other)})
