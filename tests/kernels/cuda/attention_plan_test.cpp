#include "kernels/cuda/attention_plan.h"

#include <gtest/gtest.h>

#include <algorithm>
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
    EXPECT_LE(std::ranges::max(keys), 1.4 * total / keys.size() + kSplitKeys) << round;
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
    EXPECT_LE(std::ranges::max(keys), 1.4 * total / keys.size() + kSplitKeys) << round;
  }
}

}  // namespace
}  // namespace quire::cuda
