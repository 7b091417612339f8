#include "kernels/cpu/experts.h"

#include <cstring>

#include "kernels/reference/random_quantized.h"
#include "tests/kernels/cpu/fixture.h"
#include "tests/support/random_mixture.h"

namespace quire::cpu {
namespace {

using reference::Floats;

struct ExpertStorage {
  ElementType type = ElementType::kFloat32;
  std::optional<Scheme> scheme;
  float tolerance = 1e-5f;  // Of the largest result. Inputs that are rounded to 8 or 16 bits need more.
  Dots dots;
};

constexpr ExpertStorage kExpertStorages[] = {
    {},
    {.type = ElementType::kBFloat16, .tolerance = 0.03f, .dots = {.bfloat16 = true}},
    {.scheme = Scheme{{Code::kInt4, Offset::kMinimum}}, .tolerance = 0.04f},
    {.scheme = Scheme{{Code::kE2M1, Offset::kCentred, Subscale::kE4M3, 16}}, .tolerance = 0.04f},
    {.scheme = Scheme{{Code::kE4M3}}}};

class PackedMixture {
 public:
  PackedMixture(const MixtureShape& shape, const ExpertStorage& storage, std::mt19937& random)
      : mixture(random_mixture(shape, storage.type, random)),
        gate_up_bias_(of_all_experts(mixture, &reference::Expert::gate_up_bias)),
        down_bias_(of_all_experts(mixture, &reference::Expert::down_bias)),
        experts_{.routing = shape.routing,
                 .activation = mixture.activation,
                 .gate_up = {storage.type, std::nullopt, shape.width, shape.hidden, true},
                 .down = {storage.type, std::nullopt, shape.hidden, shape.width},
                 .gate_up_bias = gate_up_bias_.data(),
                 .down_bias = down_bias_.data(),
                 .scales = mixture.scales.data(),
                 .dots = storage.dots} {
    if (storage.scheme) {
      experts_.gate_up.quantized.emplace(*storage.scheme, shape.hidden);
      experts_.down.quantized.emplace(*storage.scheme, shape.width);
    }
    pack(&reference::Expert::gate_up, experts_.gate_up, gate_up_memory_);
    pack(&reference::Expert::down, experts_.down, down_memory_);
  }

  // The scratch memory starts as NaN.
  Floats mix(std::span<const float> values, std::span<const float> all_scores, int threads = 1) {
    OwnedRows in(values, mixture.hidden);
    OwnedRows scores(all_scores, mixture.routing.score_columns());
    OwnedRows out(in.rows().count, mixture.hidden);
    experts_.in = in.rows();
    experts_.scores = scores.rows();
    experts_.out = out.rows();
    std::vector scratch(scratch_bytes(experts_), std::byte{0xFF});
    experts_.scratch = scratch.data();
    ThreadPool pool(threads);
    experts_read = mixer_.mix(experts_, {}, pool);
    Floats results;
    for (int row = 0; row < in.rows().count; ++row) {
      results.insert(results.end(), out.rows()[row], out.rows()[row] + mixture.hidden);
    }
    const bool is_finite = std::ranges::all_of(results, [](float x) { return std::isfinite(x); });
    return is_finite ? out.values() : results;  // A broken row has NaN in its padding too.
  }

  reference::Mixture mixture;
  int experts_read = 0;

 private:
  // Quantized weights replace the mixture's.
  void pack(Floats reference::Expert::* part, PackedMatrix& matrix, std::vector<std::byte>& memory) {
    memory.resize(mixture.experts.size() * matrix.bytes());
    matrix.data = memory.data();
    for (int index = 0; reference::Expert& expert : mixture.experts) {
      Floats& values = expert.*part;
      std::vector<std::byte> stored(values.size() * bytes_of(matrix.type));
      for (std::size_t i = 0; i < values.size(); ++i) store_element(matrix.type, stored.data(), i, values[i]);
      MatrixPart parts[] = {{stored.data(), matrix.outputs}, {&stored[stored.size() / 2], matrix.outputs}};
      std::shared_ptr<const QuantizedMatrix> quantized[2];
      for (int i = 0; matrix.quantized && i < (matrix.gated ? 2 : 1); ++i) {
        quantized[i] = reference::random_quantized(matrix.quantized->scheme, matrix.outputs, matrix.inputs,
                                                   2 * index + i, 1.5 / std::sqrt(matrix.inputs));
        parts[i].quantized = quantized[i].get();
        std::ranges::copy(quantized[i]->dequantized(), &values[i * values.size() / 2]);
      }
      const PackedMatrix own = matrix.expert(index++);
      for (int strip = 0; strip < own.strips(); ++strip) pack_strip(own, {parts, own.gated ? 2U : 1U}, strip);
    }
  }

  Floats gate_up_bias_;
  Floats down_bias_;
  Experts experts_;
  std::vector<std::byte> gate_up_memory_;
  std::vector<std::byte> down_memory_;
  ExpertMixer mixer_;
};

class CpuExperts : public OnEachInstructionSet {};
INSTANTIATE_ON_EACH_INSTRUCTION_SET(CpuExperts);

TEST_P(CpuExperts, MatchTheReference) {
  for (const MixtureShape& shape : {MixtureShape{1, 1, {1, 1}},
                                    {33, 70, {5, 2, false}, true},
                                    {70, 9, {11, 4, true, 2}},
                                    {8, 40, {.shared_experts = 1}}}) {
    for (const ExpertStorage& storage : kExpertStorages) {
      SCOPED_TRACE(testing::Message()
                   << "hidden " << shape.hidden << ", storage " << &storage - kExpertStorages);
      PackedMixture packed(shape, storage, random);
      const Floats in = random_floats(6 * shape.hidden, random);
      const Floats scores = random_scores(6, shape.routing, random);
      const Floats wanted = reference::mix_experts(packed.mixture, in, scores);
      const float largest = std::max(std::ranges::max(wanted), -std::ranges::min(wanted));
      expect_near(packed.mix(in, scores), wanted, storage.tolerance * largest);
    }
  }
}

// The shared expert gets more rows than one task takes.
TEST_P(CpuExperts, GiveARowTheSameBitsInAnyBatchOnAnyNumberOfThreads) {
  constexpr int kRows = 101;
  const MixtureShape shape{40, 20, {6, 2, true, 1}, true};
  for (const ExpertStorage& storage : kExpertStorages) {
    PackedMixture packed(shape, storage, random);
    const Floats in = random_floats(kRows * shape.hidden, random);
    const Floats scores = random_scores(kRows, shape.routing, random);
    const Floats whole = packed.mix(in, scores, 3);
    EXPECT_EQ(packed.experts_read, 7);
    const auto expect_same_bits = [&](int first, int rows) {
      const auto part = [&](const Floats& all) {
        const int columns = all.size() / kRows;
        return Floats(all.begin() + first * columns, all.begin() + (first + rows) * columns);
      };
      EXPECT_EQ(packed.mix(part(in), part(scores)), part(whole));
    };
    expect_same_bits(37, 7);
    expect_same_bits(5, 0);
    expect_same_bits(kRows - 1, 1);
    EXPECT_EQ(packed.experts_read, 3);
  }
}

TEST_P(CpuExperts, BreakOnlyTheRowsWhoseScoresMakeNoWeights) {
  for (const bool renormalize : {false, true}) {
    PackedMixture packed({3, 5, {4, 2, renormalize}}, {}, random);
    const Floats in = random_floats((kBrokenScoreRows + kSoundScoreRows) * 3, random);
    const Floats out = packed.mix(in, extreme_scores());
    const Floats wanted = reference::mix_experts(packed.mixture, in, extreme_scores());
    for (const float x : std::span(out).first(kBrokenScoreRows * 3)) EXPECT_TRUE(std::isnan(x));
    expect_near(std::span(out).last(kSoundScoreRows * 3), std::span(wanted).last(kSoundScoreRows * 3), 1e-5f);
  }
}

TEST(ReferenceExperts, BreakTiesByIndexAndWeighByTheSoftmax) {
  const Floats scores{0, std::log(3.0f), 0, 0, /*shared*/ std::log(4.0f)};
  for (const bool renormalize : {false, true}) {
    const auto chosen =
        reference::choose_experts({.routing = {4, 2, renormalize, 1}, .scales = {10, 1, 1, 1}}, scores);
    const double total = renormalize ? 4 : 6;
    const std::pair<int, double> wanted[] = {{1, 3 / total}, {0, 10 / total}, {4, 0.8}};
    ASSERT_EQ(chosen.size(), 3);
    for (int i = 0; i < 3; ++i) {
      EXPECT_EQ(chosen[i].expert, wanted[i].first);
      EXPECT_NEAR(chosen[i].weight, wanted[i].second, 1e-6);
    }
  }
}

}  // namespace
}  // namespace quire::cpu
