// The functions of quire/attention.h.
#include <algorithm>
#include <cstdio>
#include <memory>
#include <mutex>

#include "attention/arguments.h"
#include "attention/error.h"
#include "attention/gpu.h"
#include "base/machine.h"
#include "kernels/cpu/operator.h"
#include "quire/attention.h"

struct quire_thread_pool {
  explicit quire_thread_pool(int count) : threads(count) {}
  quire::ThreadPool threads;
  std::mutex turn;
};

namespace quire::attention {
namespace {

static_assert(int{QUIRE_BAD_BLOCK_TABLES} == op::kBadBlockTables &&
              int{QUIRE_BAD_CONTEXT_LENS} == op::kBadContextLens &&
              int{QUIRE_BAD_QUERY_STARTS} == op::kBadQueryStarts);

constexpr int kMaxThreads = 1024;
constexpr std::size_t kMaxStructBytes = 1 << 14;

thread_local char last_error[512];

// It has no workers and so no state, and all threads may use it at once.
ThreadPool calling_thread(1);

template <typename Body>
quire_status guarded(const Body& body) noexcept {
  try {
    body();
    return QUIRE_OK;
  } catch (const std::exception& exception) {
    std::snprintf(last_error, sizeof(last_error), "%s", exception.what());
    const auto* error = dynamic_cast<const Error*>(&exception);
    return error ? error->status : QUIRE_SYSTEM_ERROR;
  }
}

// No struct has grown yet. Once one has, a caller's shorter one must be accepted and filled up with zeros.
template <typename Struct>
const Struct& sized(const char* name, const Struct* given) {
  if (given == nullptr) refuse(name, " is a null pointer");
  if (given->size < sizeof(Struct) || given->size > kMaxStructBytes) {
    refuse(name, ".size is ", given->size, ", and must be the struct's sizeof, ", sizeof(Struct));
  }
  const auto* bytes = reinterpret_cast<const char*>(given);
  if (std::any_of(bytes + sizeof(Struct), bytes + given->size, [](char byte) { return byte != 0; })) {
    throw Error(QUIRE_UNSUPPORTED, join(name, " sets a field that is newer than this release of Quire"));
  }
  return *given;
}

const quire_context& checked(const quire_context* given) {
  const quire_context& context = sized("context", given);
  if (context.device != QUIRE_CPU && context.device != QUIRE_CUDA) {
    refuse("context.device is ", context.device, ", and must be QUIRE_CPU or QUIRE_CUDA");
  }
  return context;
}

// With room to align it.
template <typename Operation>
std::size_t workspace_bytes(const quire_context& context, const Operation& operation) {
  if (operation.tokens == 0) return 0;
  const std::size_t bytes =
      context.device == QUIRE_CUDA
          ? gpu::workspace_bytes(operation)
          : cpu::workspace_bytes(operation, context.pool ? context.pool->threads.threads() : 1);
  return bytes == 0 ? 0 : bytes + op::kWorkspaceAlignment;
}

template <typename Args>
quire_status measure(const quire_context* context, const Args* args, std::size_t* bytes) {
  return guarded([&] {
    if (bytes == nullptr) refuse("bytes is a null pointer");
    Tensors tensors;
    *bytes = workspace_bytes(checked(context), translate(sized("args", args), tensors));
  });
}

template <typename Args>
void run(const quire_context& context, const Args& args) {
  Tensors tensors;
  auto operation = translate(args, tensors);
  operation.out = static_cast<decltype(operation.out)>(add_output(args.output, tensors));
  if (operation.tokens == 0) return;

  std::size_t bytes = workspace_bytes(context, operation);
  if (context.workspace_bytes < bytes) {
    refuse("workspace_bytes is ", context.workspace_bytes, ", and this call needs ", bytes);
  }
  tensors.add_scratch("workspace", context.workspace, QUIRE_INT8, bytes);
  const bool on_gpu = context.device == QUIRE_CUDA;
  if (on_gpu && context.status_word) tensors.add_scratch("status_word", context.status_word, QUIRE_INT32, 1);
  tensors.check_pointers();
  void* start = context.workspace;
  auto* workspace = static_cast<std::byte*>(std::align(op::kWorkspaceAlignment, 0, start, bytes));

  if (on_gpu) return gpu::run(operation, tensors, workspace, context);
  check_contents(operation);
  if (context.pool == nullptr) return cpu::run(operation, workspace, calling_thread);
  const std::scoped_lock turn(context.pool->turn);
  cpu::run(operation, workspace, context.pool->threads);
}

template <typename Args>
quire_status call(const quire_context* context, const Args* args) {
  return guarded([&] { run(checked(context), sized("args", args)); });
}

void check_status_word(const quire_context& context) {
  const std::int32_t word = context.device == QUIRE_CUDA ? gpu::read_status_word(context) : 0;
  if (word & QUIRE_BAD_QUERY_STARTS)
    refuse("query_starts must run from 0 to the query's tokens and never fall");
  if (word & QUIRE_BAD_CONTEXT_LENS) {
    refuse("context_lens has a length that is too small, or more than block_tables, mask or rope cover");
  }
  if (word & QUIRE_BAD_BLOCK_TABLES) refuse("block_tables has an id that is not a block of the caches");
  if (word != 0) refuse("status_word is ", word, ": it must be cleared before the call");
}

quire_thread_pool* create_pool(int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    refuse("threads is ", threads, ", and must be from 0 to ", kMaxThreads);
  }
  return new quire_thread_pool(threads != 0 ? threads : usable_cores());
}

}  // namespace
}  // namespace quire::attention

namespace front = quire::attention;

const char* quire_last_error() { return front::last_error; }

quire_status quire_thread_pool_create(int32_t threads, quire_thread_pool** pool) {
  return front::guarded([&] {
    if (pool == nullptr) front::refuse("pool is a null pointer");
    *pool = front::create_pool(threads);
  });
}

void quire_thread_pool_destroy(quire_thread_pool* pool) { delete pool; }

quire_status quire_check_status_word(const quire_context* context) {
  return front::guarded([&] { front::check_status_word(front::checked(context)); });
}

quire_status quire_paged_attention(const quire_context* context, const quire_paged_attention_args* args) {
  return front::call(context, args);
}

quire_status quire_fused_attention(const quire_context* context, const quire_fused_attention_args* args) {
  return front::call(context, args);
}

quire_status quire_multi_head_attention(const quire_context* context,
                                        const quire_multi_head_attention_args* args) {
  return front::call(context, args);
}

quire_status quire_paged_attention_workspace(const quire_context* context,
                                             const quire_paged_attention_args* args, size_t* bytes) {
  return front::measure(context, args, bytes);
}

quire_status quire_fused_attention_workspace(const quire_context* context,
                                             const quire_fused_attention_args* args, size_t* bytes) {
  return front::measure(context, args, bytes);
}

quire_status quire_multi_head_attention_workspace(const quire_context* context,
                                                  const quire_multi_head_attention_args* args,
                                                  size_t* bytes) {
  return front::measure(context, args, bytes);
}
