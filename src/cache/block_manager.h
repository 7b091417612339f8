#pragma once

#include <span>
#include <vector>

#include "base/sha256.h"
#include "cache/page_pool.h"
#include "quire/engine.h"

namespace quire {

// The pages of one sequence, in order.
class BlockTable {
 public:
  // Tables with different salts share no page.
  explicit BlockTable(const Digest& salt = {}) : chain_{salt} {}

  std::span<const PageId> pages() const { return ids_; }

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
};

// Hands pages out to block tables, and shares the full pages of equal prefixes. Only full pages are
// shared, and those are never written again, so there is no copy-on-write.
class BlockManager {
 public:
  struct Admission {
    enum { kAdmitted, kShortOfPages, kPrefixOnItsWay } outcome;
    int cached_tokens = 0;
  };

  BlockManager(int pages, int page_tokens, bool prefix_caching);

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

  const PagePool& pool() const { return pool_; }

 private:
  int pages_for(int tokens) const { return (tokens + page_tokens_ - 1) / page_tokens_; }

  // How many pages of `tokens` can be in the prefix cache. The table's chain is extended to cover them.
  int digest_full_pages(BlockTable& table, std::span<const Token> tokens);

  PagePool pool_;
  Sha256 hasher_;
  int page_tokens_;
  bool prefix_caching_;
};

}  // namespace quire
