#include "backend/cuda/resident_weights.h"

#include "base/machine.h"
#include "base/size_text.h"

namespace quire::cuda {
namespace {

using Place = Residence::Weights;

// A GPU that shares the host's memory would free nothing by parking them.
Place real_place(Place place) {
  return place == Place::kOnHost && shares_host_memory() ? Place::kOnDevice : place;
}

}  // namespace

ResidentWeights::ResidentWeights(const Program& program, cudaStream_t stream)
    : program_(&program), stream_(stream) {
  copy_to_device();
}

void ResidentWeights::reserve(Place place) {
  if (place == Place::kOnDevice && on_device_.empty()) copy_to_device();
  if (real_place(place) == Place::kOnHost && !on_device_.empty()) copy_to_host();
}

void ResidentWeights::settle(Place place) {
  if (real_place(place) != Place::kOnDevice) on_device_.clear();
  if (real_place(place) != Place::kOnHost) on_host_.reset();
}

void ResidentWeights::copy_to_device() {
  std::vector<DeviceWeight> weights;
  weights.reserve(program_->weights.size());
  for (const WeightDecl& weight : program_->weights) weights.push_back(allocate_weight(weight, stream_));
  on_device_ = std::move(weights);
  if (!on_host_) return;
  for (const std::byte* from = on_host_.get(); const DeviceWeight& weight : on_device_) {
    check(cudaMemcpyAsync(weight.memory.get(), from, weight.bytes, cudaMemcpyHostToDevice, stream_),
          "bring the weights back");
    from += weight.bytes;
  }
}

void ResidentWeights::copy_to_host() {
  std::int64_t bytes = 0;
  for (const DeviceWeight& weight : on_device_) bytes += weight.bytes;
  // Beyond a container's limit, pinning does not fail but ends the process. All ranks pin at once.
  const std::int64_t of_all_ranks = bytes * program_->shard.ranks;
  if (const std::int64_t available = available_memory_bytes(); of_all_ranks > available) {
    throw OutOfMemory(fmt::format("out of host memory: {} needed for the weights, and {} is available",
                                  size_text(of_all_ranks), size_text(available)));
  }
  on_host_ = allocate_pinned(bytes);
  for (std::byte* to = on_host_.get(); const DeviceWeight& weight : on_device_) {
    check(cudaMemcpyAsync(to, weight.memory.get(), weight.bytes, cudaMemcpyDeviceToHost, stream_),
          "park the weights on the host");
    to += weight.bytes;
  }
}

}  // namespace quire::cuda
