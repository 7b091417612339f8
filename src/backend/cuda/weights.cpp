#include "backend/cuda/weights.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <vector>

#include "kernels/cuda/bricks.h"
#include "kernels/cuda/layers.h"
#include "kernels/cuda/quantized.h"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

constexpr std::string_view kPurpose = "a weight (the model does not fit)";
constexpr std::string_view kAction = "copy a weight";

// Less than this is not worth starting a thread for.
constexpr std::size_t kThreadBytes = 2 << 20;

// One core that reads a mapped file is several times slower than PCIe.
void copy_in_parallel(const Tensor& from, std::byte* to, int threads) {
  const std::size_t row_bytes = from.row_bytes();
  const int share = std::max(static_cast<int>(kThreadBytes / row_bytes), ceil_div(from.rows, threads));
  const auto copy = [&](int first) {
    for (int row = first; row < std::min(first + share, from.rows); ++row) {
      std::memcpy(to + row * row_bytes, from.row(row), row_bytes);
    }
  };
  std::vector<std::jthread> helpers;
  for (int first = share; first < from.rows; first += share) helpers.emplace_back(copy, first);
  copy(0);
}

}  // namespace

DeviceMemory upload_floats(std::span<const float> values, std::string_view purpose, cudaStream_t stream) {
  if (values.empty()) return nullptr;
  DeviceMemory memory = allocate_device(std::ssize(std::as_bytes(values)), purpose);
  check(cudaMemcpyAsync(memory.get(), values.data(), values.size_bytes(), cudaMemcpyHostToDevice, stream),
        "copy a table");
  check(cudaStreamSynchronize(stream), "copy a table");
  return memory;
}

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

std::unique_ptr<DeviceWeight> WeightUploader::matrix(std::span<const Tensor> parts, WeightFormat format) {
  int rows = 0;
  for (const Tensor& part : parts) rows += part.rows;
  auto weight = zero_matrix(padded(rows), parts.front().columns, format);
  for (int first_row = 0; const Tensor& part : parts) {
    send_rows(part, *weight, first_row);
    first_row += part.rows;
  }
  return weight;
}

std::unique_ptr<DeviceWeight> WeightUploader::gated_matrix(const Tensor& gate, const Tensor& up,
                                                           WeightFormat format) {
  auto weight = zero_matrix(2 * padded(gate.rows), gate.columns, format);
  if (format == WeightFormat::kPlain) {
    send_rows(gate, *weight, 0);
    send_rows(up, *weight, padded(gate.rows));
  } else {
    send_rows(gate, *weight, 0, 2);
    send_rows(up, *weight, 1, 2);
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
  send({.rows = 1, .columns = weight->columns, .data = {std::shared_ptr<void>(), bytes.data()}},
       weight->memory.get());
  return weight;
}

std::unique_ptr<DeviceWeight> WeightUploader::zero_matrix(int rows, int columns, WeightFormat format) {
  const std::int64_t bytes = format == WeightFormat::kPlain
                                 ? std::int64_t{rows} * padded(columns) * bytes_of(type_)
                                 : std::int64_t{rows / kPanelOutputs} * panel_bytes(format, columns);
  auto weight = std::make_unique<DeviceWeight>();
  weight->format = format;
  weight->rows = rows;
  weight->columns = padded(columns);
  weight->memory = allocate_device(bytes, kPurpose);
  check(cudaMemsetAsync(weight->memory.get(), 0, bytes, stream_), kAction);
  return weight;
}

void WeightUploader::send(const Tensor& rows, std::byte* to) {
  const Slot& slot = slots_[next_slot_++ % slots_.size()];
  check(cudaEventSynchronize(slot.copied.get()), kAction);
  copy_in_parallel(rows, slot.memory.get(), threads_);
  check(cudaMemcpyAsync(to, slot.memory.get(), rows.rows * rows.row_bytes(), cudaMemcpyHostToDevice, stream_),
        kAction);
  check(cudaEventRecord(slot.copied.get(), stream_), kAction);
}

void WeightUploader::send_rows(const Tensor& tensor, const DeviceWeight& weight, int first_row,
                               int row_step) {
  const std::int64_t from_row_bytes = tensor.row_bytes();
  const std::int64_t plain_row_bytes = std::int64_t{weight.columns} * bytes_of(type_);
  const int buffer_rows = static_cast<int>(buffer_bytes_ / from_row_bytes);
  for (int first = 0; first < tensor.rows; first += buffer_rows) {
    const int rows = std::min(buffer_rows, tensor.rows - first);
    const Tensor piece = rows_of(tensor, first, rows);
    const int to_row = first_row + first * row_step;
    if (weight.format != WeightFormat::kPlain) {
      send(piece, unconverted_.get());
      check(quantize_rows({tensor.type, unconverted_.get(), rows, tensor.columns, to_row, row_step},
                          weight.format, weight.memory.get(), stream_),
            "quantize a weight");
    } else if (tensor.type != type_ || from_row_bytes != plain_row_bytes) {
      send(piece, unconverted_.get());
      check(convert_rows(tensor.type, unconverted_.get(), rows, tensor.columns, type_,
                         weight.memory.get() + to_row * plain_row_bytes, stream_),
            kAction);
    } else {
      send(piece, weight.memory.get() + to_row * plain_row_bytes);
    }
  }
}

}  // namespace quire::cuda
