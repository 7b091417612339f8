#include "backend/cuda/weights.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <vector>

#include "kernels/cuda/layers.h"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

constexpr std::string_view kPurpose = "a weight (the model does not fit)";
constexpr std::string_view kAction = "copy a weight";

// Less than this is not worth starting a thread for.
constexpr std::size_t kThreadBytes = 2 << 20;

// One core that reads a mapped file is several times slower than PCIe.
void copy_in_parallel(std::span<const std::byte> from, std::byte* to, int threads) {
  const std::size_t share = std::max(kThreadBytes, from.size() / threads + 1);
  const auto copy = [&](std::size_t first) {
    std::memcpy(to + first, &from[first], std::min(share, from.size() - first));
  };
  std::vector<std::jthread> helpers;
  for (std::size_t first = share; first < from.size(); first += share) helpers.emplace_back(copy, first);
  copy(0);
}

}  // namespace

WeightUploader::WeightUploader(ElementType type, int threads, cudaStream_t stream, std::int64_t buffer_bytes)
    : type_(type),
      threads_(threads),
      stream_(stream),
      buffer_bytes_(buffer_bytes),
      unconverted_(allocate_device(buffer_bytes, kPurpose)) {
  for (Slot& slot : slots_) {
    slot.memory = allocate_pinned(buffer_bytes);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    slot.copied.reset(event);
  }
}

// The buffers may still be in use. An error stays, and the stream's next user reports it.
WeightUploader::~WeightUploader() { static_cast<void>(cudaStreamSynchronize(stream_)); }

std::unique_ptr<DeviceWeight> WeightUploader::matrix(std::span<const Tensor> parts, int part_unit) {
  const auto rows_of = [&](const Tensor& part) { return ceil_div(part.rows, part_unit) * part_unit; };
  auto weight = std::make_unique<DeviceWeight>();
  for (const Tensor& part : parts) weight->rows += rows_of(part);
  weight->rows = padded(weight->rows);
  weight->columns = padded(parts.front().columns);
  const std::int64_t row_bytes = std::int64_t{weight->columns} * bytes_of(type_);
  weight->memory = allocate_device(weight->rows * row_bytes, kPurpose);
  check(cudaMemsetAsync(weight->memory.get(), 0, weight->rows * row_bytes, stream_), kAction);

  std::byte* to = weight->memory.get();
  for (const Tensor& part : parts) {
    send_rows(part, to);
    to += rows_of(part) * row_bytes;
  }
  return weight;
}

std::unique_ptr<DeviceWeight> WeightUploader::vector(const Tensor& tensor) {
  std::vector<float> values(padded(tensor.columns));
  for (int i = 0; i < tensor.columns; ++i) values[i] = load_element(tensor.type, tensor.data.get(), i);
  const auto bytes = std::as_bytes(std::span(values));

  auto weight = std::make_unique<DeviceWeight>();
  weight->rows = 1;
  weight->columns = padded(tensor.columns);
  weight->memory = allocate_device(std::ssize(bytes), kPurpose);
  send(bytes, weight->memory.get());
  return weight;
}

void WeightUploader::send(std::span<const std::byte> bytes, std::byte* to) {
  const Slot& slot = slots_[next_slot_++ % slots_.size()];
  check(cudaEventSynchronize(slot.copied.get()), kAction);
  copy_in_parallel(bytes, slot.memory.get(), threads_);
  check(cudaMemcpyAsync(to, slot.memory.get(), bytes.size(), cudaMemcpyHostToDevice, stream_), kAction);
  check(cudaEventRecord(slot.copied.get(), stream_), kAction);
}

void WeightUploader::send_rows(const Tensor& tensor, std::byte* to) {
  const std::int64_t from_row_bytes = std::int64_t{tensor.columns} * bytes_of(tensor.type);
  const std::int64_t to_row_bytes = std::int64_t{padded(tensor.columns)} * bytes_of(type_);
  const bool converts = tensor.type != type_ || from_row_bytes != to_row_bytes;
  const int buffer_rows = static_cast<int>(buffer_bytes_ / from_row_bytes);
  for (int first = 0; first < tensor.rows; first += buffer_rows) {
    const int rows = std::min(buffer_rows, tensor.rows - first);
    std::byte* target = to + first * to_row_bytes;
    send(std::span(tensor.data.get() + first * from_row_bytes, rows * from_row_bytes),
         converts ? unconverted_.get() : target);
    if (converts) {
      check(convert_rows(tensor.type, unconverted_.get(), rows, tensor.columns, type_, target, stream_),
            kAction);
    }
  }
}

}  // namespace quire::cuda
