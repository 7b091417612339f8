#include "kernels/cuda/attention_plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "tests/support/random_floats.h"

namespace quire::cuda {
namespace {

constexpr AttentionResources kH100{.partials = 4000, .multiprocessors = 132};
constexpr AttentionShape kLlamaShapes[] = {{32, 32, 128, 32}, {32, 8, 128, 32}};

AttentionPlan plan_decodes(const AttentionShape& shape, const std::vector<int>& contexts, int window = 0) {
  std::vector<SequenceSlice> slices(contexts.size());
  for (int row = 0; row < std::ssize(contexts); ++row) slices[row] = {row, 1, contexts[row] - 1, 0};
  AttentionPlan plan;
  plan_attention(shape, kH100, window, slices, std::vector<std::int32_t>(std::ranges::max(contexts)), plan);
  return plan;
}

// Walks the lanes as the kernel does.
std::vector<int> keys_by_lane(const AttentionShape& shape, const AttentionPlan& plan) {
  std::vector<int> keys(narrow_lanes(shape, kH100));
  for (int lane = 0; lane < std::ssize(keys); ++lane) {
    for (const AttentionItem* item = &plan.narrow.at(lane);; item = &plan.narrow.at(item->next)) {
      keys[lane] += item->end_key - item->begin_key;
      if (item->next == 0) break;
    }
  }
  return keys;
}

TEST(Splits, FollowEachOtherWithNoGapAndNeverShrink) {
  for (const int window : {0, 1, 1024, 1025, 4096, 100'000}) {
    const Splits splits(window);
    int size = kSplitKeys;
    for (int index = 0, key = 0; key < 1 << 24; ++index, key += size) {
      ASSERT_EQ(splits.first_key(index), key);
      ASSERT_GE(splits.keys_at(key), size);
      size = splits.keys_at(key);
      for (const int inside : {0, 1, size / 2, size - 1}) {
        ASSERT_EQ(splits.index_of(key + inside), index);
        ASSERT_EQ(splits.end_of(key + inside), key + size);
        ASSERT_EQ(splits.is_edge(key + inside), inside == 0);
      }
      if (key < window) {
        ASSERT_EQ(size, Splits().keys_at(key)) << "a window that hides nothing changes no bit";
      }
    }
  }
}

TEST(Splits, GrowInSizeAndInNumberAsTheContextsSquareRoot) {
  EXPECT_EQ(Splits().count(257), 2);
  EXPECT_EQ(Splits().count(1 << 17), 62);
  for (int context = 1024; context < 1 << 24; context += context / 7) {
    EXPECT_LE(Splits().count(context), std::sqrt(context) / 5) << context;
    EXPECT_LE(Splits().keys_at(context), std::sqrt(context) * 16) << context;
  }
}

TEST(AttentionPlan, SpreadsOneLongContextOverEveryLane) {
  for (const AttentionShape& shape : kLlamaShapes) {
    const AttentionPlan plan = plan_decodes(shape, {1 << 17});
    const std::vector<int> keys = keys_by_lane(shape, plan);
    EXPECT_EQ(plan.merges.at(0).pieces, 62);
    EXPECT_LE(std::ranges::max(keys), 1.1 * (1 << 17) / keys.size());
  }
}

TEST(AttentionPlan, SpreadsAWindowAsWellLateInAContextAsEarly) {
  EXPECT_EQ(plan_decodes(kLlamaShapes[1], {1 << 17}, 4096).merges.at(0).pieces, 8);
}

TEST(AttentionPlan, SpreadsAChunkWhosePartialsDoNotAllFit) {
  const SequenceSlice slice{.tokens = 128, .first_position = (1 << 17) - 128};
  AttentionPlan plan;
  plan_attention(kLlamaShapes[1], kH100, 0, std::span(&slice, 1), std::vector<std::int32_t>(1 << 12), plan);
  EXPECT_EQ(plan.merges.at(0).pieces, kH100.partials / 128);
}

// Follows each row through its items and its merge, for one query head.
TEST(AttentionPlan, GivesEveryRowItsKeysOnceAndInOrderAndJoinsOnlyItsFirstSplits) {
  std::mt19937 random(3);
  const auto up_to = [&](int bits) { return random_int(random, 1, 1 << random_int(random, 0, bits)); };
  const AttentionShape shape{1, 1, 256, 128};
  const std::vector<std::int32_t> page_ids(1 << 12);
  int merged_rows = 0;
  for (int round = 0; round < 300; ++round) {
    SCOPED_TRACE(round);
    const int window = round % 2 ? up_to(15) : 0;
    const Splits splits(window);
    const AttentionResources resources{up_to(12), up_to(8)};
    std::vector<SequenceSlice> slices(up_to(3));
    int rows = 0;
    for (SequenceSlice& slice : slices) {
      slice = {rows, up_to(9), up_to(18) - 1, 0};
      rows += slice.tokens;
    }
    AttentionPlan plan;
    plan_attention(shape, resources, window, slices, page_ids, plan);
    ASSERT_LE(plan.narrow.size() + plan.wide.size(), max_attention_items(shape, resources, rows));

    std::vector<std::vector<const AttentionItem*>> items_of_row(rows);
    std::map<int, std::pair<int, const AttentionItem*>> partials;  // The row and the item that fill each.
    for (const auto* items : {&plan.narrow, &plan.wide}) {
      for (const AttentionItem& item : *items) {
        for (int token = item.begin_packed_row; token < item.end_packed_row; ++token) {
          const int row = item.slice.first_row + token;
          if (item.first_partial == AttentionItem::kNoPartial) {
            items_of_row[row].push_back(&item);
          } else {
            ASSERT_LT(item.first_partial + token, resources.partials);
            ASSERT_TRUE(partials.try_emplace(item.first_partial + token, row, &item).second);
          }
        }
      }
    }
    for (const AttentionMerge& merge : plan.merges) {
      ++merged_rows;
      for (int piece = 0; piece < merge.pieces; ++piece) {
        const auto [row, item] = partials.at(merge.first_partial + piece * merge.stride);
        ASSERT_EQ(row, merge.row);
        items_of_row[row].push_back(item);
      }
    }
    for (int row = 0; row < rows; ++row) {
      const auto& items = items_of_row[row];
      const int position = plan.places[row].position;
      ASSERT_LE(items.at(0)->begin_key, first_visible_key(position, window));
      ASSERT_EQ(items.front()->begin_key % kMaxTileKeys, 0);
      ASSERT_GT(items.back()->end_key, position);
      for (std::size_t piece = 1; piece < items.size(); ++piece) {
        const int key = items[piece]->begin_key;
        ASSERT_EQ(key, items[piece - 1]->end_key);
        ASSERT_TRUE(splits.is_edge(key));
        ASSERT_LE(items[piece]->end_key, splits.end_of(key));
      }
    }
  }
  EXPECT_GT(merged_rows, 1000);
}

TEST(AttentionPlan, FillsTheGpuWithNoPartialsWhenTheBatchIsLarge) {
  for (const AttentionShape& shape : kLlamaShapes) {
    const AttentionPlan plan = plan_decodes(shape, std::vector(64, 2048));
    const std::vector<int> keys = keys_by_lane(shape, plan);
    EXPECT_TRUE(plan.merges.empty());
    EXPECT_GE(std::ranges::count(keys, std::ranges::max(keys)) * shape.kv_heads, kH100.multiprocessors);
  }
}

TEST(AttentionPlan, SpreadsAPromptOnlyIfMuchOfTheGpuWouldBeIdle) {
  const auto is_spread = [](int tokens) {
    const SequenceSlice slice{.tokens = tokens, .first_position = 512 - tokens};
    AttentionPlan plan;
    plan_attention(kLlamaShapes[0], kH100, 0, std::span(&slice, 1), std::vector<std::int32_t>(16), plan);
    return !plan.merges.empty();
  };
  EXPECT_FALSE(is_spread(512));
  EXPECT_TRUE(is_spread(128));
}

TEST(AttentionPlan, DealsEachKeyOnceAndLevelsTheLanesForAnyMixOfLengths) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const AttentionShape& shape = kLlamaShapes[round % 2];
    std::vector<int> contexts(random_int(random, 1, 100));
    const int shortest = 1 << random_int(random, 8, 11);
    for (int& context : contexts) context = shortest + random_int(random, 0, 1 << random_int(random, 0, 15));
    const std::vector<int> keys = keys_by_lane(shape, plan_decodes(shape, contexts));

    const int total = std::reduce(contexts.begin(), contexts.end());
    ASSERT_EQ(std::reduce(keys.begin(), keys.end()), total) << round;
    EXPECT_LE(std::ranges::max(keys),
              1.4 * total / keys.size() + Splits().keys_at(std::ranges::max(contexts)))
        << round;
  }
}

TEST(AttentionPlan, DealsAndLevelsOnlyTheKeysOfAWindow) {
  std::mt19937 random(2);
  for (int round = 0; round < 200; ++round) {
    const AttentionShape& shape = kLlamaShapes[round % 2];
    const int window = random_int(random, 1, 1 << random_int(random, 0, 13));
    std::vector<int> contexts(random_int(random, 1, 100));
    int seen = 0;
    for (int& context : contexts) {
      context = random_int(random, 1, 1 << 15);
      seen += std::min(context, window);
    }
    const std::vector<int> keys = keys_by_lane(shape, plan_decodes(shape, contexts, window));

    const int total = std::reduce(keys.begin(), keys.end());
    ASSERT_GE(total, seen) << round;
    ASSERT_LT(total, seen + std::ssize(contexts) * kMaxTileKeys) << round;
    EXPECT_LE(std::ranges::max(keys), 1.4 * total / keys.size() + Splits(window).keys_at(1 << 15)) << round;
  }
}

}  // namespace
}  // namespace quire::cuda
