// What may happen between steps: weights are written anew, and memory is given back.
#include <dlfcn.h>

#include <atomic>

#include "backend/cuda/gpu_backend.h"
#include "tests/backend/cuda/adapted_rig.h"
#include "tests/support/fails_with.h"

namespace {
std::atomic<int> waits_and_allocations = 0;
std::atomic<int> graphs_until_shortage = 0;

template <typename Function>
Function* of_cuda(Function*, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}
}  // namespace

// The module's calls come here first.
[[gnu::visibility("default")]] cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  ++waits_and_allocations;
  return of_cuda(cudaEventSynchronize, __func__)(event);
}

[[gnu::visibility("default")]] cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  ++waits_and_allocations;
  return of_cuda(cudaStreamSynchronize, __func__)(stream);
}

[[gnu::visibility("default")]] cudaError_t cudaMalloc(void** devPtr, size_t size) {
  ++waits_and_allocations;
  return of_cuda(cudaMalloc, __func__)(devPtr, size);
}

[[gnu::visibility("default")]] cudaError_t cudaGraphUpload(cudaGraphExec_t graphExec, cudaStream_t stream) {
  if (--graphs_until_shortage == 0) return cudaErrorMemoryAllocation;
  return of_cuda(cudaGraphUpload, __func__)(graphExec, stream);
}

namespace quire::cuda {
namespace {

using enum Residence::Weights;

constexpr int kMiB = 1 << 20;

class BetweenSteps : public OnSomeGpus {
 protected:
  static constexpr int kWeightBytes = 16 * kMiB;
  static constexpr int kCacheBytes = 256 * kMiB;

  AdaptedRig large_rig() const {
    AdaptedRig rig(
        {.gpus = gpus, .is_hybrid = true, .ballast_bytes = kWeightBytes, .cache_bytes = kCacheBytes});
    rig.write_adapter(1, 1);
    return rig;
  }

  static std::int64_t free_bytes(int gpu = 0) {
    open_device(gpu);
    const std::int64_t bytes = memory_info().free_bytes;
    open_device(0);
    return bytes;
  }

  // On the last GPU.
  DeviceMemory take_all_but(std::int64_t bytes) const {
    open_device(gpus - 1);
    DeviceMemory taken = allocate_device(memory_info().free_bytes - bytes, "a test");
    open_device(0);
    return taken;
  }
};
INSTANTIATE_ON_SOME_GPUS(BetweenSteps);

TEST_P(BetweenSteps, AWriteComesAfterTheStepInFlightAndNeitherWaitsNorAllocates) {
  const AdaptedRig rig({.gpus = gpus});
  if (gpus == 1) static_cast<GpuBackend&>(*rig.backend).set_style(1, {.overlaps = true, .prefetches = true});
  const auto answer_with = [&](unsigned seed) {
    rig.write_adapter(0, seed);
    return rig.step({{0, 0}});
  };
  const auto of_second = answer_with(2);
  const auto of_first = answer_with(1);
  ASSERT_NE(of_first, of_second);

  rig.start({{0, 0}});
  waits_and_allocations = 0;
  rig.write_adapter(0, 2);
  EXPECT_EQ(waits_and_allocations, 0);
  EXPECT_EQ(rig.wait(), of_first);
  EXPECT_EQ(rig.step({{0, 0}}), of_second);
  EXPECT_GT(waits_and_allocations, 0);
}

TEST_P(BetweenSteps, AllWeightsCanBeWrittenAnew) {
  const AdaptedRig rig({.gpus = gpus});
  const Floats first = rig.answer(kNoAdapter);
  rig.write_model(ElementType::kBFloat16);
  EXPECT_NE(rig.answer(kNoAdapter), first);
  rig.write_model();
  EXPECT_EQ(rig.answer(kNoAdapter), first);
}

TEST_P(BetweenSteps, MemoryIsGivenBackAndTheBitsStay) {
  const AdaptedRig rig = large_rig();
  const Floats wanted = rig.answer(1);
  const std::int64_t at_first = free_bytes(gpus - 1);
  const auto mib_freed_by = [&](const Residence& residence) {
    rig.backend->reside(residence);
    return static_cast<double>(free_bytes(gpus - 1) - at_first) / kMiB;
  };
  EXPECT_NEAR(mib_freed_by({kOnDevice, false}), 256, 6);
  if (!shares_host_memory()) {
    EXPECT_GE(mib_freed_by({kOnHost, false}), 256 + 16 - 2);
  }
  const DeviceMemory in_their_place = allocate_device(kWeightBytes, "a test");
  rig.backend->reside({});
  EXPECT_EQ(rig.answer(1), wanted);

  rig.backend->reside({kDropped, false});
  rig.backend->reside({kOnDevice, false});
  rig.write_model();
  rig.backend->reside({});
  EXPECT_EQ(rig.answer(1), rig.answer(kNoAdapter));  // The slot is zeros.
  rig.write_adapter(1, 1);
  EXPECT_EQ(rig.answer(1), wanted);
}

// There is room for the weights but not the cache, then for both but not the driver, and last a graph fails.
TEST_P(BetweenSteps, AShortageLeavesAllAsItWas) {
  const AdaptedRig rig = large_rig();
  const Floats wanted = rig.answer(1);
  rig.backend->reside({kOnHost, false});
  const auto expect_failure = [&](const char* cause) {
    const std::int64_t before = free_bytes();
    EXPECT_THAT([&] { rig.backend->reside({}); }, fails_with(gpus > 1 ? "GPU " : "", cause));
    EXPECT_NEAR(free_bytes(), before, 4 * kMiB) << cause;
  };
  for (const auto& [room, cause] : {std::pair(kCacheBytes / 2, "needed for the KV cache"),
                                    {kCacheBytes + 3 * kWeightBytes, "the driver needs"}}) {
    const DeviceMemory trainer = take_all_but(room);
    expect_failure(cause);
  }
  graphs_until_shortage = 2;
  expect_failure("prepare a graph");
  rig.backend->reside({});
  EXPECT_EQ(rig.answer(1), wanted);
}

}  // namespace
}  // namespace quire::cuda
