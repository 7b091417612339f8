// Quire's attention as a library, for the CPU and for CUDA. C99. docs/attention.md is the manual.
//
// Start every struct from zeros, as a designated initializer does, and set `size` to its sizeof. Later
// releases add fields at the end, for which zero means what the struct meant without them.
//
// A call that succeeds allocates nothing and keeps nothing. On CUDA it does not wait for the device, and may
// be captured in a graph. Any thread may call, but calls that run at the same time need a workspace each.
#ifndef QUIRE_ATTENTION_H_
#define QUIRE_ATTENTION_H_

// NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C.
#include <stddef.h>
#include <stdint.h>

#define QUIRE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum quire_status {
  QUIRE_OK = 0,
  QUIRE_INVALID_ARGUMENT = 1,
  QUIRE_UNSUPPORTED = 2,  // This build has no CUDA, or is older than a field that is set.
  QUIRE_SYSTEM_ERROR = 3  // CUDA or the operating system refused.
} quire_status;

// Why this thread's last failed call failed: one line, which names the argument. Valid until its next
// failure.
QUIRE_API const char* quire_last_error(void);

enum { QUIRE_FLOAT32 = 1, QUIRE_FLOAT16, QUIRE_BFLOAT16, QUIRE_INT8, QUIRE_INT32, QUIRE_BOOL };

// A view of the caller's memory, aligned as one element is. All zeros means that an optional one is absent.
// Elements are adjacent along the last axis. Other strides are free, except that outputs are compact.
typedef struct quire_tensor {
  const void* data;  // Written through, where a call says that it writes the tensor.
  int32_t type;
  int32_t rank;
  int64_t shape[4];
  // `rank` of them, in elements, on the host. Null means compact, in row-major order.
  const int64_t* strides;
} quire_tensor;

// Threads for calls on the CPU. The caller counts as one of them, and calls that share a pool take turns.
// 0 threads means one for each physical core that the process may use. The child of a fork must neither use
// nor destroy its parent's pools.
typedef struct quire_thread_pool quire_thread_pool;
QUIRE_API quire_status quire_thread_pool_create(int32_t threads, quire_thread_pool** pool);
QUIRE_API void quire_thread_pool_destroy(quire_thread_pool* pool);

enum { QUIRE_CPU = 0, QUIRE_CUDA = 1 };

// The bits of a status word.
enum { QUIRE_BAD_BLOCK_TABLES = 1, QUIRE_BAD_CONTEXT_LENS = 2, QUIRE_BAD_QUERY_STARTS = 4 };

// Where a call runs. All its tensors, its workspace and its status word are in that device's memory.
typedef struct quire_context {
  size_t size;
  int32_t device;           // QUIRE_CPU, or QUIRE_CUDA for the GPU that holds the output.
  quire_thread_pool* pool;  // CPU. Null means the calling thread alone.
  void* stream;             // CUDA: a cudaStream_t.
  void* workspace;          // Scratch memory, with any contents and alignment.
  size_t workspace_bytes;
  // CUDA, optional. Ids and lengths are checked by the kernels, which zero the rows of a bad one and set a
  // bit here. The caller clears the word. On the CPU the call fails instead, before it writes anything.
  int32_t* status_word;
} quire_context;

// Waits for the stream, and gives QUIRE_INVALID_ARGUMENT and a message if the status word has a bit set.
QUIRE_API quire_status quire_check_status_word(const quire_context* context);

// Each row of `query` attends to the first context_lens[row] tokens of the blocks in block_tables[row].
// A row with no key to see, or that is not active, gives zeros.
typedef struct quire_paged_attention_args {
  size_t size;
  quire_tensor query;         // [tokens, heads, head_size]: float32, float16 or bfloat16.
  quire_tensor key_cache;     // [blocks, block_size, kv_heads, head_size]: the query's type, or int8.
  quire_tensor value_cache;   // As key_cache.
  quire_tensor block_tables;  // [tokens, max_blocks], int32. Entries beyond a row's length are not read.
  quire_tensor context_lens;  // [tokens], int32.
  quire_tensor output;        // As query. Written.
  int32_t kv_heads;           // Divides heads. 0 means equal to it.
  float scale;                // Of the scores. 0 means 1 / sqrt(head_size).
  quire_tensor mask;  // Optional [tokens, heads or 1, 1, max_len], any float type. Added to the scores.
  // Optional [heads], float32. Adds slope * (key's position - last key's position).
  quire_tensor alibi_slopes;
  quire_tensor active;  // Optional [tokens], bool or int32. Nothing else is read of a row that has 0.
  // For int8 caches, which hold (value + offset) * scale. Each is [kv_heads * head_size].
  quire_tensor k_scale;   // float32.
  quire_tensor k_offset;  // Optional, int32.
  quire_tensor v_scale;
  quire_tensor v_offset;
} quire_paged_attention_args;

// Rotates the new queries and keys, appends the keys and values to the caches, and attends causally. Sequence
// s has the rows from query_starts[s] up to query_starts[s + 1], which are the last of its context_lens[s]
// tokens.
typedef struct quire_fused_attention_args {
  size_t size;
  quire_tensor query;        // [tokens, heads, head_size]: float32, float16 or bfloat16. Left as it is.
  quire_tensor key;          // [tokens, kv_heads, head_size], of the query's type. Left as it is.
  quire_tensor value;        // As key.
  quire_tensor key_cache;    // [blocks, block_size, kv_heads, head_size], of the query's type. Written.
  quire_tensor value_cache;  // As key_cache. A block that is written must be in no other place of the tables.
  quire_tensor block_tables;  // [sequences, max_blocks], int32.
  quire_tensor context_lens;  // [sequences], int32. They count the new tokens too.
  quire_tensor query_starts;  // [sequences + 1], int32: from 0 to tokens, never falling.
  quire_tensor output;        // As query. Written.
  int32_t kv_heads;           // Divides heads. 0 means equal to it.
  float scale;                // Of the scores. 0 means 1 / sqrt(head_size).
  // Optional [positions, rotary_size], float32: a position's cosines, then its sines. Element i of a head
  // turns with element i + rotary_size / 2, and those from rotary_size on do not turn.
  quire_tensor rope;
  int64_t window;  // A token sees this many keys, its own included. 0 means all.
} quire_fused_attention_args;

// softmax(q k^T / sqrt(head_size)) v for each head, whose columns are adjacent. No mask.
typedef struct quire_multi_head_attention_args {
  size_t size;
  quire_tensor q;  // [tokens, d_model], float32, as are the others.
  quire_tensor k;
  quire_tensor v;
  quire_tensor output;  // Written.
  int64_t heads;        // Divides d_model.
} quire_multi_head_attention_args;

QUIRE_API quire_status quire_paged_attention(const quire_context* context,
                                             const quire_paged_attention_args* args);
QUIRE_API quire_status quire_fused_attention(const quire_context* context,
                                             const quire_fused_attention_args* args);
QUIRE_API quire_status quire_multi_head_attention(const quire_context* context,
                                                  const quire_multi_head_attention_args* args);

// The workspace that a call needs. It follows from the device, the pool and the arguments' shapes, types and
// options. No tensor is read, and their data may be null. On CUDA, fewer sequences may need more.
QUIRE_API quire_status quire_paged_attention_workspace(const quire_context* context,
                                                       const quire_paged_attention_args* args, size_t* bytes);
QUIRE_API quire_status quire_fused_attention_workspace(const quire_context* context,
                                                       const quire_fused_attention_args* args, size_t* bytes);
QUIRE_API quire_status quire_multi_head_attention_workspace(const quire_context* context,
                                                            const quire_multi_head_attention_args* args,
                                                            size_t* bytes);

// quire_paged_attention for MindSpore's ops.Custom(func_type="aot"), which fixes the signature. The inputs
// are query, key_cache, value_cache, block_tables, context_lens and optionally mask. Unlike the calls above,
// it owns its workspace and threads, waits for a GPU, and prints its errors to stderr.
QUIRE_API int quire_mindspore_paged_attention(int count, void** data, int* ranks, int64_t** shapes,
                                              const char** types, void* stream, void* extra);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size)

#endif  // QUIRE_ATTENTION_H_
