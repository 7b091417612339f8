#pragma once

#include <gtest/gtest.h>

#include "backend/cuda_loader.h"
#include "quire/engine.h"

namespace quire {

struct TestDevice {
  Device device = Device::kCpu;
  AttentionBackend attention_backend = AttentionBackend::kAuto;
};

// For TEST_P bodies that hold on every device. quire_device_test() tells them apart by name.
class OnEachDevice : public testing::TestWithParam<TestDevice> {
 protected:
  static bool on_cuda() { return GetParam().device == Device::kCuda; }

  void SetUp() override {
    if (on_cuda() && !has_nvidia_device()) GTEST_SKIP() << "no NVIDIA GPU is visible, so CUDA is not tested";
    if (GetParam().attention_backend != AttentionBackend::kWgmma) return;
    if (!has_hopper()) GTEST_SKIP() << "the GPU is not a Hopper, so wgmma is not tested";
  }

 private:
  // Only the module links CUDA, and its description names the GPU.
  static bool has_hopper() {
    const Program least{
        .dtype = ElementType::kFloat16,
        .vocab_size = 1,
        .values = {{.columns = 1, .is_float32 = true}},
        .weights = {{.kind = WeightDecl::Kind::kMatrix, .outputs = {{0, 1}}, .type = ElementType::kFloat16}},
        .ops = {op::Embed{.table = 0, .out = 0}}};
    return make_cuda_backend({&least, 1}, {.max_step_rows = 1})->description().find("sm90") !=
           std::string::npos;
  }
};

#define INSTANTIATE_ON_EACH_DEVICE(Suite)                                                                    \
  INSTANTIATE_TEST_SUITE_P(Cpu, Suite, testing::Values(TestDevice{Device::kCpu}));                           \
  INSTANTIATE_TEST_SUITE_P(Cuda, Suite, testing::Values(TestDevice{Device::kCuda, AttentionBackend::kMma})); \
  INSTANTIATE_TEST_SUITE_P(Hopper, Suite,                                                                    \
                           testing::Values(TestDevice{Device::kCuda, AttentionBackend::kWgmma}))

}  // namespace quire
