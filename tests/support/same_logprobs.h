#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "kernels/sampling.h"

namespace quire {

// Minus infinity must be exact. Below -32, the tolerance grows with the spacing of floats.
inline void expect_same_logprobs(const SampleResult& got, const SampleResult& wanted, float tolerance) {
  const auto expect_close = [&](float logprob, float exact) {
    if (logprob == exact) return;
    ASSERT_TRUE(std::isfinite(exact)) << logprob;
    EXPECT_NEAR(logprob, exact, tolerance * std::max(1.0f, -exact / 32));
  };
  expect_close(got.logprob, wanted.logprob);
  EXPECT_EQ(got.rank, wanted.rank);
  ASSERT_EQ(got.top_tokens, wanted.top_tokens);
  ASSERT_EQ(got.top_logprobs.size(), wanted.top_logprobs.size());
  for (std::size_t rank = 0; rank < got.top_logprobs.size(); ++rank)
    expect_close(got.top_logprobs[rank], wanted.top_logprobs[rank]);
}

}  // namespace quire
