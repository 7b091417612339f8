// The integer product's two halves: rounding inputs to bytes, and multiplying them by a quantized strip.
//
// Inputs are rounded in runs, each with its own scale. A run's sum is exact, and the runs are added in
// depth order, so a row gets the same bits alone and among others.
#if defined(QUIRE_CPU_INTEGER_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_INTEGER_DOT_INL_H
#undef QUIRE_CPU_INTEGER_DOT_INL_H
#else
#define QUIRE_CPU_INTEGER_DOT_INL_H
#endif

#include "kernels/cpu/quantized_strip.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

// VNNI and NEON sum four products into 32 bits. Older x86 sums two into 16 bits, and widening each such
// pair would cost as much again. So there a lane stays two 16-bit sums for a whole run, and the run is short
// and is scaled so that they cannot overflow. This makes the product half as fast again.
inline constexpr bool kNarrowSums = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL;
inline constexpr int kRunInputs = kNarrowSums ? 16 : kGroupSize;
inline constexpr int kRunQuads = kRunInputs / kQuad;

// Arm's dot instruction takes signed bytes on both sides.
inline constexpr bool kSignedWeights = !HWY_ARCH_X86;

struct Run {
  std::int8_t codes[kRunInputs];
  std::int32_t start;  // What a lane's sum starts from, which cancels the offset of the weights' codes.
  float scale;
};

inline constexpr hn::RebindToSigned<FloatTag> kInts;
inline constexpr hn::Repartition<std::int16_t, FloatTag> kShorts;
inline constexpr hn::Repartition<std::int8_t, FloatTag> kSignedBytes;
inline constexpr hn::Repartition<std::uint8_t, FloatTag> kBytes;
using Ints = hn::Vec<decltype(kInts)>;
using Bytes = hn::Vec<decltype(kBytes)>;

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

HWY_INLINE void round_run(const float* inputs, WeightFormat format, Run& run) {
  const hn::Full128<float> quad_tag;
  const hn::Full128<std::int32_t> code_tag;
  const auto add = [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); };
  Floats all_largest = splat(1e-30f);
  Floats all_total = splat(0);
  HWY_UNROLL(8)
  for (int i = 0; i < kRunInputs; i += kLanes) {
    const Floats x = load(inputs + i);
    all_total = hn::Add(all_total, hn::Abs(x));
    all_largest = hn::Max(all_largest, hn::Abs(x));
    // A pair's sum saturates unless 255 * |its codes' sum| is below 2^15.
    if constexpr (kNarrowSums)
      all_largest = hn::Max(all_largest, hn::Abs(hn::Add(x, hn::Reverse2(kFloats, x))));
  }
  const auto total = fold_to_quad(all_total, add);
  auto largest = fold_to_quad(all_largest, [](auto a, auto b) HWY_ATTR { return hn::Max(a, b); });
  // A narrow sum may wrap round on its way, but must end below 2^15: its codes' magnitudes, with what
  // rounding adds, come to at most 258, and a weight's to 127.
  if constexpr (kNarrowSums) {
    largest =
        hn::Max(largest, hn::Mul(hn::Add(total, hn::Reverse2(quad_tag, total)), hn::Set(quad_tag, 0.5f)));
  }
  largest = hn::MaxOfLanes(quad_tag, largest);

  const Floats inverse = splat(127 / hn::GetLane(largest));
  Ints all_sums = hn::Zero(kInts);
  HWY_UNROLL(8)
  for (int i = 0; i < kRunInputs; i += kLanes) {
    const Ints codes = hn::NearestInt(hn::Mul(load(inputs + i), inverse));
    const hn::Rebind<std::int8_t, FloatTag> byte_tag;
    hn::StoreU(hn::DemoteTo(byte_tag, codes), byte_tag, run.codes + i);
    all_sums = hn::Add(all_sums, codes);
  }
  auto sums = fold_to_quad(all_sums, add);
  sums = hn::Add(sums, hn::Reverse2(code_tag, sums));
  const std::uint32_t offset = kSignedWeights && format == WeightFormat::kInt8 ? 0 : -code_offset(format);
  const std::uint32_t low = offset * hn::GetLane(sums);
  const std::uint32_t high = offset * hn::ExtractLane(sums, 2);
  run.start = static_cast<std::int32_t>(kNarrowSums ? (low & 0xFFFF) | high << 16 : low + high);
  // An input that is not finite must show in the output, as it does in a plain product.
  run.scale = hn::GetLane(largest) * (1.0f / 127) + 0 * hn::ReduceSum(quad_tag, total);
}

template <WeightFormat Format>
HWY_INLINE Bytes load_codes(const std::byte* columns, int input) {
  const Bytes bytes =
      hn::LoadU(kBytes, reinterpret_cast<const std::uint8_t*>(columns + quad_offset(Format, input)));
  if constexpr (Format == WeightFormat::kInt8) {
    return kSignedWeights ? hn::Xor(bytes, hn::Set(kBytes, 0x80)) : bytes;
  } else {
    return code_shift(Format, input) ? hn::ShiftRight<4>(bytes) : hn::And(bytes, hn::Set(kBytes, 0x0F));
  }
}

HWY_INLINE Ints add_products(Bytes weights, Ints quad, Ints sum) {
  const auto codes = hn::BitCast(kSignedBytes, quad);
  if constexpr (kNarrowSums) {
    auto pairs = hn::Add(hn::BitCast(kShorts, sum), hn::SatWidenMulPairwiseAdd(kShorts, weights, codes));
#if HWY_TARGET == HWY_AVX2
    asm("" : "+x"(pairs.raw));  // Or GCC adds the products as a tree, and spills the weights to make room.
#endif
    return hn::BitCast(kInts, pairs);
  } else if constexpr (kSignedWeights) {
    return hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(kSignedBytes, weights), codes, sum);
  } else {
    return hn::SumOfMulQuadAccumulate(kInts, weights, codes, sum);
  }
}

HWY_INLINE Floats sum_to_float(Ints sum) {
  if constexpr (kNarrowSums)
    sum = hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, sum), hn::Set(kShorts, 1));
  return hn::ConvertTo(kFloats, sum);
}

// One run's weights for two vectors of outputs stay in registers, unpacked, while all rows pass by. So a
// row costs the same in a batch of any size. `columns` points into a block, at each vector's first column.
template <WeightFormat Format, int Input>
HWY_INLINE void add_run(const std::byte* const (&columns)[2], const Run* runs, int rows, float* sums,
                        int stride) {
  Bytes weights[2 * kRunQuads];
  HWY_UNROLL(16)
  for (int i = 0; i < 2 * kRunQuads; ++i)
    weights[i] = load_codes<Format>(columns[i % 2], Input + i / 2 * kQuad);
  Floats scales[2];
  HWY_UNROLL(2)
  for (int i = 0; i < 2; ++i)
    scales[i] = widen<Input / kGroupSize>(reinterpret_cast<const bfloat16_t*>(columns[i]), 0);

  const Run* const end = runs + rows;
  do {
    Ints dots[2] = {splat_word(kInts, &runs->start), splat_word(kInts, &runs->start)};
    HWY_UNROLL(16)
    for (int i = 0; i < 2 * kRunQuads; ++i) {
      dots[i % 2] = add_products(weights[i], splat_word(kInts, runs->codes + i / 2 * kQuad), dots[i % 2]);
    }
    const Floats scale = splat(runs->scale);
    HWY_UNROLL(2)
    for (int i = 0; i < 2; ++i) {
      float* sum = sums + i * kLanes;
      store(hn::MulAdd(sum_to_float(dots[i]), hn::Mul(scales[i], scale), load(sum)), sum);
    }
    sums += stride;
  } while (++runs != end);
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
