// How weights become integers. Every backend makes exactly these codes and scales, in its own layout.
//
// Each output's weights are cut into groups of kGroupSize inputs, the last one padded with zeros. A weight
// stands for code * scale. A scale is a bfloat16, and the codes are chosen after it has been rounded.
#pragma once

#include <bit>
#include <cstdint>

namespace quire {

enum class WeightFormat { kPlain, kInt8, kInt4 };  // kPlain keeps the checkpoint's type.

inline constexpr int kGroupSize = 32;

constexpr int bits_of(WeightFormat format) { return format == WeightFormat::kInt8 ? 8 : 4; }

constexpr float least_code(WeightFormat format) { return format == WeightFormat::kInt8 ? -127 : -8; }
constexpr float most_code(WeightFormat format) { return format == WeightFormat::kInt8 ? 127 : 7; }

// A group's scale is its largest weight over one of these divisors: the one that leaves the least squared
// error. Int4 sends that weight to the longer, negative side.
constexpr int scale_attempts(WeightFormat format) { return format == WeightFormat::kInt8 ? 1 : 5; }
constexpr float scale_divisor(WeightFormat format, int attempt) {
  return format == WeightFormat::kInt8 ? 127 : -7 - 0.5f * static_cast<float>(attempt);
}

struct QuantizedGroup {
  float scale = 0;  // Of either sign. NaN if a weight is not finite.
  std::int8_t codes[kGroupSize] = {};
};

// The definition, for host and device code.
template <WeightFormat Format>
constexpr QuantizedGroup quantize_group(const float* weights) {
  constexpr float kLeast = least_code(Format);
  constexpr float kMost = most_code(Format);
  constexpr float kRounder = 0x1.8p23f;  // Adding and subtracting it rounds to a whole number.

  float lowest = 0;
  float highest = 0;
  float not_finite = 0;
  for (int i = 0; i < kGroupSize; ++i) {
    lowest = weights[i] < lowest ? weights[i] : lowest;
    highest = weights[i] > highest ? weights[i] : highest;
    not_finite += weights[i] * 0;
  }
  const float largest = -lowest > highest ? lowest : highest;

  QuantizedGroup best;
  float least_error = 0;
  for (int attempt = 0; attempt < scale_attempts(Format); ++attempt) {
    const float exact = largest / scale_divisor(Format, attempt);
    QuantizedGroup group{.scale =
                             std::bit_cast<float>((std::bit_cast<std::uint32_t>(exact) + 0x8000) & ~0xFFFFU)};
    const float inverse = group.scale == 0 ? 0 : 1 / group.scale;
    float error = 0;
    for (int i = 0; i < kGroupSize; ++i) {
      float code = weights[i] * inverse;
      code = code > kLeast ? code : kLeast;
      code = code < kMost ? code : kMost;
      code = code + kRounder - kRounder;
      group.codes[i] = static_cast<std::int8_t>(code);
      const float miss = weights[i] - code * group.scale;
      error += miss * miss;
    }
    if (attempt == 0 || error < least_error) {
      best = group;
      least_error = error;
    }
  }
  best.scale += not_finite;
  return best;
}

}  // namespace quire
