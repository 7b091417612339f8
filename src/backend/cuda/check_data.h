// What the parts of the self-test share: their inputs, their results, and how those are compared.
#pragma once

#include <algorithm>
#include <cmath>

#include "backend/cuda/kernel_checks.h"
#include "backend/cuda/weights.h"
#include "base/error.h"
#include "kernels/cuda/bricks.h"
#include "kernels/cuda/sizes.h"
#include "kernels/reference/random_quantized.h"
#include "kernels/reference/reference.h"

namespace quire::cuda::checks {

using reference::Floats;

inline constexpr std::string_view kPurpose = "the self-test";
inline constexpr ElementType kFloat32 = ElementType::kFloat32;

// Uniform from -largest to largest, and the same in every run.
inline Floats random_floats(std::size_t count, std::uint64_t seed, ElementType type, float largest) {
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i) {
    values[i] = round_to(type, largest * (2 * uniform_noise(seed, static_cast<std::int32_t>(i)) - 1));
  }
  return values;
}

inline std::span<const float> rows_of(std::span<const float> values, int columns, int first, int count = 1) {
  return values.subspan(std::size_t{1} * first * columns, std::size_t{1} * count * columns);
}

// Its products with inputs of up to 1 add up to about 1. `type` holds a plain one exactly.
inline Tensor random_matrix(const std::optional<Scheme>& scheme, ElementType type, int rows, int columns,
                            int seed) {
  const float largest = 3 / std::sqrt(static_cast<float>(columns));
  if (scheme) return tensor_of(reference::random_quantized(*scheme, rows, columns, seed, largest));
  const auto values =
      std::make_shared<Floats>(random_floats(std::size_t{1} * rows * columns, seed, type, largest));
  return {kFloat32, rows, columns, {values, std::as_bytes(std::span(*values)).data()}};
}

inline WeightUploader uploader_for(const KernelCheck& test, int rows, int columns) {
  const std::int64_t floats = std::int64_t{round_up(rows, kPanelOutputs)} * round_up(columns, kBrickInputs);
  return {test.program.dtype, 1, test.stream, floats * bytes_of(kFloat32)};
}

inline DeviceWeight upload_matrix(const KernelCheck& test, const Tensor& matrix) {
  WeightDecl decl{.kind = WeightDecl::Kind::kMatrix,
                  .outputs = {{0, matrix.rows}},
                  .inputs = {0, matrix.columns},
                  .type = test.program.dtype};
  if (matrix.quantized) decl.scheme = matrix.quantized->scheme();
  DeviceWeight weight = allocate_weight(decl, test.stream);
  uploader_for(test, matrix.rows, matrix.columns).write_matrix({&matrix, 1}, weight);
  return weight;
}

inline DeviceWeight upload_rows(const KernelCheck& test, std::span<const float> values, int columns) {
  return upload_matrix(test, view_of(values, static_cast<int>(values.size()) / columns));
}

// Padded rows on the device, which are NaN until a kernel writes them.
class Result {
 public:
  Result(const KernelCheck& test, ElementType type, int rows, int columns)
      : test_(&test),
        type_(type),
        columns_(columns),
        bytes_(std::size_t{1} * rows * padded(columns) * bytes_of(type)),
        memory_(allocate_device(bytes_, kPurpose)) {
    check(cudaMemsetAsync(memory_.get(), 0xFF, bytes_, test.stream), "clear its result");
  }

  template <typename T = void>
  T* data() const {
    return as<T>(memory_);
  }

  std::vector<std::byte> bytes() const {
    check(cudaStreamSynchronize(test_->stream), "run it");
    std::vector<std::byte> bytes(bytes_);
    check(cudaMemcpy(bytes.data(), data(), bytes_, cudaMemcpyDeviceToHost), "fetch its result");
    return bytes;
  }

  Floats values() const {
    const std::vector<std::byte> padded_rows = bytes();
    Floats values;
    for (std::size_t i = 0; i < bytes_ / bytes_of(type_); ++i) {
      if (static_cast<int>(i % padded(columns_)) < columns_)
        values.push_back(load_element(type_, padded_rows.data(), i));
    }
    return values;
  }

 private:
  const KernelCheck* test_;
  ElementType type_;
  int columns_;
  std::size_t bytes_;
  DeviceMemory memory_;
};

inline void require_close(std::span<const float> found, std::span<const float> wanted, float tolerance) {
  const auto [a, b] =
      std::ranges::mismatch(found, wanted, [&](float x, float y) { return std::abs(x - y) <= tolerance; });
  if (a != found.end()) fail("it gave {} where the reference gives {}", *a, *b);
}

// NaN equals nothing, so a row that was never written fails too.
inline void require_equal(std::span<const float> a, std::span<const float> b, std::string_view where) {
  if (!std::ranges::equal(a, b)) fail("a row's bits differ {}", where);
}

}  // namespace quire::cuda::checks
