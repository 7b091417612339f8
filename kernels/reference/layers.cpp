#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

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

Floats round_to_fp8(std::span<const float> in, int inputs) {
  Floats out;
  while (out.size() < in.size()) {
    const auto run = in.subspan(out.size(), std::min<std::size_t>(128, inputs - out.size() % inputs));
    float largest = 0x1p-60f;
    for (const float x : run) largest = std::max(largest, std::abs(x));
    for (const float x : run)
      out.push_back(e4m3_value(e4m3_bits(x * (kLargestE4M3 / largest))) / kLargestE4M3 * largest);
  }
  return out;
}

Floats activate(std::span<const float> gate, std::span<const float> up, const Activation& activation) {
  const auto [slope, cubic, limit, up_offset] = activation;
  Floats out(gate.size());
  for (std::size_t i = 0; i < gate.size(); ++i) {
    const double g = std::min(gate[i], limit);
    const double u = std::clamp(up[i], -limit, limit);
    out[i] = static_cast<float>(g / (1 + std::exp(-slope * g - cubic * g * g * g)) * (u + up_offset));
  }
  return out;
}

Floats apply_gate(GateFunction function, std::span<const float> gate, std::span<const float> values) {
  Floats out(gate.size());
  for (std::size_t i = 0; i < gate.size(); ++i) {
    const double x = gate[i];
    const double sigmoid = 1 / (1 + std::exp(-x));
    const double gelu = x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    const double factors[] = {sigmoid, gelu, x * sigmoid};
    out[i] = static_cast<float>(factors[static_cast<int>(function)] * values[i]);
  }
  return out;
}

Floats soft_cap(std::span<const float> logits, float cap) {
  Floats out;
  for (const double logit : logits) out.push_back(static_cast<float>(cap * std::tanh(logit / cap)));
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

Floats normalize_heads(std::span<const float> in, int columns, int head_dim, std::span<const float> gain,
                       float epsilon) {
  Floats out(in.begin(), in.end());
  for (std::size_t row = 0; row < in.size(); row += columns) {
    for (std::size_t head = 0; head < gain.size(); head += head_dim) {
      const Floats normed = rms_norm(in.subspan(row + head, head_dim), gain.subspan(head, head_dim), epsilon);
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
