// Prints how often making a pool allocates, and then how often the first call of each operation does.
#include <quire/attention.h>
#include <stdio.h>

void* __libc_malloc(size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

static _Atomic int allocations;

// The C++ library's operator new ends in these.
void* malloc(size_t bytes) { return ++allocations, __libc_malloc(bytes); }
void* aligned_alloc(size_t alignment, size_t bytes) {
  return ++allocations, __libc_memalign(alignment, bytes);
}

enum { kTokens = 600, kSize = 8 };

int main(void) {
  static float in[kTokens][kSize], out[kTokens][kSize], keys[1024][kSize], values[1024][kSize];
  static char workspace[16 << 20];
  const int32_t starts[] = {0, kTokens};
  const quire_tensor rows = {in, QUIRE_FLOAT32, 3, {kTokens, 1, kSize}};
  const quire_tensor matrix = {in, QUIRE_FLOAT32, 2, {kTokens, kSize}};
  const quire_fused_attention_args fused = {
      .size = sizeof(fused),
      .query = rows,
      .key = rows,
      .value = rows,
      .key_cache = {keys, QUIRE_FLOAT32, 4, {1, 1024, 1, kSize}},
      .value_cache = {values, QUIRE_FLOAT32, 4, {1, 1024, 1, kSize}},
      .block_tables = {&starts[0], QUIRE_INT32, 2, {1, 1}},
      .context_lens = {&starts[1], QUIRE_INT32, 1, {1}},
      .query_starts = {starts, QUIRE_INT32, 1, {2}},
      .output = {out, QUIRE_FLOAT32, 3, {kTokens, 1, kSize}},
  };
  const quire_paged_attention_args paged = {
      .size = sizeof(paged),
      .query = {in, QUIRE_FLOAT32, 3, {1, 1, kSize}},
      .key_cache = fused.key_cache,
      .value_cache = fused.value_cache,
      .block_tables = fused.block_tables,
      .context_lens = fused.context_lens,
      .output = {out, QUIRE_FLOAT32, 3, {1, 1, kSize}},
  };
  const quire_multi_head_attention_args dense = {
      sizeof(dense), matrix, matrix, matrix, {out, QUIRE_FLOAT32, 2, {kTokens, kSize}}, 2};

  quire_context context = {
      .size = sizeof(context), .workspace = workspace, .workspace_bytes = sizeof(workspace)};
  allocations = 0;
  if (quire_thread_pool_create(2, &context.pool)) return 1;
  const int for_pool = allocations;
  if (quire_fused_attention(&context, &fused) || quire_paged_attention(&context, &paged) ||
      quire_multi_head_attention(&context, &dense)) {
    return 1;
  }
  printf("%d %d\n", for_pool, allocations - for_pool);
  return 0;
}
