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

struct QuantizedGroup {
  float scale = 0;                     // Of either sign. Not finite if a weight is not.
  std::int8_t codes[kGroupSize] = {};  // From -127 to 127, or from -8 to 7.
};

// The definition, for host and device code. Int4 sends the group's largest weight to the longer, negative
// side, and keeps the best of a few scales.
template <WeightFormat Format>
constexpr QuantizedGroup quantize_group(const float* weights) {
  constexpr bool kInt8 = Format == WeightFormat::kInt8;
  constexpr float kLeast = kInt8 ? -127 : -8;
  constexpr float kMost = kInt8 ? 127 : 7;
  constexpr float kRounder = 0x1.8p23f;  // Adding and subtracting it rounds to a whole number.
  constexpr int kTries = kInt8 ? 1 : 5;

  float largest = 0;
  float not_finite = 0;
  for (int i = 0; i < kGroupSize; ++i) {
    if (weights[i] * weights[i] > largest * largest) largest = weights[i];
    not_finite += weights[i] * 0;
  }

  QuantizedGroup best;
  float least_error = 0;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const float exact = largest / (kInt8 ? 127 : -7 - 0.5f * static_cast<float>(attempt));
    QuantizedGroup group{.scale =
                             std::bit_cast<float>((std::bit_cast<std::uint32_t>(exact) + 0x8000) & ~0xFFFFU)};
    const float inverse = group.scale == 0 ? 0 : 1 / group.scale;
    float error = 0;
    for (int i = 0; i < kGroupSize; ++i) {
      float code = weights[i] * inverse;
      code = code > kLeast ? (code < kMost ? code : kMost) : kLeast;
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
