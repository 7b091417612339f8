// One query attends to 20 cached tokens, which lie in blocks 2 and 0.
#include <quire/attention.h>
#include <stdio.h>
#include <stdlib.h>

enum { kBlocks = 3, kBlockSize = 16, kHeadSize = 2 };

static void check(quire_status status) {
  if (status == QUIRE_OK) return;
  fprintf(stderr, "%s\n", quire_last_error());
  exit(1);
}

int main(void) {
  const int32_t table[] = {2, 0};
  const int32_t length = 20;
  const float query[kHeadSize] = {1, 0};
  float output[kHeadSize];

  // The keys are all alike, so the output is the mean of the values.
  static float keys[kBlocks][kBlockSize][kHeadSize];
  static float values[kBlocks][kBlockSize][kHeadSize];
  for (int position = 0; position < length; ++position) {
    float* value = values[table[position / kBlockSize]][position % kBlockSize];
    value[0] = (float)position;
    value[1] = 1;
  }

  const quire_paged_attention_args args = {
      .size = sizeof(args),
      .query = {query, QUIRE_FLOAT32, 3, {1, 1, kHeadSize}, NULL},
      .key_cache = {keys, QUIRE_FLOAT32, 4, {kBlocks, kBlockSize, 1, kHeadSize}, NULL},
      .value_cache = {values, QUIRE_FLOAT32, 4, {kBlocks, kBlockSize, 1, kHeadSize}, NULL},
      .block_tables = {table, QUIRE_INT32, 2, {1, 2}, NULL},
      .context_lens = {&length, QUIRE_INT32, 1, {1}, NULL},
      .output = {output, QUIRE_FLOAT32, 3, {1, 1, kHeadSize}, NULL},
  };

  // The pool and the workspace are made once, and serve any number of calls.
  quire_context context = {.size = sizeof(context), .device = QUIRE_CPU};
  check(quire_thread_pool_create(0, &context.pool));
  check(quire_paged_attention_workspace(&context, &args, &context.workspace_bytes));
  context.workspace = malloc(context.workspace_bytes);

  check(quire_paged_attention(&context, &args));
  printf("%.2f %.2f\n", output[0], output[1]);  // 9.50 1.00

  free(context.workspace);
  quire_thread_pool_destroy(context.pool);
  return 0;
}
