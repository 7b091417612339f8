#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "quire/attention.h"

namespace quire::attention {

using Types = std::initializer_list<int>;

// One axis of the shape that a tensor must have.
struct Axis {
  static constexpr std::int64_t kAnySize = -1;

  const char* name = nullptr;
  std::int64_t size = kAnySize;
};

enum class Access { kRead, kAppend, kOverwrite };

// A quire_tensor whose type, shape and strides are known to be good.
struct Tensor {
  const char* name = nullptr;
  Access access = Access::kRead;
  const void* data = nullptr;
  int type = 0;
  int rank = 0;
  std::array<std::int64_t, 4> shape{};
  std::array<std::int64_t, 4> strides{};  // 0 for an axis of one element.
  std::int64_t begin_byte = 0;            // Its elements lie between these, which count from `data`.
  std::int64_t end_byte = 0;

  bool empty() const { return begin_byte == end_byte; }

  template <typename T>
  const T* as() const {
    return static_cast<const T*>(data);
  }
  void* writable() const { return const_cast<void*>(data); }
};

inline bool is_given(const quire_tensor& tensor) {
  return tensor.data != nullptr || tensor.type != 0 || tensor.rank != 0;
}

// All the memory of one call.
class Tensors {
 public:
  // Checks all but `data`. A tensor to append to must not overlap itself, and one to overwrite must be
  // compact.
  const Tensor& add(const char* name, const quire_tensor& tensor, Types types,
                    std::initializer_list<Axis> axes, Access access = Access::kRead);
  void add_scratch(const char* name, void* data, int type, std::int64_t elements);

  // Refuses a null or misaligned pointer, and written memory that is also something else.
  void check_pointers() const;

  std::span<const Tensor> all() const { return {tensors_.data(), count_}; }

 private:
  std::array<Tensor, 16> tensors_;
  std::size_t count_ = 0;
};

}  // namespace quire::attention
