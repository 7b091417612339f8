#include "kernels/cuda/experts.h"

#include <algorithm>

#include "kernels/cuda/gemm_fp8.h"
#include "kernels/cuda/gemm_tiles.h"
#include "tests/kernels/cuda/on_fp8_gpu.h"
#include "tests/kernels/cuda/quantized_weights.h"
#include "tests/support/random_mixture.h"

namespace quire::cuda {
namespace {

// All experts' matrices of one kind. With a scheme, they take the place of the mixture's.
class DeviceMatrices {
 public:
  DeviceMatrices(reference::Mixture& mixture, Floats reference::Expert::* kind, int parts, int outputs,
                 int inputs, ElementType type, const std::optional<Scheme>& scheme) {
    if (!scheme) {
      plain_.emplace(type, with_padded_outputs(of_all_experts(mixture, kind), outputs, inputs), inputs);
      return;
    }
    std::vector<std::byte> bytes;
    for (int seed = 0; reference::Expert& expert : mixture.experts) {
      const RandomBricks bricks(*scheme, parts, outputs, inputs, ++seed, 2 / std::sqrt(inputs));
      expert.*kind = suits_fp8(scheme) ? bricks.values() : bricks.values(type);
      bytes.insert(bytes.end(), bricks.bytes.begin(), bricks.bytes.end());
    }
    bricks_.emplace(bytes);
  }

  const void* data() const { return plain_ ? plain_->data() : bricks_->data(); }

 private:
  static Floats with_padded_outputs(const Floats& values, int outputs, int inputs) {
    Floats all;
    for (auto matrix = values.begin(); matrix != values.end(); matrix += outputs * inputs) {
      all.insert(all.end(), matrix, matrix + outputs * inputs);
      all.resize(all.size() + (padded(outputs) - outputs) * inputs);
    }
    return all;
  }

  std::optional<DeviceRows> plain_;
  std::optional<DeviceArray<std::byte>> bricks_;
};

// Of gate and up, and of down.
using Schemes = std::array<std::optional<Scheme>, 2>;

// A random mixture, and rows for it.
class ExpertsProblem {
 public:
  ExpertsProblem(const MixtureShape& shape, int rows, const Schemes& schemes = {},
                 ElementType type = ElementType::kFloat16)
      : mixture(random_mixture(shape, type, random)),
        in(quire::random_floats(rows * shape.hidden, random, 1, type)),
        scores(random_scores(rows, shape.routing, random)),
        gate_up_(mixture, &reference::Expert::gate_up, 2, shape.width, shape.hidden, type, schemes[0]),
        down_(mixture, &reference::Expert::down, 1, shape.hidden, shape.width, type, schemes[1]),
        gate_up_bias_(of_all_experts(mixture, &reference::Expert::gate_up_bias)),
        down_bias_(of_all_experts(mixture, &reference::Expert::down_bias)),
        scales_(mixture.scales),
        whole_{.type = type,
               .routing = shape.routing,
               .activation = mixture.activation,
               .rows = rows,
               .hidden = shape.hidden,
               .width = shape.width,
               .gate_up = {schemes[0], gate_up_.data(), shape.has_extras ? gate_up_bias_.data() : nullptr},
               .down = {schemes[1], down_.data(), shape.has_extras ? down_bias_.data() : nullptr},
               .scales = shape.has_extras ? scales_.data() : nullptr} {}

  void compute_in(Fp8Arithmetic fp8) {
    for (ExpertMatrices* matrices : {&whole_.gate_up, &whole_.down})
      matrices->fp8 = arithmetic_for(matrices->scheme, fp8);
  }

  Floats expected() const {
    return reference::mix_experts(mixture, in, scores, [&](Floats row) {
      for (float& x : row) x = round_to(whole_.type, x);
      const ExpertMatrices& matrices = std::ssize(row) == whole_.hidden ? whole_.gate_up : whole_.down;
      return matrices.fp8 == Fp8Arithmetic::kNone ? row : reference::round_to_fp8(row, row.size());
    });
  }

  // With two multiprocessors, so that blocks have several rows or tiles.
  ExpertsPlan plan(int rows, bool allows_wgmma = false) const {
    ExpertsOperands shape = whole_;
    shape.rows = rows;
    return plan_experts(shape, 2, open_device().max_shared_bytes, allows_wgmma);
  }

  Floats run() { return run(0, whole_.rows, plan(whole_.rows)); }

  // The launches overlap. The last `padding` rows are that.
  Floats run(int first, int rows, const ExpertsPlan& plan, int padding = 0) {
    const DeviceRows in_rows(whole_.type, part(in, first, rows), whole_.hidden);
    const DeviceRows score_rows(ElementType::kFloat32, part(scores, first, rows),
                                whole_.routing.score_columns(), 1e9);
    const DeviceRows out(ElementType::kFloat32, rows, whole_.hidden);
    std::vector<RowPlace> places(rows - padding, {.page = 0});
    places.resize(rows);
    const DeviceArray<RowPlace> places_on_device(places);
    const DeviceArray<std::uint64_t> counter(std::vector<std::uint64_t>(1));
    ExpertsOperands operands = whole_;
    operands.rows = rows;
    const DeviceArray<std::byte> scratch(scratch_bytes(operands));
    operands.in = in_rows.data();
    operands.scores = score_rows.floats();
    operands.out = out.floats();
    operands.places = places_on_device.data();
    operands.scratch = scratch.data();
    operands.bytes_read = counter.data();
    EXPECT_EQ(mix_experts(operands, plan, {nullptr, true}), cudaSuccess);
    bytes_read = counter.download().front();
    out_padding = out.padding();
    return out.values();
  }

  Floats part(const Floats& all, int first, int rows) const {
    const int columns = all.size() / whole_.rows;
    return {all.begin() + first * columns, all.begin() + (first + rows) * columns};
  }

  std::mt19937 random{1};
  reference::Mixture mixture;
  Floats in;
  Floats scores;
  std::uint64_t bytes_read = 0;
  Floats out_padding;

 private:
  DeviceMatrices gate_up_;
  DeviceMatrices down_;
  DeviceArray<float> gate_up_bias_;
  DeviceArray<float> down_bias_;
  DeviceArray<float> scales_;
  ExpertsOperands whole_;
};

using CudaExperts = GpuTest;

constexpr Schemes kExpertSchemes[] = {{}, {kQ4K, kLargestScheme}, {kAwq, kPlain}};

// An activation may round the other way than the reference's.
TEST_F(CudaExperts, MatchTheReference) {
  for (const Schemes& schemes : kExpertSchemes) {
    for (const MixtureShape& shape : {MixtureShape{1, 1, {1, 1}},
                                      {33, 70, {5, 2, false}, true},
                                      {70, 9, {11, 4, true, 2}},
                                      {9, 9, {0, 0, true, 1}}}) {
      const ElementType type = shape.has_extras ? ElementType::kFloat16 : ElementType::kBFloat16;
      ExpertsProblem problem(shape, 3, schemes, type);
      EXPECT_TRUE(are_close(problem.run(), problem.expected(), 0, rounding_of(type))) << shape.hidden;
      EXPECT_EQ(problem.out_padding, Floats(problem.out_padding.size()));
    }
  }
}

TEST_F(CudaExperts, ChooseAsManyAsTheLimitsAllow) {
  ExpertsProblem problem({2, 2, {kMaxExperts, kMaxChosenExperts - 2, false, 2}}, 2);
  problem.scores[kMaxExperts - 1] = 5;
  EXPECT_TRUE(are_close(problem.run(), problem.expected(), 0, 1e-4f));
}

// The shared expert has more rows than most tiles, and the plans cover every height.
TEST_F(CudaExperts, GiveARowTheSameBitsInAnyBatchTileAndPass) {
  constexpr int kRows = 37;
  for (const std::optional<Scheme>& scheme : {kPlain, {kAwq}}) {
    ExpertsProblem problem({24, 20, {3, 1, true, 1}, true}, kRows, {scheme, scheme});
    const Floats whole = problem.run();
    EXPECT_TRUE(are_close(whole, problem.expected(), 0, 1e-3f));
    for (const auto& [first, rows] : {std::pair(kRows - 1, 1), {3, 16}, {5, 0}}) {
      EXPECT_EQ(problem.run(first, rows, problem.plan(rows)), problem.part(whole, first, rows));
    }
    ExpertsPlan plan = problem.plan(kRows);
    plan.pass_rows = 20;
    EXPECT_EQ(problem.run(0, kRows, plan), whole);

    plan.pass_rows = kRows;
    for (int tile = 0; tile < std::ssize(kGemmTiles); ++tile) {
      if (!kGemmTiles[tile].serves(scheme, open_device().max_shared_bytes)) continue;
      plan.group_rows = kGemmTiles[tile].rows;
      plan.gate_up_tile = plan.down_tile = tile;
      EXPECT_EQ(problem.run(0, kRows, plan), whole) << "tile " << tile;
    }
  }
}

TEST_F(CudaExperts, ReadNoExpertForPaddingRows) {
  for (const int rows : {8, 24}) {
    ExpertsProblem problem({8, 16, {9, 2, true, 1}}, rows);
    Floats wanted = problem.run(0, 1, problem.plan(1));
    wanted.resize(rows * 8);
    EXPECT_EQ(problem.run(0, rows, problem.plan(rows), rows - 1), wanted);
    EXPECT_EQ(problem.bytes_read, 3 * (3 * 8 * 16 * 2));
  }
}

TEST_F(CudaExperts, BreakOnlyTheRowsWhoseScoresMakeNoWeights) {
  for (const bool renormalize : {false, true}) {
    ExpertsProblem problem({3, 5, {4, 2, renormalize}}, kBrokenScoreRows + kSoundScoreRows);
    problem.scores = extreme_scores();
    const Floats out = problem.run();
    EXPECT_TRUE(
        std::ranges::all_of(problem.part(out, 0, kBrokenScoreRows), [](float x) { return std::isnan(x); }));
    EXPECT_TRUE(are_close(problem.part(out, kBrokenScoreRows, kSoundScoreRows),
                          problem.part(problem.expected(), kBrokenScoreRows, kSoundScoreRows), 0, 1e-3f));
  }
}

using Fp8Experts = OnFp8Gpu;
INSTANTIATE_ON_EACH_FP8_GPU(Fp8Experts);

// Groups start at any row, and the shared expert has several. An activation may round the other way than the
// reference's, so the error is bounded as a whole.
TEST_P(Fp8Experts, MatchTheReferenceAndGiveARowTheSameBitsInAnyBatchAndTile) {
  constexpr int kRows = 21;
  constexpr Scheme kByGroup{{Code::kE4M3}, 128, ElementType::kFloat32};
  constexpr Scheme kByRow{{Code::kE4M3}, kWholeRow};
  for (const Schemes& schemes : {Schemes{kByGroup, kByRow}, {kAwq, kByGroup}}) {
    ExpertsProblem problem({140, 20, {3, 1, true, 1}, true}, kRows, schemes);
    problem.compute_in(GetParam());
    const Floats whole = problem.run();
    double errors = 0;
    double squares = 0;
    for (int i = 0; const float wanted : problem.expected()) {
      errors += std::pow(whole[i++] - wanted, 2);
      squares += wanted * wanted;
    }
    EXPECT_LT(std::sqrt(errors / squares), 0.01);
    EXPECT_EQ(problem.run(kRows - 1, 1, problem.plan(1)), problem.part(whole, kRows - 1, 1));
    if (!suits_fp8(schemes[0])) continue;
    for (const int group_rows : {8, 128}) {
      const ExpertsPlan plan{.pass_rows = kRows - 2, .group_rows = group_rows, .multiprocessors = 2};
      EXPECT_EQ(problem.run(0, kRows, plan), whole) << group_rows;
    }
  }
}

class WgmmaExperts : public GpuTest, public testing::WithParamInterface<ElementType> {};
INSTANTIATE_TEST_SUITE_P(Hopper, WgmmaExperts, testing::ValuesIn(kHalfTypes));

// The shared expert has two groups, some groups are left over, and each GEMM is two tiles wide.
TEST_P(WgmmaExperts, GiveThePortableKernelsBits) {
  if (!open_device().is_hopper) GTEST_SKIP() << "the GPU is not a Hopper, so wgmma is not tested";
  constexpr int kRows = 131;
  const bool is_large = GetParam() == ElementType::kBFloat16;
  for (const Schemes& schemes : {Schemes(), kExpertSchemes[is_large ? 1 : 2]}) {
    ExpertsProblem problem({is_large ? 317 : 64, is_large ? 190 : 64, {2, 1, true, 1}, is_large}, kRows,
                           schemes, GetParam());
    const ExpertsPlan plan = problem.plan(kRows, true);
    ASSERT_TRUE(plan.wgmma);
    EXPECT_TRUE(problem.run(0, kRows, plan) == problem.run());
  }
}

// Qwen3-30B-A3B, Mixtral 8x7B, and Qwen3.5-397B on eight GPUs.
TEST(ExpertsPlans, KeepAnH100BusyWithinBoundedScratchMemory) {
  for (const auto& [hidden, width, routing, has_extras] :
       {MixtureShape{2048, 768, {128, 8}}, {4096, 14336, {8, 2}}, {4096, 128, {512, 10, true, 1}}}) {
    for (const Schemes& schemes : kExpertSchemes) {
      ExpertsOperands shape{.routing = routing,
                            .hidden = hidden,
                            .width = width,
                            .gate_up = {schemes[0]},
                            .down = {schemes[1]}};
      for (shape.rows = 1; shape.rows <= 1 << 16; shape.rows *= 4) {
        const ExpertsPlan plan = plan_experts(shape, kH100Multiprocessors, kH100SharedBytes, true);
        for (int i = 0; const int tile : {plan.gate_up_tile, plan.down_tile}) {
          EXPECT_EQ(kGemmTiles.at(tile).rows, plan.group_rows);
          EXPECT_TRUE(kGemmTiles.at(tile).serves(schemes[i++], kH100SharedBytes));
        }
        const int tiles_across = 2 * width / kGemmTiles[plan.gate_up_tile].outputs;
        EXPECT_GE(routing.chosen() * shape.rows * tiles_across, 88);
        EXPECT_LE(scratch_bytes(shape), 1 << 30);
        EXPECT_GE(plan.pass_rows, std::min(shape.rows, 4096));
        if (shape.rows >= 4096) {
          EXPECT_TRUE(plan.wgmma);
        }
      }
    }
  }
}

}  // namespace
}  // namespace quire::cuda
