// The integer GEMM of CPUs with VNNI or NEON, whose instruction sums four products into 32 bits. A run of
// inputs is a subgroup of the weights.
#if defined(QUIRE_CPU_QUAD_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_QUAD_DOT_INL_H
#undef QUIRE_CPU_QUAD_DOT_INL_H
#else
#define QUIRE_CPU_QUAD_DOT_INL_H
#endif

#include "kernels/cpu/integer_kernels-inl.h"

#if !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX3_DL
HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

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

template <int Inputs>
HWY_INLINE void round_run(const float* inputs, const Unpacking& unpacking, Run<Inputs>& run) {
  Floats all_largest = splat(1e-30f);
  Floats all_total = splat(0);
  HWY_UNROLL(8)
  for (int i = 0; i < Inputs; i += kLanes) {
    const Floats x = load(inputs + i);
    all_total = hn::Add(all_total, x);
    all_largest = hn::Max(all_largest, hn::Abs(x));
  }
  const auto largest = hn::MaxOfLanes(kQuadFloats, max_to_quad(all_largest));

  const Ints sums = store_input_codes<Inputs>(inputs, splat(127 / hn::GetLane(largest)), run.codes);
  const std::uint32_t offset = flips_sign(unpacking) ? 0 : -unpacking.centre();
  run.start = static_cast<std::int32_t>(offset * hn::ReduceSum(kQuadInts, sum_to_quad(sums)));
  run.total = hn::ReduceSum(kQuadFloats, sum_to_quad(all_total));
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
  if constexpr (!HWY_ARCH_X86) {
    return hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(kSignedBytes, weights), codes, sum);
  } else {
    return hn::SumOfMulQuadAccumulate(kInts, weights, codes, sum);
  }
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
    load_quads<U, Input / kQuad>(columns_at(block, layout.bytes, column + i * kLanes), table, weights[i]);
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
      store(hn::MulAdd(hn::ConvertTo(kFloats, dots[i]), hn::Mul(scales[i], scale), sum),
            sums + column + i * kLanes);
    }
    sums += kTaskColumns;
  } while (++runs != end);
}

template <Unpacking U>
void multiply_runs(const Product& product, int first_row, int rows, const TaskStrips& task, float* sums) {
  constexpr int kInputs = U.subgroup_size;
  constexpr int kRuns = kBlockWeights / kInputs;
  // A run's codes, with the room that its scales usually take.
  constexpr int kColumnBytes = (kBlockWeights * U.bits / 8 + (U.has_minimum || kRuns > 1 ? 4 : 2));
  constexpr int kLines = ceil_div(2 * kLanes * kColumnBytes / kRuns, kLineBytes);

  const QuantizedStrip layout = *product.matrix.quantized;
  const Bytes table = table_of(layout.scheme.encoding.code);
  const int all_rows = product.in.count;
  const auto* runs = reinterpret_cast<const Run<kInputs>*>(product.rounded) + first_row;
  const std::byte* block = task.own + layout.codes;
  ScaleReader reader(layout, task.own, U.centre());
  Prefetcher prefetcher(layout, task, layout.blocks * kRuns * kTaskColumns / (2 * kLanes));
  std::fill_n(sums, rows * kTaskColumns, 0.0f);
  for (int first = 0; first < layout.blocks; first += ScaleReader::kMostBlocks) {
    const int blocks = std::min(ScaleReader::kMostBlocks, layout.blocks - first);
    const SubgroupScales* scales = reader.read(first, blocks);
    for (int i = 0; i < blocks; ++i) {
      for (int column = 0; column < kTaskColumns; column += 2 * kLanes) {
        prefetcher.step(kLines);
        add_run<U, 0>(layout, block, column, table, scales[0], runs, rows, sums);
        if constexpr (kRuns > 1) {
          prefetcher.step(kLines);
          add_run<U, kInputs>(layout, block, column, table, scales[1], runs + all_rows, rows, sums);
        }
      }
      block += U.bits * kLineBytes;
      scales += kRuns;
      runs += kRuns * all_rows;
    }
  }
}

template <Unpacking U>
inline constexpr IntegerKernels kIntegerKernels{round_runs<U.subgroup_size>, copy_runs<U.subgroup_size>,
                                                multiply_runs<U>};

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
