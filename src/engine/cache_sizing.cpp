#include "engine/cache_sizing.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/error.h"
#include "base/machine.h"
#include "base/size_text.h"
#include "engine/state_budget.h"

namespace quire {
namespace {

void choose_state_slots(const EngineOptions& options, LoadedModel& model, const MemoryUse& memory,
                        std::int64_t bytes) {
  const CacheLayout layout = model.cache_layout();
  const CacheNeeds needs{.slot = memory.state_bytes,
                         .least_pages = layout.groups() * memory.page_bytes,
                         .whole_context = layout.most_pages(model.options.max_context) * memory.page_bytes,
                         .account = memory.account};
  const StateBudget budget = choose_state_budget(options, bytes, needs, model.info.max_num_seqs);
  model.state_slots = budget.slots;
  model.info.max_num_seqs = budget.sequences;
}

int choose_pages(const EngineOptions& options, const LoadedModel& model, const MemoryUse& memory,
                 std::int64_t bytes) {
  if (const std::int64_t least = std::ssize(model.cache_windows) * memory.page_bytes; bytes < least) {
    if (!options.kv_cache_memory_bytes) fail("no memory is left for the KV cache: {}", memory.account);
    fail("the KV cache has {} bytes, but needs at least {}: raise --kv-cache-memory-bytes", bytes, least);
  }
  // Only a toy model's pages are small enough to reach this limit, which keeps token counts within an int.
  return static_cast<int>(std::min<std::int64_t>(bytes / memory.page_bytes, 1 << 20));
}

std::string cache_room(const LoadedModel& model) {
  const CacheLayout layout = model.cache_layout();
  const int pages = model.info.kv_cache_pages;
  const int tokens = pages / layout.groups() * layout.page_tokens();
  const int context_pages = layout.most_pages(model.info.max_model_len);
  if (context_pages == layout.groups() * layout.pages_for(model.info.max_model_len)) {
    return fmt::format("{} tokens", tokens);
  }
  return fmt::format(
      "{} tokens of short sequences, or {:.1f} whole contexts, as sliding windows free their pages", tokens,
      static_cast<double>(pages) / context_pages);
}

// One sequence must fit the cache alone, so that every accepted request can finish.
int choose_context(const EngineOptions& options, const LoadedModel& model, std::int64_t cache_bytes) {
  const int wanted = model.options.max_context;
  const int longest = model.cache_layout().longest_sequence(model.info.kv_cache_pages, wanted);
  if (longest == wanted) return wanted;
  if (options.max_model_len) {
    fail(
        "--max-model-len is {}, but the KV cache of {} holds {} tokens: lower it, or raise "
        "--kv-cache-memory-bytes",
        wanted, size_text(cache_bytes), longest);
  }
  spdlog::warn(
      "Lowering the context from {} tokens to the {} that the KV cache holds (--kv-cache-memory-bytes)",
      wanted, longest);
  return longest;
}

}  // namespace

MemoryUse memory_of(const LoadedModel& model, bool on_cuda) {
  MemoryUse memory = model.backend->memory();
  if (!model.draft && !model.has_state) return memory;
  const std::int64_t default_pages = memory.default_cache_bytes / memory.page_bytes;
  if (model.draft) {
    const MemoryUse draft = model.draft->memory();
    memory.page_bytes += draft.page_bytes;
    memory.state_bytes += draft.state_bytes;
  }
  if (!on_cuda) {
    const std::int64_t wanted = default_pages * memory.page_bytes + kEnoughStateSlots * memory.state_bytes;
    memory.default_cache_bytes = std::min(wanted, available_memory_bytes() / 2);
  }
  return memory;
}

void allocate_cache(const EngineOptions& options, LoadedModel& model, const MemoryUse& memory,
                    std::int64_t bytes) {
  if (memory.state_bytes > 0) choose_state_slots(options, model, memory, bytes);
  model.info.kv_cache_pages =
      choose_pages(options, model, memory, bytes - model.state_slots * memory.state_bytes);
  model.info.max_model_len = choose_context(options, model, model.info.kv_cache_pages * memory.page_bytes);
  const int pages = model.info.kv_cache_pages + (std::ranges::max(model.cache_windows) > 0 ? 1 : 0);
  const auto size = [&](bool has_state) {
    return CacheSize{pages, model.info.max_model_len, has_state ? model.state_slots : 0};
  };
  model.backend->allocate_cache(size(model.has_state));
  if (model.draft) model.draft->allocate_cache(size(model.draft_has_state));
}

void log_cache(const EngineOptions& options, const LoadedModel& model, const MemoryUse& memory) {
  const char* const where = options.tensor_parallel_size > 1 ? " on each GPU" : "";
  spdlog::info("Context {} tokens; KV cache {}{} for {}; up to {} sequences and {} tokens a step",
               model.info.max_model_len, size_text(model.info.kv_cache_pages * memory.page_bytes), where,
               cache_room(model), model.info.max_num_seqs, model.options.max_step_rows);
  if (model.state_slots > 0) {
    spdlog::info("Recurrent state {}{} in {} slots of {}: one for each running sequence{}",
                 size_text(model.state_slots * memory.state_bytes), where, model.state_slots,
                 size_text(memory.state_bytes),
                 options.enable_prefix_caching ? ", and the rest for the prefix cache" : "");
  }
}

}  // namespace quire
