"""Seeded arguments. Whatever a call must not read is NaN, or an id far out of range."""

import numpy as np
from placed_arrays import encode

TYPES = ("float32", "float16", "bfloat16")
TOLERANCES = {"float32": 1e-4, "float16": 6e-3, "bfloat16": 4e-2}
WILD_ID = 1 << 30


def assert_close(actual, expected, type_name):
    np.testing.assert_allclose(actual, expected, atol=TOLERANCES[type_name], rtol=TOLERANCES[type_name])


def pages(random, spans, block_size, kv_heads, head_size):
    """Caches and tables in which sequence s holds the positions first to held, with room up to length."""
    counts = [-(-length // block_size) for _, _, length in spans]
    ids = list(random.permutation(sum(counts) + 1))
    tables = np.full((len(spans), max(counts) + random.integers(2)), WILD_ID, np.int32)
    caches = np.full((2, len(ids), block_size, kv_heads, head_size), np.nan)
    for table, count, (first, held, _) in zip(tables, counts, spans, strict=True):
        table[first // block_size : count] = [ids.pop() for _ in range(first // block_size, count)]
        positions = np.arange(first, held)
        new = random.standard_normal((2, len(positions), kv_heads, head_size))
        caches[:, table[positions // block_size], positions % block_size] = new
    return caches, tables


def paged_case(
    random, lengths, type_name="float32", heads=4, kv_heads=2, head_size=8, block_size=16, options=()
):
    rows = len(lengths)
    caches, tables = pages(random, [(0, each, each) for each in lengths], block_size, kv_heads, head_size)
    case = {
        "query": encode(random.standard_normal((rows, heads, head_size)), type_name),
        "key_cache": encode(caches[0], type_name),
        "value_cache": encode(caches[1], type_name),
        "block_tables": tables,
        "context_lens": np.array(lengths, np.int32),
    }
    if "scale" in options:
        case["scale"] = float(random.choice([0, -1, 0.5, 2])) / head_size**0.5
    if "mask" in options:
        mask = 2 * random.standard_normal(
            (rows, random.choice([1, heads]), 1, max(lengths) + random.integers(3))
        )
        mask[random.random(mask.shape) < 0.3] = -np.inf
        mask[random.random(mask.shape[:2]) < 0.2] = -np.inf
        mask[0, ..., : lengths[0] * 3 // 4] = -np.inf
        for row, length in enumerate(lengths):
            mask[row, ..., length:] = np.nan
        case["mask"] = encode(mask, random.choice(TYPES))
    if "alibi" in options:
        case["alibi_slopes"] = (2.0 ** -random.uniform(1, 8, heads)).astype(np.float32)
    if "active" in options:
        active = random.random(rows) < 0.6
        case["active"] = active if random.random() < 0.5 else active.astype(np.int32) * 256
        case["block_tables"][~active] = case["context_lens"][~active] = WILD_ID
    if "int8" in options:
        for letter, name in (("k", "key_cache"), ("v", "value_cache")):
            case[name] = random.integers(-128, 128, case[name].shape, np.int8)
            case[f"{letter}_scale"] = random.uniform(0.005, 0.02, kv_heads * head_size).astype(np.float32)
            if random.random() < 0.6:
                case[f"{letter}_offset"] = random.integers(-40, 40, kv_heads * head_size, np.int32)
    return case


def fused_case(
    random, steps, type_name="float32", heads=4, kv_heads=2, head_size=8, block_size=16, **options
):
    """`steps` has each sequence's numbers of cached and of new tokens."""
    rotary_size = options.pop("rotary_size", head_size // 2 * 2)
    spans = [(max(0, held + 1 - options.get("window", WILD_ID)), held, held + new) for held, new in steps]
    caches, tables = pages(random, spans, block_size, kv_heads, head_size)
    starts = np.cumsum([0] + [new for _, new in steps], dtype=np.int32)
    case = {
        name: encode(random.standard_normal((starts[-1], count, head_size)), type_name)
        for name, count in (("query", heads), ("key", kv_heads), ("value", kv_heads))
    }
    case["key_cache"], case["value_cache"] = encode(caches, type_name)
    case["block_tables"] = tables
    case["context_lens"] = np.array([held + new if new else WILD_ID for held, new in steps], np.int32)
    case["query_starts"] = starts
    if rotary_size:
        angles = np.outer(np.arange(max(map(sum, steps))), 100.0 ** -np.linspace(0, 1, rotary_size // 2))
        case["rope"] = np.concatenate([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)
    return case | options


def dense_case(random, tokens, d_model, heads):
    return {name: random.uniform(-10, 10, (tokens, d_model)).astype(np.float32) for name in "qkv"} | {
        "heads": heads
    }


def random_heads(random, seed):
    kv_heads = int(random.integers(1, 4))
    usual = int(random.choice([32, 64, 128, 256]))
    return {
        "type_name": TYPES[seed % 3],
        "heads": kv_heads * int(random.choice([1, 1, 2, 3, 4, 9])),
        "kv_heads": kv_heads,
        "head_size": usual if seed % 2 else int(random.choice([1, 2, 80, 255, *random.integers(1, 257, 4)])),
        "block_size": int(random.choice([16, 16, 32, 48, 128, 272])),
    }
