#include "backend/cuda/weights.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include <vector>

#include "base/error.h"
#include "kernels/cuda/bricks.h"
#include "kernels/cuda/layers.h"
#include "kernels/cuda/sizes.h"

namespace quire::cuda {
namespace {

constexpr std::string_view kPurpose = "a weight (the model does not fit)";
constexpr std::string_view kAction = "copy a weight";

constexpr int kSendAlignment = 64;  // A cache line.
constexpr int kRunBytes =
    4 << 10;  // Shorter rows, such as those of an adapter's B, are copied several at once.

// Less than this is not worth starting a thread for.
constexpr std::int64_t kThreadCopyBytes = 2 << 20;
constexpr std::int64_t kThreadPackBytes = 64 << 10;

// One core that reads a mapped file is several times slower than PCIe, and one that packs it far slower.
void for_each_in_parallel(int count, std::int64_t least_share, int threads,
                          const std::function<void(int)>& body) {
  const int share = std::max(static_cast<int>(least_share), ceil_div(count, threads));
  const auto run = [&](int first) {
    for (int i = first; i < std::min(first + share, count); ++i) body(i);
  };
  std::vector<std::jthread> helpers;
  for (int first = share; first < count; first += share) helpers.emplace_back(run, first);
  run(0);
}

}  // namespace

DeviceWeight allocate_weight(const WeightDecl& decl, cudaStream_t stream) {
  const bool is_vector = decl.kind == WeightDecl::Kind::kVector;
  DeviceWeight weight{.scheme = decl.scheme,
                      .gated = decl.kind == WeightDecl::Kind::kGated,
                      .rows = 1,
                      .columns = padded(is_vector ? decl.rows() : decl.inputs.count)};
  if (!is_vector) weight.rows = weight.gated ? 2 * padded(decl.rows() / 2) : padded(decl.rows());
  weight.expert_bytes = decl.scheme ? std::int64_t{ceil_div(weight.rows, kPanelOutputs)} *
                                          panel_bytes(BrickLayout(*decl.scheme), weight.columns)
                                    : std::int64_t{weight.rows} * weight.columns * bytes_of(decl.type);
  weight.bytes = decl.experts * weight.expert_bytes;
  if (is_vector) weight.expert_bytes = decl.rows() * sizeof(float);
  weight.memory = allocate_device(weight.bytes, kPurpose);
  check(cudaMemsetAsync(weight.memory.get(), 0, weight.bytes, stream), kAction);
  return weight;
}

DeviceMemory upload_bytes(std::span<const std::byte> values, std::string_view purpose, cudaStream_t stream) {
  if (values.empty()) return nullptr;
  DeviceMemory memory = allocate_device(std::ssize(values), purpose);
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
  if (weight.scheme) return send_panels(parts, weight, expert);
  for (int first_row = 0; const Tensor& part : parts) {
    send_rows(part, weight, expert, first_row);
    first_row += weight.gated ? weight.rows / 2 : part.rows;
  }
}

void WeightUploader::write_vector(std::span<const float> values, const DeviceWeight& weight, int expert) {
  // A table of positions may be larger than a buffer.
  const std::size_t buffer_floats = buffer_bytes_ / sizeof(float);
  for (std::size_t first = 0; first < values.size(); first += buffer_floats) {
    send(view_of(values.subspan(first, std::min(buffer_floats, values.size() - first))),
         weight.expert(expert) + first * sizeof(float));
  }
}

void WeightUploader::send(std::int64_t bytes, std::byte* to, const std::function<void(std::byte*)>& fill) {
  if (filled_bytes_ + bytes > buffer_bytes_) {
    check(cudaEventRecord(slots_[slot_].copied.get(), stream_), kAction);
    slot_ = (slot_ + 1) % slots_.size();
    filled_bytes_ = 0;
    check(cudaEventSynchronize(slots_[slot_].copied.get()), kAction);
  }
  std::byte* const from = slots_[slot_].memory.get() + filled_bytes_;
  filled_bytes_ += round_up(static_cast<int>(bytes), kSendAlignment);
  fill(from);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream_), kAction);
}

void WeightUploader::send(const Tensor& rows, std::byte* to) {
  const std::int64_t row_bytes = rows.row_bytes();
  const int run = rows.gap > 0 ? 1 : ceil_div(kRunBytes, static_cast<int>(row_bytes));
  send(rows.rows * row_bytes, to, [&](std::byte* buffer) {
    for_each_in_parallel(ceil_div(rows.rows, run), kThreadCopyBytes / (run * row_bytes), threads_,
                         [&](int i) {
                           const int first = i * run;
                           std::memcpy(buffer + first * row_bytes, rows.row(first),
                                       std::min(run, rows.rows - first) * row_bytes);
                         });
  });
}

void WeightUploader::send_panels(std::span<const Tensor> parts, const DeviceWeight& weight, int expert) {
  if (weight.expert_bytes == 0) return;
  std::vector<const QuantizedMatrix*> matrices;
  for (const Tensor& part : parts) matrices.push_back(part.quantized.get());
  const BrickLayout layout(*weight.scheme);
  const std::int64_t bytes = panel_bytes(layout, weight.columns);
  if (bytes > buffer_bytes_) fail("a quantized matrix of {} columns is too wide for CUDA", weight.columns);
  const int panels = ceil_div(weight.rows, kPanelOutputs);
  const int buffer_panels = static_cast<int>(buffer_bytes_ / bytes);
  for (int first = 0; first < panels; first += buffer_panels) {
    const int count = std::min(buffer_panels, panels - first);
    send(count * bytes, weight.expert(expert) + first * bytes, [&](std::byte* buffer) {
      for_each_in_parallel(count, kThreadPackBytes / bytes, threads_, [&](int i) {
        pack_panel(layout, matrices, weight.gated, first + i, buffer + i * bytes);
      });
    });
  }
}

void WeightUploader::send_rows(const Tensor& tensor, const DeviceWeight& weight, int expert, int first_row) {
  const std::int64_t from_row_bytes = tensor.row_bytes();
  const std::int64_t plain_row_bytes = std::int64_t{weight.columns} * bytes_of(type_);
  const int buffer_rows = static_cast<int>(buffer_bytes_ / from_row_bytes);
  for (int first = 0; first < tensor.rows; first += buffer_rows) {
    const int rows = std::min(buffer_rows, tensor.rows - first);
    const Tensor piece = rows_of(tensor, first, rows);
    const int to_row = first_row + first;
    if (tensor.type != type_ || from_row_bytes != plain_row_bytes) {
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
