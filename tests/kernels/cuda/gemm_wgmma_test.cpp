// Only a GPU can show that wgmma rounds like mma.sync. On the simulator, equal bits show an equal order of
// sums.
#include "kernels/cuda/gemm_wgmma.h"

#include <set>

#include "kernels/cuda/quantized_wgmma.h"
#include "tests/kernels/cuda/gemm_problem.h"

namespace quire::cuda {
namespace {

class WgmmaGemm : public GpuTest, public testing::WithParamInterface<GemmOutput> {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (!IsSkipped() && !open_device().is_hopper)
      GTEST_SKIP() << "the GPU is not a Hopper, so wgmma is not tested";
  }

  static Floats run(const Problem& problem, const WgmmaTile& tile, int blocks, int first_row, int rows) {
    return problem.run(first_row, rows, [&](const GemmOperands& operands) {
      return multiply_by_wgmma(operands, tile, blocks, {nullptr, true});
    });
  }

  static std::string name_of(const WgmmaTile& tile) {
    return testing::PrintToString(
        std::tuple(tile.rows, tile.outputs, tile.stages, tile.cluster_down, tile.cluster_across));
  }
};
INSTANTIATE_TEST_SUITE_P(Hopper, WgmmaGemm, testing::ValuesIn(kGemmOutputs));

// Two blocks share several tiles in each direction. The last are partly empty, and so is the last stage.
TEST_P(WgmmaGemm, GivesThePortableKernelsBitsInEveryTile) {
  for (const ElementType type : kHalfTypes) {
    const Problem problem(kPlain, type, GetParam(), 131, 264, 2 * kPanelInputs);
    const Floats whole = problem.run(problem.first_tile(), 0, 131);
    ASSERT_TRUE(are_close(whole, problem.expected(), problem.rounding(), 1e-4f));
    std::set<int> widths;
    for (const WgmmaTile& tile : wgmma_tiles()) {
      // The types differ only in the instruction, which follows the width.
      if (!widths.insert(tile.outputs).second && type == ElementType::kFloat16) continue;
      const int rows = tile.rows + 3;
      EXPECT_TRUE(run(problem, tile, 2, 131 - rows, rows) == Floats(whole.end() - rows * 264, whole.end()))
          << name_of(tile);
    }
    EXPECT_EQ(widths.size(), std::size(kWgmmaWidths));
  }
}

TEST_P(WgmmaGemm, GoesRoundTheRingMoreThanOnceForOneRow) {
  const Problem problem(kPlain, ElementType::kBFloat16, GetParam(), 1, 72, 67 * kPanelInputs);
  const Floats wanted = problem.run(problem.first_tile(), 0, 1);
  for (const WgmmaTile& tile : wgmma_tiles()) {
    if (tile.outputs != 32) continue;
    ASSERT_GT(67, tile.stages * tile.panels);
    int blocks = 0;
    ASSERT_EQ(count_resident_blocks(tile, open_device().multiprocessors, blocks), cudaSuccess);
    EXPECT_TRUE(run(problem, tile, blocks, 0, 1) == wanted) << name_of(tile);
  }
}

TEST_P(WgmmaGemm, WritesSomeColumnsOfWiderRows) {
  const Problem problem(kPlain, ElementType::kBFloat16, GetParam(), 3, 40, kPanelInputs);
  const auto kernel = [](const GemmOperands& operands) {
    return multiply_by_wgmma(operands, wgmma_tiles().front(), 2, nullptr);
  };
  EXPECT_EQ(problem.run_into_wider_rows(3, kernel), problem.run(0, 3, kernel));
}

// As it yields, it takes more blocks than the two that it is offered.
TEST_P(WgmmaGemm, HasThePortableKernelsEpilogueWithABlockForEachTile) {
  for (const std::optional<Scheme>& scheme : {kPlain, std::optional<Scheme>(kAwq)}) {
    Problem problem(scheme, ElementType::kBFloat16, GetParam(), 131, 136, kPanelInputs);
    if (GetParam() != GemmOutput::kGated) problem.add_epilogue(Nonlinearity::kGelu);
    const Floats found = problem.run(0, 131, [&](GemmOperands operands) {
      operands.yields = true;
      return scheme ? multiply_by_wgmma(operands, QuantizedWgmmaTile(), 2, nullptr)
                    : multiply_by_wgmma(operands, wgmma_tiles().back(), 2, nullptr);
    });
    EXPECT_TRUE(found == problem.run(problem.first_tile(), 0, 131));
  }
}

TEST_P(WgmmaGemm, CoversMoreThanOneBandOfTiles) {
  constexpr int kRows = 2048 + 300;
  const Problem problem(kPlain, ElementType::kBFloat16, GetParam(), kRows, 40, kPanelInputs);
  const WgmmaTile tile = *std::ranges::find_if(
      wgmma_tiles(), [](const WgmmaTile& any) { return any.rows == 128 && any.cluster_down == 2; });
  EXPECT_TRUE(run(problem, tile, 6, 0, kRows) == problem.run(problem.first_tile(), 0, kRows));
}

// Each block has several tiles, and the last are partly or wholly empty. One chain is longer than the others.
TEST_P(WgmmaGemm, GivesAQuantizedWeightThePortableKernelsBitsInEveryTile) {
  constexpr int kRows = 131;
  const Problem problem(kQ4K, ElementType::kBFloat16, GetParam(), kRows,
                        GetParam() == GemmOutput::kGated ? 136 : 264, 4 * kBrickInputs + 8);
  const Floats wanted = problem.run(kGemmTiles.size() - 1, 0, kRows);
  ASSERT_TRUE(are_close(wanted, problem.expected(), problem.rounding(), 1e-4f));
  for (const QuantizedWgmmaTile& tile : quantized_wgmma_tiles(kQ4K)) {
    int blocks = 0;
    ASSERT_EQ(count_resident_blocks(tile, 4 / tile.blocks_of_multiprocessor(), blocks), cudaSuccess);
    const auto kernel = [&](const GemmOperands& operands) {
      return multiply_by_wgmma(operands, tile, blocks, {nullptr, true});
    };
    const int rows = tile.rows + 3;
    const Floats found = problem.run_into_wider_rows(rows, kernel);
    EXPECT_TRUE(std::ranges::equal(found, std::span(wanted).first(wanted.size() / kRows * rows)))
        << tile.rows << " rows in clusters of " << tile.cluster_blocks();
  }
}

// A chain has no bricks.
TEST_P(WgmmaGemm, GivesEveryEncodingThePortableKernelsBits) {
  const int variant = static_cast<int>(GetParam());
  for (const Scheme& scheme : schemes_of_each_encoding(variant)) {
    const Problem problem(scheme, kHalfTypes[variant % 2], GetParam(), 21, 24, 2 * kBrickInputs + 43);
    const auto kernel = [&](const GemmOperands& operands) {
      constexpr QuantizedWgmmaTile kTiles[] = {{16, Teamwork::kChainEach}, {64, Teamwork::kSharedRows}, {}};
      return multiply_by_wgmma(operands, kTiles[variant], 4, nullptr);
    };
    EXPECT_TRUE(problem.run(0, 21, kernel) == problem.run(problem.first_tile(), 0, 21)) << text_of(scheme);
  }
}

TEST(WgmmaTiles, FitSharedMemoryAndHoldAllThatWgmmaReads) {
  for (const WgmmaTile& tile : wgmma_tiles()) {
    EXPECT_LE(tile.shared_bytes(), kWholeSharedBytes);
    EXPECT_GE(tile.rows * kPanelRowBytes + tile.weight_bytes(), kWgmmaRows * kPanelRowBytes);
  }
}

TEST(WgmmaTiles, OfQuantizedWeightsServeEverySchemeAndHoldAllThatWgmmaReads) {
  EXPECT_GE(QuantizedWgmmaTile().stages(BrickLayout(kLargestScheme)), 3);
  const Scheme smallest{{Code::kInt2}, kWholeRow};
  for (const QuantizedWgmmaTile& tile : quantized_wgmma_tiles(smallest))
    EXPECT_GE(tile.stage_bytes(BrickLayout(smallest)), (tile.rows + 32) * kPanelRowBytes);
}

TEST(WgmmaTiles, ThatLookCheapestKeepAnH100BusyWithLlama3) {
  for (const int outputs : {4096, 6144, 28672, 128256}) {
    for (const int rows : {1, 16, 64, 128, 256, 512, 2048, 8192}) {
      const WgmmaTile tile = std::ranges::min(
          wgmma_tiles(), {}, [&](const WgmmaTile& any) { return estimated_cost(any, rows, outputs, 132); });
      const int blocks = ceil_div(rows, tile.rows) * ceil_div(outputs, tile.outputs);
      EXPECT_GE(blocks, 0.9 * round_up(blocks, 132)) << rows << " x " << outputs;
    }
  }
}

}  // namespace
}  // namespace quire::cuda
