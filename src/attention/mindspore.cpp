// MindSpore gives compact tensors, the output last, and a stream only on a GPU.
#include <cstdio>
#include <string_view>
#include <vector>

#include "attention/error.h"
#include "attention/gpu.h"
#include "quire/attention.h"

namespace quire::attention {
namespace {

int type_named(std::string_view name) {
  if (name == "float32") return QUIRE_FLOAT32;
  if (name == "float16") return QUIRE_FLOAT16;
  if (name == "bfloat16") return QUIRE_BFLOAT16;
  return name == "int32" ? QUIRE_INT32 : -1;
}

void check(quire_status status) {
  if (status != QUIRE_OK) throw Error(status, quire_last_error());
}

// It is never destroyed, since MindSpore may call until the process ends.
quire_thread_pool* shared_pool() {
  static quire_thread_pool* const pool = [] {
    quire_thread_pool* created = nullptr;
    check(quire_thread_pool_create(0, &created));
    return created;
  }();
  return pool;
}

void run(const quire_paged_attention_args& args, void* stream) {
  quire_context context{.size = sizeof(context), .device = stream ? QUIRE_CUDA : QUIRE_CPU, .stream = stream};
  if (stream == nullptr) context.pool = shared_pool();
  check(quire_paged_attention_workspace(&context, &args, &context.workspace_bytes));

  thread_local std::vector<std::byte> on_host;
  std::shared_ptr<void> on_gpu;
  if (stream == nullptr) {
    if (on_host.size() < context.workspace_bytes) on_host.resize(context.workspace_bytes);
    context.workspace = on_host.data();
  } else {
    on_gpu = gpu::allocate_zeroed(sizeof(std::int32_t) + context.workspace_bytes, stream);
    context.status_word = static_cast<std::int32_t*>(on_gpu.get());
    context.workspace = context.status_word + 1;
  }
  check(quire_paged_attention(&context, &args));
  check(quire_check_status_word(&context));
}

}  // namespace
}  // namespace quire::attention

// NOLINTNEXTLINE(readability-non-const-parameter): MindSpore fixes the signature.
int quire_mindspore_paged_attention(int count, void** data, int* ranks, int64_t** shapes, const char** types,
                                    void* stream, void* /*extra*/) {
  namespace front = quire::attention;
  const auto tensor = [&](int index) {
    quire_tensor view{data[index], front::type_named(types[index]), ranks[index]};
    for (int axis = 0; axis < view.rank && axis < 4; ++axis) view.shape[axis] = shapes[index][axis];
    return view;
  };
  try {
    if (count != 6 && count != 7) front::refuse("the operator has 5 or 6 inputs and one output");
    quire_paged_attention_args args{sizeof(args), tensor(0), tensor(1),        tensor(2),
                                    tensor(3),    tensor(4), tensor(count - 1)};
    args.kv_heads = static_cast<std::int32_t>(args.key_cache.shape[2]);
    if (count == 7) args.mask = tensor(5);
    front::run(args, stream);
    return 0;
  } catch (const std::exception& exception) {
    std::fprintf(stderr, "quire_mindspore_paged_attention: %s\n", exception.what());
    return 1;
  }
}
