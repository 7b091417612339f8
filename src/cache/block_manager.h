#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/sha256.h"
#include "base/token.h"
#include "cache/cache_layout.h"
#include "cache/page_pool.h"
#include "cache/state_manager.h"

namespace quire {

// The pages of one sequence: for each cache group, in order. The zero page stands for those that have left
// the group's window.
//
//   full attention   [ computed                          | rest of the prompt                ]
//   window           [ zero page ...         | window    | next chunk ]
class BlockTable {
 public:
  // Tables with different salts share no page.
  explicit BlockTable(const Digest& salt = {}) : chain_{salt} {}

  // Once it has been admitted.
  std::span<const PageId> pages(int group) const { return groups_[group].ids; }

  // Appends each group's pages to `ids[group]`, as far as all groups have them, which covers the next step.
  void append_to(std::vector<std::vector<PageId>>& ids) const;

  int held_pages() const;

  // Once it has been admitted, if a model has recurrent state. The table then stays where it is.
  SequenceState* state() { return state_.get(); }

  // Gives the pages back, the last first, so that a prefix is evicted after what follows it.
  void release();

 private:
  friend class BlockManager;

  struct Group {
    std::vector<PageRef> pages;
    std::vector<PageId> ids;  // Theirs, packed: every step copies them all.
    int dropped_pages = 0;    // At the start.

    int size() const { return static_cast<int>(ids.size()); }
    std::span<const PageId> held() const { return std::span(ids).subspan(dropped_pages); }
    void push(PageRef page);
  };

  void truncate(int pages);

  std::vector<Group> groups_;
  std::vector<Digest> chain_;  // The salt, then for each full page SHA-256(the one before, its tokens).
  int filled_pages_ = 0;
  std::unique_ptr<SequenceState> state_;
};

// Hands pages out to block tables, and shares the full pages of equal prefixes. Only full pages are
// shared, and those are never written again, so there is no copy-on-write.
//
// A windowed group holds only the pages that later tokens can see, and a cache hit needs no others. It takes
// a long prompt's pages chunk by chunk, a new one for each that leaves the window. So a table has from its
// admission the most pages that its prompt needs at once, and prompts do not run each other out of pages.
//
// With recurrent state, a hit also needs a snapshot at its end: see StateManager.
class BlockManager {
 public:
  struct Admission {
    enum { kAdmitted, kShortOfPages, kPrefixOnItsWay } outcome;
    int cached_tokens = 0;
    int missing_pages = 0;
  };

  BlockManager(int pages, CacheLayout layout, bool prefix_caching, StateManager::Options states = {});

  // Fills an empty table as grow() does for `tokens`, or leaves it empty. Cached pages serve for at most the
  // first `reusable_tokens`, and only as far as every group has them. If another table is about to compute a
  // page that this one could reuse, the caller is told to try again later, so that a prefix is computed once.
  Admission admit(BlockTable& table, std::span<const Token> tokens, int reusable_tokens);

  // Gives an admitted table the pages for `tokens` tokens, if there are enough. A windowed group gets them
  // only as far as a chunk beyond the last slide().
  bool grow(BlockTable& table, int tokens);

  // Gives back the pages that `tokens` tokens do not need.
  void shrink(BlockTable& table, int tokens) const { table.truncate(layout_.pages_for(tokens)); }

  // Offers to others the full pages among `computed`, the tokens whose keys and values are written.
  void publish(BlockTable& table, std::span<const Token> computed);

  // Gives back the pages that no token from the page of position `computed` on can see. They stay cached.
  void slide(BlockTable& table, int computed) const;

  // Empties the prefix cache. Tables keep their pages.
  void forget_prefixes();

  // See StateManager::plan().
  void plan_state(BlockTable& table, std::span<const Token> tokens, int settled);

  // The table's pages, each divided by the number of its holders.
  double share_of_pages(const BlockTable& table) const;

  // The pages that would be free if all these tables were released.
  int pages_held_only_by(std::span<const BlockTable* const> tables) const;

  const CacheLayout& layout() const { return layout_; }
  const PagePool& pool() const { return pool_; }
  StateManager* states() { return states_ ? &*states_ : nullptr; }  // Null without recurrent state.
  PageId zero_page() const { return pool_.total_pages(); }

 private:
  // Counted in pages.
  struct Hits {
    int usable = 0;    // The sequence need not compute these.
    int cached = 0;    // As many, but for a missing snapshot.
    int promised = 0;  // Up to the last that another table is about to compute.
  };

  // What the prefix cache calls one of the table's full pages.
  static Digest name_of(const BlockTable& table, int group, int page);

  // Among the table's first `most` pages.
  Hits find_hits(const BlockTable& table, int most);

  // Adds blank pages until the group has `end`, and promises those whose tokens are known.
  void extend(BlockTable& table, int group, int end);

  // How many pages of `tokens` can be in the prefix cache. The table's chain is extended to cover them.
  int digest_full_pages(BlockTable& table, std::span<const Token> tokens);

  CacheLayout layout_;
  PagePool pool_;
  std::optional<StateManager> states_;
  Sha256 hasher_;
  bool prefix_caching_;
  std::vector<int> ends_, after_last_miss_;  // Scratch for admit(), by group.
};

}  // namespace quire
