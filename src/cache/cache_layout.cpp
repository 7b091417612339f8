#include "cache/cache_layout.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <ranges>
#include <utility>

#include "kernels/attention.h"

namespace quire {

CacheLayout::CacheLayout(std::vector<int> windows, int page_tokens, int chunk_tokens)
    : windows_(std::move(windows)), page_tokens_(page_tokens) {
  constexpr int kEndless = std::numeric_limits<int>::max() / 2;       // Leaves room to add a page's index.
  const int chunk_pages = pages_for(page_tokens - 1 + chunk_tokens);  // It may start in a page's last slot.
  for (const int window : windows_) {
    const auto window_pages = static_cast<int>((std::int64_t{window} + page_tokens - 2) / page_tokens);
    span_pages_.push_back(window > 0 ? window_pages + chunk_pages : kEndless);
  }
}

int CacheLayout::first_needed_page(int group, int page) const {
  return first_visible_key(page * page_tokens_, windows_[group]) / page_tokens_;
}

int CacheLayout::most_pages(int tokens) const {
  int pages = 0;
  for (const int span : span_pages_) pages += std::min(pages_for(tokens), span);
  return pages;
}

int CacheLayout::longest_sequence(int pages, int most_tokens) const {
  const auto lengths = std::views::iota(0, most_tokens);
  const auto can_grow = [&](int tokens) { return most_pages(tokens + 1) <= pages; };
  return static_cast<int>(std::ranges::partition_point(lengths, can_grow) - lengths.begin());
}

}  // namespace quire
