#include "cache/page_pool.h"

#include <algorithm>
#include <cstring>

namespace quire {

PageRef::~PageRef() {
  if (pool_) pool_->release(id_);
}

PagePool::PagePool(int pages) : pages_(pages + 1), buckets_(pages, kNone), uses_(pages) {
  pages_.back().previous_free = pages_.back().next_free = free_list_head();
  for (PageId id = pages - 1; id >= 0; --id) link_free_after(free_list_head(), id);
}

PageRef PagePool::allocate() {
  const PageId id = pages_.back().next_free;
  make_blank(id);
  return share(id);
}

PageRef PagePool::share(PageId id) {
  Page& page = pages_[id];
  if (page.references++ == 0) {
    pages_[page.previous_free].next_free = page.next_free;
    pages_[page.next_free].previous_free = page.previous_free;
    --free_pages_;
  }
  publish_use(id);
  return {this, id};
}

// Its release moves it to the front of the free pages.
void PagePool::evict(PageId id) {
  const PageRef evicted = share(id);
  make_blank(id);
}

void PagePool::forget_all() {
  for (PageId id = 0; id < total_pages(); ++id) {
    if (pages_[id].state != State::kBlank) evict(id);
  }
}

void PagePool::promise(const PageRef& page, const Digest& digest) {
  if (find(digest)) return;
  Page& named = pages_[page.id()];
  named.state = State::kPromised;
  named.digest = digest;
  named.next_in_bucket = std::exchange(buckets_[bucket_of(digest)], page.id());
}

void PagePool::mark_filled(const PageRef& page, const Digest& digest) {
  if (const std::optional<PageId> equal = find(digest); equal && is_free(*equal)) evict(*equal);
  promise(page, digest);
  State& state = pages_[page.id()].state;
  if (state == State::kPromised) state = State::kFilled;
}

std::optional<PageId> PagePool::find(const Digest& digest) const {
  for (PageId id = buckets_[bucket_of(digest)]; id != kNone; id = pages_[id].next_in_bucket) {
    if (pages_[id].digest == digest) return id;
  }
  return std::nullopt;
}

PageMap PagePool::map(int max_bins) const {
  const auto pages = static_cast<int>(uses_.size());
  PageMap map;
  map.pages_per_bin = 1 + (pages - 1) / max_bins;
  for (PageId id = 0; id < pages;) {
    PageMap::Bin& bin = map.bins.emplace_back();
    for (const PageId end = id + std::min(map.pages_per_bin, pages - id); id < end; ++id) {
      ++bin[static_cast<int>(uses_[id].load(std::memory_order_relaxed))];
    }
  }
  return map;
}

void PagePool::release(PageId id) {
  --pages_[id].references;
  publish_use(id);
  if (!is_free(id)) return;
  if (is_filled(id)) {
    link_free_after(pages_.back().previous_free, id);
  } else {
    make_blank(id);
    link_free_after(free_list_head(), id);
  }
}

void PagePool::publish_use(PageId id) {
  const PageUse held = pages_[id].references > 1 ? PageUse::kShared : PageUse::kInUse;
  const PageUse unheld = is_filled(id) ? PageUse::kCached : PageUse::kFree;
  uses_[id].store(is_free(id) ? unheld : held, std::memory_order_relaxed);
}

void PagePool::make_blank(PageId id) {
  Page& page = pages_[id];
  if (std::exchange(page.state, State::kBlank) == State::kBlank) return;
  PageId* link = &buckets_[bucket_of(page.digest)];
  while (*link != id) link = &pages_[*link].next_in_bucket;
  *link = page.next_in_bucket;
}

void PagePool::link_free_after(PageId previous, PageId id) {
  const PageId next = std::exchange(pages_[previous].next_free, id);
  pages_[next].previous_free = id;
  pages_[id].previous_free = previous;
  pages_[id].next_free = next;
  ++free_pages_;
}

std::size_t PagePool::bucket_of(const Digest& digest) const {
  std::size_t bits = 0;
  std::memcpy(&bits, digest.data(), sizeof bits);
  return bits % buckets_.size();
}

}  // namespace quire
