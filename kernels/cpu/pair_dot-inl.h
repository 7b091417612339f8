// The integer GEMM of x86 CPUs without VNNI. See pair_inputs-inl.h for its arithmetic.
//
// Such a CPU's vector units are the limit: a block of a vector of outputs takes 8 dot instructions, 8
// additions, and 3 operations for its scales, or 5 with two runs. So several rows have a few blocks of
// weights unpacked for them into the L1 cache, once. A single row unpacks them in registers.
#if defined(QUIRE_CPU_PAIR_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_PAIR_DOT_INL_H
#undef QUIRE_CPU_PAIR_DOT_INL_H
#else
#define QUIRE_CPU_PAIR_DOT_INL_H
#endif

#include "kernels/cpu/pair_inputs-inl.h"

#if HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL
HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

// GCC would rather load an operand again for each of its uses.
template <typename Vector>
HWY_INLINE Vector in_register(Vector vector) {
#if HWY_TARGET == HWY_AVX2
  asm("" : "+x"(vector.raw));
#endif
  return vector;
}

HWY_INLINE Ints pair_products(Bytes weights, Ints quad) {
  return hn::BitCast(kInts, hn::SatWidenMulPairwiseAdd(kShorts, weights, hn::BitCast(kSignedBytes, quad)));
}

HWY_INLINE Ints add_products(Bytes weights, Ints quad, Ints sum) {
#if HWY_TARGET == HWY_AVX2
  // Or GCC adds the products as a tree, and spills the sums to make room.
  __m256i products;
  Ints total;
  asm("vpmaddubsw %3, %2, %1; vpaddw %1, %4, %0"
      : "=x"(total.raw), "=&x"(products)
      : "x"(weights.raw), "x"(quad.raw), "x"(sum.raw));
  return total;
#else
  return hn::BitCast(kInts,
                     hn::Add(hn::BitCast(kShorts, sum), hn::BitCast(kShorts, pair_products(weights, quad))));
#endif
}

// A block of a task's strips, or the first of several.
struct WeightBlock {
  const std::byte* codes;
  std::ptrdiff_t strip_bytes;
  const SubgroupScales* scales;
  Bytes table;
};

inline constexpr int kPairVectors = 4;
inline constexpr int kTilesAcross = kTaskColumns / (kPairVectors * kLanes);

// The sums of a row or two for kPairVectors vectors of outputs, over one block of weights that lie as U says.
// It calls prefetch(quad) before each quad, since a burst of prefetches would stall.
template <Pairing P, Unpacking U, int Rows, typename Prefetch>
class PairTile {
 public:
  HWY_INLINE PairTile(const RoundedBlock<P>* rows, const WeightBlock& weights, int column,
                      const Prefetch& prefetch)
      : rows_(rows), weights_(weights), column_(column), prefetch_(prefetch) {}

  HWY_INLINE void add_to(float* sums) const {
    Ints dots[kSums];
    sum_run<0>(dots);
    if constexpr (P.runs > P.subgroups) {
      Ints later[kSums];
      sum_run<1>(later);
      HWY_UNROLL(8)
      for (int i = 0; i < kSums; ++i) dots[i] = hn::Add(dots[i], later[i]);
    }
    add_scaled(dots, 0, sums);
    if constexpr (P.subgroups > 1) {
      sum_run<1>(dots);
      add_scaled(dots, 1, sums);
    }
  }

 private:
  static constexpr int kSums = Rows * kPairVectors;
  static constexpr int kRunQuads = kBlockQuads / P.runs;

  // From `Quad` to the end of its run.
  template <int Quad>
  HWY_INLINE void add_quads(Ints (&halves)[kSums]) const {
    prefetch_(Quad);
    HWY_FENCE;
    Bytes weights[kPairVectors];
    HWY_UNROLL(4)
    for (int i = 0; i < kPairVectors; ++i) {
      const std::byte* columns = columns_at(weights_.codes, weights_.strip_bytes, column_ + i * kLanes);
      weights[i] = in_register(load_quad<U, Quad>(columns, weights_.table));
    }
    HWY_UNROLL(8)
    for (int i = 0; i < kSums; ++i) {
      const RoundedBlock<P>& row = rows_[i / kPairVectors * kSpanBlocks];
      const Ints quad = splat_word(kInts, row.codes + Quad * kQuad);
      if constexpr (Quad % kRunQuads != 0) {
        halves[i] = add_products(weights[i % kPairVectors], quad, halves[i]);
      } else if constexpr (P.is_centred) {
        halves[i] = add_products(weights[i % kPairVectors], quad,
                                 splat_word(kInts, row.runs[Quad / kRunQuads].starts));
      } else {
        halves[i] = pair_products(weights[i % kPairVectors], quad);
      }
    }
    if constexpr ((Quad + 1) % kRunQuads != 0) add_quads<Quad + 1>(halves);
  }

  template <int Run>
  HWY_INLINE void sum_run(Ints (&dots)[kSums]) const {
    add_quads<Run * kRunQuads>(dots);
    HWY_UNROLL(8)
    for (int i = 0; i < kSums; ++i) {
      const auto steps = splat_word(kShorts, rows_[i / kPairVectors * kSpanBlocks].runs[Run].steps);
      dots[i] = hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, dots[i]), steps);
    }
  }

  HWY_INLINE void add_scaled(const Ints (&dots)[kSums], int subgroup, float* sums) const {
    const SubgroupScales& of = weights_.scales[subgroup];
    Floats totals[Rows];
    if constexpr (P.has_minimum) {
      HWY_UNROLL(2)
      for (int row = 0; row < Rows; ++row) totals[row] = splat(rows_[row * kSpanBlocks].totals[subgroup]);
    }
    HWY_UNROLL(4)
    for (int i = 0; i < kPairVectors; ++i) {
      const int column = column_ + i * kLanes;
      const Floats scales = in_register(load(of.scales + column));
      HWY_UNROLL(2)
      for (int row = 0; row < Rows; ++row) {
        Floats sum = load(sums + row * kTaskColumns + column);
        if constexpr (P.has_minimum) sum = hn::MulAdd(load(of.minimums + column), totals[row], sum);
        store(hn::MulAdd(hn::ConvertTo(kFloats, dots[row * kPairVectors + i]), scales, sum),
              sums + row * kTaskColumns + column);
      }
    }
  }

  const RoundedBlock<P>* rows_;
  WeightBlock weights_;
  int column_;
  Prefetch prefetch_;
};

template <Pairing P, Unpacking U, int Rows, typename Prefetch>
HWY_INLINE void add_blocks(const RoundedBlock<P>* rows, WeightBlock weights, int blocks, float* sums,
                           const Prefetch& prefetch) {
  for (int block = 0; block < blocks; ++block) {
    HWY_UNROLL(1)
    for (int column = 0; column < kTaskColumns; column += kPairVectors * kLanes) {
      PairTile<P, U, Rows, Prefetch>(rows + block, weights, column, prefetch).add_to(sums);
    }
    weights.codes += U.bits * kLineBytes;
    weights.scales += P.subgroups;
  }
}

// Unpacked blocks lie as those of an 8-bit strip.
inline constexpr Unpacking kUnpacked(Encoding{Code::kInt8});
inline constexpr int kUnpackedStripBytes = kSpanBlocks * kBlockQuads * kLineBytes;

using UnpackBlocks = void (*)(WeightBlock& weights, int blocks, std::byte* room);

template <Unpacking U>
void unpack_blocks(WeightBlock& weights, int blocks, std::byte* room) {
  if constexpr (U.bits < 8) {
    const WeightBlock packed =
        std::exchange(weights, {room, kUnpackedStripBytes, weights.scales, weights.table});
    for (int block = 0; block < blocks; ++block, room += kBlockQuads * kLineBytes) {
      HWY_UNROLL(2)
      for (int column = 0; column < kTaskColumns; column += kLanes) {
        Bytes quads[kBlockQuads];
        load_quads<U, 0>(columns_at(packed.codes + block * U.bits * kLineBytes, packed.strip_bytes, column),
                         packed.table, quads);
        auto* const to = reinterpret_cast<std::uint8_t*>(columns_at(room, kUnpackedStripBytes, column));
        HWY_UNROLL(8)
        for (int quad = 0; quad < kBlockQuads; ++quad) hn::Store(quads[quad], kBytes, to + quad * kLineBytes);
      }
    }
  }
}

// A task's operands, span by span, and its sums.
template <Pairing P>
class PairTask {
 public:
  HWY_INLINE PairTask(const Product& product, int first_row, int rows, const TaskStrips& task, float* sums)
      : layout_(&*product.matrix.quantized),
        codes_(task.own + layout_->codes),
        reader_(*layout_, task.own, P.is_centred ? Unpacking(layout_->scheme.encoding).centre() : 0),
        rounded_(product),
        first_row_(first_row),
        rows_(rows),
        sums_(sums) {
    HWY_UNROLL(4)  // A call of memset would be slower.
    for (int i = 0; i < rows * kTaskColumns; i += kLanes) store(in_register(splat(0)), sums + i);
  }

  HWY_INLINE int span_blocks(int first) const { return std::min(kSpanBlocks, layout_->blocks - first); }
  HWY_INLINE const RoundedBlock<P>* inputs(int first, int row) const {
    return &rounded_.at(first, first_row_ + row);
  }

  HWY_INLINE WeightBlock weights(int first) {
    const Code code = layout_->scheme.encoding.code;
    return {codes_ + first * bits_of(code) * kLineBytes, layout_->bytes,
            reader_.read(first, span_blocks(first)), table_of(code)};
  }

  HWY_INLINE void apply_units() const {
    for (int row = 0; row < rows_; ++row) {
      float* const sums = sums_ + row * kTaskColumns;
      const Floats unit = splat(rounded_.units[first_row_ + row]);
      HWY_UNROLL(4)
      for (int i = 0; i < kTaskColumns; i += kLanes) store(hn::Mul(load(sums + i), unit), sums + i);
    }
  }

 private:
  const QuantizedStrip* layout_;
  const std::byte* codes_;
  ScaleReader reader_;
  RoundedRows<P> rounded_;
  int first_row_;
  int rows_;
  float* sums_;
};

template <Pairing P>
HWY_NOINLINE void multiply_rows(const Product& product, int first_row, int rows, const TaskStrips& strips,
                                UnpackBlocks unpack, float* sums) {
  // So many take long enough to hide the memory, and the others are spared the prefetches.
  constexpr int kPrefetchingRows = 8;
  const QuantizedStrip& layout = *product.matrix.quantized;
  PairTask<P> task(product, first_row, rows, strips, sums);
  Prefetcher prefetcher(layout, strips,
                        2 * layout.blocks * kTilesAcross * ceil_div(std::min(rows, kPrefetchingRows), 2));
  const int lines = prefetcher.step_lines();
  alignas(kLineBytes) std::byte room[kTaskStrips * kUnpackedStripBytes];
  for (int first = 0; first < layout.blocks; first += kSpanBlocks) {
    const int blocks = task.span_blocks(first);
    WeightBlock weights = task.weights(first);
    unpack(weights, blocks, room);
    const RoundedBlock<P>* inputs = task.inputs(first, 0);
    int row = 0;
    const auto prefetch = [&](int quad) HWY_ATTR {
      if (quad % (kBlockQuads / 2) == 0 && row < kPrefetchingRows) prefetcher.step(lines);
    };
    for (; row + 2 <= rows; row += 2, inputs += 2 * kSpanBlocks) {
      add_blocks<P, kUnpacked, 2>(inputs, weights, blocks, sums + row * kTaskColumns, prefetch);
    }
    if (row < rows) add_blocks<P, kUnpacked, 1>(inputs, weights, blocks, sums + row * kTaskColumns, prefetch);
  }
  task.apply_units();
}

template <Unpacking U>
void multiply_pairs(const Product& product, int first_row, int rows, const TaskStrips& strips, float* sums) {
  constexpr Pairing kPairing(U);
  if (rows > 1) return multiply_rows<kPairing>(product, first_row, rows, strips, unpack_blocks<U>, sums);
  const QuantizedStrip& layout = *product.matrix.quantized;
  PairTask<kPairing> task(product, first_row, 1, strips, sums);
  constexpr int kSteps = kBlockQuads * kTilesAcross;
  Prefetcher prefetcher(layout, strips, layout.blocks * kSteps, std::max(kNearBytes, kOneRowNearBytes));
  constexpr int kLines =
      ceil_div(kTaskStrips * (U.bits + 1), kSteps);  // One more than the codes, for scales.
  const auto prefetch = [&](int /*quad*/) HWY_ATTR { prefetcher.step(kLines); };
  for (int first = 0; first < layout.blocks; first += kSpanBlocks) {
    add_blocks<kPairing, U, 1>(task.inputs(first, 0), task.weights(first), task.span_blocks(first), sums,
                               prefetch);
  }
  task.apply_units();
}

template <Unpacking U>
inline constexpr IntegerKernels kIntegerKernels{round_blocks<Pairing(U)>, copy_blocks<Pairing(U)>,
                                                multiply_pairs<U>};

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
