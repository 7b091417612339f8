#include <algorithm>
#include <cmath>
#include <complex>

#include "kernels/reference/reference.h"

namespace quire::reference {

Floats linear(std::span<const float> in, std::span<const float> weight, int inputs) {
  Floats out;
  for (std::size_t row = 0; row < in.size(); row += inputs) {
    for (std::size_t output = 0; output < weight.size(); output += inputs) {
      double sum = 0;
      for (int i = 0; i < inputs; ++i) sum += double{in[row + i]} * weight[output + i];
      out.push_back(static_cast<float>(sum));
    }
  }
  return out;
}

Floats quantized(std::span<const float> weight, int inputs, WeightFormat format) {
  Floats held;
  while (held.size() < weight.size()) {
    const int count = std::min<int>(kGroupSize, inputs - held.size() % inputs);
    float padded[kGroupSize] = {};
    std::copy_n(&weight[held.size()], count, padded);
    const QuantizedGroup group = format == WeightFormat::kInt8 ? quantize_group<WeightFormat::kInt8>(padded)
                                                               : quantize_group<WeightFormat::kInt4>(padded);
    for (int i = 0; i < count; ++i) held.push_back(group.codes[i] * group.scale);
  }
  return held;
}

Floats swiglu(std::span<const float> gate, std::span<const float> up) {
  Floats out(gate.size());
  for (std::size_t i = 0; i < gate.size(); ++i) {
    out[i] = static_cast<float>(gate[i] / (1 + std::exp(-double{gate[i]})) * up[i]);
  }
  return out;
}

Floats rms_norm(std::span<const float> in, std::span<const float> gain, float epsilon) {
  Floats out;
  for (std::size_t row = 0; row < in.size(); row += gain.size()) {
    double squares = 0;
    for (const double x : in.subspan(row, gain.size())) squares += x * x;
    const double root = std::sqrt(squares / static_cast<double>(gain.size()) + epsilon);
    for (std::size_t i = 0; i < gain.size(); ++i) {
      out.push_back(static_cast<float>(in[row + i] / root * gain[i]));
    }
  }
  return out;
}

Floats normalize_heads(const AttentionShape& shape, std::span<const float> qkv, std::span<const float> gain,
                       float epsilon) {
  Floats out(qkv.begin(), qkv.end());
  for (std::size_t row = 0; row < qkv.size(); row += shape.qkv_columns()) {
    for (std::size_t head = 0; head < gain.size(); head += shape.head_dim) {
      const Floats normed =
          rms_norm(qkv.subspan(row + head, shape.head_dim), gain.subspan(head, shape.head_dim), epsilon);
      std::ranges::copy(normed, &out[row + head]);
    }
  }
  return out;
}

// A pair is a complex number, which RoPE multiplies by cos + i sin.
Floats add_bias(std::span<const float> row, const BiasOperands& bias, int position) {
  using Pair = std::complex<double>;
  Floats out(row.size());
  for (int i = 0; i < bias.columns; ++i) out[i] = row[i] + bias.values[i];
  if (!bias.centre) return out;
  const int pairs = bias.head_dim / 2;
  for (int head = 0; head < bias.columns; head += bias.head_dim) {
    for (int pair = 0; pair < pairs; ++pair) {
      const auto at = [&](const float* values) { return Pair(values[pair], values[pairs + pair]); };
      const Pair turn = at(bias.rope + position * bias.head_dim);
      const Pair rotated = (at(&row[head]) + at(bias.values + head)) * turn;
      const Pair wanted = (rotated - at(bias.centre + head)) * double{bias.gain[head + pair]} / turn;
      out[head + pair] = static_cast<float>(wanted.real());
      out[head + pairs + pair] = static_cast<float>(wanted.imag());
    }
  }
  return out;
}

}  // namespace quire::reference
