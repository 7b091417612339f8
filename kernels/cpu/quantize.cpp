#include "kernels/cpu/quantize.h"

#include "kernels/cpu/quantized_strip.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/quantize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {
namespace {

// Each lane is another output, so every step of quantize_group is one vector operation.
using Group = Floats[kGroupSize];

constexpr hn::RebindToUnsigned<FloatTag> kWords;
constexpr float kRounder = 0x1.8p23f;

template <typename T>
void widen_group(const std::byte* plain, int group, int vector, Group& weights) {
  const T* pair = reinterpret_cast<const T*>(plain) + group * kGroupSize * kStripColumns;
  for (int i = 0; i < kGroupSize; i += 2, pair += 2 * kStripColumns) {
    weights[i] = widen<0>(pair, vector);
    weights[i + 1] = widen<1>(pair, vector);
  }
}

// Rounds weights to the codes of one scale.
class Coder {
 public:
  HWY_INLINE Coder(WeightFormat format, Floats scale)
      : inverse_(hn::IfThenZeroElse(hn::Eq(scale, splat(0)), hn::Div(splat(1), scale))),
        least_(splat(least_code(format))),
        most_(splat(most_code(format))) {}

  // The code plus kRounder, which leaves it in the low bits.
  HWY_INLINE Floats shifted_code(Floats weight) const {
    return hn::Add(hn::Clamp(hn::Mul(weight, inverse_), least_, most_), splat(kRounder));
  }

 private:
  Floats inverse_, least_, most_;
};

HWY_INLINE Floats squared_error(WeightFormat format, const Group& weights, Floats scale) {
  const Coder coder(format, scale);
  Floats error = splat(0);
  for (const Floats& weight : weights) {
    const Floats code = hn::Sub(coder.shifted_code(weight), splat(kRounder));
    const Floats miss = hn::Sub(weight, hn::Mul(code, scale));
    error = hn::Add(error, hn::Mul(miss, miss));
  }
  return error;
}

HWY_INLINE Floats choose_scale(WeightFormat format, const Group& weights) {
  Floats lowest = splat(0);
  Floats highest = splat(0);
  Floats not_finite = splat(0);
  for (const Floats& weight : weights) {
    lowest = hn::Min(lowest, weight);
    highest = hn::Max(highest, weight);
    not_finite = hn::Or(not_finite, hn::Sub(weight, weight));
  }
  const Floats largest = hn::IfThenElse(hn::Gt(hn::Neg(lowest), highest), lowest, highest);
  const auto scale_of = [&](int attempt) HWY_ATTR {
    const auto exact = hn::BitCast(kWords, hn::Div(largest, splat(scale_divisor(format, attempt))));
    return high_halves(hn::BitCast(kFloats, hn::Add(exact, hn::Set(kWords, 0x8000))));
  };

  Floats best = scale_of(0);
  if (scale_attempts(format) > 1) {
    Floats least_error = squared_error(format, weights, best);
    for (int attempt = 1; attempt < scale_attempts(format); ++attempt) {
      const Floats error = squared_error(format, weights, scale_of(attempt));
      best = hn::IfThenElse(hn::Lt(error, least_error), scale_of(attempt), best);
      least_error = hn::Min(error, least_error);
    }
  }
  return hn::Add(best, not_finite);
}

HWY_INLINE void set_bits(hn::Vec<decltype(kWords)> bits, std::byte* to) {
  auto* words = reinterpret_cast<std::uint32_t*>(to);
  hn::StoreU(hn::Or(hn::LoadU(kWords, words), bits), kWords, words);
}

HWY_INLINE void store_group(WeightFormat format, const Group& weights, int group, std::byte* columns) {
  const Floats scale = choose_scale(format, weights);
  set_bits(hn::ShiftLeftSame(hn::ShiftRight<16>(hn::BitCast(kWords, scale)), 16 * group), columns);
  const Coder coder(format, scale);
  const auto offset = hn::Set(kWords, code_offset(format));
  for (int first = 0; first < kGroupSize; first += kQuad) {
    auto quad = hn::Zero(kWords);
    HWY_UNROLL(4)
    for (int i = 0; i < kQuad; ++i) {
      const auto code = hn::Add(hn::BitCast(kWords, coder.shifted_code(weights[first + i])), offset);
      quad = hn::Or(hn::ShiftRight<8>(quad), hn::ShiftLeft<24>(code));
    }
    const int input = group * kGroupSize + first;
    set_bits(hn::ShiftLeftSame(quad, code_shift(format, input)), columns + quad_offset(format, input));
  }
}

void quantize_columns(ElementType type, const std::byte* plain, WeightFormat format, std::byte* block) {
  auto widen_any = widen_group<float>;
  if (type == ElementType::kBFloat16) widen_any = widen_group<bfloat16_t>;
  if (type == ElementType::kFloat16) widen_any = widen_group<float16_t>;
  for (int group = 0; group < kBlockInputs / kGroupSize; ++group) {
    for (int vector = 0; vector < kStripVectors; ++vector) {
      Group weights;
      widen_any(plain, group, vector, weights);
      store_group(format, weights, group, block + vector * kLanes * kQuad);
    }
  }
}

}  // namespace
}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quire::cpu {

HWY_EXPORT(quantize_columns);

void quantize_block(ElementType type, const std::byte* plain, WeightFormat format, std::byte* block) {
  HWY_DYNAMIC_DISPATCH(quantize_columns)(type, plain, format, block);
}

}  // namespace quire::cpu
#endif
