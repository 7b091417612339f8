#include "kernels/cuda/peak.h"

#include "tests/kernels/cuda/on_device.h"

namespace quire::cuda {
namespace {

using Peak = GpuTest;

// A kernel that skipped some would overstate the bandwidth.
TEST_F(Peak, ReadsEveryWordOnce) {
  constexpr int kBlocks = 3;
  constexpr int kBlockWords = kReadBlockBytes / sizeof(std::uint32_t);
  std::mt19937 random(1);
  std::vector<std::uint32_t> words(kBlocks * kBlockWords);
  std::vector<std::uint32_t> expected(kBlocks);
  for (std::size_t i = 0; i < words.size(); ++i) expected[i / kBlockWords] ^= words[i] = random();

  const DeviceArray memory(words);
  const DeviceArray<std::uint32_t> digests(kBlocks);
  check(read_memory(memory.data(), kBlocks * kReadBlockBytes, digests.data(), nullptr), "read");
  EXPECT_EQ(digests.download(), expected);
}

TEST_F(Peak, FillsWithValuesOfVarianceOne) {
  constexpr int kCount = 5001;
  const DeviceArray<std::uint16_t> array(kCount);
  check(fill_random(array.data(), kCount, 1, nullptr), "fill");
  const std::vector<std::uint16_t> bits = array.download();
  double squares = 0;
  for (int i = 0; i < kCount; ++i)
    squares += std::pow(load_element(ElementType::kBFloat16, bits.data(), i), 2);
  EXPECT_NEAR(squares / kCount, 1, 0.05);
}

}  // namespace
}  // namespace quire::cuda
