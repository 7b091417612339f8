// Arrays on the GPU for the kernels' tests, which all use the default stream.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <span>
#include <vector>

#include "backend/cuda/device.h"
#include "backend/cuda_loader.h"
#include "kernels/cuda/sizes.h"
#include "kernels/reference/reference.h"

namespace quire::cuda {

using reference::Floats;

inline constexpr ElementType kHalfTypes[] = {ElementType::kBFloat16, ElementType::kFloat16};

inline constexpr int kH100Multiprocessors = 132;
inline constexpr int kH100SharedBytes = 227 << 10;

class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!has_nvidia_device()) GTEST_SKIP() << "no NVIDIA GPU is visible, so the CUDA kernels are not tested";
  }
};

// The largest relative error of one rounding.
inline float rounding_of(ElementType type) { return type == ElementType::kBFloat16 ? 0x1p-8f : 0x1p-11f; }

// Normally distributed values that `type` holds exactly.
inline Floats random_floats(std::size_t count, unsigned seed, ElementType type, float deviation = 1) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal(0, deviation);
  Floats values(count);
  for (float& value : values) value = round_to(type, normal(generator));
  return values;
}

template <typename T>
class DeviceArray {
 public:
  // Every byte is 0xFF, which is NaN in each floating type.
  explicit DeviceArray(std::size_t size) : size_(size), memory_(allocate_device(size * sizeof(T), "a test")) {
    if (size > 0) check(cudaMemset(data(), 0xFF, size * sizeof(T)), "poison an array");
  }
  explicit DeviceArray(const std::vector<T>& values) : DeviceArray(values.size()) {
    check(cudaMemcpy(data(), values.data(), size_ * sizeof(T), cudaMemcpyHostToDevice), "upload an array");
  }

  T* data() const { return as<T>(memory_); }
  std::span<const T> span() const { return {data(), size_}; }

  std::vector<T> download() const {
    std::vector<T> values(size_);
    check(cudaMemcpy(values.data(), data(), size_ * sizeof(T), cudaMemcpyDeviceToHost), "download an array");
    return values;
  }

 private:
  std::size_t size_;
  DeviceMemory memory_;
};

// Padded rows of any element type.
class DeviceRows {
 public:
  DeviceRows(ElementType type, std::size_t rows, int columns)
      : type_(type), columns_(columns), bytes_(rows * padded(columns) * bytes_of(type)) {}
  DeviceRows(ElementType type, const Floats& values, int columns, float padding = 0)
      : type_(type), columns_(columns), bytes_(encode(values, padding)) {}

  void* data() const { return bytes_.data(); }
  float* floats() const { return static_cast<float*>(data()); }

  Floats values() const { return decode(0, columns_); }
  Floats padding() const { return decode(columns_, padded(columns_)); }

 private:
  std::vector<std::byte> encode(const Floats& values, float padding) const {
    const std::size_t rows = values.size() / columns_;
    std::vector<std::byte> bytes(rows * padded(columns_) * bytes_of(type_));
    for (std::size_t row = 0, index = 0; row < rows; ++row) {
      for (int column = 0; column < padded(columns_); ++column) {
        store_element(type_, bytes.data(), index++,
                      column < columns_ ? values[row * columns_ + column] : padding);
      }
    }
    return bytes;
  }

  Floats decode(int begin_column, int end_column) const {
    const std::vector<std::byte> bytes = bytes_.download();
    Floats values;
    for (std::size_t start = 0; start < bytes.size() / bytes_of(type_); start += padded(columns_)) {
      for (int column = begin_column; column < end_column; ++column) {
        values.push_back(load_element(type_, bytes.data(), start + column));
      }
    }
    return values;
  }

  ElementType type_;
  int columns_;
  DeviceArray<std::byte> bytes_;
};

inline testing::AssertionResult are_close(const Floats& actual, const Floats& expected, float relative,
                                          float absolute = 1e-6f) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= absolute + relative * std::abs(expected[i])) continue;
    return testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace quire::cuda
