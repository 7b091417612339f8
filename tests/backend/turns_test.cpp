#include "backend/turns.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "tests/support/random_floats.h"

namespace quire {
namespace {

using std::chrono::microseconds;

TEST(Turns, BusyModelsGetEqualTimeWhateverTheirOpsTakeAndWhateverCameBefore) {
  for (int seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    TurnPolicy policy;
    std::array<int, 3> op_time{};
    for (int& time : op_time) {
      time = 1 << random_int(random, 4, 15);
      policy.add_model();
    }
    policy.arrive(0);
    policy.charge(std::chrono::seconds(random_int(random, 0, 100)));
    policy.arrive(1);
    policy.arrive(2);
    std::array<int, 3> used{};
    const int most_apart =
        std::ranges::max(op_time) + 3 * static_cast<int>(TurnPolicy::kLead / microseconds(1));
    for (int op = 0; op < 2000; ++op) {
      const int holder = *policy.holder();
      used[holder] += op_time[holder];
      policy.charge(microseconds(op_time[holder]));
      ASSERT_LE(std::ranges::max(used) - std::ranges::min(used), most_apart) << "seed " << seed;
    }
  }
}

TEST(Turns, ANewcomerRunsAfterOneOpButKeepsItsDebt) {
  TurnPolicy policy;
  const int bulk = policy.add_model();
  const int query = policy.add_model();
  policy.arrive(bulk);
  policy.charge(std::chrono::seconds(5));
  policy.arrive(query);
  EXPECT_EQ(policy.holder(), bulk);
  policy.charge(microseconds(10));
  ASSERT_EQ(policy.holder(), query);

  policy.charge(TurnPolicy::kLead * 2);
  policy.leave();
  policy.arrive(query);
  policy.charge(microseconds(10));
  EXPECT_EQ(policy.holder(), bulk);
  policy.leave();
  policy.leave();
  EXPECT_EQ(policy.holder(), std::nullopt);
}

}  // namespace
}  // namespace quire
