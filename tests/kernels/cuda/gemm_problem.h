#pragma once

#include <algorithm>
#include <functional>

#include "kernels/cuda/gemm.h"
#include "kernels/cuda/gemm_tiles.h"
#include "kernels/reference/encoder.h"
#include "tests/kernels/cuda/on_device.h"
#include "tests/kernels/cuda/quantized_weights.h"

namespace quire::cuda {

inline constexpr GemmOutput kGemmOutputs[] = {GemmOutput::kFloat32, GemmOutput::kRounded, GemmOutput::kGated};

// Random operands. `outputs` is a multiple of kRowUnit; a gated weight has twice as many rows.
class Problem {
 public:
  Problem(const std::optional<Scheme>& scheme, ElementType type, GemmOutput output, int rows, int outputs,
          int inputs, float weight_size = 1)
      : scheme_(scheme),
        type_(type),
        output_(output),
        outputs_(outputs),
        inputs_(inputs),
        in_values_(random_floats(rows * inputs, 1, type)),
        in_(type, in_values_, inputs) {
    const float deviation = weight_size / std::sqrt(inputs);
    if (scheme) {
      quantized_.emplace(*scheme, weight_rows() / outputs, outputs, inputs, 2, 3 * deviation);
      weight_values_ = quantized_->values(type);
      bricks_.emplace(quantized_->bytes);
    } else {
      weight_values_ = random_floats(weight_rows() * inputs, 2, type, deviation);
      plain_.emplace(type, weight_values_, inputs);
    }
  }

  // Row i is 1 at input i, so the result is the transposed weight.
  void make_inputs_the_identity() {
    in_values_.assign(inputs_ * inputs_, 0);
    for (int i = 0; i < inputs_; ++i) in_values_[i * inputs_ + i] = 1;
    in_ = DeviceRows(type_, in_values_, inputs_);
  }

  // Not if it is gated.
  void add_epilogue(Nonlinearity function, const Floats& bias) {
    nonlinearity_ = function;
    bias_values_ = bias;
    bias_.emplace(bias);
  }
  void add_epilogue(Nonlinearity function) {
    add_epilogue(function, random_floats(outputs_, 3, ElementType::kFloat32));
  }

  void expect_exact_weights() { weight_values_ = quantized_->values(); }

  void expect_inputs_in_fp8() {
    in_values_ = reference::round_to_fp8(in_values_, inputs_);
    expect_exact_weights();
  }

  int first_tile() const { return scheme_ ? static_cast<int>(kPlainTiles.size()) : 0; }

  Floats expected() const {
    const auto part = [&](int index) {
      const std::size_t size = outputs_ * inputs_;
      return reference::linear(in_values_, std::span(weight_values_).subspan(index * size, size), inputs_);
    };
    if (output_ == GemmOutput::kGated) return reference::activate(part(0), part(1));
    Floats sums = part(0);
    for (std::size_t i = 0; bias_ && i < sums.size(); ++i) sums[i] += bias_values_[i % outputs_];
    return reference::apply(nonlinearity_, sums);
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
                                .scheme = scheme_,
                                .output = output_,
                                .rows = rows,
                                .outputs = weight_rows(),
                                .inputs = padded(inputs_),
                                .in = static_cast<std::byte*>(in_.data()) + first_row * padded(inputs_) * 2,
                                .weight = plain_ ? plain_->data() : bricks_->data(),
                                .out = out.data(),
                                .bias = bias_ ? bias_->data() : nullptr,
                                .bias_outputs = outputs_,
                                .nonlinearity = curve_of(nonlinearity_)};
    EXPECT_EQ(kernel(operands), cudaSuccess);
    Floats values = out.values();
    EXPECT_TRUE(std::all_of(values.end() - outputs_, values.end(), [](float x) { return std::isnan(x); }));
    values.resize(rows * outputs_);
    return values;
  }

  // The same as run(), into the middle of wider rows, whose other columns are left alone.
  Floats run_into_wider_rows(int rows, const std::function<cudaError_t(const GemmOperands&)>& kernel) const {
    constexpr int kMargin = 16;
    const ElementType type = output_ == GemmOutput::kFloat32 ? ElementType::kFloat32 : type_;
    const int stride = outputs_ + 2 * kMargin;
    const DeviceRows wide(type, rows, stride);
    run(0, rows, [&](GemmOperands operands) {
      operands.out = static_cast<std::byte*>(wide.data()) + kMargin * bytes_of(type);
      operands.wider_stride = stride;
      return kernel(operands);
    });
    Floats values;
    for (int i = 0; const float value : wide.values()) {
      const int column = i++ % stride - kMargin;
      if (column >= 0 && column < outputs_) {
        values.push_back(value);
      } else {
        EXPECT_TRUE(std::isnan(value));
      }
    }
    return values;
  }

 private:
  int weight_rows() const { return output_ == GemmOutput::kGated ? 2 * outputs_ : outputs_; }

  std::optional<Scheme> scheme_;
  ElementType type_;
  GemmOutput output_;
  int outputs_;
  int inputs_;
  Floats in_values_;
  Floats weight_values_;
  DeviceRows in_;
  std::optional<DeviceRows> plain_;
  std::optional<RandomBricks> quantized_;
  std::optional<DeviceArray<std::byte>> bricks_;
  Nonlinearity nonlinearity_ = Nonlinearity::kNone;
  Floats bias_values_;
  std::optional<DeviceArray<float>> bias_;
};

}  // namespace quire::cuda
