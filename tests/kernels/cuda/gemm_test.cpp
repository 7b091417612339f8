#include "kernels/cuda/gemm.h"

#include <algorithm>
#include <set>

#include "kernels/cuda/quantized_gemm.h"
#include "tests/kernels/cuda/gemm_problem.h"

namespace quire::cuda {
namespace {

class CudaGemm : public GpuTest, public testing::WithParamInterface<std::optional<Scheme>> {};
INSTANTIATE_TEST_SUITE_P(PlainAndQuantized, CudaGemm, testing::Values(kPlain, kAwq));

template <typename Body>
void for_each_tile(const std::optional<Scheme>& scheme, Body body) {
  const int max_shared_bytes = open_device().max_shared_bytes;
  for (int tile = 0; tile < std::ssize(kGemmTiles); ++tile) {
    SCOPED_TRACE(testing::Message() << "tile " << tile);
    const GemmTile& shape = kGemmTiles[tile];
    if (shape.serves(scheme, max_shared_bytes)) body(tile);
  }
}

void expect_each_tile_to_match(ElementType type, GemmOutput output, int rows, int outputs, int inputs) {
  SCOPED_TRACE(testing::Message() << name_of(type) << ", output " << static_cast<int>(output) << ", " << rows
                                  << " x " << outputs << " x " << inputs);
  const Problem problem(CudaGemm::GetParam(), type, output, rows, outputs, inputs);
  const Floats first = problem.run(problem.first_tile(), 0, rows);
  EXPECT_TRUE(are_close(first, problem.expected(), problem.rounding(), 1e-4f));
  for_each_tile(CudaGemm::GetParam(), [&](int tile) { EXPECT_TRUE(problem.run(tile, 0, rows) == first); });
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
  const Problem problem(GetParam(), ElementType::kBFloat16, GemmOutput::kFloat32, kRows, kOutputCount,
                        GetParam() ? 2179 : 1699);
  const Floats whole = problem.run(problem.first_tile(), 0, kRows);
  EXPECT_TRUE(are_close(whole, problem.expected(), 0, 1e-4f));
  for_each_tile(GetParam(), [&](int tile) {
    for (const auto& [first, rows] : {std::pair(69, 1), {3, 66}}) {
      const auto begin = whole.begin() + first * kOutputCount;
      EXPECT_TRUE(problem.run(tile, first, rows) == Floats(begin, begin + rows * kOutputCount));
    }
  });
}

TEST_P(CudaGemm, WritesSomeColumnsOfWiderRows) {
  for (const GemmOutput output : kGemmOutputs) {
    const Problem problem(GetParam(), ElementType::kBFloat16, output, 3, 24, 8);
    const auto kernel = [&](const GemmOperands& operands) {
      return multiply(operands, problem.first_tile(), nullptr);
    };
    EXPECT_EQ(problem.run_into_wider_rows(3, kernel), problem.run(0, 3, kernel));
  }
}

TEST_P(CudaGemm, AddsABiasAndAppliesANonlinearityBeforeItRounds) {
  for (const GemmOutput output : {GemmOutput::kFloat32, GemmOutput::kRounded}) {
    Problem problem(GetParam(), ElementType::kFloat16, output, 19, 72, 24);
    problem.add_epilogue(Nonlinearity::kGelu);
    const Floats first = problem.run(problem.first_tile(), 0, 19);
    EXPECT_TRUE(are_close(first, problem.expected(), problem.rounding(), 1e-5f));
    for_each_tile(GetParam(), [&](int tile) { EXPECT_TRUE(problem.run(tile, 0, 19) == first); });
  }
}

using CudaCurves = GpuTest;

// The weight is zeros, so the bias is the argument.
TEST_F(CudaCurves, MatchTheirReferencesAndKeepZero) {
  Floats arguments{0, 1e-8f, -1e-8f, 30, -30, 1e3f, -1e3f, 1e9f};
  for (int step = -1000; step < 1000; ++step) arguments.push_back(0.01f * step);
  Problem problem(kPlain, ElementType::kFloat16, GemmOutput::kFloat32, 1, std::ssize(arguments), 8, 1e-20f);
  for (const Nonlinearity function : {Nonlinearity::kNone, Nonlinearity::kGelu, Nonlinearity::kTanhGelu,
                                      Nonlinearity::kRelu, Nonlinearity::kTanh}) {
    problem.add_epilogue(function, arguments);
    const Floats found = problem.run(0, 0, 1);
    EXPECT_TRUE(are_close(found, reference::apply(function, arguments), 0, 5e-6f))
        << static_cast<int>(function);
    EXPECT_EQ(found.front(), 0);
  }
}

using CudaQuantizedGemm = GpuTest;

TEST_F(CudaQuantizedGemm, WidensTheWeightsOfEveryEncodingAsTheReferenceDoes) {
  constexpr int kInputs = 136;
  for (int variant = 0; const ElementType type : kHalfTypes) {
    for (const Scheme& scheme : schemes_of_each_encoding(variant++)) {
      Problem problem(scheme, type, GemmOutput::kFloat32, 1, 24, kInputs);
      problem.make_inputs_the_identity();
      const Floats weights = problem.run(kGemmTiles.size() - 1, 0, kInputs);
      EXPECT_TRUE(weights == problem.expected()) << text_of(scheme);
      // There are up to three roundings, and a minimum may cancel most of a weight.
      problem.expect_exact_weights();
      const float cancelled = scheme.encoding.offset == Offset::kMinimum ? std::ranges::max(weights) : 1e-3f;
      EXPECT_TRUE(
          are_close(weights, problem.expected(), 2 * rounding_of(type), 2 * rounding_of(type) * cancelled))
          << text_of(scheme);
    }
  }
}

// The tiles are one of each kernel. The chains differ in length, and the last brick is short.
TEST_F(CudaQuantizedGemm, GivesEveryEncodingTheSameBitsInEveryKernel) {
  constexpr int kRows = 19;
  for (int variant = 2; const ElementType type : kHalfTypes) {
    for (const Scheme& scheme : schemes_of_each_encoding(variant++)) {
      SCOPED_TRACE(text_of(scheme));
      const Problem problem(scheme, type, GemmOutput::kFloat32, kRows, 16, 5 * kBrickInputs + 43);
      const Floats few = problem.run(problem.first_tile() + 1, 0, kRows);
      EXPECT_TRUE(are_close(few, problem.expected(), 0, 1e-4f));
      EXPECT_TRUE(problem.run(problem.first_tile(), kRows - 1, 1) == Floats(few.end() - 16, few.end()));
      EXPECT_TRUE(problem.run(kGemmTiles.size() - 2, 0, kRows) == few);
    }
  }
}

TEST_F(CudaQuantizedGemm, RunsTheLargestBricksInEveryTileThatTheyFit) {
  const Problem problem(kLargestScheme, ElementType::kFloat16, GemmOutput::kFloat32, 3, 72,
                        13 * kBrickInputs);
  for_each_tile(kLargestScheme, [&](int tile) {
    EXPECT_TRUE(are_close(problem.run(tile, 0, 3), problem.expected(), 0, 1e-4f));
  });
}

// The small weights' scales are subnormal in float16. An overflow must show, so that the request fails.
TEST_F(CudaQuantizedGemm, KeepsThePrecisionOfFloat16FromSmallWeightsToLargeOnes) {
  const auto problem_of = [](float size) {
    return Problem(Scheme{}, ElementType::kFloat16, GemmOutput::kFloat32, 2, 8, 64, size);
  };
  for (const float size : {1e-3f, 1e3f}) {
    Problem problem = problem_of(size);
    problem.expect_exact_weights();
    EXPECT_TRUE(are_close(problem.run(problem.first_tile(), 0, 2), problem.expected(), 0, 2e-3f * size));
  }
  const Problem huge = problem_of(1e9f);
  EXPECT_TRUE(
      std::ranges::none_of(huge.run(huge.first_tile(), 0, 2), [](float x) { return std::isfinite(x); }));
}

// Of Llama-2-7B and Llama-3-8B.
constexpr int kLayerOutputs[] = {4096, 6144, 12288, 22016, 28672, 32000, 128256};

TEST(GemmTiles, KeepAnH100BusyAndReadTheWeightsOnceUpTo64Rows) {
  std::set<int> used;
  for (const int outputs : kLayerOutputs) {
    for (const int rows : {1, 8, 16, 32, 64, 128, 256, 512, 8192}) {
      SCOPED_TRACE(testing::Message() << rows << " x " << outputs);
      const int index = choose_gemm_tile(kPlain, rows, outputs, kH100Multiprocessors, kH100SharedBytes);
      const GemmTile& tile = kGemmTiles.at(index);
      used.insert(index);
      EXPECT_GE(ceil_div(rows, tile.rows) * ceil_div(outputs, tile.outputs),
                rows <= 16 || rows == 64 ? 128 : 96);
      EXPECT_TRUE(rows > 64 || tile.rows >= rows);
    }
  }
  EXPECT_EQ(used.size(), kPlainTiles.size());
}

TEST(GemmTiles, OfQuantizedWeightsAllHaveAUseAndKeepAnH100Busy) {
  std::set<int> used;
  for (const int outputs : kLayerOutputs) {
    for (const int rows : {1, 16, 32, 64, 128, 512, 8192}) {
      const int index = choose_gemm_tile(kQ4K, rows, outputs, kH100Multiprocessors, kH100SharedBytes);
      const GemmTile& tile = kGemmTiles.at(index);
      used.insert(index);
      EXPECT_TRUE(tile.quantized);
      EXPECT_GE(ceil_div(rows, tile.rows) * ceil_div(outputs, tile.outputs), 96) << rows << " x " << outputs;
    }
  }
  EXPECT_EQ(used.size(), kQuantizedTiles.size());
}

TEST(GemmTiles, FitTheSharedMemoryOfAda) {
  constexpr int kSharedBytes = 99 << 10;
  for (const auto& [scheme, rows] : {std::pair(kPlain, 128), {kQ4K, 128}, {kLargestScheme, 64}}) {
    const GemmTile& tile = kGemmTiles.at(choose_gemm_tile(scheme, 8192, 4096, 128, kSharedBytes));
    EXPECT_TRUE(tile.serves(scheme, kSharedBytes));
    EXPECT_EQ(tile.rows * tile.outputs, rows * 128);
  }
}

TEST(GemmTiles, OfQuantizedWeightsHoldTheirSumsInTwoOfTheSmallestStages) {
  for (const GemmTile& tile : kQuantizedTiles) {
    EXPECT_LE(tile.chains() * tile.rows * (tile.outputs + kStagedPadding) * 4,
              2 * tile.stage_bytes(Scheme{{Code::kInt2}, kWholeRow}));
  }
}

// The bits of a weight are those of each format's file.
TEST(Bricks, TakeLittleMoreThanAFile) {
  constexpr ElementType kHalf = ElementType::kFloat16;
  constexpr ElementType kFloat = ElementType::kFloat32;
  const std::pair<Scheme, double> formats[] = {{{kEncodings[0], 32, kHalf}, 8.5},
                                               {{kEncodings[0], kWholeRow, kFloat}, 8},
                                               {{kEncodings[1], 128, kHalf}, 8.1875},
                                               {{kEncodings[2], 256, kHalf}, 6.5625},
                                               {{kEncodings[3], 32, kHalf}, 5.5},
                                               {{kEncodings[4], 32, kHalf}, 6},
                                               {{kEncodings[5], 256, kHalf}, 5.5},
                                               {{kEncodings[6], kWholeRow, kFloat}, 4},
                                               {kAwq, 4.15625},
                                               {{kEncodings[8], 32, kHalf}, 5},
                                               {kQ4K, 4.5},
                                               {{kEncodings[10], 256, kHalf}, 3.4375},
                                               {{kEncodings[11], 256, kHalf}, 2.625},
                                               {{kEncodings[12], 32, kHalf}, 4.5},
                                               {{kEncodings[13], 256, kHalf}, 4.25},
                                               {{kEncodings[14], 32}, 4.25},
                                               {{kEncodings[15], kWholeRow, kFloat}, 4.5},
                                               {{kEncodings[16], 128, kFloat}, 8}};
  for (const auto& [scheme, bits] : formats) {
    EXPECT_LE(BrickLayout(scheme).bytes * 8.0 / (kPanelOutputs * kBrickInputs), 1.07 * bits)
        << text_of(scheme);
  }
  for (const Encoding& encoding : kEncodings)
    EXPECT_LE(BrickLayout({encoding, 32, kFloat}).bytes, kMostBrickBytes);
}

}  // namespace
}  // namespace quire::cuda
