// What all CPU kernels share, compiled once for each instruction set (hence Highway's toggled guard).
#if defined(QUIRE_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_VECTOR_INL_H
#undef QUIRE_CPU_VECTOR_INL_H
#else
#define QUIRE_CPU_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <limits>
#include <numbers>

#include "kernels/activation.h"
#include "kernels/cpu/strip.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::CappedTag<float, kStripColumns>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag kFloats;
inline constexpr int kLanes = hn::MaxLanes(kFloats);
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Floats values, float* to) { hn::StoreU(values, kFloats, to); }

// Four bytes in every lane. As a float, since on AMD CPUs only that broadcast leaves the vector units alone.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> splat_word(Tag tag, const void* word) {
  float bits = 0;
  hwy::CopyBytes<sizeof bits>(word, &bits);
  return hn::BitCast(tag, splat(bits));
}

// For a line that is wanted much later. The L2 cache has room for it, and more misses in flight than the L1.
HWY_INLINE void prefetch_far(const void* line) { __builtin_prefetch(line, 0, 2); }

// 2^x for x <= 0, within 3e-7 of its value. Exactly 1 at 0, and exactly 0 below -100, which keeps
// denormals (slow on some CPUs) out of the sums that follow.
HWY_INLINE Floats exp2_nonpositive(Floats x) {
  // Adding this leaves round(x) in the low bits of the significand.
  const Floats rounder = splat(0x1.8p23f);
  const Floats shifted = hn::Add(x, rounder);
  const Floats fraction = hn::Sub(x, hn::Sub(shifted, rounder));
  // A minimax fit of 2^f on [-0.5, 0.5].
  Floats power = splat(0.00132647087f);
  power = hn::MulAdd(power, fraction, splat(0.00967151113f));
  power = hn::MulAdd(power, fraction, splat(0.0555073395f));
  power = hn::MulAdd(power, fraction, splat(0.240222424f));
  // NOLINTNEXTLINE(modernize-use-std-numbers): the fit is near ln 2, and is not meant to equal it.
  power = hn::MulAdd(power, fraction, splat(0.693147004f));
  power = hn::MulAdd(power, fraction, splat(1));
  // A NaN survives this sum only if its low 9 bits are zero, as they are in the NAN that marks a broken
  // token.
  const hn::RebindToUnsigned<FloatTag> bits;
  const auto scaled = hn::Add(hn::BitCast(bits, power), hn::ShiftLeft<23>(hn::BitCast(bits, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-100)), hn::BitCast(kFloats, scaled));
}

// value * sigmoid(x). With e = exp(-|x|), the sigmoid is 1 / (1 + e) for positive x and e / (1 + e)
// otherwise.
HWY_INLINE Floats times_sigmoid(Floats value, Floats x) {
  const Floats e = exp2_nonpositive(hn::Mul(hn::Abs(x), splat(-std::numbers::log2e_v<float>)));
  return hn::Div(hn::IfNegativeThenElse(x, hn::Mul(value, e), value), hn::Add(e, splat(1)));
}

// The comparisons keep a NaN, which hn::Min may drop.
HWY_INLINE Floats activate(const Activation& activation, Floats gate, Floats up) {
  const Floats limit = splat(activation.limit);
  const Floats g = hn::IfThenElse(hn::Gt(gate, limit), limit, gate);
  const Floats u = hn::IfThenElse(hn::Gt(hn::Abs(up), limit), hn::CopySignToAbs(limit, up), up);
  const Floats slope = hn::MulAdd(hn::Mul(splat(activation.cubic), g), g, splat(activation.slope));
  return hn::Mul(times_sigmoid(g, hn::Mul(g, slope)), hn::Add(u, splat(activation.up_offset)));
}

// x Phi(x) = max(x, 0) - |x| Phi(-|x|), within 1e-7. The polynomial is a minimax fit of log2 Phi(-|x|),
// weighted by what an error there does to the result. Unlike hn::Max, the sum keeps a NaN.
HWY_INLINE Floats gelu(Floats x) {
  const Floats size = hn::Min(hn::Abs(x), splat(6));
  Floats exponent = splat(2.99241899e-05f);
  exponent = hn::MulAdd(exponent, size, splat(-0.000739874235f));
  exponent = hn::MulAdd(exponent, size, splat(0.00797746274f));
  exponent = hn::MulAdd(exponent, size, splat(-0.0532381866f));
  exponent = hn::MulAdd(exponent, size, splat(-0.458915686f));
  exponent = hn::MulAdd(exponent, size, splat(-1.15114708f));
  exponent = hn::MulAdd(exponent, size, splat(-1));
  return hn::NegMulAdd(size, exp2_nonpositive(exponent), hn::Mul(splat(0.5f), hn::Add(x, hn::Abs(x))));
}

// Each of them leaves a zero as it is, and makes no number of a NaN.
HWY_INLINE Floats apply(Nonlinearity function, Floats x) {
  switch (function) {
    case Nonlinearity::kGelu:
      return gelu(x);
    case Nonlinearity::kTanhGelu:
      return activate(kGeGlu, x, splat(1));
    case Nonlinearity::kRelu:
      return hn::Mul(splat(0.5f), hn::Add(x, hn::Abs(x)));
    case Nonlinearity::kTanh:
      return hn::MulAdd(hn::Zero(kFloats), x, hn::Sub(times_sigmoid(splat(2), hn::Add(x, x)), splat(1)));
    default:
      return x;
  }
}

// The largest of `count` values, a multiple of kLanes.
HWY_INLINE float largest_of(const float* values, int count) {
  Floats largest = splat(-kInfinity);
  for (int i = 0; i < count; i += kLanes) largest = hn::Max(largest, load(values + i));
  return hn::ReduceMax(kFloats, largest);
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
