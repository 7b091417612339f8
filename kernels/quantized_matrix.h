// Quantized weights on their way from a checkpoint to a backend: unpacked, and one row at a time.
#pragma once

#include <span>
#include <vector>

#include "kernels/rounding.h"
#include "kernels/scheme.h"

namespace quire {

// Each block repeats what its group shares, so rows can be cut and reordered by blocks. A field that the
// scheme lacks is ignored.
struct QuantizedBlock {
  std::array<std::uint8_t, kBlockWeights> codes{};  // Never a NaN, even past the end of the row.
  float scale = 0;
  float offset = 0;                        // The minimum or the zero point.
  std::array<std::int8_t, 2> subscales{};  // By subgroup.
  std::array<std::int8_t, 2> subminimums{};
};

// The definition of what a block stands for.
void dequantize(const Encoding& encoding, const QuantizedBlock& block,
                std::span<float, kBlockWeights> weights);

class QuantizedMatrix {
 public:
  QuantizedMatrix(const Scheme& scheme, int rows, int columns)
      : scheme_(scheme), rows_(rows), columns_(columns) {}
  virtual ~QuantizedMatrix() = default;

  const Scheme& scheme() const { return scheme_; }
  int rows() const { return rows_; }
  int columns() const { return columns_; }
  int row_blocks() const { return ceil_div(columns_, kBlockWeights); }

  // Fills row_blocks() blocks. Many threads call it at once, and it does not throw: a file's faults are found
  // before its matrix is made.
  virtual void read(int row, std::span<QuantizedBlock> blocks) const = 0;

  // All weights, row by row.
  std::vector<float> dequantized() const;

 private:
  Scheme scheme_;
  int rows_;
  int columns_;
};

}  // namespace quire
