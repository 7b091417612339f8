#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/sha256.h"
#include "cache/page_map.h"

namespace quire {

using PageId = std::int32_t;

class PagePool;

// One reference to a KV page. Finishing, cancelling and preemption all free a page by dropping these.
class PageRef {
 public:
  PageRef() = default;  // Holds none.
  PageRef(PageRef&& other) noexcept : pool_(std::exchange(other.pool_, nullptr)), id_(other.id_) {}
  PageRef& operator=(PageRef other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(id_, other.id_);
    return *this;
  }
  ~PageRef();

  PageId id() const { return id_; }

 private:
  friend class PagePool;
  PageRef(PagePool* pool, PageId id) : pool_(pool), id_(id) {}

  PagePool* pool_ = nullptr;
  PageId id_ = 0;
};

// Reference-counted pages, and an index of them by the digest of the tokens up to their end.
//
//   blank --promise--> promised --mark_filled--> filled
//
// A promised page is one that its holder is yet to compute; others can wait for it, but not share it.
// A filled page is read-only, and stays in the index when no one holds it, until it is the least
// recently used and a page is needed. Nothing here allocates after construction. The pool outlives its
// references, and belongs to one thread.
class PagePool {
 public:
  explicit PagePool(int pages);
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  int total_pages() const { return static_cast<int>(pages_.size()) - 1; }

  // Those that no one holds, filled or not.
  int free_pages() const { return free_pages_; }

  // A blank page. There must be a free one.
  PageRef allocate();

  // Makes a free page blank.
  void evict(PageId id);

  // Makes all pages blank. Their holders keep them, but no one else finds them.
  void forget_all();

  // Promises a blank page under `digest`, unless another page has it.
  void promise(const PageRef& page, const Digest& digest);

  // Enters a page that has been computed under `digest`, unless someone holds another that has it. An equal
  // page that no one holds becomes blank, as it would be evicted sooner.
  void mark_filled(const PageRef& page, const Digest& digest);

  std::optional<PageId> find(const Digest& digest) const;
  bool is_filled(PageId id) const { return pages_[id].state == State::kFilled; }
  bool is_free(PageId id) const { return pages_[id].references == 0; }
  int holders(PageId id) const { return pages_[id].references; }

  // Another reference to a filled page.
  PageRef share(PageId id);

  // Any thread may call this one. It holds up no other, so it may see a step's changes in part.
  PageMap map(int max_bins) const;

 private:
  friend class PageRef;
  static constexpr PageId kNone = -1;

  enum class State { kBlank, kPromised, kFilled };

  struct Page {
    int references = 0;
    State state = State::kBlank;
    PageId previous_free = kNone;
    PageId next_free = kNone;
    PageId next_in_bucket = kNone;
    Digest digest = {};
  };

  void release(PageId id);
  void publish_use(PageId id);
  void make_blank(PageId id);
  void link_free_after(PageId previous, PageId id);
  std::size_t bucket_of(const Digest& digest) const;
  PageId free_list_head() const { return total_pages(); }

  // The extra last page heads the ring of free pages: blank ones first, then least recently used first.
  std::vector<Page> pages_;
  std::vector<PageId> buckets_;
  std::vector<std::atomic<PageUse>> uses_;  // All that map() reads.
  int free_pages_ = 0;
};

}  // namespace quire
