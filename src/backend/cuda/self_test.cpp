#include "backend/cuda/self_test.h"

#include <spdlog/spdlog.h>

#include "backend/cuda/kernel_checks.h"
#include "backend/cuda/trial.h"
#include "base/error.h"
#include "kernels/cuda/gemm_fp8.h"
#include "kernels/cuda/probes.h"

namespace quire::cuda {
namespace {

Fp8Arithmetic fp8_arithmetic_for(const Program& program, const DeviceInfo& device) {
  if (!program.rounds_activations || !(device.is_hopper || device.is_ada) ||
      std::ranges::none_of(program.weights, suits_fp8, &WeightDecl::scheme)) {
    return Fp8Arithmetic::kNone;
  }
  return device.is_hopper ? Fp8Arithmetic::kWgmma : Fp8Arithmetic::kMma;
}

}  // namespace

FastPaths run_self_test(const Program& program, const BackendOptions& options, const DeviceInfo& device,
                        cudaStream_t stream) {
  // `way_out` is for a kernel that faults or hangs, after which this process can run no other.
  const auto failure_in = [&](std::string_view part, std::string_view way_out, const auto& check_part) {
    return failure_of([&] { check_part(KernelCheck{program, options, device, stream}); }, stream,
                      fmt::format("run the self-test of {} (try {})", part, way_out));
  };
  const auto require = [&](std::string_view part, std::string_view way_out, const auto& check_part) {
    const std::string failure = failure_in(part, way_out, check_part);
    if (!failure.empty())
      fail("{} failed its self-test on {}: {}; try {}", part, device.name, failure, way_out);
  };
  const auto passes = [&](std::string_view part, std::string_view way_out, const auto& check_part) {
    const std::string failure = failure_in(part, way_out, check_part);
    if (!failure.empty())
      spdlog::warn("Not using {}, which failed its self-test on {}: {}", part, device.name, failure);
    return failure.empty();
  };
  const auto attention = [](AttentionRecipe recipe) {
    return [recipe](const KernelCheck& test) { check_attention(test, recipe); };
  };
  constexpr std::string_view kCpu = "--device cpu";
  constexpr std::string_view kMma = "--attention-backend mma";
  constexpr std::string_view kWeightOnly = "--matmul-backend weight-only";
  constexpr std::string_view kNoTuning = "--kernel-tuning-seconds 0";

  const bool names_wgmma = options.attention == AttentionPreference::kWgmma;
  if (names_wgmma && !device.is_hopper) {
    fail("--attention-backend wgmma needs a Hopper GPU (sm90), and this one is {}: use mma", device.name);
  }
  require("the portable GEMM", kCpu, check_portable_gemm);
  require("the mixture of experts", kCpu, check_experts);
  if (program.lm_head()) require("sampling", kCpu, check_sampling);
  require("Gated DeltaNet", kCpu, check_gated_delta);
  require("LoRA", kCpu, check_lora);

  FastPaths fast;
  if (program.is_encoder()) {
    require("the encoder", kCpu, check_encoder);
  } else if (names_wgmma) {
    require("wgmma attention", kMma, attention(AttentionRecipe::kWgmma));
    fast.wgmma_attention = true;
  } else if (device.is_hopper && options.attention == AttentionPreference::kAuto) {
    fast.wgmma_attention = passes("wgmma attention", kMma, attention(AttentionRecipe::kWgmma));
  }
  if (!fast.wgmma_attention) require("mma attention", kCpu, attention(AttentionRecipe::kMma));

  const Fp8Arithmetic fp8 = fp8_arithmetic_for(program, device);
  const auto in_fp8 = [&](KernelCheck test) {
    test.fp8 = fp8;
    check_portable_gemm(test);
    check_fp8_tiles(test);
    check_experts(test);
  };
  if (fp8 != Fp8Arithmetic::kNone && passes("FP8 arithmetic", kWeightOnly, in_fp8)) fast.fp8 = fp8;

  if (options.kernel_tuning_seconds == 0) return fast;
  fast.wgmma_gemm = device.is_hopper && passes("the wgmma GEMM", kNoTuning, check_wgmma_gemm) &&
                    passes("the wgmma GEMM", kNoTuning, check_wgmma_experts);
  fast.overlap =
      program.lm_head() && kernels_can_overlap() && passes("dependent launch", kNoTuning, check_overlap);
  return fast;
}

}  // namespace quire::cuda
