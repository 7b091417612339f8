#include "kernels/reference/encoder.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace quire::reference {
namespace {

double apply_to(Nonlinearity function, double x) {
  switch (function) {
    case Nonlinearity::kGelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Nonlinearity::kTanhGelu:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case Nonlinearity::kRelu:
      return std::max(x, 0.0);
    case Nonlinearity::kTanh:
      return std::tanh(x);
    default:
      return x;
  }
}

}  // namespace

Floats apply(Nonlinearity function, std::span<const float> values) {
  Floats out;
  for (const float value : values) out.push_back(static_cast<float>(apply_to(function, value)));
  return out;
}

Floats layer_norm(std::span<const float> in, std::span<const float> gain, std::span<const float> bias,
                  float epsilon) {
  const auto columns = static_cast<double>(gain.size());
  Floats out;
  for (; !in.empty(); in = in.subspan(gain.size())) {
    const std::span<const float> row = in.first(gain.size());
    const double mean = std::accumulate(row.begin(), row.end(), 0.0) / columns;
    double variance = 0;
    for (const float value : row) variance += (value - mean) * (value - mean) / columns;
    for (std::size_t i = 0; i < row.size(); ++i) {
      out.push_back(static_cast<float>((row[i] - mean) / std::sqrt(variance + epsilon) * gain[i] + bias[i]));
    }
  }
  return out;
}

Floats attend_whole(const EncoderHeads& shape, std::span<const float> qkv) {
  const int columns = shape.columns();
  const int tokens = static_cast<int>(qkv.size()) / (3 * columns);
  Floats out;
  for (int row = 0; row < tokens; ++row) {
    for (int head = 0; head < shape.heads; ++head) {
      const auto at = [&](int token, int part, int i) -> double {
        return qkv[(3 * token + part) * columns + head * shape.head_dim + i];
      };
      std::vector<double> weights(tokens);
      for (int key = 0; key < tokens; ++key) {
        for (int i = 0; i < shape.head_dim; ++i) weights[key] += at(row, 0, i) * at(key, 1, i);
      }
      const double largest = std::ranges::max(weights);
      for (double& weight : weights) weight = std::exp((weight - largest) / std::sqrt(shape.head_dim));
      const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
      for (int i = 0; i < shape.head_dim; ++i) {
        double sum = 0;
        for (int key = 0; key < tokens; ++key) sum += weights[key] * at(key, 2, i);
        out.push_back(static_cast<float>(sum / total));
      }
    }
  }
  return out;
}

Floats pool(RowPooling pooling, std::span<const float> rows, int columns) {
  const int count = static_cast<int>(rows.size()) / columns;
  Floats out;
  for (int column = 0; column < columns; ++column) {
    double sum = 0;
    float largest = rows[column];
    for (int row = 0; row < count; ++row) {
      sum += rows[row * columns + column];
      largest = std::max(largest, rows[row * columns + column]);
    }
    out.push_back(pooling == RowPooling::kMax ? largest : static_cast<float>(sum / count));
  }
  return out;
}

}  // namespace quire::reference
