// How inputs are rounded for pair_dot-inl.h, whose instruction sums only two products, into 16 bits.
//
// Widening each such sum would cost as much again. So the two halves of a lane stay 16-bit sums for a whole
// run of inputs, and each half's inputs are rounded with a step at which it cannot overflow. A step is a
// whole number of the row's units, so the one instruction that widens the halves can multiply them by it too.
#if defined(QUIRE_CPU_PAIR_INPUTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUIRE_CPU_PAIR_INPUTS_INL_H
#undef QUIRE_CPU_PAIR_INPUTS_INL_H
#else
#define QUIRE_CPU_PAIR_INPUTS_INL_H
#endif

#include <variant>

#include "kernels/cpu/integer_kernels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quire::cpu::HWY_NAMESPACE {

inline constexpr hn::Repartition<std::int16_t, FloatTag> kShorts;

// As much of an Unpacking as matters once the weights are bytes.
struct Pairing {
  constexpr explicit Pairing(const Unpacking& unpacking)
      : subgroups(kBlockWeights / unpacking.subgroup_size),
        runs(unpacking.bits == 8 ? 2 : subgroups),
        has_minimum(unpacking.has_minimum),
        is_centred(!has_minimum || unpacking.bits > 4) {}

  constexpr int run_inputs() const { return kBlockWeights / runs; }

  int subgroups;
  int runs;  // Of a block. A shorter one has finer steps, which only 8-bit weights are exact enough to need.
  bool has_minimum;
  bool is_centred;  // If not, a half cannot overflow with the bytes as they are, and the minimum does the
                    // rest.
};

// Of each quad, the first two inputs go to a lane's low half, and the others to its high one.
struct Halves {
  std::int16_t starts[2];  // What the sums start from, which cancels the centre of the weights' bytes.
  std::int16_t steps[2];   // In units.
};

template <Pairing P>
struct alignas(float) RoundedBlock {
  std::int8_t codes[kBlockWeights];
  Halves runs[P.runs];
  // Of each subgroup's rounded inputs, in units, which is what a minimum multiplies.
  [[no_unique_address]] std::conditional_t<P.has_minimum, float[P.subgroups], std::monostate> totals;
};

// A product's blocks lie in the order of reading, [span][row][block of the span], and then come the rows'
// units.
inline constexpr int kSpanBlocks = ScaleReader::kMostBlocks;

template <Pairing P>
struct RoundedRows {
  explicit RoundedRows(const Product& product)
      : blocks(reinterpret_cast<RoundedBlock<P>*>(product.rounded)),
        count(product.in.count),
        units(reinterpret_cast<float*>(blocks +
                                       round_up(product.matrix.quantized->blocks, kSpanBlocks) * count)) {}

  RoundedBlock<P>& at(unsigned block, int row) const {
    return blocks[(block / kSpanBlocks * count + row) * kSpanBlocks + block % kSpanBlocks];
  }

  RoundedBlock<P>* blocks;
  std::ptrdiff_t count;
  float* units;
};

// The least steps for a run's halves, as low, low, high, high. `magnitude` gathers the inputs' magnitudes.
// Only weights that fill their bytes need more than that the codes fit theirs.
template <int Inputs>
HWY_INLINE auto least_steps(const float* inputs, bool fills_bytes, Floats& magnitude) {
  Floats largest = splat(1e-30f);
  Floats largest_pair = largest;
  Floats magnitudes = splat(0);
  HWY_UNROLL(8)
  for (int i = 0; i < Inputs; i += kLanes) {
    const Floats x = load(inputs + i);
    magnitudes = hn::Add(magnitudes, hn::Abs(x));
    largest = hn::Max(largest, hn::Abs(x));
    largest_pair = hn::Max(largest_pair, hn::Abs(hn::Add(x, hn::Reverse2(kFloats, x))));
  }
  magnitude = hn::Add(magnitude, magnitudes);
  // A pair's sum saturates unless 255 * |its codes' sum| is below 2^15.
  const auto quad = max_to_quad(fills_bytes ? hn::Max(largest, largest_pair) : largest);
  const auto steps =
      hn::Mul(hn::Max(quad, hn::Reverse2(kQuadFloats, quad)), hn::Set(kQuadFloats, 1.0f / 127));
  if (!fills_bytes) return steps;
  // A half may wrap round on its way, but must end below 2^15. So its codes' magnitudes may come to 255, and
  // rounding adds up to 1/2 to each.
  const auto sums = sum_to_quad(magnitudes);
  return hn::Max(steps, hn::Mul(hn::Add(sums, hn::Reverse2(kQuadFloats, sums)),
                                hn::Set(kQuadFloats, 1 / (255 - 0.25f * Inputs))));
}

// Gives the row's unit, and leaves each run's least steps where its codes will be.
template <Pairing P>
HWY_INLINE float measure_row(const float* inputs, int blocks, bool fills_bytes, const RoundedRows<P> rounded,
                             int row) {
  constexpr float kMostUnits = 16383;  // Four halves times their steps then fit 32 bits.
  auto largest = hn::Zero(kQuadFloats);
  Floats magnitude = splat(0);
  for (int block = 0; block < blocks; ++block, inputs += kBlockWeights) {
    HWY_UNROLL(2)
    for (int i = 0; i < kBlockWeights; i += P.run_inputs()) {
      const auto steps = least_steps<P.run_inputs()>(inputs + i, fills_bytes, magnitude);
      hn::StoreU(steps, kQuadFloats, reinterpret_cast<float*>(rounded.at(block, row).codes + i));
      largest = hn::Max(largest, steps);
    }
  }
  // An input that is not finite must show in the output, as it does in a plain product.
  return hn::ReduceMax(kQuadFloats, largest) / kMostUnits + 0 * hn::ReduceSum(kFloats, magnitude);
}

// Makes the least steps whole, and leaves their inverses in their place.
template <Pairing P>
HWY_INLINE void choose_steps(float per_unit, RoundedBlock<P>& block) {
  HWY_UNROLL(2)
  for (int run = 0; run < P.runs; ++run) {
    auto* const place = reinterpret_cast<float*>(block.codes + run * P.run_inputs());
    const auto least = hn::Mul(hn::LoadU(kQuadFloats, place), hn::Set(kQuadFloats, per_unit));
    const auto steps = hn::Add(hn::ConvertInRangeTo(kQuadInts, least), hn::Set(kQuadInts, 1));
    hn::StoreU(hn::Div(hn::Set(kQuadFloats, per_unit), hn::ConvertTo(kQuadFloats, steps)), kQuadFloats,
               place);
    block.runs[run].steps[0] = static_cast<std::int16_t>(hn::GetLane(steps));
    block.runs[run].steps[1] = static_cast<std::int16_t>(hn::ExtractLane(steps, 2));
  }
}

template <Pairing P>
HWY_INLINE void round_block(const float* inputs, int centre, RoundedBlock<P>& block) {
  int totals[P.subgroups] = {};
  HWY_UNROLL(2)
  for (int run = 0; run < P.runs; ++run) {
    std::int8_t* const codes = block.codes + run * P.run_inputs();
    const Floats inverses = hn::LoadDup128(kFloats, reinterpret_cast<const float*>(codes));
    auto sums =
        sum_to_quad(store_input_codes<P.run_inputs()>(inputs + run * P.run_inputs(), inverses, codes));
    sums = hn::Add(sums, hn::Reverse2(kQuadInts, sums));
    const int half_sums[2] = {hn::GetLane(sums), hn::ExtractLane(sums, 2)};
    HWY_UNROLL(2)
    for (int half = 0; half < 2; ++half) {
      block.runs[run].starts[half] = static_cast<std::int16_t>(-centre * half_sums[half]);
      totals[run * P.subgroups / P.runs] += block.runs[run].steps[half] * half_sums[half];
    }
  }
  if constexpr (P.has_minimum) std::ranges::copy(totals, block.totals);
}

// Three short loops overlap their rounds, as one long chain of latencies would not.
template <Pairing P>
void round_blocks(const Product& product, int row) {
  const int blocks = product.matrix.quantized->blocks;
  const int centre = Unpacking(product.matrix.quantized->scheme.encoding).centre();
  const RoundedRows<P> rounded(product);
  const float* const inputs = product.in[row];
  rounded.units[row] = measure_row(inputs, blocks, centre == 128, rounded, row);
  const float per_unit = 1 / rounded.units[row];
  for (int block = 0; block < blocks; ++block) choose_steps(per_unit, rounded.at(block, row));
  for (int block = 0; block < blocks; ++block)
    round_block(inputs + block * kBlockWeights, centre, rounded.at(block, row));
}

template <Pairing P>
void copy_blocks(const Product& from, int from_row, const Product& to, int to_row) {
  const RoundedRows<P> source(from);
  const RoundedRows<P> target(to);
  for (int block = 0; block < from.matrix.quantized->blocks; ++block) {
    target.at(block, to_row) = source.at(block, from_row);
  }
  target.units[to_row] = source.units[from_row];
}

}  // namespace quire::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
