#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/sha256.h"
#include "cache/page_pool.h"
#include "quire/engine.h"

namespace quire {

// The pages of one sequence, in order. The zero page stands for those that have left the window.
class BlockTable {
 public:
  // Tables with different salts share no page.
  explicit BlockTable(const Digest& salt = {}) : chain_{salt} {}

  std::span<const PageId> pages() const { return ids_; }
  int held_pages() const { return static_cast<int>(ids_.size()) - dropped_pages_; }

  // Gives the pages back, the last first, so that a prefix is evicted after what follows it.
  void release();

 private:
  friend class BlockManager;

  void push(PageRef page);
  void pop();

  std::vector<PageRef> pages_;
  std::vector<PageId> ids_;    // Theirs, packed: every step copies them all.
  std::vector<Digest> chain_;  // The salt, then for each full page SHA-256(the one before, its tokens).
  int filled_pages_ = 0;
  int dropped_pages_ = 0;  // At the start.
};

// Hands pages out to block tables, and shares the full pages of equal prefixes. Only full pages are
// shared, and those are never written again, so there is no copy-on-write.
//
// With a window, a table holds only the pages that its later tokens can see, and a cache hit needs no others.
class BlockManager {
 public:
  struct Admission {
    enum { kAdmitted, kShortOfPages, kPrefixOnItsWay } outcome;
    int cached_tokens = 0;
    int missing_pages = 0;
  };

  // A token sees the last `window` tokens, itself among them, or all if that is 0.
  BlockManager(int pages, int page_tokens, bool prefix_caching, int window = 0);

  // Fills an empty table with pages for all of `tokens`, or leaves it empty. Cached pages serve for at
  // most the first `reusable_tokens`. If another table is about to compute a page that this one could
  // reuse, the caller is told to try again later, so that a prefix is computed once.
  Admission admit(BlockTable& table, std::span<const Token> tokens, int reusable_tokens);

  // Makes the table hold `tokens` tokens, if there are pages for that.
  bool grow(BlockTable& table, int tokens);

  // Gives back the pages that `tokens` tokens do not need.
  void shrink(BlockTable& table, int tokens) const;

  // Offers to others the full pages among `computed`, the tokens whose keys and values are written.
  void publish(BlockTable& table, std::span<const Token> computed);

  // Gives back the pages that no token from the page of position `computed` on can see. They stay cached.
  void slide(BlockTable& table, int computed) const;

  // The table's pages, each divided by the number of its holders.
  double share_of_pages(const BlockTable& table) const;

  // The pages that would be free if all these tables were released.
  int pages_held_only_by(std::span<const BlockTable* const> tables) const;

  int pages_for(int tokens) const { return (tokens + page_tokens_ - 1) / page_tokens_; }
  const PagePool& pool() const { return pool_; }
  PageId zero_page() const { return pool_.total_pages(); }

 private:
  // Of the first `pages`, how many no later token sees.
  int unseen_pages(int pages) const;

  // The most pages, up to `most`, that the cache spares the table from computing. None if it should wait.
  std::optional<int> find_hits(const BlockTable& table, int most) const;

  // How many pages of `tokens` can be in the prefix cache. The table's chain is extended to cover them.
  int digest_full_pages(BlockTable& table, std::span<const Token> tokens);

  PagePool pool_;
  Sha256 hasher_;
  int page_tokens_;
  bool prefix_caching_;
  int window_;
};

}  // namespace quire
