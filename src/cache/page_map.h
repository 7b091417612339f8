#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace quire {

// kInUse has one holder and kShared several. kCached has none, but can still be found by its tokens.
enum class PageUse : std::uint8_t { kFree, kCached, kInUse, kShared };

// What the KV pages are used for, in bins of neighbours. The last bin may be short.
struct PageMap {
  using Bin = std::array<int, 4>;  // Pages of each PageUse.

  int pages_per_bin = 0;
  std::vector<Bin> bins;
};

}  // namespace quire
