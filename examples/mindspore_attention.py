"""Paged attention as a MindSpore operator. The page table is an input, so it may change with every step."""

import mindspore
import numpy as np
import quire_attention

paged_attention = mindspore.ops.Custom(
    f"{quire_attention.library_path()}:quire_mindspore_paged_attention",
    out_shape=lambda query, *others: query,
    out_dtype=lambda query, *others: query,
    func_type="aot",
)

random = np.random.default_rng(0)
query = random.standard_normal((2, 8, 64), dtype=np.float32)
key_cache, value_cache = random.standard_normal((2, 4, 16, 2, 64), dtype=np.float32)
context_lens = np.array([20, 5], dtype=np.int32)

for block_tables in np.array([[[3, 1], [0, -1]], [[0, 2], [1, -1]]], dtype=np.int32):
    inputs = (query, key_cache, value_cache, block_tables, context_lens)
    output = paged_attention(*map(mindspore.Tensor, inputs))
    np.testing.assert_allclose(output.asnumpy(), quire_attention.paged_attention(*inputs), atol=1e-5)
print("MindSpore and NumPy agree.")
