"""The three operations in float64 NumPy, a row at a time."""

import numpy as np


def gather(cache, table, first, end):
    positions = np.arange(first, end)
    return cache[table[positions // cache.shape[1]], positions % cache.shape[1]].astype(np.float64)


def attend(query, keys, values, scale, bias=0.0):
    """query is [heads, size], keys and values are [positions, kv_heads, size]."""
    heads, size = query.shape
    keys, values = (np.repeat(each, heads // each.shape[1], axis=1) for each in (keys, values))
    scores = np.einsum("hd,phd->hp", query, keys) * (size**-0.5 if scale is None else scale) + bias
    weights = np.exp(scores - scores.max(axis=1, keepdims=True, initial=-1e300))
    return np.einsum("hp,phd->hd", weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300), values)


def paged(query, key_cache, value_cache, block_tables, context_lens, scale=None, **options):
    out = np.zeros(query.shape)
    for row, length in enumerate(context_lens):
        if "active" in options and not options["active"][row]:
            continue
        keys, values = (gather(cache, block_tables[row], 0, length) for cache in (key_cache, value_cache))
        for name, rows in (("k", keys), ("v", values)):
            if f"{name}_offset" in options:
                rows += options[f"{name}_offset"].reshape(rows.shape[1:])
            if f"{name}_scale" in options:
                rows *= options[f"{name}_scale"].reshape(rows.shape[1:])
        bias = np.zeros((query.shape[1], length))
        if "mask" in options:
            mask = options["mask"][row, :, 0, :length].astype(np.float64)
            bias += np.where(mask <= -1e38, -np.inf, mask)
        if "alibi_slopes" in options:
            bias += np.outer(options["alibi_slopes"], np.arange(length) - (length - 1))
        out[row] = attend(query[row].astype(np.float64), keys, values, scale, bias)
    return out


def rotate(heads, rope, position):
    heads = heads.astype(np.float64)
    if rope is None:
        return heads
    cos, sin = np.split(rope[position], 2)
    x, y, rest = np.split(heads, [len(cos), 2 * len(cos)], axis=1)
    return np.concatenate([x * cos - y * sin, y * cos + x * sin, rest], axis=1)


def fused(query, key, value, key_cache, value_cache, block_tables, context_lens, query_starts, **options):
    """Gives the output and both caches as they should be afterwards."""
    out, caches = np.zeros(query.shape), (key_cache.astype(np.float64), value_cache.astype(np.float64))
    for table, length, start, end in zip(
        block_tables, context_lens, query_starts, query_starts[1:], strict=False
    ):
        for row in range(start, end):
            position = length - (end - row)
            block, slot = divmod(position, key_cache.shape[1])
            caches[0][table[block], slot] = rotate(key[row], options.get("rope"), position)
            caches[1][table[block], slot] = value[row]
            first = max(0, position + 1 - options.get("window", length))
            keys, values = (gather(cache, table, first, position + 1) for cache in caches)
            out[row] = attend(
                rotate(query[row], options.get("rope"), position), keys, values, options.get("scale")
            )
    return out, *caches


def dense(q, k, v, heads):
    q, k, v = (each.astype(np.float64).reshape(len(each), heads, -1).swapaxes(0, 1) for each in (q, k, v))
    scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[2])
    weights = np.exp(scores - scores.max(axis=2, keepdims=True))
    return (weights / weights.sum(axis=2, keepdims=True) @ v).swapaxes(0, 1).reshape(q.shape[1], -1)
