// The simulator's sums are exact enough to hide that tensor cores keep few bits. The tolerances allow for
// that.
#include "kernels/cuda/gemm_fp8.h"

#include "kernels/cuda/layers.h"
#include "tests/kernels/cuda/gemm_problem.h"
#include "tests/kernels/cuda/on_fp8_gpu.h"

namespace quire::cuda {
namespace {

class Fp8Gemm : public OnFp8Gpu {
 protected:
  // The launches overlap, and ask for more of the weight than there is.
  static std::function<cudaError_t(GemmOperands)> kernel(const Fp8Tile& tile, int blocks = 2) {
    return [=](GemmOperands operands) {
      const DeviceArray<std::byte> rounded(operands.rows * Fp8Rows::most_row_bytes(operands.inputs));
      const Queue queue(nullptr, true);
      EXPECT_EQ(
          round_to_fp8(operands.type, operands.in, operands.rows, operands.inputs, rounded.data(), queue),
          cudaSuccess);
      operands.in = rounded.data();
      operands.fp8 = GetParam();
      const cudaError_t status = multiply_fp8(operands, tile, blocks, queue);
      return status == cudaSuccess ? cudaDeviceSynchronize() : status;
    };
  }

  static testing::AssertionResult matches_reference(Problem& problem, const Floats& found) {
    problem.expect_inputs_in_fp8();
    return are_close(found, problem.expected(), 2 * problem.rounding() + 1e-3f, 3e-3f);
  }

  static std::string name_of(const Fp8Tile& tile) {
    return testing::PrintToString(
        std::tuple(tile.rows, tile.outputs, tile.cluster_down, tile.cluster_across));
  }

  const std::span<const Fp8Tile> tiles = fp8_tiles(GetParam());
};
INSTANTIATE_ON_EACH_FP8_GPU(Fp8Gemm);

// Two blocks share several tiles in each direction. The last are partly empty, and so are the last stage and
// the last run.
TEST_P(Fp8Gemm, MatchesTheReferenceAndGivesARowTheSameBitsInEveryTile) {
  constexpr int kRows = 131;
  const std::tuple<Scheme, ElementType, GemmOutput, int> cases[] = {
      {{{Code::kE4M3}, 128, ElementType::kFloat32}, ElementType::kBFloat16, GemmOutput::kFloat32, 264},
      {{{Code::kE4M3}, kWholeRow, ElementType::kBFloat16}, ElementType::kFloat16, GemmOutput::kGated, 136}};
  for (const auto& [scheme, type, output, outputs] : cases) {
    Problem problem(scheme, type, output, kRows, outputs, 2 * kBrickInputs + 8);
    const Floats whole = problem.run(0, kRows, kernel(tiles.back()));
    ASSERT_TRUE(matches_reference(problem, whole));
    for (const Fp8Tile& tile : tiles) {
      const int rows = tile.rows + 3;
      EXPECT_TRUE(problem.run(kRows - rows, rows, kernel(tile)) ==
                  Floats(whole.end() - rows * outputs, whole.end()))
          << name_of(tile);
    }
  }
}

TEST_P(Fp8Gemm, TakesEveryGroupSizeAndTypeOfScaleIntoWiderRows) {
  int variant = 0;
  for (const int group_size : {128, 256, kWholeRow}) {
    for (const ElementType scale_type :
         {ElementType::kFloat32, ElementType::kBFloat16, ElementType::kFloat16}) {
      const Scheme scheme{{Code::kE4M3}, group_size, scale_type};
      ++variant;
      Problem problem(scheme, kHalfTypes[variant % 2], kGemmOutputs[(variant + variant / 3) % 3], 2, 136,
                      3 * kBrickInputs);
      const Floats found = problem.run_into_wider_rows(2, kernel(tiles[variant * 5 % tiles.size()]));
      EXPECT_TRUE(matches_reference(problem, found)) << text_of(scheme);
    }
  }
}

TEST_P(Fp8Gemm, AddsABiasAndAppliesANonlinearity) {
  Problem problem(Scheme{{Code::kE4M3}, kWholeRow}, ElementType::kFloat16, GemmOutput::kRounded, 3, 40,
                  kBrickInputs);
  problem.add_epilogue(Nonlinearity::kGelu);
  const Floats found = problem.run(0, 3, kernel(tiles.front()));
  EXPECT_TRUE(matches_reference(problem, found));
}

TEST_P(Fp8Gemm, GoesRoundItsStagesMoreThanOnce) {
  for (const Fp8Tile& tile : {tiles.front(), tiles.back()}) {
    Problem problem(Scheme{{Code::kE4M3}, 128}, ElementType::kBFloat16, GemmOutput::kRounded, 1, 40,
                    (tile.stages * tile.panels + 3) * kBrickInputs);
    const Floats found = problem.run(0, 1, kernel(tile));
    EXPECT_TRUE(matches_reference(problem, found)) << name_of(tile);
  }
}

TEST(Fp8Tiles, FitSharedMemoryAndKeepAnH100BusyWithLlama3) {
  for (const Fp8Tile& tile : fp8_tiles(Fp8Arithmetic::kMma))
    EXPECT_LE(tile.stages * tile.stage_bytes(), 99 << 10);
  for (const Fp8Tile& tile : fp8_tiles(Fp8Arithmetic::kWgmma)) {
    EXPECT_LE(tile.shared_bytes(), kWholeSharedBytes);
    EXPECT_LE(tile.stages, Fp8Tile::kMostStages);
  }
  for (const int outputs : {4096, 6144, 28672}) {
    for (const int rows : {1, 16, 64, 128, 256, 512, 2048, 8192}) {
      const Fp8Tile& tile =
          choose_fp8_tile({.rows = rows, .outputs = outputs, .fp8 = Fp8Arithmetic::kWgmma}, 132);
      const int blocks = ceil_div(rows, tile.rows) * ceil_div(outputs, tile.outputs);
      EXPECT_GE(blocks, 0.7 * round_up(blocks, 132)) << rows << " x " << outputs;
    }
  }
}

class Fp8Rounding : public GpuTest {
 protected:
  // What the codes and scales stand for.
  static Floats values_of(const DeviceArray<std::byte>& memory, int rows, int inputs) {
    const std::vector<std::byte> bytes = memory.download();
    const Fp8Rows rounded(bytes.data(), rows, inputs);
    Floats values;
    for (int i = 0; i < rows * inputs; ++i) {
      const int row = i / inputs;
      values.push_back(e4m3_value(rounded.codes[row * rounded.row_bytes() + i % inputs]) *
                       rounded.scales()[i % inputs / kBrickInputs * rounded.scale_stride() + row]);
    }
    return values;
  }
};

TEST_F(Fp8Rounding, MatchesTheReferenceAndBreaksOnlyTheRunsThatAreNotFinite) {
  constexpr int kInputs = 2 * kBrickInputs + 8;
  for (const ElementType type : kHalfTypes) {
    Floats in = random_floats(3 * kInputs, 1, type);
    in[5] = 16384;  // Its neighbours get subnormal codes.
    std::fill_n(&in[kBrickInputs], kBrickInputs, 0);
    const Floats wanted = reference::round_to_fp8(in, kInputs);
    in[2 * kInputs - 1] = NAN;
    in[3 * kInputs - 1] = -INFINITY;
    const DeviceArray<std::byte> rounded(3 * Fp8Rows::most_row_bytes(kInputs));
    const DeviceRows rows(type, in, kInputs);
    ASSERT_EQ(round_to_fp8(type, rows.data(), 3, kInputs, rounded.data(), nullptr), cudaSuccess);
    Floats found = values_of(rounded, 3, kInputs);
    for (const int end : {2 * kInputs, 3 * kInputs}) {
      for (int i = end - 8; i < end; ++i) EXPECT_FALSE(std::isfinite(std::exchange(found[i], wanted[i])));
    }
    EXPECT_TRUE(are_close(found, wanted, 1e-6f, 0));
  }
}

TEST_F(Fp8Rounding, GivesTheSameBitsInsideTheNorm) {
  constexpr int kColumns = 9 * kBrickInputs;
  constexpr ElementType kType = ElementType::kBFloat16;
  const DeviceArray<float> residual(random_floats(3 * kColumns, 1, ElementType::kFloat32));
  const DeviceArray<float> gain(random_floats(kColumns, 2, ElementType::kFloat32));
  for (const NormPasses passes : {NormPasses::kOne, NormPasses::kTwo}) {
    const DeviceRows normed(kType, 3, kColumns);
    const DeviceArray<std::byte> fused(3 * Fp8Rows::most_row_bytes(kColumns));
    const DeviceArray<std::byte> apart(3 * Fp8Rows::most_row_bytes(kColumns));
    ASSERT_EQ(add_rms_norm(kType, residual.data(), nullptr, gain.data(), 1e-5f, 3, kColumns, normed.data(),
                           passes, nullptr, fused.data()),
              cudaSuccess);
    ASSERT_EQ(round_to_fp8(kType, normed.data(), 3, kColumns, apart.data(), nullptr), cudaSuccess);
    EXPECT_TRUE(values_of(fused, 3, kColumns) == values_of(apart, 3, kColumns));
  }
}

}  // namespace
}  // namespace quire::cuda
