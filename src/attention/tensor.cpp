#include "attention/tensor.h"

#include <algorithm>
#include <cstdlib>

#include "attention/error.h"

namespace quire::attention {
namespace {

// More than any address space holds, and so far below 2^63 that no sum of offsets overflows.
constexpr std::int64_t kMaxSpanBytes = std::int64_t{1} << 56;

struct TypeInfo {
  const char* name;
  int bytes;
};

TypeInfo describe(int type) {
  constexpr TypeInfo kTypes[] = {
      {"an unknown type", 0}, {"float32", 4}, {"float16", 2}, {"bfloat16", 2}, {"int8", 1},
      {"int32", 4},           {"bool", 1}};
  return kTypes[type >= QUIRE_FLOAT32 && type <= QUIRE_BOOL ? type : 0];
}

void check_type(const char* name, int type, Types types) {
  if (std::ranges::find(types, type) != types.end()) return;
  std::string wanted;
  for (const int each : types) wanted += join(wanted.empty() ? "" : " or ", describe(each).name);
  refuse(name, " must be ", wanted, ", not ", describe(type).name);
}

void check_shape(const char* name, const quire_tensor& tensor, std::span<const Axis> axes) {
  const auto fits = [](const Axis& axis, std::int64_t size) {
    return size >= 0 && (axis.size == Axis::kAnySize || axis.size == size);
  };
  const bool same_rank = tensor.rank == std::ssize(axes);
  const std::span shape(tensor.shape, axes.size());
  if (same_rank && std::ranges::equal(axes, shape, fits)) return;

  std::string wanted;
  for (const Axis& axis : axes) {
    wanted += join(wanted.empty() ? "" : ", ", axis.name);
    if (axis.size != Axis::kAnySize) wanted += join(" = ", axis.size);
  }
  if (!same_rank) refuse(name, " must have the shape [", wanted, "], but its rank is ", tensor.rank);
  std::string found;
  for (const std::int64_t size : shape) found += join(found.empty() ? "" : ", ", size);
  refuse(name, " must have the shape [", wanted, "], not [", found, "]");
}

std::int64_t times(const Tensor& tensor, std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product > kMaxSpanBytes || product < -kMaxSpanBytes) {
    refuse(tensor.name, " is too large: its shape and strides span more than 2^56 bytes");
  }
  return product;
}

// Fills in the strides and the span of a tensor that has elements.
void lay_out(Tensor& tensor, const std::int64_t* strides) {
  const int element_bytes = describe(tensor.type).bytes;
  tensor.end_byte = element_bytes;
  std::int64_t compact = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] == 1) continue;
    const std::int64_t stride = strides != nullptr ? strides[axis] : compact;
    if (axis == tensor.rank - 1 && stride != 1) {
      refuse(tensor.name, " must be contiguous along its last axis, but the stride there is ", stride);
    }
    if (tensor.access == Access::kOverwrite && stride != compact) refuse(tensor.name, " must be contiguous");
    const std::int64_t reach = times(tensor, times(tensor, stride, tensor.shape[axis] - 1), element_bytes);
    (reach < 0 ? tensor.begin_byte : tensor.end_byte) += reach;
    tensor.strides[axis] = stride;
    compact = times(tensor, compact, tensor.shape[axis]);
  }
}

// No two elements share a place if each axis steps over all the axes with shorter steps.
void check_elements_are_apart(const Tensor& tensor) {
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const std::int64_t step = std::abs(tensor.strides[axis]);
    std::int64_t reach = 0;
    for (int other = 0; other < tensor.rank; ++other) {
      const std::int64_t other_step = std::abs(tensor.strides[other]);
      if (other != axis && other_step <= step) reach += other_step * (tensor.shape[other] - 1);
    }
    if (tensor.shape[axis] > 1 && step <= reach) {
      refuse(tensor.name, " is written, so its elements must not share memory");
    }
  }
}

std::uintptr_t address(const Tensor& tensor, std::int64_t byte = 0) {
  return reinterpret_cast<std::uintptr_t>(tensor.data) + byte;
}

bool overlap(const Tensor& a, const Tensor& b) {
  if (a.empty() || b.empty()) return false;
  // The two caches may be interleaved in one array.
  if (a.access == Access::kAppend && b.access == Access::kAppend) return a.data == b.data;
  return address(a, a.begin_byte) < address(b, b.end_byte) &&
         address(b, b.begin_byte) < address(a, a.end_byte);
}

}  // namespace

const Tensor& Tensors::add(const char* name, const quire_tensor& tensor, Types types,
                           std::initializer_list<Axis> axes, Access access) {
  if (!is_given(tensor)) refuse(name, " is missing");
  check_type(name, tensor.type, types);
  check_shape(name, tensor, axes);

  Tensor& added = tensors_.at(count_++) = {name, access, tensor.data, tensor.type, tensor.rank};
  const std::span shape(tensor.shape, axes.size());
  std::ranges::copy(shape, added.shape.begin());
  if (std::ranges::min(shape) == 0) return added;
  lay_out(added, tensor.strides);
  if (access == Access::kAppend) check_elements_are_apart(added);
  return added;
}

void Tensors::add_scratch(const char* name, void* data, int type, std::int64_t elements) {
  add(name, {data, type, 1, {elements}, nullptr}, {type}, {{"elements"}}, Access::kOverwrite);
}

void Tensors::check_pointers() const {
  for (const Tensor& tensor : all()) {
    if (tensor.empty()) continue;
    if (tensor.data == nullptr) refuse(tensor.name, " is a null pointer");
    const int alignment = describe(tensor.type).bytes;
    if (address(tensor) % alignment != 0) refuse(tensor.name, " must be aligned to ", alignment, " bytes");
  }
  for (const Tensor& written : all()) {
    if (written.access == Access::kRead) continue;
    for (const Tensor& other : all()) {
      if (&other != &written && overlap(written, other)) {
        refuse(written.name, " is written, so it must not overlap ", other.name);
      }
    }
  }
}

}  // namespace quire::attention
