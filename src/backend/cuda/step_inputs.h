// All that the device needs to know of a step, packed in pinned memory and sent in one copy.
//
// The arrays lie end to end. Those that a graph reads come first, so their addresses follow from the number
// of rows. The page ids and the adjustments move from step to step, so the indexes into them count from the
// start of the memory.
#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/device.h"
#include "backend/partition.h"
#include "kernels/cuda/attention.h"

namespace quire::cuda {

class StepInputs {
 public:
  // Spans of device memory.
  struct Arrays {
    std::span<const std::int32_t> tokens;  // As rows of this GPU's embedding, or -1 if another has them.
    std::span<const std::int32_t> output_rows;
    std::span<const SampleRow> samples;
    std::span<const std::int32_t> first_entries;  // Of each sample's result.
    std::span<const RowPlace> places;
    // A batch may have more adjustments than are worth reserving memory for, so the device has a window
    // on them. These two are as in SamplingOperands.
    const LogitAdjustment* adjustments = nullptr;
    int first_adjustment = 0;
  };

  StepInputs(const BackendSpec& spec, Range own_tokens, const AttentionResources& resources,
             cudaStream_t stream);

  // Whether every slice is narrow, and every row is sampled.
  bool can_pad(const Batch& batch) const;

  // Plans the attention and fills the pinned memory, which the last step must have finished with. `batch`
  // stays unchanged while the step runs. Unless `padded_rows` is 0, it is padded to that many rows, and
  // the addresses that a graph holds then depend on nothing else. A padding row reads and writes no page,
  // and its result lies behind the batch's.
  void pack(const Batch& batch, int padded_rows);

  // Starts the copy.
  void send() { send_from(0); }

  bool has_all_adjustments() const { return batch_->adjustments.size() <= window_size_; }

  // How many of the samples from `first` on have their adjustments on the device: at least one, at most
  // `limit`. If the window has to move for that, this waits for the device.
  int prepare_samples(int first, int limit);

  const Arrays& arrays() const { return arrays_; }

  // For the layers with this BackendSpec::window.
  const DeviceAttentionPlan& attention(int sliding_window) const;

  // What the batch's results take.
  int result_entries() const { return result_entries_; }

 private:
  // Layers that share a sliding window, or have none, share a plan.
  struct LayerKind {
    int sliding_window = 0;
    AttentionPlan plan;
    DeviceAttentionPlan sent;
  };

  static std::vector<LayerKind> kinds_of(const BackendSpec& spec, const AttentionResources& resources);

  // These spans are of the pinned memory.
  template <typename T>
  std::span<T> append(std::span<const T> array, std::size_t least_size = 0);
  template <typename T>
  std::span<const T> on_device(std::span<T> packed) const;
  template <typename T>
  int index_in_memory(std::span<T> packed) const;

  void pack_attention(const Batch& batch, int padded_rows);
  std::span<AttentionItem> pack_narrow(int lanes);
  std::span<LogitAdjustment> pack_window(int first);
  void send_from(std::size_t offset);

  AttentionShape shape_;
  AttentionResources resources_;
  int vocab_size_;
  Range own_tokens_;
  cudaStream_t stream_;
  std::vector<LayerKind> kinds_;
  std::size_t window_size_;
  std::size_t capacity_bytes_;
  PinnedMemory host_;
  DeviceMemory device_;

  const Batch* batch_ = nullptr;
  Arrays arrays_;
  int result_entries_ = 0;
  std::size_t used_bytes_ = 0;
  std::size_t window_offset_ = 0;
};

}  // namespace quire::cuda
