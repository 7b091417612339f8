#pragma once

#include <span>
#include <vector>

#include "kernels/sampling.h"

namespace quire::cpu {

// One thread's working memory.
struct SampleScratch {
  explicit SampleScratch(int vocab_size);

  std::vector<float> adjusted;
  std::vector<float> weights;
  std::vector<int> best;
};

// One row, as kernels/sampling.h says. `logits` is padded like Rows, and its padding is overwritten.
SampleResult sample(std::span<float> logits, const SampleRow& row,
                    std::span<const LogitAdjustment> adjustments, std::span<const MaskWord> masks,
                    SampleScratch& scratch);

}  // namespace quire::cpu
