"""Prefills two prompts into a paged cache, then attends to that cache with new queries."""

import quire_attention
import torch

torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
heads, kv_heads, head_size = 8, 2, 64

key_cache, value_cache = torch.empty(2, 4, 16, kv_heads, head_size, dtype=torch.bfloat16)
block_tables = torch.tensor([[3, 1], [0, -1]], dtype=torch.int32)
context_lens = torch.tensor([20, 5], dtype=torch.int32)
query_starts = torch.tensor([0, 20, 25], dtype=torch.int32)

angles = torch.outer(torch.arange(32), 10000 ** (-torch.arange(0, head_size, 2) / head_size))
rope = torch.cat([angles.cos(), angles.sin()], dim=1)

# The slices of one projection go in as they are.
qkv = torch.randn(25, heads + 2 * kv_heads, head_size, dtype=torch.bfloat16)
query, key, value = qkv.split([heads, kv_heads, kv_heads], dim=1)
prefilled = quire_attention.fused_attention(
    query, key, value, key_cache, value_cache, block_tables, context_lens, query_starts, rope=rope
)
print(prefilled.shape, prefilled.dtype)

# paged_attention only reads the cache, and takes queries that are rotated already.
query = torch.randn(2, heads, head_size, dtype=torch.bfloat16)
attended = quire_attention.paged_attention(query, key_cache, value_cache, block_tables, context_lens)

# The second sequence is the first five slots of block 0.
keys, values = (cache[0, :5].transpose(0, 1) for cache in (key_cache, value_cache))
expected = torch.nn.functional.scaled_dot_product_attention(query[1, :, None], keys, values, enable_gqa=True)
torch.testing.assert_close(attended[1], expected[:, 0], atol=0.03, rtol=0.02)
print("It agrees with PyTorch.")
