#pragma once

#include "kernels/cuda/gemm.h"
#include "tests/kernels/cuda/on_device.h"

namespace quire::cuda {

// Hopper also runs Ada's kernel, from its PTX. The simulator has no other way to.
class OnFp8Gpu : public GpuTest, public testing::WithParamInterface<Fp8Arithmetic> {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    const DeviceInfo device = open_device();
    const bool runs = device.is_hopper || (device.is_ada && GetParam() == Fp8Arithmetic::kMma);
    if (!runs) GTEST_SKIP() << "the GPU lacks this FP8 instruction, so it is not tested";
  }
};

#define INSTANTIATE_ON_EACH_FP8_GPU(suite)                                    \
  INSTANTIATE_TEST_SUITE_P(Ada, suite, testing::Values(Fp8Arithmetic::kMma)); \
  INSTANTIATE_TEST_SUITE_P(Hopper, suite, testing::Values(Fp8Arithmetic::kWgmma))

}  // namespace quire::cuda
