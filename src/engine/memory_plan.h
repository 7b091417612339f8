// How several models share one device's memory. It is arithmetic alone.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace quire {

// Sizes are in bytes.
struct PlannedModel {
  std::string name;
  std::int64_t weights = 0;
  std::optional<std::int64_t> cache;  // If the user has named its size.
};

// Fails with each model's sizes unless they fit `room`, which `where` describes, as in "of memory is
// available".
void check_plan(std::span<const PlannedModel> models, std::int64_t room, std::string_view where);

// Equal shares of `room`. What one does not want goes to the others.
std::vector<std::int64_t> share_cache_memory(std::span<const std::int64_t> wanted, std::int64_t room);

}  // namespace quire
