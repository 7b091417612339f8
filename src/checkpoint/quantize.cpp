// Every instruction set gives the same result, since nothing is fused and no sum runs across lanes.
#include "checkpoint/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "checkpoint/quantize.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using cpu::HWY_NAMESPACE::Floats;
using cpu::HWY_NAMESPACE::kFloats;
using cpu::HWY_NAMESPACE::kLanes;
using cpu::HWY_NAMESPACE::splat;

constexpr hn::RebindToSigned<decltype(kFloats)> kInts;
using Ints = hn::Vec<decltype(kInts)>;

constexpr float kLargestInt8 = 127;

template <typename T>
void widen(const std::byte* row, int columns, float* weights) {
  for (int first = 0; first < columns; first += kLanes) {
    T narrow[kLanes] = {};  // The row need not be aligned.
    if (first + kLanes <= columns) {
      std::memcpy(narrow, row + first * sizeof(T), sizeof narrow);
    } else {
      std::memcpy(narrow, row + first * sizeof(T), (columns - first) * sizeof(T));
    }
    const auto lanes = hn::LoadU(hn::Rebind<T, decltype(kFloats)>(), narrow);
    if constexpr (std::is_same_v<T, hwy::float16_t>) {
      hn::StoreU(cpu::HWY_NAMESPACE::widen_float16(lanes), kFloats, weights + first);
    } else {
      hn::StoreU(hn::PromoteTo(kFloats, lanes), kFloats, weights + first);
    }
  }
}

// Padded with zeros to whole blocks.
std::vector<float> widened_row(const Tensor& plain, int row) {
  std::vector<float> weights(round_up(plain.columns, kBlockWeights));
  if (plain.type == ElementType::kFloat32) {
    std::memcpy(weights.data(), plain.row(row), plain.row_bytes());
  } else {
    (plain.type == ElementType::kBFloat16 ? widen<hwy::bfloat16_t> : widen<hwy::float16_t>)(plain.row(row),
                                                                                            plain.columns,
                                                                                            weights.data());
  }
  return weights;
}

HWY_INLINE float sum_of_sizes(std::span<const float> weights) {
  std::array<float, kBlockWeights> sums{};
  for (std::size_t i = 0; i < weights.size(); i += kLanes) {
    float* const sum = &sums[i % kBlockWeights];
    hn::StoreU(hn::Add(hn::LoadU(kFloats, sum), hn::Abs(hn::LoadU(kFloats, &weights[i]))), kFloats, sum);
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0f);
}

float mean_above(std::span<const float> values, float least) {
  float sum = 0;
  int count = 0;
  for (const float value : values) {
    sum += value > least ? value : 0;
    count += value > least ? 1 : 0;
  }
  return sum / static_cast<float>(std::max(count, 1));
}

// How much an error in each column counts. Training leaves small weights on the inputs that are large, so a
// column's usual size stands in for calibration. The power gave SmolLM2 the least KL divergence. The limit
// keeps columns that are all but dead from deciding a scale.
std::vector<float> column_importance(const Tensor& plain) {
  constexpr int kSampledRows = 256;
  constexpr float kMostSmallness = 3;
  const int rows = std::min(plain.rows, kSampledRows);
  std::vector<float> sizes(round_up(plain.columns, kBlockWeights));
  for (std::int64_t sample = 0; sample < rows; ++sample) {
    const std::vector<float> weights = widened_row(plain, static_cast<int>(sample * plain.rows / rows));
    const float inverse = 1 / sum_of_sizes(weights);
    if (!std::isnormal(inverse)) continue;
    for (std::size_t i = 0; i < weights.size(); i += kLanes) {
      const Floats share = hn::Mul(hn::Abs(hn::LoadU(kFloats, &weights[i])), splat(inverse));
      hn::StoreU(hn::Add(hn::LoadU(kFloats, &sizes[i]), share), kFloats, &sizes[i]);
    }
  }
  sizes.resize(plain.columns);
  const float usual = mean_above(sizes, mean_above(sizes, 0) / kMostSmallness);
  for (float& size : sizes) {
    const float smallness = size == 0 ? 1 : std::min(usual / size, kMostSmallness);
    size = (smallness * smallness) * (smallness * smallness);
  }
  return sizes;
}

// The weight that is furthest from zero, or NaN if any is not finite.
HWY_INLINE float largest_of(std::span<const float> weights) {
  Ints furthest = hn::Zero(kInts);  // Rotated bits, which order by size and then prefer the positive.
  for (std::size_t i = 0; i < weights.size(); i += kLanes) {
    const Ints bits = hn::BitCast(kInts, hn::LoadU(kFloats, &weights[i]));
    const Ints rotated = hn::Or(hn::ShiftLeft<1>(bits), hn::And(hn::ShiftRight<31>(bits), hn::Set(kInts, 1)));
    const Ints ordered = hn::Xor(rotated, hn::Set(kInts, INT32_MIN + 1));
    furthest = i == 0 ? ordered : hn::Max(furthest, ordered);
  }
  const auto rotated = static_cast<std::uint32_t>(hn::ReduceMax(kInts, furthest) ^ (INT32_MIN + 1));
  const auto largest = std::bit_cast<float>(std::rotr(rotated, 1));
  return std::isfinite(largest) ? largest : NAN;
}

HWY_INLINE Ints int8_code(Floats value) {
  return hn::Add(hn::NearestInt(hn::Clamp(value, splat(-kLargestInt8), splat(kLargestInt8))),
                 hn::Set(kInts, 128));
}

HWY_INLINE Ints e4m3_code(Floats value) {
  const Floats size = hn::Min(hn::Abs(value), splat(kLargestE4M3));
  const Ints bits = hn::BitCast(kInts, size);
  const Ints is_odd = hn::And(hn::ShiftRight<20>(bits), hn::Set(kInts, 1));
  // Just under half of the last place that is kept, less the difference of the exponents' biases.
  const Ints normal =
      hn::ShiftRight<20>(hn::Add(hn::Add(bits, is_odd), hn::Set(kInts, 0x7FFFF - (120 << 23))));
  const Ints subnormal = hn::NearestInt(hn::Mul(size, splat(0x1p9f)));
  const Ints sign = hn::And(hn::ShiftRight<24>(hn::BitCast(kInts, value)), hn::Set(kInts, 0x80));
  return hn::Or(sign, hn::IfThenElse(hn::RebindMask(kInts, hn::Lt(size, splat(0x1p-6f))), subnormal, normal));
}

// A polynomial fitted to the midpoints of kNonlinear4Values, which it misses by at most 4% of a step.
HWY_INLINE Ints nonlinear4_code(Floats value) {
  const Floats x = hn::Clamp(value, splat(kNonlinear4Values.front()), splat(kNonlinear4Values.back()));
  const Floats square = hn::Mul(x, x);
  Floats sum = hn::Add(hn::Mul(square, splat(8.4685e-11f)), splat(-2.75523e-6f));
  sum = hn::Add(hn::Mul(sum, x), splat(-4.45e-6f));
  sum = hn::Add(hn::Mul(sum, x), splat(0.0852123f));
  return hn::NearestInt(hn::Add(hn::Mul(sum, x), splat(7.8870f)));
}

HWY_INLINE Ints code_of(Code code, Floats value) {
  if (code == Code::kInt8) return int8_code(value);
  return code == Code::kE4M3 ? e4m3_code(value) : nonlinear4_code(value);
}

HWY_INLINE Floats nonlinear4_value(Ints code) {
  const hn::Repartition<std::int8_t, decltype(kInts)> bytes;
  const auto found = hn::TableLookupBytes(hn::LoadDup128(bytes, kNonlinear4Values.data()), code);
  return hn::ConvertTo(kFloats, hn::ShiftRight<24>(hn::ShiftLeft<24>(found)));
}

// Each lane tries another value for the largest weight, near either end of the table, and fits a scale to the
// codes that follow. The scale with the least weighted squared error wins.
float search_nonlinear4_scale(std::span<const float> weights, const float* importance, float largest) {
  constexpr std::array<float, 16> kTargets{-112, -117, -122, -127, -132, -137, -142, -148,
                                           101,  105,  109,  113,  117,  121,  126,  132};
  std::array<float, kBlockWeights> shares{};
  for (int i = 0; i < kBlockWeights; ++i) shares[i] = weights[i] / largest;

  std::array<float, kTargets.size()> scales{};
  std::array<float, kTargets.size()> gains{};  // What each takes off the error of a scale of zero.
  for (std::size_t first = 0; first < kTargets.size(); first += kLanes) {
    const Floats target = hn::LoadU(kFloats, &kTargets[first]);
    Floats products = splat(0);
    Floats squares = splat(0);
    for (int i = 0; i < kBlockWeights; ++i) {
      const Floats value = nonlinear4_value(nonlinear4_code(hn::Mul(splat(shares[i]), target)));
      const Floats weighted = hn::Mul(value, splat(importance[i]));
      products = hn::Add(products, hn::Mul(weighted, splat(shares[i])));
      squares = hn::Add(squares, hn::Mul(weighted, value));
    }
    const Floats scale = hn::Div(products, squares);
    hn::StoreU(scale, kFloats, &scales[first]);
    hn::StoreU(hn::Mul(scale, products), kFloats, &gains[first]);
  }
  return largest * scales[std::ranges::max_element(gains) - gains.begin()];
}

// Ties go away from zero.
HWY_INLINE float nearest_bfloat16(float value) {
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x8000) & ~0xFFFFU);
}

HWY_INLINE float scale_of(Code code, std::span<const float> weights, const float* importance) {
  const float largest = largest_of(weights);
  if (largest == 0 || std::isnan(largest)) return std::abs(largest);
  if (code == Code::kE4M3) return std::abs(largest) / kLargestE4M3;
  return nearest_bfloat16(code == Code::kInt8 ? largest / kLargestInt8
                                              : search_nonlinear4_scale(weights, importance, largest));
}

HWY_INLINE void encode(Code code, const float* weights, float scale, QuantizedBlock& block) {
  const hn::Rebind<std::uint8_t, decltype(kInts)> bytes;
  const float inverse = 1 / scale;
  const bool has_inverse = std::isfinite(inverse);
  block.scale = scale;
  for (int i = 0; i < kBlockWeights; i += kLanes) {
    const Floats value = has_inverse ? hn::Mul(hn::LoadU(kFloats, weights + i), splat(inverse)) : splat(0);
    hn::StoreU(hn::DemoteTo(bytes, code_of(code, value)), bytes, &block.codes[i]);
  }
}

void round_row(const Tensor& plain, int row, const Scheme& scheme, const float* importance,
               std::span<QuantizedBlock> blocks) {
  const std::vector<float> weights = widened_row(plain, row);
  const Code code = scheme.encoding.code;
  for (std::size_t first = 0; first < weights.size(); first += scheme.group_size) {
    const std::size_t end = std::min(first + scheme.group_size, weights.size());
    const float scale = scale_of(code, {&weights[first], end - first}, importance + first);
    for (std::size_t i = first; i < end; i += kBlockWeights) {
      encode(code, &weights[i], scale, blocks[i / kBlockWeights]);
    }
  }
}

}  // namespace
}  // namespace quire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quire {
namespace {

HWY_EXPORT(column_importance);
HWY_EXPORT(round_row);

class RoundedMatrix final : public QuantizedMatrix {
 public:
  RoundedMatrix(const Tensor& whole, const Scheme& scheme, int first_column, int columns)
      : QuantizedMatrix(scheme, whole.rows, columns),
        plain_(columns_of(whole, first_column, columns)),
        importance_(round_up(columns, kBlockWeights)) {
    if (scheme != kInt4Scheme) return;
    const std::vector<float> all = HWY_DYNAMIC_DISPATCH(column_importance)(whole);
    std::copy_n(all.begin() + first_column, columns, importance_.begin());
  }

  void read(int row, std::span<QuantizedBlock> blocks) const override {
    HWY_DYNAMIC_DISPATCH(round_row)(plain_, row, scheme(), importance_.data(), blocks);
  }

 private:
  Tensor plain_;
  std::vector<float> importance_;  // Zero past the end of a row.
};

}  // namespace

Tensor quantize(const Tensor& matrix, const Scheme& scheme, int first_column, int columns) {
  if (scheme.group_size == kWholeRow && columns < matrix.columns)
    return columns_of(quantize(matrix, scheme, 0, matrix.columns), first_column, columns);
  return tensor_of(std::make_shared<RoundedMatrix>(matrix, scheme, first_column, columns));
}

}  // namespace quire
#endif
