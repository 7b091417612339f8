#include "cache/block_manager.h"

#include <algorithm>
#include <unordered_map>

#include "kernels/attention.h"

namespace quire {

void BlockTable::release() {
  while (!pages_.empty()) pop();
  filled_pages_ = dropped_pages_ = 0;
}

void BlockTable::push(PageRef page) {
  ids_.push_back(page.id());
  pages_.push_back(std::move(page));
}

void BlockTable::pop() {
  pages_.pop_back();
  ids_.pop_back();
}

BlockManager::BlockManager(int pages, int page_tokens, bool prefix_caching, int window)
    : pool_(pages), page_tokens_(page_tokens), prefix_caching_(prefix_caching), window_(window) {}

BlockManager::Admission BlockManager::admit(BlockTable& table, std::span<const Token> tokens,
                                            int reusable_tokens) {
  const int full_pages = digest_full_pages(table, tokens);
  const int token_count = static_cast<int>(tokens.size());

  // Look before taking anything, so that a refusal does not disturb the order of eviction.
  const std::optional<int> found = find_hits(table, std::min(full_pages, reusable_tokens / page_tokens_));
  if (!found) return {Admission::kPrefixOnItsWay};
  const int hits = *found;
  const int unseen = unseen_pages(hits);
  const auto cached = [&](int page) { return *pool_.find(table.chain_[page + 1]); };
  int pages_to_take = pages_for(token_count) - hits;
  for (int i = unseen; i < hits; ++i) pages_to_take += pool_.is_free(cached(i));
  if (const int missing = pages_to_take - pool_.free_pages(); missing > 0) {
    return {.outcome = Admission::kShortOfPages, .missing_pages = missing};
  }

  table.pages_.resize(unseen);
  table.ids_.resize(unseen, zero_page());
  table.dropped_pages_ = unseen;
  for (int i = unseen; i < hits; ++i) table.push(pool_.share(cached(i)));
  table.filled_pages_ = hits;
  grow(table, token_count);
  for (int i = hits; i < full_pages; ++i) pool_.name(table.pages_[i], table.chain_[i + 1]);
  return {Admission::kAdmitted, hits * page_tokens_};
}

bool BlockManager::grow(BlockTable& table, int tokens) {
  if (pages_for(tokens) - std::ssize(table.pages_) > pool_.free_pages()) return false;
  while (std::ssize(table.pages_) < pages_for(tokens)) table.push(pool_.allocate());
  return true;
}

void BlockManager::shrink(BlockTable& table, int tokens) const {
  while (std::ssize(table.pages_) > pages_for(tokens)) table.pop();
}

void BlockManager::publish(BlockTable& table, std::span<const Token> computed) {
  const int full_pages = digest_full_pages(table, computed);
  for (int& i = table.filled_pages_; i < full_pages; ++i) {
    pool_.name(table.pages_[i], table.chain_[i + 1]);
    pool_.mark_filled(table.pages_[i]);
  }
}

void BlockManager::slide(BlockTable& table, int computed) const {
  for (int& i = table.dropped_pages_; i < unseen_pages(computed / page_tokens_); ++i) {
    table.pages_[i] = {};
    table.ids_[i] = zero_page();
  }
}

double BlockManager::share_of_pages(const BlockTable& table) const {
  double pages = 0;
  for (const PageId page : table.pages().subspan(table.dropped_pages_)) pages += 1.0 / pool_.holders(page);
  return pages;
}

int BlockManager::pages_held_only_by(std::span<const BlockTable* const> tables) const {
  std::unordered_map<PageId, int> holders;  // Of the shared ones.
  int pages = 0;
  for (const BlockTable* table : tables) {
    for (const PageId page : table->pages().subspan(table->dropped_pages_))
      pages += pool_.holders(page) == 1 || ++holders[page] == pool_.holders(page);
  }
  return pages;
}

int BlockManager::unseen_pages(int pages) const {
  return first_visible_key(pages * page_tokens_, window_) / page_tokens_;
}

std::optional<int> BlockManager::find_hits(const BlockTable& table, int most) const {
  int hits = 0;
  for (int i = 0, after_last_miss = 0; i < most && after_last_miss <= unseen_pages(most); ++i) {
    const std::optional<PageId> page = pool_.find(table.chain_[i + 1]);
    if (page && !pool_.is_filled(*page)) return std::nullopt;
    if (!page) after_last_miss = i + 1;
    if (page && after_last_miss <= unseen_pages(i + 1)) hits = i + 1;
  }
  return hits;
}

int BlockManager::digest_full_pages(BlockTable& table, std::span<const Token> tokens) {
  const int full_pages = prefix_caching_ ? static_cast<int>(tokens.size()) / page_tokens_ : 0;
  for (int i = static_cast<int>(table.chain_.size()) - 1; i < full_pages; ++i) {
    hasher_.add(std::as_bytes(std::span(table.chain_.back())));
    table.chain_.push_back(
        hasher_.add(std::as_bytes(tokens.subspan(i * page_tokens_, page_tokens_))).finish());
  }
  return full_pages;
}

}  // namespace quire
