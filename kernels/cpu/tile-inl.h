// The inner loop of every CPU product: a tile of sums in registers, fed by rows and strips.
//
// Each sum is one chain of multiply-adds in depth order, whatever the tile's shape. That is why a row
// gets the same bits alone and among others.
#if defined(QUIRE_CPU_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_TILE_INL_H
#undef QUIRE_CPU_TILE_INL_H
#else
#define QUIRE_CPU_TILE_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

using hwy::bfloat16_t;
using hwy::float16_t;

inline constexpr int kStripVectors = kStripColumns / kLanes;

inline constexpr bool kHasBFloat16Dot = HWY_NATIVE_DOT_BF16;

// Three quarters of the vector registers hold sums; the operands need the rest.
inline constexpr int kSumRegisters = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 12 : 24;
inline constexpr int kTileRows = std::min(6, kSumRegisters / kStripVectors);

// Fewer rows take more strips, so that there are enough independent sums to hide the adder's latency.
constexpr int tile_strips(int rows, int most) {
  return std::min<int>(most, std::bit_floor<unsigned>(kSumRegisters / kStripVectors / rows));
}

// A strip, and the memory that will be wanted next, which is prefetched while the strip is read.
template <typename T>
struct Stream {
  const T* strip;
  const T* ahead;
};

// A tile needs 15 of AVX2's 16 registers, and GCC spills sums unless it is held to these two forms: the
// mask stays in memory, and a sum stays in its register. One spilled sum costs a quarter of the speed.
#if HWY_TARGET == HWY_AVX2
HWY_INLINE Floats high_halves(Floats words) {
  static constexpr __v8su kMask = __v8su{} + 0xFFFF0000;
  asm("vpand %1, %0, %0" : "+x"(words.raw) : "m"(kMask));
  return words;
}

HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
  asm("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
  return sum;
}
#else
HWY_INLINE Floats high_halves(Floats words) {
  return hn::And(words, hn::BitCast(kFloats, hn::Set(hn::RebindToUnsigned<FloatTag>(), 0xFFFF0000)));
}

HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return hn::MulAdd(a, b, sum); }
#endif

inline constexpr hn::Repartition<bfloat16_t, FloatTag> kBFloat16Pairs;
using BFloat16Pairs = hn::Vec<decltype(kBFloat16Pairs)>;

HWY_INLINE Floats add_pair_products(BFloat16Pairs a, BFloat16Pairs b, Floats sum) {
  Floats odd = hn::Zero(kFloats);  // Stays zero where the instruction is native.
  sum = hn::ReorderWidenMulAccumulate(kFloats, a, b, sum, odd);
  return hn::RearrangeToOddPlusEven(sum, odd);
}

// With no instruction for it, Highway takes infinity and NaN for numbers from 2^16 on.
HWY_INLINE Floats widen_float16(hn::Vec<hn::Rebind<float16_t, FloatTag>> halves) {
  const Floats widened = hn::PromoteTo(kFloats, halves);
  if constexpr (HWY_TARGET != HWY_SSE2 && HWY_TARGET != HWY_EMU128) return widened;
  return hn::Or(widened, hn::IfThenElseZero(hn::Ge(hn::Abs(widened), splat(0x1p16f)), splat(kInfinity)));
}

// An E4M3 code, of a cache or a weight. It is widened to its value over kFp8Unit.
struct Fp8 {
  std::uint8_t bits;
};

// From codes that have been widened to 16 bits with their sign. That arrives in both top bits, and the second
// belongs to the exponent.
template <typename Words>
HWY_INLINE Words e4m3_as_float16(Words codes) {
  return hn::And(hn::ShiftLeft<7>(codes), hn::Set(hn::DFromV<Words>(), ~0x4000));
}

// One vector of the strip row at `pair`: two steps of depth, of which `Step` picks one.
template <int Step, typename T>
HWY_INLINE Floats widen(const T* pair, int vector) {
  if constexpr (std::is_same_v<T, bfloat16_t>) {
    const hn::RebindToUnsigned<FloatTag> bits;
    const auto words = hn::LoadU(bits, reinterpret_cast<const std::uint32_t*>(pair) + vector * kLanes);
    return Step ? high_halves(hn::BitCast(kFloats, words)) : hn::BitCast(kFloats, hn::ShiftLeft<16>(words));
  } else if constexpr (std::is_same_v<T, float16_t>) {
    const hn::Rebind<float16_t, FloatTag> halves;
    return widen_float16(hn::LoadU(halves, pair + Step * kStripColumns + vector * kLanes));
  } else if constexpr (std::is_same_v<T, Fp8>) {
    const hn::Rebind<std::int16_t, FloatTag> words;
    const auto* codes = reinterpret_cast<const std::int8_t*>(pair + Step * kStripColumns + vector * kLanes);
    const auto halves =
        e4m3_as_float16(hn::PromoteTo(words, hn::LoadU(hn::Rebind<std::int8_t, FloatTag>(), codes)));
    return hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<float16_t, FloatTag>(), halves));
  } else {
    return load(pair + Step * kStripColumns + vector * kLanes);
  }
}

template <int Rows, int Strips>
class Tile {
 public:
  HWY_INLINE Tile() {
    HWY_UNROLL(24)
    for (Floats& sum : sums_) sum = hn::Zero(kFloats);
  }

  HWY_INLINE void load_from(const float* from, int stride) {
    HWY_UNROLL(24)
    for (int i = 0; i < kSums; ++i) sums_[i] = load(from + i / kVectors * stride + i % kVectors * kLanes);
  }

  HWY_INLINE void add_from(const float* from, int stride) {
    HWY_UNROLL(24)
    for (int i = 0; i < kSums; ++i) {
      sums_[i] = hn::Add(sums_[i], load(from + i / kVectors * stride + i % kVectors * kLanes));
    }
  }

  HWY_INLINE void store_to(float* to, int stride) const {
    HWY_UNROLL(24)
    for (int i = 0; i < kSums; ++i) store(sums_[i], to + i / kVectors * stride + i % kVectors * kLanes);
  }

  // sums[row][column] += rows[row][k] * strip[k][column] for k below `depth`, which is even. Rows of
  // bfloat16 go through the dot instruction. Each pair of steps moves the prefetch on by `ahead_step`
  // elements, so that several tiles can share the fetching of one strip. If they are enough, `one_line` has
  // each prefetch only a line of its first stream, as prefetches compete with the operands' loads.
  template <typename Row, typename T>
  HWY_INLINE void accumulate(const Row* first_row, std::ptrdiff_t stride, const Stream<T> (&streams)[Strips],
                             int depth, std::ptrdiff_t ahead_step = 2 * kStripColumns,
                             bool one_line = false) {
    const Row* rows[Rows];
    HWY_UNROLL(6)
    for (int row = 0; row < Rows; ++row) rows[row] = first_row + row * stride;
    accumulate(rows, streams, depth, ahead_step, one_line);
  }

  // The same for rows that lie anywhere.
  template <typename Row, typename T>
  HWY_INLINE void accumulate(const Row* (&rows)[Rows], const Stream<T> (&streams)[Strips], int depth,
                             std::ptrdiff_t ahead_step = 2 * kStripColumns, bool one_line = false) {
    std::ptrdiff_t ahead = 0;
    for (std::ptrdiff_t k = 0; k < depth; k += 2, ahead += ahead_step) {
      prefetch_far(streams[0].ahead + ahead);
      if (!one_line) {
        HWY_UNROLL(4)
        for (int i = 0; i < Strips; ++i) {
          if (i > 0) prefetch_far(streams[i].ahead + ahead);
          if constexpr (sizeof(T) == 4) prefetch_far(streams[i].ahead + ahead + kStripColumns);
        }
      }
      if constexpr (std::is_same_v<Row, bfloat16_t>) {
        dot_step(rows, streams, k);
      } else {
        step<0>(rows, streams, k);
        step<1>(rows, streams, k);
      }
    }
  }

 private:
  static constexpr int kVectors = Strips * kStripVectors;
  static constexpr int kSums = Rows * kVectors;

  template <int Step, typename T>
  HWY_INLINE void step(const float* (&rows)[Rows], const Stream<T> (&streams)[Strips], std::ptrdiff_t k) {
    // As many vectors of weights as the spare registers hold meet every row, then the next ones do.
    constexpr int kHeld = std::min(kVectors, kSumRegisters / 6);
    HWY_UNROLL(4)
    for (int first = 0; first < kVectors; first += kHeld) {
      HWY_FENCE;  // Or the compiler keeps operands that it will need again, and spills sums instead.
      Floats weights[kHeld];
      HWY_UNROLL(4)
      for (int i = 0; i < kHeld; ++i) {
        const int vector = first + i;
        weights[i] =
            widen<Step>(streams[vector / kStripVectors].strip + k * kStripColumns, vector % kStripVectors);
      }
      HWY_UNROLL(24)
      for (int i = 0; i < Rows * kHeld; ++i) {
        Floats& sum = sums_[i / kHeld * kVectors + first + i % kHeld];
        sum = multiply_add(splat(rows[i / kHeld][k + Step]), weights[i % kHeld], sum);
      }
    }
  }

  HWY_INLINE void dot_step(const bfloat16_t* (&rows)[Rows], const Stream<bfloat16_t> (&streams)[Strips],
                           std::ptrdiff_t k) {
    HWY_UNROLL(24)
    for (int i = 0; i < kSums; ++i) {
      const int vector = i % kVectors;
      const bfloat16_t* weights = streams[vector / kStripVectors].strip + k * kStripColumns;
      sums_[i] = add_pair_products(splat_word(kBFloat16Pairs, rows[i / kVectors] + k),
                                   hn::LoadU(kBFloat16Pairs, weights + vector % kStripVectors * 2 * kLanes),
                                   sums_[i]);
    }
  }

  Floats sums_[kSums];
};

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
