// Weights on the device. Rows and columns are both padded with zeros, as kernels/cuda/sizes.h says.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "backend/cuda/device.h"
#include "backend/program.h"
#include "checkpoint/tensor.h"

namespace quire::cuda {

// A vector is one row of floats. A matrix is laid out as in kernels/cuda/gemm.h. Experts lie end to
// end, and a vector's have no padding between them.
struct DeviceWeight {
  std::optional<Scheme> scheme;
  bool gated = false;
  int rows = 0;  // Padding included, as in `columns`.
  int columns = 0;
  std::int64_t expert_bytes = 0;
  std::int64_t bytes = 0;  // Of all experts.
  DeviceMemory memory;

  std::byte* expert(int index) const { return memory.get() + index * expert_bytes; }
};

// It starts as zeros. A plain matrix must have a 16-bit type.
DeviceWeight allocate_weight(const WeightDecl& decl, cudaStream_t stream);

// Copies them to new device memory, and waits for that. With no values, the memory is null.
DeviceMemory upload_bytes(std::span<const std::byte> values, std::string_view purpose, cudaStream_t stream);

inline DeviceMemory upload_floats(std::span<const float> values, std::string_view purpose,
                                  cudaStream_t stream) {
  return upload_bytes(std::as_bytes(values), purpose, stream);
}

// Streams tensors through a ring of pinned buffers: the host fills one while the device copies and converts
// those before it. Small tensors share a buffer, so the host waits only when it is a whole ring ahead. When a
// call returns, its tensors may be dropped. The stream's earlier work sees the old weight, and its later work
// the new one. No call allocates device memory.
class WeightUploader {
 public:
  static constexpr std::int64_t kBufferBytes = 16 << 20;

  // Plain matrices are rounded to `type`. Up to `threads` threads fill a buffer, which holds at least one
  // row, or one panel of a quantized weight.
  WeightUploader(ElementType type, int threads, cudaStream_t stream,
                 std::int64_t buffer_bytes = kBufferBytes);
  WeightUploader(const WeightUploader&) = delete;
  WeightUploader& operator=(const WeightUploader&) = delete;
  ~WeightUploader();

  // `parts` are stacked, or are gate and up. They are quantized if the weight is.
  void write_matrix(std::span<const Tensor> parts, const DeviceWeight& weight, int expert = 0);
  void write_vector(std::span<const float> values, const DeviceWeight& weight, int expert = 0);

 private:
  struct Slot {
    PinnedMemory memory;
    Event copied;  // Recorded when it is full.
  };

  // Has `fill` write so many bytes into the ring, and copies them.
  void send(std::int64_t bytes, std::byte* to, const std::function<void(std::byte*)>& fill);
  void send(const Tensor& rows, std::byte* to);  // Without their gaps.
  void send_rows(const Tensor& tensor, const DeviceWeight& weight, int expert, int first_row);
  void send_panels(std::span<const Tensor> parts, const DeviceWeight& weight, int expert);

  ElementType type_;
  int threads_;
  cudaStream_t stream_;
  std::int64_t buffer_bytes_;
  std::array<Slot, 3> slots_;
  std::size_t slot_ = 0;  // The one that is being filled.
  std::int64_t filled_bytes_ = 0;
  DeviceMemory unconverted_;  // For rows that need rounding or padding. The stream orders its reuse.
};

}  // namespace quire::cuda
