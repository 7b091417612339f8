// An encoder's attention and pooling. The contract is kernels/encoder.h.
#pragma once

#include <span>
#include <vector>

#include "kernels/attention.h"
#include "kernels/cpu/rows.h"
#include "kernels/encoder.h"

namespace quire::cpu {

// Some queries of one sequence, which attend in one head.
struct EncoderTask {
  int first_key = 0;  // Both are rows of the step.
  int keys = 0;
  int first_query = 0;
  int queries = 0;
  int head = 0;
};

// Those that share keys are neighbours.
void plan_encoder_attention(std::span<const SequenceSlice> slices, int heads,
                            std::vector<EncoderTask>& tasks);

// Bound by multiply-adds.
void attend_whole(const EncoderHeads& shape, const Rows& qkv, const Rows& out, const EncoderTask& task);

// `out` is padded like a row of `in`.
void pool_rows(RowPooling pooling, const Rows& in, int columns, float* out);

}  // namespace quire::cpu
