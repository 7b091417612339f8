// The sampling of kernels/sampling.h, with no sort and no float atomics. Its reference is reference::sample.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "kernels/cuda/queue.h"
#include "kernels/sampling.h"

namespace quire::cuda {

struct ResultEntry {
  std::int32_t token = 0;
  float logprob = 0;
};

// A row's result is its token, and with logprobs one more entry, whose `token` is the rank. Its top tokens
// are in an array of their own. So no more is downloaded than was asked for.
constexpr int result_entries_of(const SampleRow& row) {
  return row.top_logprobs == SampleRow::kNoLogprobs ? 1 : 2;
}
constexpr int top_entries_of(const SampleRow& row, int vocab_size) {
  return std::clamp(row.top_logprobs, 0, vocab_size);
}

// On the host, for `entries` that lie end to end. Each fills its own members of `results`.
void unpack_results(std::span<const SampleRow> rows, const ResultEntry* entries,
                    std::span<SampleResult> results);
void unpack_top_tokens(std::span<const SampleRow> rows, int vocab_size, const ResultEntry* entries,
                       std::span<SampleResult> results);

// Pointers and spans are on the device.
struct SamplingOperands {
  std::span<const SampleRow> rows;
  const float* logits = nullptr;  // [row][padded(vocab_size)]. NaN counts as minus infinity.
  float* adjusted = nullptr;      // Scratch memory of the same size.
  int vocab_size = 0;
  // The step's adjustments from number `first_adjustment` on, as far as these rows need them.
  const LogitAdjustment* adjustments = nullptr;
  int first_adjustment = 0;
  const MaskWord* masks = nullptr;  // Likewise, from number `first_mask` on.
  int first_mask = 0;
  const std::int32_t* first_entries = nullptr;  // Where each row's result starts in `results`.
  ResultEntry* results = nullptr;
  const std::int32_t* first_top_entries = nullptr;  // Likewise, in `top_entries`.
  ResultEntry* top_entries = nullptr;
};

[[nodiscard]] cudaError_t sample(const SamplingOperands& operands, Queue queue);

}  // namespace quire::cuda
