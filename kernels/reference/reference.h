// The slow, obvious version of each kernel: plain float arrays, sums in double. They are for tests, and for
// the CUDA backend's self-test.
#pragma once

#include <span>
#include <vector>

#include "kernels/activation.h"
#include "kernels/attention.h"
#include "kernels/bias.h"
#include "kernels/element.h"
#include "kernels/sampling.h"

namespace quire::reference {

using Floats = std::vector<float>;

// in [rows][inputs] times the transpose of weight [outputs][inputs].
Floats linear(std::span<const float> in, std::span<const float> weight, int inputs);

// Rows of `inputs` values, as FP8 arithmetic sees them: in E4M3, with a scale for each 128.
Floats round_to_fp8(std::span<const float> in, int inputs);

// Element by element.
Floats activate(std::span<const float> gate, std::span<const float> up, const Activation& activation = {});
Floats apply_gate(GateFunction function, std::span<const float> gate, std::span<const float> values);
Floats soft_cap(std::span<const float> logits, float cap);

// Each row of gain.size() values, divided by its root mean square and multiplied by gain.
Floats rms_norm(std::span<const float> in, std::span<const float> gain, float epsilon);

// Rows of `columns` values, with rms_norm of each head that has columns in `gain`.
Floats normalize_heads(std::span<const float> in, int columns, int head_dim, std::span<const float> gain,
                       float epsilon);

struct AttendOptions {
  CacheFormat cache_format = CacheFormat::kPlain;  // If it is coded, `cache_type` is not used.
  int window = 0;
  std::span<const float> alibi_slopes;
  std::span<const float> sinks;
  int first_row = 0;  // The result leaves out those before it.
};

// One row, which is at `position`.
Floats add_bias(std::span<const float> row, const BiasOperands& bias, int position);

// Causal attention over one whole sequence, from position 0, with no pages. Layouts are those of
// kernels/attention.h. Rotated keys and the values are rounded to `cache_type`. `shape` has its own KV: a
// layer that reuses KV must give the same for its queries beside the earlier layer's keys and values.
Floats attend(const AttentionShape& shape, std::span<const float> qkv, std::span<const float> rope,
              ElementType cache_type, const AttendOptions& options = {});

// `adjustments` is the step's whole array.
SampleResult sample(std::span<const float> logits, const SampleRow& row,
                    std::span<const LogitAdjustment> adjustments, std::span<const MaskWord> masks = {});

}  // namespace quire::reference
