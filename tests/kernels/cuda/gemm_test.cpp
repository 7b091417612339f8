#include "kernels/cuda/gemm.h"

#include <algorithm>
#include <set>

#include "kernels/cuda/gemm_tiles.h"
#include "tests/kernels/cuda/gemm_problem.h"

namespace quire::cuda {
namespace {

constexpr WeightFormat kFormats[] = {WeightFormat::kPlain, WeightFormat::kInt8, WeightFormat::kInt4};

class CudaGemm : public GpuTest, public testing::WithParamInterface<WeightFormat> {};
INSTANTIATE_TEST_SUITE_P(EachFormat, CudaGemm, testing::ValuesIn(kFormats));

template <typename Body>
void for_each_tile(Body body) {
  const int max_shared_bytes = open_device().max_shared_bytes;
  for (int tile = 0; tile < std::ssize(kGemmTiles); ++tile) {
    SCOPED_TRACE(testing::Message() << "tile " << tile);
    const GemmTile& shape = kGemmTiles[tile];
    if (shape.serves(CudaGemm::GetParam(), max_shared_bytes)) body(tile);
  }
}

void expect_each_tile_to_match(ElementType type, GemmOutput output, int rows, int outputs, int inputs) {
  SCOPED_TRACE(testing::Message() << name_of(type) << ", output " << static_cast<int>(output) << ", " << rows
                                  << " x " << outputs << " x " << inputs);
  const Problem problem(CudaGemm::GetParam(), type, output, rows, outputs, inputs);
  const Floats first = problem.run(problem.first_tile(), 0, rows);
  EXPECT_TRUE(are_close(first, problem.expected(), problem.rounding(), 1e-4f));
  for_each_tile([&](int tile) { EXPECT_TRUE(problem.run(tile, 0, rows) == first); });
}

TEST_P(CudaGemm, MatchesTheReferenceWithTheSameBitsInEveryTile) {
  for (const ElementType type : kHalfTypes) {
    for (const GemmOutput output : kGemmOutputs) {
      expect_each_tile_to_match(type, output, 1, 8, 5);
      expect_each_tile_to_match(type, output, 37, 72, 133);
    }
  }
}

TEST_P(CudaGemm, CoversMoreThanOneOfTheLargestTileInBothDirections) {
  for (const GemmOutput output : kGemmOutputs) {
    expect_each_tile_to_match(ElementType::kFloat16, output, 131, 264, 24);
  }
}

TEST_P(CudaGemm, CoversMoreThanOneBandOfTiles) {
  expect_each_tile_to_match(ElementType::kBFloat16, GemmOutput::kFloat32, 16 * 32 + 35, 72, 8);
}

// The inputs go round the deepest ring of stages more than once, and end inside a step.
TEST_P(CudaGemm, GivesARowTheSameBitsInAnyBatch) {
  constexpr int kRows = 70;
  constexpr int kOutputCount = 40;
  const Problem problem(GetParam(), ElementType::kBFloat16, GemmOutput::kFloat32, kRows, kOutputCount, 1699);
  const Floats whole = problem.run(problem.first_tile(), 0, kRows);
  EXPECT_TRUE(are_close(whole, problem.expected(), 0, 1e-4f));
  for_each_tile([&](int tile) {
    for (const auto& [first, rows] : {std::pair(69, 1), {3, 66}}) {
      const auto begin = whole.begin() + first * kOutputCount;
      EXPECT_TRUE(problem.run(tile, first, rows) == Floats(begin, begin + rows * kOutputCount));
    }
  });
}

using CudaQuantizedGemm = GpuTest;

TEST_F(CudaQuantizedGemm, AppliesScalesThatFloat16CannotHold) {
  for (const float size : {1e-9f, 1e9f}) {
    const Problem problem(WeightFormat::kInt8, ElementType::kFloat16, GemmOutput::kFloat32, 2, 8, 64, size);
    EXPECT_TRUE(are_close(problem.run(problem.first_tile(), 0, 2), problem.expected(), 0, 1e-5f * size));
  }
}

constexpr int kH100Multiprocessors = 132;
constexpr int kH100SharedBytes = 227 << 10;
// Of Llama-2-7B and Llama-3-8B.
constexpr int kLayerOutputs[] = {4096, 6144, 12288, 22016, 28672, 32000, 128256};

TEST(GemmTiles, KeepAnH100BusyAndReadTheWeightsOnceUpTo64Rows) {
  std::set<int> used;
  for (const int outputs : kLayerOutputs) {
    for (const int rows : {1, 8, 16, 32, 64, 128, 256, 512, 8192}) {
      SCOPED_TRACE(testing::Message() << rows << " x " << outputs);
      const int index =
          choose_gemm_tile(WeightFormat::kPlain, rows, outputs, kH100Multiprocessors, kH100SharedBytes);
      const GemmTile& tile = kGemmTiles.at(index);
      used.insert(index);
      EXPECT_GE(ceil_div(rows, tile.rows) * ceil_div(outputs, tile.outputs),
                rows <= 16 || rows == 64 ? 128 : 96);
      EXPECT_TRUE(rows > 64 || tile.rows >= rows);
    }
  }
  EXPECT_EQ(used.size(), kPlainTiles.size());
}

TEST(GemmTiles, OfAQuantizedFormatAllHaveAUseAndKeepAnH100Busy) {
  std::set<int> used;
  for (const int outputs : kLayerOutputs) {
    for (const int rows : {1, 16, 32, 64, 128, 512, 8192}) {
      const int index =
          choose_gemm_tile(WeightFormat::kInt4, rows, outputs, kH100Multiprocessors, kH100SharedBytes);
      const GemmTile& tile = kGemmTiles.at(index);
      used.insert(index);
      EXPECT_EQ(tile.format, WeightFormat::kInt4);
      EXPECT_GE(ceil_div(rows, tile.rows) * ceil_div(outputs, tile.outputs), 96) << rows << " x " << outputs;
    }
  }
  EXPECT_EQ(used.size(), kQuantizedTiles.size());
}

TEST(GemmTiles, FitTheSharedMemoryOfAda) {
  constexpr int kSharedBytes = 99 << 10;
  for (const WeightFormat format : kFormats) {
    const GemmTile& tile = kGemmTiles.at(choose_gemm_tile(format, 8192, 4096, 128, kSharedBytes));
    EXPECT_LE(tile.shared_bytes(), kSharedBytes);
    EXPECT_EQ(tile.rows * tile.outputs, 128 * 128);
  }
}

}  // namespace
}  // namespace quire::cuda
