// What the two integer GEMMs (integer_dot-inl.h) share: their interface, and the steps of rounding inputs.
#if defined(QUIRE_CPU_INTEGER_KERNELS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_INTEGER_KERNELS_INL_H
#undef QUIRE_CPU_INTEGER_KERNELS_INL_H
#else
#define QUIRE_CPU_INTEGER_KERNELS_INL_H
#endif

#include "kernels/cpu/unpack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

inline constexpr hn::Repartition<std::int8_t, FloatTag> kSignedBytes;
inline constexpr hn::Full128<float> kQuadFloats;
inline constexpr hn::Full128<std::int32_t> kQuadInts;

// What depends on the encoding.
struct IntegerKernels {
  void (*round)(const Product& product, int row);
  void (*copy)(const Product& from, int from_row, const Product& to, int to_row);
  // sums [rows][kTaskColumns] = the rounded rows * the task's strips.
  void (*multiply)(const Product& product, int first_row, int rows, const TaskStrips& task, float* sums);
};

// Combines a vector's quads into one, lane by lane.
template <typename Vector, typename Combine>
HWY_INLINE auto fold_to_quad(Vector vector, const Combine& combine) {
  if constexpr (hn::MaxLanes(hn::DFromV<Vector>()) == kQuad) {
    return vector;
  } else {
    const hn::Half<hn::DFromV<Vector>> half;
    return fold_to_quad(combine(hn::LowerHalf(half, vector), hn::UpperHalf(half, vector)), combine);
  }
}

template <typename Vector>
HWY_INLINE auto sum_to_quad(Vector vector) {
  return fold_to_quad(vector, [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); });
}

template <typename Vector>
HWY_INLINE auto max_to_quad(Vector vector) {
  return fold_to_quad(vector, [](auto a, auto b) HWY_ATTR { return hn::Max(a, b); });
}

// Stores the nearest integers to inputs * factors, and gives their sum in each lane.
template <int Inputs>
HWY_INLINE Ints store_input_codes(const float* inputs, Floats factors, std::int8_t* to) {
  const hn::Rebind<std::int8_t, FloatTag> byte_tag;
  Ints sums = hn::Zero(kInts);
  HWY_UNROLL(8)
  for (int i = 0; i < Inputs; i += kLanes) {
    const Ints codes = hn::NearestInt(hn::Mul(load(inputs + i), factors));
    hn::StoreU(hn::DemoteTo(byte_tag, codes), byte_tag, to + i);
    sums = hn::Add(sums, codes);
  }
  return sums;
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
