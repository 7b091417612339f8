#include "engine/memory_plan.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/size_text.h"

namespace quire {

void check_plan(std::span<const PlannedModel> models, std::int64_t room, std::string_view where) {
  std::int64_t total = 0;
  std::vector<std::string> sizes;
  for (const auto& [name, weights, cache] : models) {
    total += weights + cache.value_or(0);
    sizes.push_back(fmt::format("{} takes {}{}", name, size_text(weights),
                                cache ? fmt::format(" and a KV cache of {}", size_text(*cache)) : ""));
  }
  if (total <= room) return;
  fail(
      "the models need {} together, but only {} {}: {}. Leave one out, quantize one, or give it a smaller "
      "cache",
      size_text(total), size_text(room), where, fmt::join(sizes, "; "));
}

std::vector<std::int64_t> share_cache_memory(std::span<const std::int64_t> wanted, std::int64_t room) {
  std::vector<std::size_t> modest_first(wanted.size());
  std::iota(modest_first.begin(), modest_first.end(), 0);
  std::ranges::stable_sort(modest_first, {}, [&](std::size_t model) { return wanted[model]; });
  std::vector<std::int64_t> shares(wanted.size());
  for (std::int64_t left = std::ssize(wanted); const std::size_t model : modest_first) {
    shares[model] = std::min(wanted[model], room / left--);
    room -= shares[model];
  }
  return shares;
}

}  // namespace quire
