#include "cache/page_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <thread>

namespace quire {
namespace {

PageUse use_of_only_page(const PagePool& pool) {
  const PageMap::Bin bin = pool.map(1).bins.at(0);
  return static_cast<PageUse>(std::ranges::find(bin, 1) - bin.begin());
}

int pages_in(const PageMap::Bin& bin) { return std::reduce(bin.begin(), bin.end()); }

TEST(PageMap, FollowsAPageThroughItsLife) {
  PagePool pool(1);
  EXPECT_EQ(use_of_only_page(pool), PageUse::kFree);
  PageRef first = pool.allocate();
  pool.mark_filled(first, Digest{1});
  EXPECT_EQ(use_of_only_page(pool), PageUse::kInUse);
  PageRef second = pool.share(first.id());
  EXPECT_EQ(use_of_only_page(pool), PageUse::kShared);
  first = {};
  EXPECT_EQ(use_of_only_page(pool), PageUse::kInUse);
  second = {};
  EXPECT_EQ(use_of_only_page(pool), PageUse::kCached);

  first = pool.allocate();
  pool.promise(first, Digest{2});
  EXPECT_EQ(use_of_only_page(pool), PageUse::kInUse);
  first = {};  // Promised, but never filled.
  EXPECT_EQ(use_of_only_page(pool), PageUse::kFree);
}

TEST(PageMap, BinsAMillionPagesAndLosesNone) {
  PagePool pool(1'000'003);
  const PageRef held = pool.allocate();
  const PageMap map = pool.map(1000);
  EXPECT_EQ(map.pages_per_bin, 1001);
  ASSERT_EQ(map.bins.size(), 1000);
  EXPECT_EQ(map.bins.front(), (PageMap::Bin{1000, 0, 1, 0}));
  EXPECT_EQ(map.bins.back(), (PageMap::Bin{4, 0, 0, 0}));
}

TEST(PageMap, CanBeReadWhileAnotherThreadChangesThePool) {
  PagePool pool(8);
  const std::jthread owner([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const PageRef page = pool.allocate();
      std::this_thread::yield();
    }
  });
  for (int seen_in_use = 0; seen_in_use < 100;) {
    const PageMap::Bin bin = pool.map(1).bins.at(0);
    ASSERT_EQ(pages_in(bin), 8);
    seen_in_use += bin[static_cast<int>(PageUse::kInUse)];
  }
}

}  // namespace
}  // namespace quire
