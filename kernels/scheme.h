// The ways in which a quantized weight is kept. Each format of checkpoint is decoded into one of them without
// loss, and each backend packs them in its own layout.
//
//   weight = scale * subscale * value(code) + minimum * subminimum
//
// A scale, and a minimum or a zero point, serves a group of one output's inputs. The two small factors serve
// a subgroup, as in llama.cpp's K-quants. What a scheme lacks is 1, or 0 for the minimum.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <numeric>
#include <string>

#include "kernels/element.h"

namespace quire {

// An integer code is unsigned, and its value is as the scheme's Offset says. The others have theirs below.
enum class Code : std::uint8_t { kInt2, kInt3, kInt4, kInt5, kInt6, kInt8, kNonlinear4, kE2M1, kE4M3 };

enum class Offset : std::uint8_t {
  kCentred,    // An integer's value is code - 2^(bits - 1).
  kZeroPoint,  // It is code - zero point, which is a code too.
  kMinimum,    // It is the code.
};

enum class Subscale : std::uint8_t {
  kNone,
  kInt8,   // Signed.
  kUint4,  // It shares a byte with its subminimum.
  kE4M3,   // Not negative. There is no subminimum.
};

// Weights are handled in blocks of so many inputs. A group is whole blocks, and a subgroup is one or half.
inline constexpr int kBlockWeights = 32;

inline constexpr int kWholeRow = 1 << 30;  // As a group's size.

constexpr int bits_of(Code code) {
  constexpr int kBits[] = {2, 3, 4, 5, 6, 8, 4, 4, 8};
  return kBits[static_cast<int>(code)];
}

constexpr bool is_integer(Code code) { return code <= Code::kInt8; }

// What a kernel is compiled for.
struct Encoding {
  Code code = Code::kInt8;
  Offset offset = Offset::kCentred;
  Subscale subscale = Subscale::kNone;
  int subgroup_size = kBlockWeights;

  bool operator==(const Encoding&) const = default;
};

// All that backends take.
inline constexpr std::array<Encoding, 17> kEncodings{{
    {Code::kInt8},                                           // Q8_0, W8A8, W8A16
    {Code::kInt8, Offset::kZeroPoint},                       // GPTQ
    {Code::kInt6, Offset::kCentred, Subscale::kInt8, 16},    // Q6_K
    {Code::kInt5},                                           // Q5_0
    {Code::kInt5, Offset::kMinimum},                         // Q5_1
    {Code::kInt5, Offset::kMinimum, Subscale::kInt8},        // Q5_K
    {Code::kInt4},                                           // Q4_0, W4A16
    {Code::kInt4, Offset::kZeroPoint},                       // AWQ, GPTQ
    {Code::kInt4, Offset::kMinimum},                         // Q4_1
    {Code::kInt4, Offset::kMinimum, Subscale::kInt8},        // Q4_K
    {Code::kInt3, Offset::kCentred, Subscale::kInt8, 16},    // Q3_K
    {Code::kInt2, Offset::kMinimum, Subscale::kUint4, 16},   // Q2_K
    {Code::kNonlinear4},                                     // IQ4_NL
    {Code::kNonlinear4, Offset::kCentred, Subscale::kInt8},  // IQ4_XS
    {Code::kE2M1},                                           // MXFP4
    {Code::kE2M1, Offset::kCentred, Subscale::kE4M3, 16},    // NVFP4
    {Code::kE4M3},                                           // FP8
}};

struct Scheme {
  Encoding encoding;
  int group_size = kBlockWeights;                   // The last group of a row may be short.
  ElementType scale_type = ElementType::kBFloat16;  // It holds each scale and minimum exactly.

  // Of the same weights, in rows that are cut before this input or its multiples.
  constexpr Scheme cut_at(int input) const {
    return {encoding, group_size == kWholeRow ? group_size : std::gcd(group_size, input), scale_type};
  }

  bool operator==(const Scheme&) const = default;
};

// The bytes of one output's weights, without a layout's padding.
std::int64_t row_bytes(const Scheme& scheme, int inputs);

// For logs and messages: "int4", "fp8".
const char* name_of(Code code);

// All of it, for the fingerprint.
std::string text_of(const Scheme& scheme);

// IQ4_NL's values.
inline constexpr std::array<std::int8_t, 16> kNonlinear4Values{-127, -104, -83, -65, -49, -35, -22, -10,
                                                               1,    13,   25,  38,  53,  69,  89,  113};

// Twice the values of FP4, which makes them whole.
inline constexpr std::array<std::int8_t, 16> kDoubledE2M1Values{0, 1,  2,  3,  4,  6,  8,  12,
                                                                0, -1, -2, -3, -4, -6, -8, -12};

inline constexpr float kLargestE4M3 = 448;

constexpr float e4m3_value(std::uint8_t bits) {
  const int exponent = bits >> 3 & 15;
  const int fraction = bits & 7;
  if (exponent == 15 && fraction == 7) return std::numeric_limits<float>::quiet_NaN();
  const int units = exponent == 0 ? fraction : (8 + fraction) << (exponent - 1);
  return static_cast<float>(units) * (bits & 0x80 ? -0x1p-9f : 0x1p-9f);
}

// To nearest, ties to even. The magnitude must not round to more than kLargestE4M3.
constexpr std::uint8_t e4m3_bits(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7FFFFFFF;
  // From 2^-6 down, the values are 2^-9 apart. Adding a float whose last place is a step counts the steps.
  const std::uint32_t exponent = magnitude >> 23 > 121 ? magnitude >> 23 : 121;
  const float sum = std::bit_cast<float>(magnitude) + std::bit_cast<float>((exponent + 20) << 23);
  return (bits >> 24 & 0x80) | ((exponent - 121) * 8 + std::bit_cast<std::uint32_t>(sum) % 32);
}

}  // namespace quire
