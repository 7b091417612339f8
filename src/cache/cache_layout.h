#pragma once

#include <vector>

namespace quire {

// Which KV pages a sequence needs. The layers are divided into cache groups of equal size, so any page can
// serve any group, and a sequence has a block table for each.
//
// All that tells one kind of group from another is first_needed_page() and span_pages().
class CacheLayout {
 public:
  // A token sees the last `windows[group]` tokens, itself among them, or all if that is 0. No step computes
  // more than `chunk_tokens` tokens of a sequence.
  CacheLayout(std::vector<int> windows, int page_tokens, int chunk_tokens);

  int groups() const { return static_cast<int>(windows_.size()); }
  int page_tokens() const { return page_tokens_; }
  int pages_for(int tokens) const { return (tokens + page_tokens_ - 1) / page_tokens_; }

  // The first of the group's pages that any token from the start of `page` on can see.
  int first_needed_page(int group, int page) const;

  // The most of the group's pages that one step touches: a window and a chunk. Huge for full attention.
  int span_pages(int group) const { return span_pages_[group]; }

  // The most pages that a sequence needs at once, over all groups, until it has `tokens` tokens.
  int most_pages(int tokens) const;

  // The longest sequence, up to `most_tokens`, that never needs more than `pages` pages.
  int longest_sequence(int pages, int most_tokens) const;

 private:
  std::vector<int> windows_;
  std::vector<int> span_pages_;
  int page_tokens_;
};

}  // namespace quire
