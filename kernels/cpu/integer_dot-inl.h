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

#include <utility>

#include "kernels/cpu/unpack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

// VNNI and NEON sum four products into 32 bits. Older x86 sums two into 16 bits, and widening each such
// pair would cost as much again. So there a lane stays two 16-bit sums for a whole run, and the run is short
// and is scaled so that they cannot overflow. This makes the product half as fast again.
inline constexpr bool kNarrowSums = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL;

// A run lies within one subgroup of the weights.
constexpr int run_inputs(const Unpacking& unpacking) {
  return kNarrowSums ? kBlockWeights / 2 : unpacking.subgroup_size;
}

// Arm's dot instruction takes signed bytes on both sides.
constexpr bool flips_sign(const Unpacking& unpacking) { return !HWY_ARCH_X86 && unpacking.centre() == 128; }

// A product's runs lie as [run][row], the order in which they are read.
template <int Inputs>
struct Run {
  std::int8_t codes[Inputs];
  std::int32_t start;  // What a lane's sum starts from, which cancels the centre of the weights' bytes.
  float scale;
  float total;  // Of the inputs before rounding, which is what a minimum multiplies.
};

inline constexpr hn::Repartition<std::int16_t, FloatTag> kShorts;
inline constexpr hn::Repartition<std::int8_t, FloatTag> kSignedBytes;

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

template <int Inputs>
HWY_INLINE void round_run(const float* inputs, const Unpacking& unpacking, Run<Inputs>& run) {
  const hn::Full128<float> quad_tag;
  const hn::Full128<std::int32_t> code_tag;
  const auto add = [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); };
  Floats all_largest = splat(1e-30f);
  Floats all_total = splat(0);
  Floats all_magnitudes = splat(0);
  HWY_UNROLL(8)
  for (int i = 0; i < Inputs; i += kLanes) {
    const Floats x = load(inputs + i);
    all_total = hn::Add(all_total, x);
    if constexpr (kNarrowSums) all_magnitudes = hn::Add(all_magnitudes, hn::Abs(x));
    all_largest = hn::Max(all_largest, hn::Abs(x));
    // A pair's sum saturates unless 255 * |its codes' sum| is below 2^15.
    if constexpr (kNarrowSums)
      all_largest = hn::Max(all_largest, hn::Abs(hn::Add(x, hn::Reverse2(kFloats, x))));
  }
  auto largest = fold_to_quad(all_largest, [](auto a, auto b) HWY_ATTR { return hn::Max(a, b); });
  // A narrow sum may wrap round on its way, but must end below 2^15: its codes' magnitudes, with what
  // rounding adds, come to at most 255, and a weight's to 128.
  if constexpr (kNarrowSums) {
    const auto magnitudes = fold_to_quad(all_magnitudes, add);
    largest = hn::Max(largest, hn::Mul(hn::Add(magnitudes, hn::Reverse2(quad_tag, magnitudes)),
                                       hn::Set(quad_tag, 127.0f / 251)));
  }
  largest = hn::MaxOfLanes(quad_tag, largest);

  const Floats inverse = splat(127 / hn::GetLane(largest));
  Ints all_sums = hn::Zero(kInts);
  HWY_UNROLL(8)
  for (int i = 0; i < Inputs; i += kLanes) {
    const Ints codes = hn::NearestInt(hn::Mul(load(inputs + i), inverse));
    const hn::Rebind<std::int8_t, FloatTag> byte_tag;
    hn::StoreU(hn::DemoteTo(byte_tag, codes), byte_tag, run.codes + i);
    all_sums = hn::Add(all_sums, codes);
  }
  auto sums = fold_to_quad(all_sums, add);
  sums = hn::Add(sums, hn::Reverse2(code_tag, sums));
  const std::uint32_t offset = flips_sign(unpacking) ? 0 : -unpacking.centre();
  const std::uint32_t low = offset * hn::GetLane(sums);
  const std::uint32_t high = offset * hn::ExtractLane(sums, 2);
  run.start = static_cast<std::int32_t>(kNarrowSums ? (low & 0xFFFF) | high << 16 : low + high);
  run.total = hn::ReduceSum(quad_tag, fold_to_quad(all_total, add));
  // An input that is not finite must show in the output, as it does in a plain product.
  run.scale = hn::GetLane(largest) * (1.0f / 127) + 0 * run.total;
}

template <int Inputs>
void round_runs(const Product& product, int row) {
  const QuantizedStrip& layout = *product.matrix.quantized;
  const Unpacking unpacking(layout.scheme.encoding);
  Run<Inputs>* run = reinterpret_cast<Run<Inputs>*>(product.rounded) + row;
  for (int i = 0; i < layout.blocks * kBlockWeights; i += Inputs, run += product.in.count) {
    round_run(product.in[row] + i, unpacking, *run);
  }
}

template <int Inputs>
void copy_runs(const Product& from, int from_row, const Product& to, int to_row) {
  for (std::ptrdiff_t run = 0; run < from.matrix.depth() / Inputs; ++run) {
    reinterpret_cast<Run<Inputs>*>(to.rounded)[run * to.in.count + to_row] =
        reinterpret_cast<const Run<Inputs>*>(from.rounded)[run * from.in.count + from_row];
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
  } else if constexpr (!HWY_ARCH_X86) {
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
// row costs the same in a batch of any size. `Input` is the run's first in its block.
template <Unpacking U, int Input, int Inputs>
HWY_INLINE void add_run(const QuantizedStrip& layout, const std::byte* block, int column, Bytes table,
                        const SubgroupScales& subgroup, const Run<Inputs>* runs, int rows, float* sums) {
  constexpr int kQuads = Inputs / kQuad;
  Bytes weights[2][kQuads];
  Floats scales[2];
  Floats minimums[2];
  HWY_UNROLL(2)
  for (int i = 0; i < 2; ++i) {
    load_quads<U, Input / kQuad>(columns_at(layout, block, column + i * kLanes), table, weights[i]);
    if constexpr (flips_sign(U)) {
      for (Bytes& quad : weights[i]) quad = hn::Xor(quad, hn::Set(kBytes, 0x80));
    }
    scales[i] = load(subgroup.scales + column + i * kLanes);
    if constexpr (U.has_minimum) minimums[i] = load(subgroup.minimums + column + i * kLanes);
  }

  const Run<Inputs>* const end = runs + rows;
  do {
    Ints dots[2] = {splat_word(kInts, &runs->start), splat_word(kInts, &runs->start)};
    HWY_UNROLL(16)
    for (int i = 0; i < 2 * kQuads; ++i) {
      dots[i % 2] =
          add_products(weights[i % 2][i / 2], splat_word(kInts, runs->codes + i / 2 * kQuad), dots[i % 2]);
    }
    const Floats scale = splat(runs->scale);
    HWY_UNROLL(2)
    for (int i = 0; i < 2; ++i) {
      Floats sum = load(sums + column + i * kLanes);
      if constexpr (U.has_minimum) sum = hn::MulAdd(minimums[i], splat(runs->total), sum);
      store(hn::MulAdd(sum_to_float(dots[i]), hn::Mul(scales[i], scale), sum), sums + column + i * kLanes);
    }
    sums += kTaskColumns;
  } while (++runs != end);
}

template <Unpacking U>
void multiply_runs(const Product& product, int first_row, int rows, const TaskStrips& task, float* sums) {
  constexpr int kInputs = run_inputs(U);
  constexpr int kRuns = kBlockWeights / kInputs;
  constexpr int kSubgroups = kBlockWeights / U.subgroup_size;
  // A run's codes, with the room that its scales usually take.
  constexpr int kColumnBytes = (kBlockWeights * U.bits / 8 + (U.has_minimum || kSubgroups > 1 ? 4 : 2));
  constexpr int kLines = ceil_div(2 * kLanes * kColumnBytes / kRuns, kLineBytes);

  const QuantizedStrip layout = *product.matrix.quantized;
  const Bytes table = table_of(layout.scheme.encoding.code);
  const int all_rows = product.in.count;
  const auto* runs = reinterpret_cast<const Run<kInputs>*>(product.rounded) + first_row;
  const std::byte* block = task.own + layout.codes;
  ScaleReader reader(layout, task.own);
  Prefetcher prefetcher(layout, task, layout.blocks * kRuns * kTaskColumns / (2 * kLanes));
  std::fill_n(sums, rows * kTaskColumns, 0.0f);
  for (int first = 0; first < layout.blocks; first += ScaleReader::kMostBlocks) {
    const int blocks = std::min(ScaleReader::kMostBlocks, layout.blocks - first);
    const SubgroupScales* scales = reader.read(first, blocks);
    for (int i = 0; i < blocks; ++i) {
      for (int column = 0; column < kTaskColumns; column += 2 * kLanes) {
        prefetcher.step<kLines>();
        add_run<U, 0>(layout, block, column, table, scales[0], runs, rows, sums);
        if constexpr (kRuns > 1) {
          prefetcher.step<kLines>();
          add_run<U, kInputs>(layout, block, column, table, scales[kSubgroups - 1], runs + all_rows, rows,
                              sums);
        }
      }
      block += U.bits * kLineBytes;
      scales += kSubgroups;
      runs += kRuns * all_rows;
    }
  }
}

// What depends on the encoding.
struct IntegerKernels {
  void (*round)(const Product& product, int row);
  void (*copy)(const Product& from, int from_row, const Product& to, int to_row);
  // sums [rows][kTaskColumns] = the rounded rows * the task's strips.
  void (*multiply)(const Product& product, int first_row, int rows, const TaskStrips& task, float* sums);
};

template <Unpacking... Us>
inline constexpr IntegerKernels kIntegerKernels[] = {
    {round_runs<run_inputs(Us)>, copy_runs<run_inputs(Us)>, multiply_runs<Us>}...};

template <std::size_t... Indexes>
constexpr const IntegerKernels* list_integer_kernels(std::index_sequence<Indexes...> /*indexes*/) {
  return kIntegerKernels<Unpacking(kEncodings[Indexes])...>;
}

inline const IntegerKernels& integer_kernels(const PackedMatrix& matrix) {
  return list_integer_kernels(
      std::make_index_sequence<kEncodings.size()>())[matrix.quantized->encoding_index];
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
