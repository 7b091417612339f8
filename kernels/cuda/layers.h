// The row-by-row kernels around the GEMMs. Their references are in kernels/reference.
//
// Pointers and spans are on the device. `type` is the 16-bit type behind each void pointer. A row of
// `columns` elements takes padded(columns); its padding is zero in the inputs and made zero in the outputs.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>

#include "kernels/bias.h"
#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/queue.h"
#include "kernels/cuda/sampling.h"
#include "kernels/element.h"

namespace quire::cuda {

struct TokenFeed {
  std::int32_t row = 0;
  std::int32_t entry = 0;
};

// tokens[row] = results[entry].token - first_token for each feed, or -1 unless that is below `own_tokens` and
// not negative.
[[nodiscard]] cudaError_t feed_tokens(std::span<const TokenFeed> feeds, const ResultEntry* results,
                                      int first_token, int own_tokens, std::int32_t* tokens,
                                      cudaStream_t stream);

// out[i] = table[tokens[i]], or zeros for a negative token.
[[nodiscard]] cudaError_t embed(ElementType type, const void* table, std::span<const std::int32_t> tokens,
                                int columns, float* out, cudaStream_t stream);

// Both give the same bits. One pass keeps the row in registers, and so serves only up to 8,192 columns: wider
// rows take two in any case.
enum class NormPasses { kTwo, kOne };

// residual += update, unless that is null; normed = RMSNorm(residual) * gain. If `type` is float32, `normed`
// may be `residual`. If given, `in_fp8` gets what round_to_fp8 makes of `normed`, which must be whole runs.
[[nodiscard]] cudaError_t add_rms_norm(ElementType type, float* residual, const float* update,
                                       const float* gain, float epsilon, int rows, int columns, void* normed,
                                       NormPasses passes, Queue queue, void* in_fp8 = nullptr);

// In place. Here `type` may be float32 too. Only a bias with a centre reads the rows' `places`.
[[nodiscard]] cudaError_t add_bias(ElementType type, void* values, int rows, const BiasOperands& bias,
                                   const RowPlace* places, Queue queue);

struct HeadNorm {
  int heads = 0;
  int head_dim = 0;             // Even.
  const float* gain = nullptr;  // One for each of the heads' columns.
  float epsilon = 0;
};

// In place, each of a row's first heads becomes RMSNorm(head) * gain. Here `type` may be float32 too.
[[nodiscard]] cudaError_t normalize_heads(ElementType type, void* values, int rows, int columns,
                                          const HeadNorm& norm, Queue queue);

// out[i] = in[rows[i]]. `row_bytes` is a multiple of 16, and the two do not overlap.
[[nodiscard]] cudaError_t gather_rows(const void* in, std::span<const std::int32_t> rows, int row_bytes,
                                      void* out, cudaStream_t stream);

// Adds `ranks` arrays in FP32, one after another from the first. The one at place `rank` is `own`, which gets
// the sums, and the rest lie end to end in `others`. They are a whole number of 16-byte packs.
[[nodiscard]] cudaError_t sum_in_rank_order(std::span<float> own, const float* others, int rank, int ranks,
                                            cudaStream_t stream);

// Rounds `in`, whose rows are not padded, to `type`.
[[nodiscard]] cudaError_t convert_rows(ElementType in_type, const void* in, int rows, int columns,
                                       ElementType type, void* out, cudaStream_t stream);

}  // namespace quire::cuda
