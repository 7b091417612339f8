#pragma once

#include <algorithm>
#include <functional>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/gemm_tiles.h"
#include "kernels/cuda/quantized.h"
#include "tests/kernels/cuda/on_device.h"

namespace quire::cuda {

inline constexpr GemmOutput kGemmOutputs[] = {GemmOutput::kFloat32, GemmOutput::kRounded, GemmOutput::kGated};

// Random operands. `outputs` is a multiple of kRowUnit; a gated weight has twice as many rows.
class Problem {
 public:
  Problem(WeightFormat format, ElementType type, GemmOutput output, int rows, int outputs, int inputs,
          float weight_size = 1)
      : format_(format),
        type_(type),
        output_(output),
        outputs_(outputs),
        inputs_(inputs),
        in_values_(random_floats(rows * inputs, 1, type)),
        weight_values_(
            random_floats(weight_rows() * inputs, 2, weight_type(), weight_size / std::sqrt(inputs))),
        in_(type, in_values_, inputs),
        weight_(weight_type(), weight_values_,
                format == WeightFormat::kPlain ? inputs : weight_rows() * inputs),
        bricks_(weight_rows() / kPanelOutputs * panel_bytes(format, inputs)) {
    if (format == WeightFormat::kPlain) return;
    const int parts = weight_rows() / outputs;
    for (int part = 0; part < parts; ++part) {
      const RowsToQuantize values{
          weight_type(), weight_.floats() + part * outputs * inputs, outputs, inputs, part, parts};
      EXPECT_EQ(quantize_rows(values, format, bricks_.data(), nullptr), cudaSuccess);
    }
    weight_values_ = reference::quantized(weight_values_, inputs, format);
  }

  int first_tile() const {
    return static_cast<int>(std::ranges::find(kGemmTiles, format_, &GemmTile::format) - kGemmTiles.begin());
  }

  Floats expected() const {
    const auto part = [&](int index) {
      const std::size_t size = outputs_ * inputs_;
      return reference::linear(in_values_, std::span(weight_values_).subspan(index * size, size), inputs_);
    };
    return output_ == GemmOutput::kGated ? reference::activate(part(0), part(1)) : part(0);
  }

  float rounding() const { return output_ == GemmOutput::kFloat32 ? 0 : rounding_of(type_); }

  // Odd tiles overlap the kernel ahead, and ask for more of the weight than there is.
  Floats run(int tile, int first_row, int rows) const {
    return run(first_row, rows, [&](GemmOperands operands) {
      operands.prefetch_bytes = tile % 2 << 24;
      return multiply(operands, tile, {nullptr, tile % 2 == 1});
    });
  }

  // Also checks that the row after the last is left alone.
  Floats run(int first_row, int rows, const std::function<cudaError_t(const GemmOperands&)>& kernel) const {
    const DeviceRows out(output_ == GemmOutput::kFloat32 ? ElementType::kFloat32 : type_, rows + 1, outputs_);
    const GemmOperands operands{.type = type_,
                                .format = format_,
                                .output = output_,
                                .rows = rows,
                                .outputs = weight_rows(),
                                .inputs = padded(inputs_),
                                .in = static_cast<std::byte*>(in_.data()) + first_row * padded(inputs_) * 2,
                                .weight = format_ == WeightFormat::kPlain ? weight_.data() : bricks_.data(),
                                .out = out.data()};
    EXPECT_EQ(kernel(operands), cudaSuccess);
    Floats values = out.values();
    EXPECT_TRUE(std::all_of(values.end() - outputs_, values.end(), [](float x) { return std::isnan(x); }));
    values.resize(rows * outputs_);
    return values;
  }

 private:
  int weight_rows() const { return output_ == GemmOutput::kGated ? 2 * outputs_ : outputs_; }
  ElementType weight_type() const { return format_ == WeightFormat::kPlain ? type_ : ElementType::kFloat32; }

  WeightFormat format_;
  ElementType type_;
  GemmOutput output_;
  int outputs_;
  int inputs_;
  Floats in_values_;
  Floats weight_values_;
  DeviceRows in_;
  DeviceRows weight_;
  DeviceArray<std::byte> bricks_;
};

}  // namespace quire::cuda
