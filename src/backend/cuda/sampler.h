// Takes a step's Sampling to the device, and its results back.
//
// A step may have more adjustments, masks and top logprobs than are worth reserving memory for, so its rows
// are sent in loads. Most steps have one.
#pragma once

#include <span>
#include <vector>

#include "backend/batch.h"
#include "backend/cuda/packet.h"
#include "kernels/cuda/sampling.h"

namespace quire::cuda {

class Sampler {
 public:
  // A load has up to `max_masks` masks.
  Sampler(int vocab_size, int max_rows, int max_masks, cudaStream_t stream);

  // Lays out the step's results. Those of the step before are lost.
  void start(const Sampling& sampling);

  // Where the load ends that begins at row `first`. It has at least that row.
  int end_of_load(int first) const;

  // The copy runs beside the stream's work, so the load before must have been sampled.
  void send(const Sampling& sampling, int first, int end);

  // Some rows of the last load. `spare` is as large as `logits`.
  void sample(int first, int rows, const float* logits, float* spare, Queue queue);

  // Queues the copy of all results to the host, after which they can be unpacked.
  void fetch();
  std::span<const SampleResult> unpack();

  // The results on the device, and where each row's start.
  std::span<ResultEntry> entries() const { return {as<ResultEntry>(device_entries_), entry_count_}; }
  std::span<const std::int32_t> first_entries() const { return first_entries_; }

 private:
  void fetch_top_tokens(cudaStream_t stream);
  void unpack_top_tokens();

  int vocab_size_;
  int max_masks_;
  int max_adjustments_;
  int max_top_entries_;
  cudaStream_t stream_;
  Stream copy_stream_;
  Packet packet_;
  DeviceMemory device_entries_;
  PinnedMemory host_entries_;
  DeviceMemory device_top_entries_;  // Of one load.
  PinnedMemory host_top_entries_;

  std::vector<SampleRow> rows_;
  std::vector<std::int32_t> first_entries_;
  std::size_t entry_count_ = 0;
  std::vector<SampleResult> results_;
  int first_of_load_ = 0;
  std::vector<std::int32_t> first_top_entries_;  // For each row of the load.
  int top_entry_count_ = 0;
  SamplingOperands load_;
};

}  // namespace quire::cuda
