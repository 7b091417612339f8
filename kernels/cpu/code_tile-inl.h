// The Tile of tile-inl.h for an int8 cache: rows of int16 codes, times strips of int8 codes in pairs.
//
// On x86 that is twice the multiply-adds of a float instruction. The sums are exact, since a depth of 256
// cannot overflow them, so a row gets the same bits in any tile.
#if defined(QUIRE_CPU_CODE_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_CODE_TILE_INL_H
#undef QUIRE_CPU_CODE_TILE_INL_H
#else
#define QUIRE_CPU_CODE_TILE_INL_H
#endif

#include "kernels/cpu/rows.h"
#include "kernels/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

using SumTag = hn::RebindToSigned<FloatTag>;
using PairTag = hn::Repartition<std::int16_t, FloatTag>;

HWY_INLINE hn::Vec<SumTag> multiply_add_pairs(hn::Vec<PairTag> a, hn::Vec<PairTag> b, hn::Vec<SumTag> sum) {
#if HWY_TARGET == HWY_AVX2
  // As in tile-inl.h, GCC must be held to keeping a sum in its register.
  __m256i products;
  asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sum.raw), "=&x"(products) : "x"(a.raw), "x"(b.raw));
  return sum;
#elif HWY_ARCH_X86
  auto unused = hn::Zero(SumTag());  // Only on x86 do the sums stay in their lanes, and in one vector.
  return hn::ReorderWidenMulAccumulate(SumTag(), a, b, sum, unused);
#else
  return hn::Add(sum, hn::WidenMulPairwiseAdd(SumTag(), a, b));
#endif
}

template <int Rows, int Strips>
class CodeTile {
 public:
  HWY_INLINE CodeTile() {
    HWY_UNROLL(24)
    for (auto& sum : sums_) sum = hn::Zero(SumTag());
  }

  // Stores each sum times the unit of its row in `rows`, and times its column's scale if the strips have any.
  HWY_INLINE void store_to(float* to, int stride, const cpu::Rows rows,
                           const float* const* scales = nullptr) const {
    HWY_UNROLL(24)
    for (int i = 0; i < kSums; ++i) {
      const int vector = i % kVectors;
      Floats sum = hn::Mul(hn::ConvertTo(kFloats, sums_[i]), splat(rows[i / kVectors][rows.stride - 1]));
      if (scales) sum = hn::Mul(sum, load(scales[vector / kStripVectors] + vector % kStripVectors * kLanes));
      store(sum, to + i / kVectors * stride + vector * kLanes);
    }
  }

  // Each float of a row holds the codes for two steps of depth.
  HWY_INLINE void accumulate(const float* first_row, std::ptrdiff_t stride,
                             const Stream<std::int8_t> (&streams)[Strips], int depth) {
    const float* rows[Rows];
    HWY_UNROLL(6)
    for (int row = 0; row < Rows; ++row) rows[row] = first_row + row * stride;
    for (std::ptrdiff_t pair = 0; pair < depth / 2; ++pair) {
      HWY_UNROLL(4)
      for (const Stream<std::int8_t>& stream : streams) prefetch_far(stream.ahead + pair * 2 * kStripColumns);
      HWY_UNROLL(4)
      for (int first = 0; first < kVectors; first += kHeld) step(rows, streams, pair, first);
    }
  }

 private:
  static constexpr int kVectors = Strips * kStripVectors;
  static constexpr int kSums = Rows * kVectors;
  static constexpr int kHeld = std::min(kVectors, kSumRegisters / 6);

  HWY_INLINE void step(const float* (&rows)[Rows], const Stream<std::int8_t> (&streams)[Strips],
                       std::ptrdiff_t pair, int first) {
    HWY_FENCE;
    hn::Vec<PairTag> codes[kHeld];
    HWY_UNROLL(4)
    for (int i = 0; i < kHeld; ++i) {
      const std::int8_t* strip = streams[(first + i) / kStripVectors].strip + pair * 2 * kStripColumns;
      codes[i] = hn::PromoteTo(PairTag(), hn::LoadU(hn::Rebind<std::int8_t, PairTag>(),
                                                    strip + (first + i) % kStripVectors * 2 * kLanes));
    }
    HWY_UNROLL(24)
    for (int i = 0; i < Rows * kHeld; ++i) {
      auto& sum = sums_[i / kHeld * kVectors + first + i % kHeld];
      sum = multiply_add_pairs(splat_word(PairTag(), rows[i / kHeld] + pair), codes[i % kHeld], sum);
    }
  }

  hn::Vec<SumTag> sums_[kSums];
};

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
