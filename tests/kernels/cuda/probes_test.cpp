#include "kernels/cuda/probes.h"

#include "tests/kernels/cuda/on_device.h"

namespace quire::cuda {
namespace {

using CudaProbes = GpuTest;

// Two ways to sum in FP32, as a library might with the same tiles. Ordinary data would show a difference in
// about one of a thousand rounded results.
TEST_F(CudaProbes, MakeAnotherOrderOfSumsShowInManyRoundedResults) {
  constexpr int kOutputs = 64;
  constexpr int kInputs = 576;
  for (const ElementType type : kHalfTypes) {
    const DeviceRows in(type, 1, kInputs);
    const DeviceRows weight(type, kOutputs, kInputs);
    ASSERT_EQ(fill_random(GemmOperand::kIn, type, 1, kInputs, in.data(), nullptr), cudaSuccess);
    ASSERT_EQ(fill_random(GemmOperand::kWeight, type, kOutputs, kInputs, weight.data(), nullptr),
              cudaSuccess);
    const Floats row = in.values();
    const Floats weights = weight.values();
    int differing = 0;
    int large = 0;
    for (int output = 0; output < kOutputs; ++output) {
      const auto sum_from = [&](int first) {
        float sum = 0;
        for (int i = first; i < first + kInputs; ++i)
          sum += row[i % kInputs] * weights[output * kInputs + i % kInputs];
        return round_to(type, sum);
      };
      differing += sum_from(0) != sum_from(16);
      large += std::abs(sum_from(0)) > 0.1f;
    }
    EXPECT_GT(differing, kOutputs / 8) << name_of(type);
    EXPECT_GT(large, kOutputs / 4) << name_of(type);
  }
}

TEST_F(CudaProbes, FlagOneDifferingBitAnywhere) {
  const std::vector<std::uint32_t> words(1100, 7);
  const DeviceArray wanted(words);
  for (const int changed : {-1, 0, 1, 2, 1099}) {
    std::vector<std::uint32_t> others = words;
    if (changed >= 0) others[changed] ^= 1;
    const DeviceArray found(others);
    const DeviceArray flag(std::vector{0});
    ASSERT_EQ(flag_differences(found.data(), wanted.data(), 4400, flag.data(), nullptr), cudaSuccess);
    EXPECT_EQ(flag.download()[0], changed >= 0) << changed;
  }
}

}  // namespace
}  // namespace quire::cuda
