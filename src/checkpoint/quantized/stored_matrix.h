// What the decoders of all formats share. A matrix is [outputs][inputs], and codes fill a word from its low
// end.
#pragma once

#include <cstring>
#include <functional>

#include "checkpoint/quantized/quantization_config.h"
#include "checkpoint/tensor_table.h"

namespace quire {

// A quantized matrix's bytes, which have been checked. Many threads call these at once.
struct MatrixParts {
  std::function<void(int row, std::span<QuantizedBlock> blocks)> read_codes;  // And subscales.
  std::function<float(int row, int group)> scale;
  std::function<int(int row, int group)> zero_point;  // Empty for a scheme without.
};

// A quantized matrix or stack, as the file's header describes it.
struct StoredMatrix {
  std::string tensor;  // The one with the codes.
  Sizes shape;         // Of the weights.
  Scheme scheme;
  std::function<MatrixParts()> load;
};

std::shared_ptr<const QuantizedMatrix> load_matrix(const StoredMatrix& stored);

// A tensor's elements in memory, which need not be aligned.
struct Elements {
  std::shared_ptr<const std::byte> data;
  std::size_t count = 0;

  template <typename T>
  T at(std::size_t index) const {
    T element;
    std::memcpy(&element, data.get() + index * sizeof(T), sizeof(T));
    return element;
  }
  const std::uint8_t* bytes() const { return reinterpret_cast<const std::uint8_t*>(data.get()); }

  // Code `index` of a run of codes of 4 or 8 bits.
  int code(int bits, std::size_t index) const {
    return bits == 8 ? bytes()[index] : bytes()[index / 2] >> index % 2 * 4 & 15;
  }
};

// Scales of F32, F16 or BF16, or bytes that hold an exponent. All are finite.
struct Scales {
  Elements elements;
  std::optional<ElementType> type;  // None for exponents.

  float operator[](std::size_t index) const;
};

// The tensors of one matrix. Every refusal names one of them.
class MatrixTensors {
 public:
  MatrixTensors(TensorTable& table, const QuantizationConfig& config) : table_(&table), config_(&config) {}

  const QuantizationConfig& config() const { return *config_; }
  bool has(const std::string& name) const { return table_->contains(name); }
  const StoredTensor& header(const std::string& name) const;

  // It must have from `least` to `most` dimensions, none empty, and sizes that an int can count.
  Sizes shape(const std::string& name, std::size_t least, std::size_t most) const;

  // The config's one rule for these codes that gives a matrix or stack of shape `weights` the scales that the
  // tensor `scales` has. A group that spans the matrix comes back as kWholeRow. If the config has the rule
  // both with and without zero points, `has_zero_points` decides.
  WeightRule rule(Code code, const Sizes& weights, const std::string& scales, bool transposed = false,
                  bool has_zero_points = false) const;

  ElementType scale_type(const std::string& name) const;

  Elements load(const std::string& name, std::string_view dtype, const Sizes& shape) const;
  Scales load_scales(const std::string& name) const;

  // Scales that lie row-major, by the rule's groups.
  std::function<float(int, int)> load_scales(const std::string& name, const Sizes& weights,
                                             const WeightRule& rule) const;

  // Fails if there is such a tensor, and it puts an input in another group than that of its place.
  void check_group_index(const std::string& name, int inputs, const WeightRule& rule) const;

  // Gives `parts` the zero points, or for a symmetric rule checks that each is the middle code.
  void add_zero_points(const std::string& name, const Sizes& weights, const WeightRule& rule,
                       std::function<int(int, int)> zero_point, MatrixParts& parts) const;

  template <typename... Args>
  [[noreturn]] void refuse(const std::string& name, fmt::format_string<Args...> cause, Args&&... args) const {
    fail("{} {}", table_->where(name), fmt::format(cause, std::forward<Args>(args)...));
  }

 private:
  TensorTable* table_;
  const QuantizationConfig* config_;
};

// The shape of the scales, and where in them that of a weight is. Each matrix of a stack has its own.
class ScaleGrid {
 public:
  ScaleGrid(const Sizes& weights, const WeightRule& rule);

  const Sizes& shape() const { return shape_; }
  int groups() const { return static_cast<int>(shape_.back()); }
  std::size_t index(int row, int group) const {
    return (row / matrix_rows_ * shape_.end()[-2] + row % matrix_rows_ / group_rows_) * shape_.back() + group;
  }

 private:
  Sizes shape_;
  int matrix_rows_;
  int group_rows_;
};

// For codes of 4 or 8 bits that lie row by row. Each is XORed with `flip`.
std::function<void(int, std::span<QuantizedBlock>)> codes_by_row(const Elements& codes, int bits,
                                                                 std::size_t row_bytes,
                                                                 std::uint8_t flip = 0);

// Whether a byte has all the bits of `mask` set.
bool has_byte_with(const Elements& elements, std::uint8_t mask);

}  // namespace quire
