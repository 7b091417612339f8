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

DeviceWeight allocate_weight(const WeightDecl& decl, cudaStream_t stream) {
  const bool is_vector = decl.kind == WeightDecl::Kind::kVector;
  DeviceWeight weight{.format = decl.format,
                      .gated = decl.kind == WeightDecl::Kind::kGated,
                      .rows = 1,
                      .columns = padded(is_vector ? decl.rows() : decl.inputs.count)};
  if (!is_vector) weight.rows = weight.gated ? 2 * padded(decl.rows() / 2) : padded(decl.rows());
  weight.expert_bytes =
      decl.format == WeightFormat::kPlain
          ? std::int64_t{weight.rows} * weight.columns * bytes_of(decl.type)
          : std::int64_t{weight.rows / kPanelOutputs} * panel_bytes(decl.format, decl.inputs.count);
  const std::int64_t bytes = decl.experts * weight.expert_bytes;
  if (is_vector) weight.expert_bytes = decl.rows() * sizeof(float);
  weight.memory = allocate_device(bytes, kPurpose);
  check(cudaMemsetAsync(weight.memory.get(), 0, bytes, stream), kAction);
  return weight;
}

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
    slot.copied = make_event();
  }
}

// The buffers may still be in use. An error stays, and the stream's next user reports it.
WeightUploader::~WeightUploader() { static_cast<void>(cudaStreamSynchronize(stream_)); }

void WeightUploader::write_matrix(std::span<const Tensor> parts, const DeviceWeight& weight, int expert) {
  if (weight.gated) {
    const bool alternates = weight.format != WeightFormat::kPlain;
    send_rows(parts[0], weight, expert, 0, alternates ? 2 : 1);
    send_rows(parts[1], weight, expert, alternates ? 1 : weight.rows / 2, alternates ? 2 : 1);
    return;
  }
  for (int first_row = 0; const Tensor& part : parts) {
    send_rows(part, weight, expert, first_row);
    first_row += part.rows;
  }
}

void WeightUploader::write_vector(std::span<const float> values, const DeviceWeight& weight, int expert) {
  send(view_of(values), weight.expert(expert));
}

void WeightUploader::send(const Tensor& rows, std::byte* to) {
  const Slot& slot = slots_[next_slot_++ % slots_.size()];
  check(cudaEventSynchronize(slot.copied.get()), kAction);
  copy_in_parallel(rows, slot.memory.get(), threads_);
  check(cudaMemcpyAsync(to, slot.memory.get(), rows.rows * rows.row_bytes(), cudaMemcpyHostToDevice, stream_),
        kAction);
  check(cudaEventRecord(slot.copied.get(), stream_), kAction);
}

void WeightUploader::send_rows(const Tensor& tensor, const DeviceWeight& weight, int expert, int first_row,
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
                          weight.format, weight.expert(expert), stream_),
            "quantize a weight");
    } else if (tensor.type != type_ || from_row_bytes != plain_row_bytes) {
      send(piece, unconverted_.get());
      check(convert_rows(tensor.type, unconverted_.get(), rows, tensor.columns, type_,
                         weight.expert(expert) + to_row * plain_row_bytes, stream_),
            kAction);
    } else {
      send(piece, weight.expert(expert) + to_row * plain_row_bytes);
    }
  }
}

}  // namespace quire::cuda
