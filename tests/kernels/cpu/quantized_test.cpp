#include <ranges>

#include "kernels/reference/random_quantized.h"
#include "kernels/reference/reference.h"
#include "tests/kernels/cpu/owned_matrix.h"

namespace quire::cpu {
namespace {

using reference::Floats;

constexpr Dots kInFloats{.int8 = false};

// Each encoding, with the group sizes and scale types taking turns from `turn` on.
std::vector<Scheme> all_schemes(int turn) {
  constexpr int kGroups[] = {32, 96, 256, kWholeRow};
  std::vector<Scheme> schemes;
  for (const Encoding& encoding : kEncodings) {
    schemes.push_back({encoding, kGroups[turn % 4], kAllTypes[turn % 3]});
    ++turn;
  }
  return schemes;
}

QuantizedBlock unscaled_block(const Encoding& encoding) {
  const auto one = static_cast<std::int8_t>(encoding.subscale == Subscale::kE4M3 ? e4m3_bits(1) : 1);
  return {.scale = 1, .subscales = {one, one}};
}

// What a code stands for, with all factors at 1 and no minimum.
float value_of(const Encoding& encoding, int code) {
  QuantizedBlock block = unscaled_block(encoding);
  block.codes.fill(code);
  std::array<float, kBlockWeights> values{};
  dequantize(encoding, block, values);
  return values[0];
}

// The code whose value is least by `measure`.
template <typename Measure>
int least_code(const Encoding& encoding, const Measure& measure) {
  return std::ranges::min(std::views::iota(0, 1 << bits_of(encoding.code)), {},
                          [&](int code) { return measure(value_of(encoding, code)); });
}

// Weights that are given as their codes, with one scale.
class CodeMatrix final : public QuantizedMatrix {
 public:
  CodeMatrix(const Encoding& encoding, std::vector<int> codes, int columns, float scale = 1)
      : QuantizedMatrix({encoding}, static_cast<int>(codes.size()) / columns, columns),
        codes_(std::move(codes)),
        scale_(scale) {}

  void read(int row, std::span<QuantizedBlock> blocks) const override {
    std::ranges::fill(blocks, unscaled_block(scheme().encoding));
    for (QuantizedBlock& block : blocks) block.scale = scale_;
    for (int i = 0; i < columns(); ++i)
      blocks[i / kBlockWeights].codes[i % kBlockWeights] = codes_[row * columns() + i];
  }

 private:
  std::vector<int> codes_;
  float scale_;
};

// The inputs as a GEMM rounds them for an encoding. They are read back as the difference that a diagonal of
// the largest code makes to a matrix of the smallest, as not every encoding has a zero.
Floats rounded_inputs(const Floats& in, int inputs, const Encoding& encoding = kEncodings[0]) {
  const int small = least_code(encoding, [](float value) { return std::abs(value); });
  const int large = least_code(encoding, std::negate());
  std::vector<int> codes(inputs * inputs, small);
  const CodeMatrix flat(encoding, codes, inputs);
  for (int i = 0; i < inputs; ++i) codes[i * inputs + i] = large;
  const CodeMatrix diagonal(encoding, codes, inputs);
  Floats rounded = OwnedMatrix({&diagonal}).multiply(in);
  const float difference = value_of(encoding, large) - value_of(encoding, small);
  std::ranges::transform(rounded, OwnedMatrix({&flat}).multiply(in), rounded.begin(),
                         [&](float with, float without) { return (with - without) / difference; });
  return rounded;
}

// Without VNNI, x86 has the GEMM of pair_dot-inl.h.
bool sums_pairs() {
  return HWY_ARCH_X86 && (hwy::SupportedTargets() & -hwy::SupportedTargets()) > HWY_AVX3_DL;
}

// A weight is scale * (code - centre) + rest. The first term meets rounded inputs, and the second exact ones,
// unless the GEMM sums pairs.
Floats rounded_product(const Floats& in, const QuantizedMatrix& matrix) {
  const Encoding& encoding = matrix.scheme().encoding;
  const int inputs = matrix.columns();
  Floats scaled = matrix.dequantized();
  Floats rest(scaled.size());
  std::vector<QuantizedBlock> blocks(matrix.row_blocks());
  for (int row = 0; encoding.offset != Offset::kCentred && !sums_pairs() && row < matrix.rows(); ++row) {
    matrix.read(row, blocks);
    for (int i = 0; i < inputs; ++i) {
      QuantizedBlock block = blocks[i / kBlockWeights];
      block.codes.fill(1 << (bits_of(encoding.code) - 1));
      std::array<float, kBlockWeights> centres{};
      dequantize(encoding, block, centres);
      rest[row * inputs + i] = centres[i % kBlockWeights];
      scaled[row * inputs + i] -= centres[i % kBlockWeights];
    }
  }
  Floats sums = reference::linear(rounded_inputs(in, inputs, encoding), scaled, inputs);
  std::ranges::transform(sums, reference::linear(in, rest, inputs), sums.begin(), std::plus());
  return sums;
}

class Quantized : public OnEachInstructionSet {};
INSTANTIATE_ON_EACH_INSTRUCTION_SET(Quantized);

TEST(QuantizedStrips, HoldExactlyTheWeightsGivenInLittleMoreThanTheirBytes) {
  constexpr int kOutputs = 21;
  constexpr int kInputs = 310;
  for (int turn = 0; turn < 12; ++turn) {
    for (const Scheme& scheme : all_schemes(turn)) {
      SCOPED_TRACE(text_of(scheme));
      const auto weights = reference::random_quantized(scheme, kOutputs, kInputs, turn);
      const OwnedMatrix matrix({weights.get()});
      Floats unpacked(kOutputs * kInputs);
      for (int row = 0; row < kOutputs; ++row) unpack_output(matrix.packed(), row, &unpacked[row * kInputs]);
      EXPECT_EQ(unpacked, weights->dequantized());
      EXPECT_EQ(matrix.packed().strip_bytes(), round_up(kStripColumns * row_bytes(scheme, kInputs), 64));
    }
  }
}

TEST_P(Quantized, ProductsMatchTheReferenceAtEveryEdge) {
  int turn = 0;
  for (const auto [rows, outputs, inputs] : {std::array{1, 1, 1}, {2, 70, 33}, {7, 17, 300}, {101, 3, 64}}) {
    for (const Scheme& scheme : all_schemes(++turn)) {
      SCOPED_TRACE(testing::Message() << text_of(scheme) << " " << rows << "x" << outputs << "x" << inputs);
      const Floats in = random_floats(rows * inputs, random);
      const float size = 1 / std::sqrt(inputs);
      const auto gate = reference::random_quantized(scheme, outputs, inputs, 1, size);
      const auto up = reference::random_quantized(scheme, outputs, inputs, 2, size);
      for (const Dots dots : {Dots(), kInFloats}) {
        const auto wanted = [&](const QuantizedMatrix& matrix) {
          return dots.int8 && scheme.encoding.code != Code::kE4M3
                     ? rounded_product(in, matrix)
                     : reference::linear(in, matrix.dequantized(), matrix.columns());
        };
        const Floats gates = wanted(*gate);
        expect_near(OwnedMatrix({gate.get()}).multiply(in, dots), gates, 1e-5f);
        expect_near(OwnedMatrix({gate.get(), up.get()}, true).multiply(in, dots),
                    reference::activate(gates, wanted(*up)), 2e-5f);
      }
    }
  }
}

TEST_P(Quantized, ARowsProductHasTheSameBitsAmongAnyNumberOfRows) {
  constexpr int kInputs = 200;
  constexpr int kOutputs = 40;
  const Floats in = random_floats(100 * kInputs, random);
  for (const Scheme& scheme : all_schemes(0)) {
    const OwnedMatrix matrix({reference::random_quantized(scheme, kOutputs, kInputs, 1).get()});
    for (const Dots dots : {Dots(), kInFloats}) {
      const Floats all = matrix.multiply(in, dots);
      for (const int rows : {1, 2, 5, 13}) {
        EXPECT_EQ(matrix.multiply(std::span(in).last(rows * kInputs), dots),
                  Floats(all.end() - rows * kOutputs, all.end()))
            << text_of(scheme);
      }
    }
  }
}

TEST_P(Quantized, InputsAreRoundedFinelyAndAnOutlierCoarsensOnlyItsOwnBlock) {
  for (const Encoding& encoding : kEncodings) {
    if (encoding.code == Code::kE4M3) continue;
    SCOPED_TRACE(text_of({encoding}));
    Floats in = random_floats(4 * kBlockWeights, random);
    const float tolerance = encoding.code > Code::kInt8 ? 0.05f : 0.025f;
    expect_near(rounded_inputs(in, in.size(), encoding), in, tolerance);
    in[0] = 1e4;
    const Floats rounded = rounded_inputs(in, in.size(), encoding);
    EXPECT_NEAR(rounded[0], in[0], 40);
    expect_near(std::span(rounded).subspan(kBlockWeights), std::span(in).subspan(kBlockWeights), tolerance);
  }
}

// Every weight is as large as it can be, with its input's sign or against it. The second row shows the tile
// for several rows.
TEST_P(Quantized, IntegerSumsNeverOverflow) {
  for (int trial = 0; trial < 40 * std::ssize(kEncodings); ++trial) {
    const Encoding& encoding = kEncodings[trial % kEncodings.size()];
    if (encoding.code == Code::kE4M3) continue;
    Floats in(kBlockWeights);
    const unsigned present = trial % 4 == 0 ? ~0U : random() & (trial % 2 ? ~0U : random() & random());
    for (int i = 0; i < kBlockWeights; ++i) {
      in[i] = static_cast<float>(present >> i & 1) * (trial % 3 ? 1 : 1 + random() % 100 * 0.01f) *
              (trial % 5 == 4 && random() % 2 ? -1 : 1);
    }
    const int extremes[] = {least_code(encoding, std::identity()), least_code(encoding, std::negate())};
    std::vector<int> codes;
    for (const bool against : {false, true}) {
      for (const float x : in) codes.push_back(extremes[(x < 0) == against]);
    }
    in.resize(trial % 7 < 3 ? 2 * kBlockWeights : kBlockWeights, 1);
    const CodeMatrix matrix(encoding, codes, kBlockWeights);
    SCOPED_TRACE(text_of(matrix.scheme()));
    expect_near(OwnedMatrix({&matrix}).multiply(in), rounded_product(in, matrix), 0.1f);
  }
}

// The matrices are as wide as a row's padding, which a broken input reaches.
TEST_P(Quantized, WhatIsNotFiniteShowsInTheProduct) {
  const Floats sound(64, 1);
  const CodeMatrix spoiled_weights(kEncodings[0], std::vector(64 * 64, 129), 64, NAN);
  const CodeMatrix sound_weights(kEncodings[0], std::vector(64 * 64, 129), 64);
  for (const Dots dots : {Dots(), kInFloats}) {
    EXPECT_TRUE(std::isnan(OwnedMatrix({&spoiled_weights}).multiply(sound, dots)[0]));
    for (const float broken : {NAN, INFINITY}) {
      Floats spoiled = sound;
      spoiled[37] = broken;
      EXPECT_FALSE(std::isfinite(OwnedMatrix({&sound_weights}).multiply(spoiled, dots)[0]));
    }
  }
}

// The second matrix's strips reach past the end of a row.
TEST_P(Quantized, SeveralProductsMakeOneValue) {
  const Floats in = random_floats(3 * 32, random);
  const auto left = reference::random_quantized({{Code::kInt4}}, 48, 32, 1);
  const auto right = reference::random_quantized({{Code::kInt5}}, 10, 32, 2);
  OwnedRows out(3, 58);
  OwnedMatrix({left.get()}).multiply_into(in, out.rows(), 0, kInFloats);
  OwnedMatrix({right.get()}).multiply_into(in, out.rows(), 48, kInFloats);
  Floats both = left->dequantized();
  std::ranges::copy(right->dequantized(), std::back_inserter(both));
  expect_near(out.values(), reference::linear(in, both, 32), 1e-5f);
}

}  // namespace
}  // namespace quire::cpu
