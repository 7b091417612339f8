#include "cache/block_manager.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <utility>

namespace quire {

void BlockTable::Group::push(PageRef page) {
  ids.push_back(page.id());
  pages.push_back(std::move(page));
}

void BlockTable::append_to(std::vector<std::vector<PageId>>& ids) const {
  if (groups_.empty()) return;
  const int pages = std::ranges::min_element(groups_, {}, &Group::size)->size();
  ids.resize(groups_.size());
  for (std::size_t group = 0; group < groups_.size(); ++group)
    ids[group].insert(ids[group].end(), groups_[group].ids.begin(), groups_[group].ids.begin() + pages);
}

int BlockTable::held_pages() const {
  int pages = 0;
  for (const Group& group : groups_) pages += group.size() - group.dropped_pages;
  return pages;
}

void BlockTable::release() {
  truncate(0);
  for (Group& group : groups_) group.dropped_pages = 0;
  filled_pages_ = 0;
  state_.reset();
}

// Position by position, since a hit needs a page of every group.
void BlockTable::truncate(int pages) {
  int size = 0;
  for (const Group& group : groups_) size = std::max(size, group.size());
  for (; size > pages; --size) {
    for (Group& group : groups_) {
      if (group.size() < size) continue;
      group.pages.pop_back();
      group.ids.pop_back();
    }
  }
}

BlockManager::BlockManager(int pages, CacheLayout layout, bool prefix_caching, StateManager::Options states)
    : layout_(std::move(layout)), pool_(pages), prefix_caching_(prefix_caching), ends_(layout_.groups()) {
  if (states.slots > 0) states_.emplace(std::move(states), layout_.page_tokens(), prefix_caching);
}

BlockManager::Admission BlockManager::admit(BlockTable& table, std::span<const Token> tokens,
                                            int reusable_tokens) {
  const int full_pages = digest_full_pages(table, tokens);
  const int all_pages = layout_.pages_for(static_cast<int>(tokens.size()));

  // Look before taking anything, so that a refusal does not disturb the order of eviction.
  const int most_hits = std::min(full_pages, reusable_tokens / layout_.page_tokens());
  const Hits found = find_hits(table, most_hits);
  const int hits = found.usable;
  const bool waits = states_ ? states_->await_snapshot(std::span(table.chain_).first(most_hits + 1), hits)
                             : found.promised > hits;
  if (waits) return {Admission::kPrefixOnItsWay};
  const auto cached = [&](int group, int page) { return *pool_.find(name_of(table, group, page)); };
  int pages_to_take = 0;
  for (int group = 0; group < layout_.groups(); ++group) {
    int unheld = 0;
    for (int page = layout_.first_needed_page(group, hits); page < hits; ++page)
      unheld += pool_.is_free(cached(group, page));
    // A page that others hold too is not freed when it leaves the window, so it is no part of the span.
    ends_[group] = std::min(all_pages, hits + layout_.span_pages(group) - unheld);
    pages_to_take += unheld + ends_[group] - hits;
  }
  if (const int missing = pages_to_take - pool_.free_pages(); missing > 0) {
    return {.outcome = Admission::kShortOfPages, .missing_pages = missing};
  }

  table.groups_.resize(layout_.groups());
  for (int group = 0; group < layout_.groups(); ++group) {
    BlockTable::Group& own = table.groups_[group];
    own.dropped_pages = layout_.first_needed_page(group, hits);
    own.pages.resize(own.dropped_pages);
    own.ids.resize(own.dropped_pages, zero_page());
    while (own.size() < hits) own.push(pool_.share(cached(group, own.size())));
  }
  table.filled_pages_ = hits;
  // Only now, as a blank page for one group could evict the hit of another.
  for (int group = 0; group < layout_.groups(); ++group) extend(table, group, ends_[group]);
  if (states_) table.state_ = states_->admit(table.chain_, tokens, hits, found.cached);
  return {Admission::kAdmitted, hits * layout_.page_tokens()};
}

bool BlockManager::grow(BlockTable& table, int tokens) {
  const int all_pages = layout_.pages_for(tokens);
  const auto end = [&](int group) {
    return std::min(all_pages, table.groups_[group].dropped_pages + layout_.span_pages(group));
  };
  int pages_to_take = 0;
  for (int group = 0; group < layout_.groups(); ++group)
    pages_to_take += std::max(0, end(group) - table.groups_[group].size());
  if (pages_to_take == 0) return true;
  if (pages_to_take > pool_.free_pages()) return false;
  for (int group = 0; group < layout_.groups(); ++group) extend(table, group, end(group));
  return true;
}

void BlockManager::extend(BlockTable& table, int group, int end) {
  BlockTable::Group& own = table.groups_[group];
  for (int page = own.size(); page < end; ++page) {
    own.push(pool_.allocate());
    if (page + 1 < std::ssize(table.chain_)) pool_.promise(own.pages[page], name_of(table, group, page));
  }
}

void BlockManager::publish(BlockTable& table, std::span<const Token> computed) {
  const int full_pages = digest_full_pages(table, computed);
  for (int& page = table.filled_pages_; page < full_pages; ++page) {
    for (int group = 0; group < layout_.groups(); ++group)
      pool_.mark_filled(table.groups_[group].pages[page], name_of(table, group, page));
  }
}

void BlockManager::slide(BlockTable& table, int computed) const {
  const int next_page = computed / layout_.page_tokens();
  // One page of each group in turn, so that eviction spoils the hits at few positions.
  for (bool has_dropped = true; std::exchange(has_dropped, false);) {
    for (int group = 0; group < layout_.groups(); ++group) {
      BlockTable::Group& own = table.groups_[group];
      if (own.dropped_pages >= layout_.first_needed_page(group, next_page)) continue;
      own.pages[own.dropped_pages] = {};
      own.ids[own.dropped_pages++] = zero_page();
      has_dropped = true;
    }
  }
}

void BlockManager::forget_prefixes() {
  pool_.forget_all();
  if (states_) states_->forget_snapshots();
}

void BlockManager::plan_state(BlockTable& table, std::span<const Token> tokens, int settled) {
  digest_full_pages(table, tokens);
  states_->plan(*table.state_, settled);
}

double BlockManager::share_of_pages(const BlockTable& table) const {
  double pages = 0;
  for (const BlockTable::Group& group : table.groups_) {
    for (const PageId page : group.held()) pages += 1.0 / pool_.holders(page);
  }
  return pages;
}

int BlockManager::pages_held_only_by(std::span<const BlockTable* const> tables) const {
  std::unordered_map<PageId, int> holders;  // Of the shared ones.
  int pages = 0;
  for (const BlockTable* table : tables) {
    for (const BlockTable::Group& group : table->groups_) {
      for (const PageId page : group.held())
        pages += pool_.holders(page) == 1 || ++holders[page] == pool_.holders(page);
    }
  }
  return pages;
}

// Digests are as good as random, so ones that differ only in these few bits do not occur otherwise.
Digest BlockManager::name_of(const BlockTable& table, int group, int page) {
  Digest name = table.chain_[page + 1];
  int bits = 0;
  std::memcpy(&bits, name.data(), sizeof bits);
  bits ^= group;
  std::memcpy(name.data(), &bits, sizeof bits);
  return name;
}

BlockManager::Hits BlockManager::find_hits(const BlockTable& table, int most) {
  after_last_miss_.assign(layout_.groups(), 0);
  Hits hits;
  bool is_hopeless = false;
  for (int page = 0; page < most && !is_hopeless; ++page) {
    bool is_hit = true;
    for (int group = 0; group < layout_.groups(); ++group) {
      int& after_miss = after_last_miss_[group];
      if (const auto id = pool_.find(name_of(table, group, page)); !id || !pool_.is_filled(*id)) {
        after_miss = page + 1;
        if (id) hits.promised = page + 1;
        is_hopeless |= after_miss > layout_.first_needed_page(group, most);
      }
      is_hit &= after_miss == 0 || after_miss <= std::min(page, layout_.first_needed_page(group, page + 1));
    }
    if (!is_hit) continue;
    hits.cached = page + 1;
    if (!states_ || states_->pool().has(table.chain_[page + 1])) hits.usable = page + 1;
  }
  return hits;
}

int BlockManager::digest_full_pages(BlockTable& table, std::span<const Token> tokens) {
  const int page_tokens = layout_.page_tokens();
  const int full_pages = prefix_caching_ ? static_cast<int>(tokens.size()) / page_tokens : 0;
  for (int i = static_cast<int>(table.chain_.size()) - 1; i < full_pages; ++i) {
    hasher_.add(std::as_bytes(std::span(table.chain_.back())));
    table.chain_.push_back(hasher_.add(std::as_bytes(tokens.subspan(i * page_tokens, page_tokens))).finish());
  }
  return full_pages;
}

}  // namespace quire
